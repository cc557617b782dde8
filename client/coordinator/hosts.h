// Decides where a private coordinator listens, and opens sockets.
#ifndef SHARDKEEP_CLIENT_COORDINATOR_HOSTS_H_
#define SHARDKEEP_CLIENT_COORDINATOR_HOSTS_H_

#include <string>
#include <vector>

#include "absl/time/time.h"
#include "client/coordinator/descriptor.h"
#include "client/io/interruption.h"
#include "common/base/address.h"

namespace shardkeep {

inline constexpr const char* kLoopbackHost = "127.0.0.1";
inline constexpr const char* kAllInterfaces = "::";

// The defaults suit a process that works alone.
struct CoordinatorHosts {
  std::string listen = kLoopbackHost;
  // The names under which the other ranks should look for the coordinator, the best first.
  std::vector<std::string> advertised = {kLoopbackHost};
};

// Returns true if the launcher says, through LOCAL_WORLD_SIZE, that the whole job is on this host.
bool AllRanksAreLocal(int world_size);

// Chooses the hosts for a job of several ranks. SHARDKEEP_HOST decides if it is set. Otherwise the
// coordinator listens on loopback if all ranks are on this host, and else on every interface.
// `rendezvous_host` is the host at which the job's ranks have met, or empty if that is unknown.
CoordinatorHosts ChooseHosts(const std::string& rendezvous_host, int world_size);

bool IsLoopbackHost(absl::string_view host);

// Returns this host's address on the network that leads to `host`, or an empty string.
std::string OwnAddressToward(const std::string& host);

// Returns a TCP socket that does not listen yet. If the port is 0, sets it to a free one.
absl::StatusOr<OwnedDescriptor> BindTo(Address& address);

// Opens a TCP connection, unless the thread's StopScope ends the wait. Errors are as below.
absl::StatusOr<OwnedDescriptor> ConnectTo(const Address& address, absl::Duration timeout);

// Opens a TCP connection to `address` and closes it again.
//   Unavailable: no connection was made within `timeout`. The message is only the reason.
//   Cancelled:   `interruption` fired.
absl::Status ProbeAddress(const Address& address, absl::Duration timeout,
                          Interruption& interruption);

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_COORDINATOR_HOSTS_H_
