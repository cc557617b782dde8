// Reads this process's environment variables. ClientOptions::FromEnvironment is defined here too.
#ifndef SHARDKEEP_CLIENT_ENVIRONMENT_H_
#define SHARDKEEP_CLIENT_ENVIRONMENT_H_

#include <string>

#include "absl/status/statusor.h"
#include "shardkeep/io_options.h"

namespace shardkeep {

// Returns the variable's value, or an empty string if it is not set. Blanks around the value are
// dropped, because files of settings often leave a blank or a carriage return at the end.
std::string EnvironmentVariable(const char* name);

// Returns the name of this host.
std::string HostName();

struct ClientOptions;
// Returns the name of the rank's machine.
std::string NodeName(const ClientOptions& options);

// Returns the I/O options alone, for a load that needs no coordinator.
absl::StatusOr<IoOptions> IoOptionsFromEnvironment();

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_ENVIRONMENT_H_
