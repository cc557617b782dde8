#include "server/rendezvous/save_work.h"

#include "absl/algorithm/container.h"
#include "common/base/random_id.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/format/shard_file.h"
#include "server/rendezvous/commit_work.h"

namespace shardkeep {
namespace {

class SaveWork : public CommitWork {
 public:
  SaveWork(Services services, v1::AttemptId id, v1::Task task, std::shared_ptr<SavePlanCache> cache)
      : CommitWork(services, std::move(id), std::move(task)), cache_(std::move(cache)) {}

  absl::StatusOr<Planned> Plan(const PlanInputs& inputs, const ChargeMemory& charge) override {
    if (task_.save().keep_existing() && HasMetadata(store_.blobs(), path_)) {
      return absl::AlreadyExistsError(
          "Checkpoint already exists in that folder, and overwrite is off");
    }
    SK_RETURN_IF_ERROR(store_.CheckReplaceable(path_));
    ChooseBase(inputs);
    SK_ASSIGN_OR_RETURN(
        plan_, cache_->FindOrMakePlan(task_.save(), state_key_, inputs, steadiness(), charge));
    const std::string plan_id = RandomId();
    SK_RETURN_IF_ERROR(services_.catalog.RecordPlanned(id_, task_, plan_id, plan_.entry->metadata));
    SK_RETURN_IF_ERROR(Begin(plan_id));
    Planned planned{plan_id, {plan_.entry, &plan_.entry->finished}};
    if (!base_) return planned;
    ReuseOffers offers =
        OfferReuse(store_.blobs(), *base_, task_.world_size(), services_.clock.WallTime());
    planned.reuse_offers = std::move(offers.by_rank);
    damage_records_ = std::move(offers.damage_records);
    return planned;
  }

  absl::StatusOr<v1::Outcome> Finish(Reports reports) override {
    SK_ASSIGN_OR_RETURN(
        v1::Manifest manifest,
        DraftManifest(*plan_.entry, id_, services_.clock.WallTime(), reports, warnings_));
    if (!manifest.non_finite().empty() && !task_.save().accept_non_finite()) {
      std::string warning = services_.runs.Judge(path_, manifest);
      if (!warning.empty()) warnings_.push_back(std::move(warning));
    }
    RecordReuse(reports.changes, manifest);
    SK_RETURN_IF_ERROR(Commit(manifest));
    for (const std::string& record : damage_records_)
      store_.blobs().RemoveFile(record).IgnoreError();
    if (min_reused_bytes_ > 0 && !state_key_.empty()) {
      cache_->KeepBase(state_key_, std::make_shared<ReuseBase>(path_, manifest, min_reused_bytes_));
    }
    return Conclude(manifest, plan_.entry->metadata);
  }

 private:
  void ChooseBase(const PlanInputs& inputs) {
    state_key_ = StateKeyOf(inputs);
    if (min_reused_bytes_ == 0) return;
    base_ = cache_->FindBase(state_key_, path_);
    if (!base_) base_ = FindReuseBase(store_, path_, min_reused_bytes_);
  }

  const Steadiness& steadiness() const { return base_ ? base_->steadiness : unlearned_; }

  void RecordReuse(const std::vector<v1::ChangeReport>& changes, v1::Manifest& manifest) {
    uint64_t reused_bytes = 0;
    for (const v1::ShardFile& file : manifest.files()) {
      if (!file.origin().empty()) reused_bytes += FileBytes(file);
    }
    manifest.mutable_commit()->set_reused_bytes(reused_bytes);
    if (min_reused_bytes_ == 0) return;
    manifest.set_steadiness(
        steadiness().After(manifest, plan_.entry->file_map, changes, min_reused_bytes_));
    if (base_ && absl::c_any_of(changes, std::mem_fn(&v1::ChangeReport::found_damage))) {
      warnings_.push_back(
          absl::StrCat(Printable(base_->path), " has a damaged file, which this save has ",
                       "written anew; `shardkeep verify` names the checkpoints that share it"));
    }
  }

  const std::shared_ptr<SavePlanCache> cache_;
  const uint64_t min_reused_bytes_ = task_.save().min_reused_bytes();
  // This covers every rank's local plan. It is empty if an earlier coordinator has planned the
  // save.
  std::string state_key_;
  std::shared_ptr<const ReuseBase> base_;
  const Steadiness unlearned_;
  std::vector<std::string> damage_records_;
};

}  // namespace

std::unique_ptr<Work> MakeSaveWork(Services services, v1::AttemptId id, v1::Task task,
                                   std::shared_ptr<SavePlanCache> cache) {
  return std::make_unique<SaveWork>(services, std::move(id), std::move(task), std::move(cache));
}

}  // namespace shardkeep
