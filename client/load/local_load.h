// Loads in one process, with the coordinator's own planner.
#ifndef SHARDKEEP_CLIENT_LOAD_LOCAL_LOAD_H_
#define SHARDKEEP_CLIENT_LOAD_LOCAL_LOAD_H_

#include "common/storage/storage.h"
#include "shardkeep/load.h"

namespace shardkeep {

absl::StatusOr<LoadReport> LoadLocally(Storage& storage, absl::string_view path, State& target,
                                       const LocalLoadOptions& options);

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_LOAD_LOCAL_LOAD_H_
