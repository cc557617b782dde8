// A cap on the memory that each job's requests and plans hold, so that no job can take all of it.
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
  // Gives its bytes back with its last copy, which must go before the MemoryQuota does.
  using Charge = std::shared_ptr<void>;

  explicit MemoryQuota(uint64_t bytes_per_job) : bytes_per_job_(bytes_per_job) {}

  // ResourceExhausted if the job would be past its cap.
  absl::StatusOr<Charge> Take(const std::string& job, uint64_t bytes);

  // What it is told is charged to the job for as long as a copy of it lasts. For one thread.
  ChargeMemory Tab(const std::string& job);

 private:
  const uint64_t bytes_per_job_;
  absl::Mutex mu_;
  // Only the jobs that hold any.
  std::map<std::string, uint64_t> held_ ABSL_GUARDED_BY(mu_);
};

}  // namespace shardkeep

#endif  // SHARDKEEP_SERVER_RENDEZVOUS_MEMORY_QUOTA_H_
