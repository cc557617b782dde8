#include "common/store/object/condition_checks.h"

#include <array>

#include "common/base/parallel.h"
#include "common/base/status.h"

namespace shardkeep {
namespace {

// No object has this version, but it has the form of both an ETag and a generation.
constexpr const char* kOtherVersion = "1";

}  // namespace

absl::Status ConditionChecks::RequireConditionalWrites(const std::string& own) {
  const std::string server = objects_.ServerOf(own);
  if (const std::lock_guard lock(mu_); honour_writes_.contains(server)) return absl::OkStatus();
  constexpr std::array kConditions = {kAbsent, kOtherVersion};
  SK_RETURN_IF_ERROR(ParallelFor(objects_.parallel_requests(), kConditions.size(), [&](size_t i) {
    absl::Status status = objects_.Put(own, "", kConditions[i]).status();
    if (absl::IsFailedPrecondition(status)) return absl::OkStatus();
    if (!status.ok() && !absl::IsUnimplemented(status)) return status;
    return absl::UnimplementedError(absl::StrCat(
        server, status.ok() ? " ignores" : " refuses", " conditional writes (",
        i == 0 ? "If-None-Match" : "If-Match",
        "), without which a checkpoint cannot be committed safely. Upgrade the server, or set "
        "SHARDKEEP_URLS=dcp to have torch.distributed.checkpoint save without that promise"));
  }));
  const std::lock_guard lock(mu_);
  honour_writes_.insert(server);
  return absl::OkStatus();
}

bool ConditionChecks::DeletesSafely(const std::string& scratch) {
  const std::string server = objects_.ServerOf(scratch);
  if (const std::lock_guard lock(mu_); deletes_safely_.contains(server)) {
    return deletes_safely_[server];
  }
  absl::Status status = objects_.Put(scratch, "", kOtherVersion).status();
  if (absl::IsFailedPrecondition(status)) {
    status = objects_.Put(scratch, "", {}).status();
    if (status.ok()) status = objects_.Delete(scratch, kOtherVersion);
  }
  objects_.Delete(scratch, {}).IgnoreError();
  const bool is_safe = absl::IsFailedPrecondition(status);
  const std::lock_guard lock(mu_);
  if (!absl::IsUnavailable(status)) deletes_safely_[server] = is_safe;
  return is_safe;
}

}  // namespace shardkeep
