#include "client/tier/tier_runner.h"

#include <set>

#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace shardkeep {
namespace {

// A failed load may have changed a key that the checkpoint which was then loaded lacks.
absl::Status CheckUntouched(Collectives ranks, const std::vector<std::string>& touched,
                            const std::vector<std::string>& missing) {
  const std::set<std::string> left(missing.begin(), missing.end());
  const auto check = [&]() -> absl::StatusOr<State> {
    for (const std::string& key : touched) {
      if (!left.contains(key)) continue;
      return Damaged(
          Quoted(key),
          " may have been overwritten from a damaged copy, and the checkpoint before lacks it. ",
          "Remove the copies with `shardkeep sweep`, and start again");
    }
    return State();
  };
  return ranks.GatherFrom(check).status();
}

}  // namespace

absl::StatusOr<std::shared_ptr<TierRunner>> TierRunner::Open(Rank& rank, TierOptions options) {
  SK_RETURN_IF_ERROR(rank.CheckProcess());
  const ClientOptions& client = rank.options();
  std::shared_ptr<TierRunner> runner(new TierRunner(rank));
  TcpNetwork* const network = (runner->network_ = TcpNetwork::Create(client)).get();
  if (network == nullptr && client.world_size > 1)
    return absl::UnavailableError("this rank cannot open a port for the other nodes");
  SK_ASSIGN_OR_RETURN(runner->flush_pipeline_,
                      Pipeline::Create({client.io.threads, client.io.buffer_bytes}));
  SK_ASSIGN_OR_RETURN(runner->tier_,
                      MemoryTier::Open(std::move(options), client, rank.stores(), network,
                                       network != nullptr ? network->own() : v1::Peer(), *runner));
  runner->flusher_ = std::thread(&TierRunner::FlushAll, runner.get());
  return runner;
}

TierRunner::~TierRunner() {
  if (!flusher_.joinable()) return;
  tier_->CancelFlushes(/*spare_needed=*/false);
  {
    const absl::MutexLock lock(&mu_);
    is_stopping_ = true;
  }
  flusher_.join();
}

void TierRunner::FlushAll() {
  const auto is_woken = [this]()
                            ABSL_SHARED_LOCKS_REQUIRED(mu_) { return has_work_ || is_stopping_; };
  while (true) {
    {
      const absl::MutexLock lock(&mu_, absl::Condition(&is_woken));
      if (is_stopping_) return;
      has_work_ = false;
    }
    while (tier_->FlushNext(*flush_pipeline_)) {
    }
  }
}

std::unique_ptr<ExchangeDriver> TierRunner::Begin(uint64_t number, v1::Task task,
                                                  std::function<bool()> is_unwanted) {
  return rank_.NewSideRunner(number, std::move(task), Interruption(std::move(is_unwanted)));
}

void TierRunner::OnFlushQueued() {
  const absl::MutexLock lock(&mu_);
  has_work_ = true;
}

void TierRunner::Pause() { absl::SleepFor(absl::Milliseconds(5)); }

absl::Time TierRunner::Now() { return absl::Now(); }

SaveDetour TierRunner::Detour(FastSaveJob job) {
  return {[this](v1::Task& task) { tier_->Amend(task); },
          [self = shared_from_this(), job = std::move(job)](
              ExchangeDriver& driver, Pipeline& pipeline, const FlatState& state,
              const absl::Status& prepared) {
            return self->tier_->Save(driver, pipeline, state, prepared, job);
          }};
}

absl::StatusOr<std::optional<Resumed>> TierRunner::Restore(Collectives ranks,
                                                           const ResumeOptions& options,
                                                           ResumeSteps steps,
                                                           decltype(CopySteps::load) load_copy) {
  const CallScope scope(rank_.calls());
  const CopySteps copy_steps{std::bind_front(&Rank::Drive, &rank_), std::move(load_copy),
                             [&] { return scope.call().last_failed_for_all; }};
  SK_ASSIGN_OR_RETURN(CopyResume copies, tier_->ResumeFromCopies(options.clean, copy_steps));
  Resumed restored{.level = copies.level};
  if (copies.level == v1::LEVEL_UNSPECIFIED) {
    steps.is_rolled_back = std::bind_front(IsRolledBack, copies.record);
    SK_ASSIGN_OR_RETURN(std::optional<Resumed> resumed,
                        ResumeRun(ranks, rank_.stores(), tier_->run(), options, steps));
    if (!resumed && copies.touched) {
      return Damaged(
          "the run has no durable checkpoint, and its copies on the nodes cannot be loaded: ",
          absl::StrJoin(copies.warnings, "; "));
    }
    if (!resumed) {
      for (size_t i = 0; steps.log_damage && i < copies.warnings.size(); ++i)
        steps.log_damage(copies.warnings[i]);
      return std::nullopt;
    }
    tier_->RecordResumeFromStore(resumed->step);
    restored = *std::move(resumed);
  }
  if (copies.touched)
    SK_RETURN_IF_ERROR(CheckUntouched(ranks, *copies.touched, steps.missing_keys()));
  restored.warnings.insert(restored.warnings.begin(), copies.warnings.begin(),
                           copies.warnings.end());
  return restored;
}

}  // namespace shardkeep
