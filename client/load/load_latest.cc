// Rank::LoadLatest.
#include <iostream>

#include "client/load/resume.h"
#include "client/rank.h"
#include "common/base/status.h"

namespace shardkeep {

absl::StatusOr<std::optional<LoadReport>> Rank::LoadLatest(absl::string_view run, State& target,
                                                           const LoadOptions& options,
                                                           const ResumeOptions& resume) {
  SK_RETURN_IF_ERROR(CheckProcess());
  const std::lock_guard lock(mu_);
  const CallScope scope(calls_);
  const auto settle = [this] {
    Interruption interruption = pipeline_->NewInterruption();
    return AwaitBackground(interruption) ? absl::OkStatus() : Interruption::Error();
  };
  // A failed try may have replaced values, and build_target may have added leaves.
  const State untouched = target;
  Resumption resumption(collectives(), stores_, std::string(run), resume);
  SK_ASSIGN_OR_RETURN(std::optional<std::string> path, resumption.First(settle));
  if (!path) return std::nullopt;
  while (true) {
    absl::StatusOr<LoadReport> report = ReadTogether(*path, target, options, {OnDamage::kMark});
    if (report.ok()) {
      SK_RETURN_IF_ERROR(resumption.CheckNoneOverwritten(report->missing));
      SK_RETURN_IF_ERROR(Accept(target, options));
      const std::vector<std::string> warnings = resumption.Warnings();
      report->warnings.insert(report->warnings.begin(), warnings.begin(), warnings.end());
      return *std::move(report);
    }
    if (!scope.call().last_failed_for_all) return report.status();
    SK_ASSIGN_OR_RETURN(path, resumption.After(report.status()));
    if (!path) return report.status();
    target = untouched;
    if (absl::IsDataLoss(report.status()) && options_.rank == 0) {
      std::cerr << "shardkeep: " + resumption.last_damage() + "\n";
    }
  }
}

}  // namespace shardkeep
