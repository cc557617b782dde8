// Connects a rank to a private coordinator, and gives a C++ job a coordinator if it has none.
#ifndef SHARDKEEP_CLIENT_COORDINATOR_CONNECT_H_
#define SHARDKEEP_CLIENT_COORDINATOR_CONNECT_H_

#include <string>
#include <vector>

#include "client/coordinator/private_coordinator.h"
#include "client/coordinator/program.h"
#include "shardkeep/client.h"

namespace shardkeep {

// Connects to the first of the endpoint's hosts that this rank can reach. The options' address,
// token and TLS files are meant for another coordinator, and are ignored.
//   Unavailable: this rank can reach none of the hosts. The message gives the reason for each.
absl::StatusOr<Client> ConnectToPrivate(ClientOptions options, const PrivateEndpoint& endpoint);

// Where ConnectWithoutAddress looks. Only tests change these.
struct CoordinatorSearch {
  std::string default_address = kDefaultAddress;
  std::vector<std::string> program_folders = CoordinatorProgramFolders();
  // How long to wait for a coordinator that was started together with the job, as in
  // `shardkeepd & ./train`.
  absl::Duration grace = absl::Seconds(1);
};

// Does what Client::Connect promises for options that have no address.
absl::StatusOr<Client> ConnectWithoutAddress(ClientOptions options,
                                             const CoordinatorSearch& search = {});

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_COORDINATOR_CONNECT_H_
