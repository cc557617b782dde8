#include "server/rendezvous/save_work.h"

#include "absl/algorithm/container.h"
#include "common/base/random_id.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/format/checkpoint.h"
#include "common/format/checksum.h"
#include "common/format/names.h"
#include "common/format/shard_file.h"
#include "common/lifecycle/divergence.h"
#include "common/plan/save_planner.h"
#include "common/protocol/non_finite_report.h"
#include "common/protocol/replicas.h"
#include "common/store/side_files.h"
#include "server/base/log.h"

namespace shardkeep {

struct SavePlanCache::Entry {
  // The key covers every rank's local plan and the options that affect planning.
  std::string key;
  NamedStructure metadata;
  FileMap file_map;
  FinishedPlans finished;
};

std::shared_ptr<const SavePlanCache::Entry> SavePlanCache::Find(const std::string& key) {
  const absl::MutexLock lock(&mu_);
  return entry_ && entry_->key == key ? entry_ : nullptr;
}

void SavePlanCache::Keep(std::shared_ptr<const Entry> entry) {
  const absl::MutexLock lock(&mu_);
  entry_.swap(entry);
}

std::shared_ptr<const ReuseBase> SavePlanCache::FindBase(const std::string& state_key,
                                                         const std::string& path) {
  const absl::MutexLock lock(&mu_);
  for (const auto& [key, base] : bases_) {
    if (key == state_key && base->Serves(path)) return base;
  }
  return nullptr;
}

void SavePlanCache::KeepBase(const std::string& state_key, std::shared_ptr<const ReuseBase> base) {
  constexpr size_t kBasesKept = 4;
  const absl::MutexLock lock(&mu_);
  std::erase_if(
      bases_, [&](auto& old) { return old.first == state_key && old.second->Serves(base->path); });
  bases_.emplace_front(state_key, std::move(base));
  if (bases_.size() > kBasesKept) bases_.pop_back();
}

namespace {

using Entry = SavePlanCache::Entry;

absl::StatusOr<std::shared_ptr<Entry>> MakeEntry(v1::Structure structure) {
  auto entry = std::make_shared<Entry>();
  SK_ASSIGN_OR_RETURN(entry->file_map, MapFiles(structure));
  entry->finished.bytes.resize(structure.world_size());
  for (const FileMap::File& file : entry->file_map.files) {
    entry->finished.bytes[file.rank] += file.tensor_bytes;
  }
  entry->metadata = Named(std::move(structure));
  return entry;
}

class SaveWork : public Work {
 public:
  SaveWork(Services services, v1::AttemptId id, v1::Task task, std::shared_ptr<SavePlanCache> cache)
      : services_(services), id_(std::move(id)), task_(std::move(task)), cache_(std::move(cache)) {}

  absl::StatusOr<Opened> Open(const std::optional<v1::AttemptRecord>& record,
                              const std::string& reported_plan_id) override {
    SK_ASSIGN_OR_RETURN(path_, store_.Resolve(task_.path()));
    services_.runs.BeforeSave(path_, id_.launch());
    Opened opened;
    if (record && record->task().path() == task_.path()) {
      SK_ASSIGN_OR_RETURN(pending_, store_.Resume(path_, record->ticket()));
    }
    if (pending_) {
      // This process holds the catalog's lock, which proves that the coordinator that planned this
      // save is gone.
      opened.resumed_plan_id = record->ticket();
    } else if (!reported_plan_id.empty()) {
      // The coordinator that planned this save may only be frozen. It must not commit after the
      // manifest is read below.
      SK_RETURN_IF_ERROR(store_.Fence(path_, reported_plan_id));
    }

    const absl::StatusOr<std::optional<v1::Manifest>> current =
        CurrentManifest(store_.blobs(), path_);
    if (!reported_plan_id.empty()) SK_RETURN_IF_ERROR(current.status());
    if (current.ok() && *current && IsThisAttempt((*current)->commit().attempt())) {
      const v1::Manifest& manifest = **current;
      if (absl::Status status = store_.Confirm(path_, manifest.commit().id()); !status.ok()) {
        return absl::UnknownError(status.message());
      }
      if (manifest.commit().has_divergence()) {
        warnings_.push_back(absl::StrCat(Printable(path_), " is saved, but is not clean: ",
                                         DescribeDivergence(manifest.commit().divergence())));
      }
      return Opened{Conclude(manifest, Named(manifest.structure()))};
    }

    if (!opened.resumed_plan_id.empty()) {
      SK_ASSIGN_OR_RETURN(auto structure, services_.catalog.FindStructure(record->structure()));
      if (!structure) return Damaged("the catalog has lost this attempt's global metadata");
      SK_ASSIGN_OR_RETURN(plan_, MakeEntry(*std::move(structure)));
    }
    return opened;
  }

  absl::StatusOr<Planned> Plan(const PlanInputs& inputs, const ChargeMemory& charge) override {
    if (task_.save().keep_existing() && HasMetadata(store_.blobs(), path_)) {
      return absl::AlreadyExistsError(
          "Checkpoint already exists in that folder, and overwrite is off");
    }
    SK_RETURN_IF_ERROR(store_.CheckReplaceable(path_));
    ChooseBase(inputs);
    SK_RETURN_IF_ERROR(FindOrMakePlan(inputs, charge));
    const std::string plan_id = RandomId();
    SK_RETURN_IF_ERROR(services_.catalog.RecordPlanned(id_, task_, plan_id, plan_->metadata));
    absl::StatusOr<PendingCheckpoint> begun = store_.Begin(path_, plan_id);
    if (!begun.ok()) {
      Discard(plan_id);
      return begun.status();
    }
    pending_ = *std::move(begun);
    Planned planned{plan_id, {plan_, &plan_->finished}};
    if (!base_) return planned;
    ReuseOffers offers =
        OfferReuse(store_.blobs(), *base_, task_.world_size(), services_.clock.WallTime());
    planned.reuse_offers = std::move(offers.by_rank);
    damage_records_ = std::move(offers.damage_records);
    return planned;
  }

  absl::StatusOr<v1::Outcome> Finish(Reports reports) override {
    SK_RETURN_IF_ERROR(Annotate(CheckFiles(reports.files, plan_->file_map), "malformed report"));
    if (!reports.differing_replicas.empty()) {
      warnings_.push_back(
          DescribeDifferences(plan_->metadata.structure, reports.differing_replicas));
      if (task_.save().strict_replicas()) return Invalid(warnings_.back());
    }
    v1::Manifest manifest;
    *manifest.mutable_structure() = plan_->metadata.structure;
    manifest.mutable_files()->Swap(&reports.files);
    v1::Commit& commit = *manifest.mutable_commit();
    commit.set_id(reports.plan_id);
    *commit.mutable_attempt() = id_;
    const std::optional<int64_t> step =
        task_.save().has_step() ? task_.save().step() : StepInName(task_.path());
    if (step) commit.set_step(*step);
    commit.set_step_given(task_.save().has_step());
    commit.set_time_us(absl::ToUnixMicros(services_.clock.WallTime()));
    *commit.mutable_metrics() = reports.task.save().metrics();
    *manifest.mutable_side_files() = reports.task.save().side_files();
    SK_RETURN_IF_ERROR(RecordNonFinite(reports.non_finite, manifest));
    RecordReuse(reports.changes, manifest);
    // An old manifest that cannot be read is replaced too, but its id is unknown, so its shards
    // stay.
    if (const auto old = CurrentManifest(store_.blobs(), path_); old.ok() && *old) {
      commit.set_replaced_id((*old)->commit().id());
      replaced_side_files_ = (*old)->side_files();
    }
    SK_CHECK(pending_.has_value());
    SK_ASSIGN_OR_RETURN(superseded_, store_.Commit(*pending_, manifest));
    for (const std::string& record : damage_records_)
      store_.blobs().RemoveFile(record).IgnoreError();
    if (min_reused_bytes_ > 0 && !state_key_.empty()) {
      cache_->KeepBase(state_key_, std::make_shared<ReuseBase>(path_, manifest, min_reused_bytes_));
    }
    return Conclude(manifest, plan_->metadata);
  }

  void Discard(const std::string& plan_id) override {
    if (plan_id.empty()) return;
    const absl::StatusOr<std::string> path = store_.Resolve(task_.path());
    if (!path.ok()) return;
    if (const absl::Status status = store_.Abort(*path, plan_id); !status.ok()) {
      LogWarning("cleanup", absl::StrCat("left ", ShardsFolderName(plan_id), " in ", *path, ": ",
                                         status.message()));
    }
  }

 private:
  bool IsThisAttempt(const v1::AttemptId& id) const {
    return id.job() == id_.job() && id.launch() == id_.launch() && id.number() == id_.number();
  }

  void ChooseBase(const PlanInputs& inputs) {
    std::string fingerprints;
    for (const LocalPlanPtr& plan : inputs.plans) fingerprints += plan->fingerprint;
    state_key_ = Fingerprint(fingerprints);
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
        steadiness().After(manifest, plan_->file_map, changes, min_reused_bytes_));
    if (base_ && absl::c_any_of(changes, std::mem_fn(&v1::ChangeReport::found_damage))) {
      warnings_.push_back(
          absl::StrCat(Printable(base_->path), " has a damaged file, which this save has ",
                       "written anew; `shardkeep verify` names the checkpoints that share it"));
    }
  }

  absl::Status FindOrMakePlan(const PlanInputs& inputs, const ChargeMemory& charge) {
    const bool to_lowest_rank = task_.save().dedup_to_lowest_rank();
    const Steadiness* const learned = min_reused_bytes_ > 0 ? &steadiness() : nullptr;
    std::string key =
        absl::StrCat(to_lowest_rank ? "L" : "B", state_key_, learned ? learned->PlanKey() : "");
    plan_ = cache_->Find(key);
    cached_ = plan_ != nullptr;
    if (cached_) return absl::OkStatus();

    SK_ASSIGN_OR_RETURN(PlannedSave planned, PlanSave(inputs, to_lowest_rank, charge, learned));
    SK_ASSIGN_OR_RETURN(std::shared_ptr<Entry> entry, MakeEntry(std::move(planned.structure)));
    entry->key = std::move(key);
    entry->finished.plans = std::move(planned.finished_plans);
    for (const std::string& plan : entry->finished.plans) {
      entry->finished.fingerprints.push_back(Fingerprint(plan));
    }
    plan_ = std::move(entry);
    cache_->Keep(plan_);
    return absl::OkStatus();
  }

  absl::Status RecordNonFinite(const std::vector<v1::NonFiniteReport>& by_rank,
                               v1::Manifest& manifest) {
    // Ranks of the first release do not count NaNs, so it is unknown whether their checkpoints are
    // clean.
    if (by_rank.size() != task_.world_size()) return absl::OkStatus();
    SK_RETURN_IF_ERROR(
        Annotate(MergeNonFinite(by_rank, plan_->file_map, manifest), "malformed report"));
    manifest.mutable_commit()->set_clean(true);
    if (manifest.non_finite().empty() || task_.save().accept_non_finite()) return absl::OkStatus();
    std::string warning = services_.runs.Judge(path_, manifest);
    if (!warning.empty()) warnings_.push_back(std::move(warning));
    return absl::OkStatus();
  }

  // Finishes a save whose manifest is durably in place. No failure here can undo the commit.
  v1::Outcome Conclude(const v1::Manifest& manifest, const NamedStructure& metadata) {
    v1::Outcome outcome;
    *outcome.mutable_commit() = manifest.commit();
    outcome.set_total_bytes(TotalFileBytes(manifest));
    outcome.set_plan_cached(cached_);
    outcome.set_side_file_count(manifest.side_files_size());
    for (const std::string& warning : warnings_) outcome.add_warnings(warning);
    const absl::Status recorded =
        services_.catalog.RecordCommit(task_, outcome, path_, metadata, manifest.files());
    if (!recorded.ok()) {
      LogWarning("catalog", absl::StrCat(path_, " is committed, but ", recorded.message()));
    }
    // Clean up before answering, so that a caller who then copies or deletes the folder does not
    // race with the clean-up.
    Discard(manifest.commit().replaced_id());
    for (const std::string& id : superseded_) Discard(id);
    if (const absl::Status status =
            RemoveSideFileCopies(store_.blobs(), path_, replaced_side_files_);
        !status.ok()) {
      LogWarning("cleanup", absl::StrCat("left old side files: ", status.message()));
    }
    const absl::Time begun_at = pending_ ? pending_->begun_at : absl::InfinitePast();
    for (std::string& warning : services_.runs.AfterCommit({path_, manifest.commit(), begun_at})) {
      outcome.add_warnings(std::move(warning));
    }
    return outcome;
  }

  const Services services_;
  const v1::AttemptId id_;
  const v1::Task task_;
  const std::shared_ptr<SavePlanCache> cache_;
  CheckpointStore& store_ = services_.stores.For(task_.path());
  // The resolved path of the checkpoint.
  std::string path_;
  std::shared_ptr<const Entry> plan_;
  std::optional<PendingCheckpoint> pending_;
  // The ids of the saves that this attempt's commit has fenced.
  std::vector<std::string> superseded_;
  // The side files of the checkpoint that this attempt's commit has replaced.
  SideFileList replaced_side_files_;
  bool cached_ = false;
  const uint64_t min_reused_bytes_ = task_.save().min_reused_bytes();
  // This covers every rank's local plan. It is empty if an earlier coordinator has planned the
  // save.
  std::string state_key_;
  std::shared_ptr<const ReuseBase> base_;
  const Steadiness unlearned_;
  std::vector<std::string> damage_records_;
  std::vector<std::string> warnings_;
};

}  // namespace

std::unique_ptr<Work> MakeSaveWork(Services services, v1::AttemptId id, v1::Task task,
                                   std::shared_ptr<SavePlanCache> cache) {
  return std::make_unique<SaveWork>(services, std::move(id), std::move(task), std::move(cache));
}

}  // namespace shardkeep
