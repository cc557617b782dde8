// A complete coordinator: the catalog, the rendezvous and the servers, with their threads.
#ifndef SHARDKEEP_SERVER_DAEMON_H_
#define SHARDKEEP_SERVER_DAEMON_H_

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "common/store/open_store.h"
#include "server/access.h"
#include "server/rendezvous/memory_quota.h"

namespace shardkeep {

struct DaemonOptions {
  std::string listen = "127.0.0.1:7420";
  // The catalog's folder. If it is unset, the catalog is kept in memory.
  std::optional<std::string> catalog;
  std::vector<std::string> roots;
  AccessOptions access = {};
  // The address at which to serve the status page and the metrics. If it is unset, neither is
  // served.
  std::optional<std::string> http = std::nullopt;
  // If this is not empty, each run that the coordinator works on gets a contact file with these
  // hosts and the read-only token.
  std::vector<std::string> advertised_hosts = {};
  uint64_t job_memory_bytes = kDefaultJobMemoryBytes;
  // Tests replace this function in order to inject faults.
  std::function<absl::StatusOr<std::unique_ptr<Stores>>(const std::vector<std::string>& roots)>
      open_stores = OpenConfinedStores;
};

class Daemon {
 public:
  // Starts a coordinator, and returns once it is serving.
  static absl::StatusOr<std::unique_ptr<Daemon>> Start(const DaemonOptions& options);

  // Finishes the commits that have begun. The other attempts continue under the next coordinator.
  ~Daemon();

  // Reports the coordinator as not ready, and stops taking new attempts except for the saves that
  // have been requested. Waits until those saves and the attempts in flight have ended. Returns
  // false if `patience` runs out first.
  bool Drain(absl::Duration patience);

  // Both include the ports that were actually bound. The URL is empty if there is no status page.
  const std::string& address() const { return address_; }
  const std::string& page_url() const { return page_url_; }

 private:
  struct Parts;

  Daemon();
  absl::Status Open(const DaemonOptions& options);
  absl::Status Listen(const DaemonOptions& options);
  std::string RenderMetrics();

  const std::unique_ptr<Parts> parts_;
  std::string address_;
  std::string page_url_;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_SERVER_DAEMON_H_
