// A whole coordinator: catalog, rendezvous and servers, with their threads.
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
  // Empty keeps it in memory.
  std::optional<std::string> catalog;
  std::vector<std::string> roots;
  AccessOptions access = {};
  // Where to serve the page and the metrics, if anywhere.
  std::optional<std::string> http = std::nullopt;
  // If there are any, each run that it works on gets a file with them and the read-only token.
  std::vector<std::string> advertised_hosts = {};
  uint64_t job_memory_bytes = kDefaultJobMemoryBytes;
  // Tests replace this function in order to inject faults.
  std::function<absl::StatusOr<std::unique_ptr<Stores>>(const std::vector<std::string>& roots)>
      open_stores = OpenConfinedStores;
};

class Daemon {
 public:
  // Returns once it is serving.
  static absl::StatusOr<std::unique_ptr<Daemon>> Start(const DaemonOptions& options);

  // Finishes the commits that have begun. Other attempts go on under the next coordinator.
  ~Daemon();

  // Turns unready, and takes no new attempts but the saves that have been requested. Waits until
  // those and the ones in flight have ended, and returns false if `patience` runs out first.
  bool Drain(absl::Duration patience);

  // With the ports that were bound. The URL is empty if there is no page.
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
