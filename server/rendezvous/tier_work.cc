#include "server/rendezvous/tier_work.h"

#include "common/base/random_id.h"
#include "common/format/packed.h"
#include "common/format/parsed_size.h"
#include "common/protocol/messages.h"
#include "common/tier/replication.h"
#include "common/tier/survey.h"
#include "server/base/log.h"

namespace shardkeep {
namespace {

// The work leaves nothing behind, so after a restart of the coordinator it starts again.
class StorelessWork : public Work {
 public:
  StorelessWork(Services services, v1::AttemptId id, v1::Task task)
      : services_(services), id_(std::move(id)), task_(std::move(task)) {}

  absl::StatusOr<Opened> Open(const std::optional<v1::AttemptRecord>& /*record*/,
                              const std::string& /*reported_plan_id*/) override {
    if (!UsesStore(task_)) return Opened();
    // A run outside the roots is refused now, and not at its first flush.
    SK_ASSIGN_OR_RETURN(const std::string path, services_.stores.Resolve(task_.path()));
    services_.runs.BeforeSave(path, id_.launch());
    return Opened();
  }

  void Discard(const std::string& /*plan_id*/) override {}

 protected:
  // Records the success for the ranks that have not heard of it when the coordinator restarts. As
  // for a collective, the write is not synced.
  v1::Outcome Succeed(v1::Outcome outcome) {
    const absl::Status status =
        services_.catalog.RecordOutcome(id_, task_, outcome, Catalog::Sync::kNo);
    if (!status.ok()) LogWarning("catalog", status.message());
    return outcome;
  }

  const Services services_;
  const v1::AttemptId id_;
  const v1::Task task_;
};

class FastSaveWork : public StorelessWork {
 public:
  FastSaveWork(Services services, v1::AttemptId id, v1::Task task,
               std::shared_ptr<SavePlanCache> cache)
      : StorelessWork(services, std::move(id), std::move(task)), cache_(std::move(cache)) {}

  absl::StatusOr<Planned> Plan(const PlanInputs& inputs, const ChargeMemory& charge) override {
    SK_ASSIGN_OR_RETURN(plan_, cache_->FindOrMakePlan(task_.save(), StateKeyOf(inputs), inputs,
                                                      Steadiness(), charge));
    return Planned{RandomId(), {plan_.entry, &plan_.entry->finished}};
  }

  // Rank 0 gets the manifest, judges its NaNs and stores it, so the coordinator needs to keep
  // nothing.
  absl::StatusOr<v1::Outcome> Finish(Reports reports) override {
    std::vector<std::string> warnings;
    SK_ASSIGN_OR_RETURN(
        const v1::Manifest manifest,
        DraftManifest(*plan_.entry, id_, services_.clock.WallTime(), reports, warnings));
    v1::Outcome outcome = SuccessOf(manifest, plan_.was_cached, warnings);
    outcome.set_manifest(Pack(manifest));
    return Succeed(std::move(outcome));
  }

 private:
  const std::shared_ptr<SavePlanCache> cache_;
  SavePlanCache::Plan plan_;
};

template <typename Offer>
absl::StatusOr<std::vector<Offer>> AllOffers(const PlanInputs& inputs, const ChargeMemory& charge) {
  std::vector<Offer> offers;
  for (uint32_t rank = 0; rank < inputs.plans.size(); ++rank) {
    for (const std::string& bytes : inputs.plans[rank]->message.contribution.values()) {
      SK_RETURN_IF_ERROR(charge(ParsedBytes(bytes, *Offer::descriptor())));
    }
    SK_ASSIGN_OR_RETURN(offers.emplace_back(), OfferOf<Offer>(inputs, rank));
  }
  return offers;
}

class TierWork : public StorelessWork {
 public:
  TierWork(Services services, v1::AttemptId id, v1::Task task, std::shared_ptr<SurveyCache> surveys)
      : StorelessWork(services, std::move(id), std::move(task)), surveys_(std::move(surveys)) {}

  absl::StatusOr<Planned> Plan(const PlanInputs& inputs, const ChargeMemory& charge) override {
    auto finished = std::make_shared<FinishedPlans>();
    if (IsReplication(task_)) {
      SK_ASSIGN_OR_RETURN(const auto offers, AllOffers<v1::ReplicationOffer>(inputs, charge));
      // Every rank's plan repeats most of rank 0's offer.
      SK_RETURN_IF_ERROR(charge(offers[0].ByteSizeLong() * offers.size()));
      SK_ASSIGN_OR_RETURN(Replication replication, PlanReplication(offers, RandomId()));
      *finished = {std::move(replication.plans), {}, std::move(replication.bytes)};
      *success_.mutable_tier() = std::move(replication.status);
    } else {
      SK_ASSIGN_OR_RETURN(const auto offers, AllOffers<v1::SurveyOffer>(inputs, charge));
      Survey survey = TakeSurvey(offers);
      finished->plans = std::move(survey.plans);
      surveys_->Keep(std::move(survey.chosen));
    }
    return Planned{RandomId(), std::move(finished)};
  }

  absl::StatusOr<v1::Outcome> Finish(Reports /*reports*/) override {
    return Succeed(std::move(success_));
  }

 private:
  const std::shared_ptr<SurveyCache> surveys_;
  v1::Outcome success_;
};

}  // namespace

std::unique_ptr<Work> MakeFastSaveWork(Services services, v1::AttemptId id, v1::Task task,
                                       std::shared_ptr<SavePlanCache> cache) {
  return std::make_unique<FastSaveWork>(services, std::move(id), std::move(task), std::move(cache));
}

std::unique_ptr<Work> MakeTierWork(Services services, v1::AttemptId id, v1::Task task,
                                   std::shared_ptr<SurveyCache> surveys) {
  return std::make_unique<TierWork>(services, std::move(id), std::move(task), std::move(surveys));
}

}  // namespace shardkeep
