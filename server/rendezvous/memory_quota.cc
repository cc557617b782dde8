#include "server/rendezvous/memory_quota.h"

#include <algorithm>

#include "common/base/status.h"

namespace shardkeep {

absl::StatusOr<MemoryQuota::Charge> MemoryQuota::Take(const std::string& job, uint64_t bytes) {
  bytes = std::max<uint64_t>(bytes, 1);
  const absl::MutexLock lock(&mu_);
  const auto held = held_.try_emplace(job).first;
  if (absl::Status fits = CheckLimit(held->second + bytes, bytes_per_job_,
                                     "bytes of the coordinator's memory for this job");
      !fits.ok()) {
    if (held->second == 0) held_.erase(held);
    return absl::ResourceExhaustedError(absl::StrCat(fits.message(), " (--job-memory)"));
  }
  held->second += bytes;
  return Charge(this, [this, held, bytes](void* /*unused*/) {
    const absl::MutexLock lock(&mu_);
    if ((held->second -= bytes) == 0) held_.erase(held);
  });
}

ChargeMemory MemoryQuota::Tab(const std::string& job) {
  // Take from the quota in large steps, because a planner asks for a little at a time.
  constexpr uint64_t kStepBytes = 256 << 10;
  return [this, job, owed = uint64_t{0}, charges = std::vector<Charge>()](uint64_t bytes) mutable {
    if ((owed += bytes) < kStepBytes) return absl::OkStatus();
    SK_ASSIGN_OR_RETURN(charges.emplace_back(), Take(job, std::exchange(owed, 0)));
    return absl::OkStatus();
  };
}

}  // namespace shardkeep
