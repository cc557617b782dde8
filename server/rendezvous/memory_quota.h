// Caps the memory that each job's requests and plans hold, so that no job can take all of the
// coordinator's memory.
#ifndef SHARDKEEP_SERVER_RENDEZVOUS_MEMORY_QUOTA_H_
#define SHARDKEEP_SERVER_RENDEZVOUS_MEMORY_QUOTA_H_

#include <map>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "common/plan/inputs.h"

namespace shardkeep {

inline constexpr uint64_t kDefaultJobMemoryBytes = uint64_t{8} << 30;

// Thread-safe.
class MemoryQuota {
 public:
  // A reservation of memory. Its bytes return to the quota when its last copy is destroyed, which
  // must happen before the MemoryQuota is destroyed.
  using Charge = std::shared_ptr<void>;

  explicit MemoryQuota(uint64_t bytes_per_job) : bytes_per_job_(bytes_per_job) {}

  // Reserves `bytes` for `job`. Returns ResourceExhausted if that would put the job over its cap.
  absl::StatusOr<Charge> Take(const std::string& job, uint64_t bytes);

  // Returns a callback that charges memory to `job`. The memory stays charged until the last copy
  // of the callback is destroyed. The callback is not thread-safe.
  ChargeMemory Tab(const std::string& job);

 private:
  const uint64_t bytes_per_job_;
  absl::Mutex mu_;
  // The bytes that each job holds. Jobs that hold nothing have no entry.
  std::map<std::string, uint64_t> held_ ABSL_GUARDED_BY(mu_);
};

}  // namespace shardkeep

#endif  // SHARDKEEP_SERVER_RENDEZVOUS_MEMORY_QUOTA_H_
