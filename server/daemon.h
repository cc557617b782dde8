// A whole coordinator: catalog, rendezvous and RPC server, with their threads.
#ifndef SHARDKEEP_SERVER_DAEMON_H_
#define SHARDKEEP_SERVER_DAEMON_H_

#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/synchronization/notification.h"
#include "server/base/clock.h"
#include "server/base/executor.h"

namespace shardkeep {

class Catalog;
class Coordinator;
class RootedStorage;
class RpcServer;
class Storage;

struct DaemonOptions {
  std::string listen = "127.0.0.1:7420";
  // Empty keeps it in memory.
  std::optional<std::string> catalog;
  std::vector<std::string> roots;
  // Allows `listen` to be other than loopback even with no token.
  bool insecure = false;
  // If set, every call must bring it.
  std::string token = {};
};

class Daemon {
 public:
  // Returns once it is serving. `storage` must outlive it.
  static absl::StatusOr<std::unique_ptr<Daemon>> Start(const DaemonOptions& options,
                                                       Storage& storage);

  // Finishes the commits that have begun. Other attempts go on under the next coordinator.
  ~Daemon();

  // With the port that was bound.
  const std::string& address() const { return address_; }

 private:
  Daemon();

  TickClock clock_;
  std::unique_ptr<RootedStorage> storage_;
  std::unique_ptr<Catalog> catalog_;
  ThreadPool pool_;
  std::unique_ptr<Coordinator> coordinator_;
  std::unique_ptr<RpcServer> server_;
  std::string address_;
  absl::Notification stopping_;
  std::thread ticker_;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_SERVER_DAEMON_H_
