// The options that environment variables set. ClientOptions::FromEnvironment reads them all.
#ifndef SHARDKEEP_CLIENT_ENVIRONMENT_H_
#define SHARDKEEP_CLIENT_ENVIRONMENT_H_

#include "absl/status/statusor.h"
#include "shardkeep/io_options.h"

namespace shardkeep {

// For a load that needs no coordinator.
absl::StatusOr<IoOptions> IoOptionsFromEnvironment();

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_ENVIRONMENT_H_
