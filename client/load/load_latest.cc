// Defines Rank::LoadLatest, which gives ResumeRun the steps that load a C++ State.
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
  // A failed load may have replaced values, and build_target may have added leaves.
  const State untouched = target;
  bool is_touched = false;
  LoadReport report;

  ResumeSteps steps;
  steps.before_listing = [this] {
    Interruption interruption = pipeline_->NewInterruption();
    return AwaitBackground(interruption) ? absl::OkStatus() : Interruption::Error();
  };
  steps.load = [&](const std::string& path) {
    if (std::exchange(is_touched, true)) target = untouched;
    SK_ASSIGN_OR_RETURN(report, ReadTogether(path, target, options, {OnDamage::kMark}));
    return absl::OkStatus();
  };
  steps.failed_on_all_ranks = [&] { return scope.call().last_failed_for_all; };
  steps.missing_keys = [&] { return report.missing; };
  if (options_.rank == 0) {
    steps.log_damage = [](const std::string& text) { std::cerr << "shardkeep: " + text + "\n"; };
  }
  SK_ASSIGN_OR_RETURN(const std::optional<Resumed> resumed,
                      ResumeRun(collectives(), stores_, std::string(run), resume, steps));
  if (!resumed) return std::nullopt;
  SK_RETURN_IF_ERROR(Accept(target, options));
  report.warnings.insert(report.warnings.begin(), resumed->warnings.begin(),
                         resumed->warnings.end());
  return report;
}

}  // namespace shardkeep
