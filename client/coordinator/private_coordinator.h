// Runs a private coordinator: a shardkeepd that serves one job, as a child of that job's rank 0.
#ifndef SHARDKEEP_CLIENT_COORDINATOR_PRIVATE_COORDINATOR_H_
#define SHARDKEEP_CLIENT_COORDINATOR_PRIVATE_COORDINATOR_H_

#include <sys/types.h>

#include <functional>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "client/coordinator/hosts.h"

namespace shardkeep {

// Holds all that a rank needs to connect to a private coordinator.
struct PrivateEndpoint {
  // The names of the coordinator's host, the best first.
  std::vector<std::string> hosts;
  int port = 0;
  std::string token;
};

// The coordinator ends when this process does, however that happens. If the coordinator dies
// earlier, a thread starts another at the same port and with the same token.
class PrivateCoordinator {
 public:
  enum class Severity { kWarning, kError };

  struct Options {
    // The path of shardkeepd.
    std::string program;
    CoordinatorHosts hosts = {};
    absl::Duration start_timeout = absl::InfiniteDuration();
    // Reports a restart or a kill. It may be called from any thread. The default writes to standard
    // error.
    std::function<void(Severity, const std::string&)> log = nullptr;
  };

  // A coordinator that is told to stop ends within 5 s, unless it is frozen.
  static constexpr absl::Duration kStopTimeout = absl::Seconds(6);

  // Returns once the coordinator listens.
  //   Unavailable: the program cannot be run, ends at once, or does not start in time.
  //   Cancelled:   `interruption` fired.
  static absl::StatusOr<std::unique_ptr<PrivateCoordinator>> Start(Options options,
                                                                   Interruption interruption);
  // Stops the coordinator. In a forked child it does nothing.
  ~PrivateCoordinator();

  // Returns the endpoint for the other ranks, and the one for this process.
  PrivateEndpoint endpoint() const;
  PrivateEndpoint local_endpoint() const;
  // Returns the id of the coordinator's process, which changes with each restart.
  pid_t pid() const;

  // Tells the coordinator to stop, and kills it if it has not ended after `timeout`. It is safe to
  // call this again, but not from two threads at once.
  void Stop(absl::Duration timeout = kStopTimeout);

 private:
  class Supervisor;

  explicit PrivateCoordinator(std::shared_ptr<Supervisor> supervisor);

  const pid_t parent_;
  // The supervising thread shares this, since it outlives a Stop that had to kill the coordinator.
  const std::shared_ptr<Supervisor> supervisor_;
  std::unique_ptr<std::thread> thread_;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_COORDINATOR_PRIVATE_COORDINATOR_H_
