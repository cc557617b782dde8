// Rank::LoadLatest.
#include <iostream>

#include "client/rank.h"
#include "client/run/resume.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace shardkeep {

absl::StatusOr<std::optional<LoadReport>> Rank::LoadLatest(absl::string_view run, State& target,
                                                           const LoadOptions& options) {
  SK_RETURN_IF_ERROR(CheckProcess());
  const std::lock_guard lock(mu_);
  const auto settle = [this] {
    Interruption interruption = pipeline_->NewInterruption();
    return AwaitBackground(interruption) ? absl::OkStatus() : Interruption::Error();
  };
  // A failed try may have replaced values, and build_target may have added leaves.
  const State untouched = target;
  std::vector<std::string> damaged;
  std::vector<std::string> warnings;
  for (int listings = 1;; ++listings) {
    SK_ASSIGN_OR_RETURN(const auto candidates,
                        AgreeOnCandidates(collectives(), storage_, run, settle));
    absl::Status status;
    for (const std::string& path : candidates) {
      absl::StatusOr<LoadReport> report =
          ReadTogether(path, target, options, {OnDamage::kLeaveNote});
      if (report.ok()) {
        SK_RETURN_IF_ERROR(CheckNoneOverwritten(collectives(), storage_, damaged, report->missing));
        SK_RETURN_IF_ERROR(Accept(target, options));
        report->warnings.insert(report->warnings.begin(), warnings.begin(), warnings.end());
        return *std::move(report);
      }
      status = report.status();
      if (!absl::IsDataLoss(status)) break;
      target = untouched;
      damaged.push_back(path);
      warnings.push_back(absl::StrCat("passed over a damaged checkpoint: ", status.message()));
      if (options_.rank == 0) std::cerr << "shardkeep: " + warnings.back() + "\n";
    }
    if (candidates.empty() && damaged.empty()) return std::nullopt;
    if (status.ok() || absl::IsDataLoss(status)) {
      return Damaged("every checkpoint in ", Printable(run), " is damaged; first it ", warnings[0]);
    }
    if (!absl::IsNotFound(status) || listings == kResumeListings) return status;
  }
}

}  // namespace shardkeep
