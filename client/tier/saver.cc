#include "client/tier/saver.h"

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "client/environment.h"
#include "client/inspect/describe.h"
#include "client/protocol/task.h"
#include "client/save/save_executor.h"
#include "client/tier/checked_copy.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/format/manifest_file.h"
#include "common/format/shard_file.h"
#include "common/plan/binding.h"
#include "common/tier/copy_files.h"
#include "shardkeep/failure.h"

namespace shardkeep {
namespace {

constexpr absl::string_view kSkipped = "it is skipped, so that training can go on";

bool IsSkipped(const absl::Status& status) {
  return absl::IsResourceExhausted(status) &&
         absl::c_any_of(FailuresOf(status), [](const Failure& failure) {
           return absl::StartsWith(failure.cause.message(), kSkipped);
         });
}

absl::Status FetchManifest(PeerFile& from, WritableFile& to) {
  SK_ASSIGN_OR_RETURN(const std::string bytes, ReadBytes(from, 0, from.size()));
  SK_RETURN_IF_ERROR(Annotate(DecodeManifest(bytes).status(), from.Describe()));
  SK_RETURN_IF_ERROR(to.WriteAt(0, bytes));
  return to.Finish();
}

}  // namespace

void MemoryTier::Amend(v1::Task& task) {
  is_hurried_ = false;
  const absl::MutexLock lock(&mu_);
  task.mutable_save()->set_route(v1::SaveTask::ROUTE_FAST);
  // A job whose steps go back has rolled back by itself.
  task.mutable_save()->set_begins_start(!has_started_ || task.save().step() < step_);
}

absl::StatusOr<SaveResult> MemoryTier::Save(ExchangeDriver& driver, Pipeline& pipeline,
                                            const FlatState& state, const absl::Status& prepared,
                                            const FastSaveJob& job) {
  return Saver(*this, driver, pipeline, job).Run(state, prepared);
}

absl::StatusOr<SaveResult> MemoryTier::Saver::Run(const FlatState& state,
                                                  const absl::Status& prepared) {
  absl::Status status = Write(state, prepared);
  if (status.ok()) status = Replicate();
  if (!IsSkipped(status)) SK_RETURN_IF_ERROR(status);
  const absl::MutexLock lock(&tier_.mu_);
  if (!status.ok() && tier_.client_.rank == 0 && tier_.host_.Now() >= tier_.may_warn_at_) {
    tier_.may_warn_at_ = tier_.host_.Now() + kWarningInterval;
    result_.warnings.push_back(absl::StrCat(status.message(), "\n", tier_.DescribeDurableLocked()));
  }
  absl::c_move(std::exchange(tier_.warnings_, {}), std::back_inserter(result_.warnings));
  return std::move(result_);
}

absl::Status MemoryTier::Saver::Write(const FlatState& state, const absl::Status& prepared) {
  const auto offer = [&]() -> absl::StatusOr<std::shared_ptr<const EncodedPlan>> {
    SK_RETURN_IF_ERROR(prepared);
    if (ParentPath(task_.path()) != tier_.options_.run) {
      return Invalid("with a local folder, a checkpoint must lie directly in its run, ",
                     Printable(tier_.options_.run));
    }
    if (!IsNumberedName(task_.path())) {
      return Invalid(
          "with a local folder, a checkpoint's name must have its step in it. Use shardkeep.save "
          "for ",
          Quoted(BaseName(task_.path())));
    }
    if (tier_.client_.rank == 0 && task_.save().begins_start())
      SK_RETURN_IF_ERROR(RecordStartInStore());
    const absl::MutexLock lock(&tier_.mu_);
    SK_RETURN_IF_ERROR(tier_.standing_);
    return EncodePlan(state);
  };
  SK_RETURN_IF_ERROR(
      RunAttempt(driver_, offer, v1::PHASE_WRITING, [&] { return WriteFiles(state); }));
  const v1::Outcome& outcome = *driver_.exchange().result();
  result_.checkpoint = DescribeCommit(task_.path(), outcome.commit(), tier_.client_.world_size);
  result_.total_bytes = outcome.total_bytes();
  result_.plan_cached = outcome.plan_cached();
  result_.warnings.assign(outcome.warnings().begin(), outcome.warnings().end());
  const absl::MutexLock lock(&tier_.mu_);
  generation_->commit.set_step(step());
  generation_->path = task_.path();
  return absl::OkStatus();
}

// Rank 0 has recorded the start by now, so all that the start does not inherit is worthless.
void MemoryTier::Saver::BeginStart() {
  Ids stale = ListCopyIds(tier_.folder_->path());
  {
    const absl::MutexLock lock(&tier_.mu_);
    if (step() < tier_.step_) tier_.generations_ = {};
    tier_.has_started_ = tier_.has_saved_ = true;
    std::erase(stale, driver_.exchange().plan_id());
    for (const GenerationPtr& inherited : tier_.generations_.all())
      std::erase(stale, inherited->id());
  }
  for (const std::string& id : stale) tier_.folder_->RemoveCopy(id);
}

absl::Status MemoryTier::Saver::WriteFiles(const FlatState& state) {
  Exchange& exchange = driver_.exchange();
  const std::string& id = exchange.plan_id();
  if (task_.save().begins_start()) BeginStart();
  generation_ = std::make_shared<Generation>(Generation{.level = job_.level, .attempt = number_});
  generation_->commit.set_id(id);
  {
    const absl::MutexLock lock(&tier_.mu_);
    tier_.step_ = step();
    tier_.generations_.Add(generation_);
  }
  const auto store = [&](const std::vector<SavedFile*>& files) {
    NodeFolder::Sizes sizes;
    result_.bytes_written = 0;
    for (const SavedFile* file : files)
      result_.bytes_written += sizes[NumberOf(file->record)] = FileBytes(file->record);
    SK_RETURN_IF_ERROR(Reserve(sizes, driver_.progress()));
    const auto create = [&](const v1::ShardFile& file) {
      return tier_.folder_->Write(id, NumberOf(file));
    };
    return WriteShardFiles(pipeline_, create, id, files, driver_.progress());
  };
  const SaveJob job{task_.path(), id, static_cast<uint32_t>(tier_.client_.rank),
                    exchange.finished_plan(), task_.save().strict_replicas()};
  SK_ASSIGN_OR_RETURN(Written written,
                      ExecuteSave(pipeline_, store, state, job, driver_.progress()));
  exchange.Report(written.files, std::move(written.replicas), result_.bytes_written,
                  ReportNonFinite(written.non_finite, tier_.client_.world_size));
  const absl::MutexLock lock(&tier_.mu_);
  generation_->files = std::move(written.files);
  return absl::OkStatus();
}

absl::Status MemoryTier::Saver::Reserve(const NodeFolder::Sizes& sizes, const Progress& progress) {
  NodeFolder& folder = *tier_.folder_;
  while (true) {
    bool is_flushing = false;
    {
      const absl::MutexLock lock(&tier_.mu_);
      is_flushing = !tier_.flushes_.empty();
    }
    SK_ASSIGN_OR_RETURN(const bool fits, folder.Reserve(generation_->id(), sizes));
    if (fits) return absl::OkStatus();
    std::vector<Eviction> evictions;
    {
      const absl::MutexLock lock(&tier_.mu_);
      evictions = tier_.generations_.TakeForRoom(*generation_, /*is_last_resort=*/false);
      if (evictions.empty() && !is_flushing)
        evictions = tier_.generations_.TakeForRoom(*generation_, /*is_last_resort=*/true);
    }
    tier_.Evict(evictions);
    if (!evictions.empty()) continue;
    const std::string full = absl::StrCat("the budget of ", FormatBytes(folder.budget_bytes()),
                                          " for ", Printable(folder.path()));
    if (!is_flushing) {
      uint64_t bytes = 0;
      for (const auto& [number, size] : sizes) bytes += size;
      return absl::ResourceExhaustedError(absl::StrCat(
          full,
          " cannot hold two generations of this node's files and its peer's: it has no room for "
          "the next ",
          FormatBytes(bytes), " of this rank. Raise local_budget, or use a larger folder"));
    }
    if (tier_.is_hurried_ && !job_.must_flush) {
      return absl::ResourceExhaustedError(
          absl::StrCat(kSkipped, ": ", full,
                       " is full until a flush ends. Raise local_budget to save meanwhile"));
    }
    if (progress.cancelled) return absl::CancelledError("the attempt has failed");
    tier_.host_.Pause();
  }
}

absl::Status MemoryTier::Saver::Replicate() {
  const auto driver = tier_.host_.Begin(
      number_ + kSideStride, MakeTask(tier_.client_, v1::TierTask::STEP_REPLICATION, task_.path()),
      nullptr);
  const auto offer = [&]() -> absl::StatusOr<std::shared_ptr<const EncodedPlan>> {
    v1::ReplicationOffer own;
    *own.mutable_peer() = tier_.peer_;
    own.set_node(NodeName(tier_.client_));
    own.set_folder(tier_.folder_->id());
    own.set_budget_bytes(tier_.folder_->budget_bytes());
    if (tier_.client_.rank == 0) {
      SK_RETURN_IF_ERROR(StoreManifest(driver->progress(), own));
      OfferFlushes(own);
    }
    const absl::MutexLock lock(&tier_.mu_);
    own.mutable_files()->Assign(generation_->files.begin(), generation_->files.end());
    own.set_open_flushes(tier_.flushes_.size());
    return EncodeOffer(own);
  };
  absl::Status status =
      RunAttempt(*driver, offer, v1::PHASE_READING, [&] { return Fetch(*driver); });
  server_.reset();
  if (status.ok()) Settle();
  // The other ranks may have heard of a success, and have evicted the older checkpoints.
  const absl::MutexLock lock(&tier_.mu_);
  if (absl::IsUnknown(status)) generation_->is_expendable = false;
  return status;
}

// Every rank has made its offer, so the checkpoint is whole on the nodes that wrote it.
absl::Status MemoryTier::Saver::Fetch(ExchangeDriver& driver) {
  server_.reset();
  NodeFolder& folder = *tier_.folder_;
  const std::string id = generation_->id();
  if (!plan_.ParseFromString(driver.exchange().finished_plan()) || plan_.commit().id() != id ||
      plan_.fetches_size() != plan_.access().peers_size() ||
      (tier_.network_ == nullptr && !plan_.fetches().empty())) {
    return PlanMisfit();
  }
  NodeFolder::Sizes sizes;
  for (const v1::ReplicationPlan::Fetch& fetch : plan_.fetches()) {
    if (fetch.manifest_bytes() > 0) sizes[kManifestNumber] = fetch.manifest_bytes();
    for (const v1::ShardFile& file : fetch.files()) {
      if (!HasValidSizes(file)) return PlanMisfit();
      sizes[NumberOf(file)] = FileBytes(file);
    }
  }
  SK_ASSIGN_OR_RETURN(server_, ServeCopy(tier_.network_, plan_.access(), folder, id));
  SK_RETURN_IF_ERROR(folder.Note(plan_.commit()));
  folder.MarkLevel(id, v1::LEVEL_LOCAL);
  if (plan_.has_durable()) folder.NoteDurable(plan_.durable());
  uint64_t bytes = 0;
  {
    const absl::MutexLock lock(&tier_.mu_);
    generation_->commit = plan_.commit();
    tier_.start_ = plan_.commit().fast().start();
    *generation_->level = v1::LEVEL_LOCAL;
    generation_->fetched.clear();
    for (const auto& [number, size] : sizes) {
      generation_->fetched.push_back(number);
      bytes += size;
    }
  }
  if (!sizes.empty()) SK_RETURN_IF_ERROR(Reserve(sizes, driver.progress()));
  std::vector<CheckedCopy> copies;
  for (int peer = 0; peer < plan_.fetches_size(); ++peer) {
    if (const uint64_t size = plan_.fetches(peer).manifest_bytes(); size > 0) {
      PeerFile from(*tier_.network_, plan_.access(), peer, kManifestNumber, size);
      SK_ASSIGN_OR_RETURN(const auto to, folder.Write(id, kManifestNumber));
      SK_RETURN_IF_ERROR(FetchManifest(from, *to));
    }
    for (const v1::ShardFile& file : plan_.fetches(peer).files()) {
      auto from = std::make_unique<PeerFile>(*tier_.network_, plan_.access(), peer, NumberOf(file),
                                             FileBytes(file));
      const std::string name = from->Describe();
      SK_ASSIGN_OR_RETURN(auto checked, CheckedFile::Open(std::move(from), name, id, file));
      copies.push_back({&file, std::move(checked)});
    }
  }
  const auto create = [&](const v1::ShardFile& file) { return folder.Write(id, NumberOf(file)); };
  SK_RETURN_IF_ERROR(CopyCheckedFiles(pipeline_, copies, create, driver.progress()));
  driver.exchange().Report({}, {}, bytes);
  return absl::OkStatus();
}

void MemoryTier::Saver::Settle() {
  tier_.folder_->MarkLevel(generation_->id(), plan_.level());
  *generation_->level = plan_.level();
  result_.checkpoint.clean = plan_.commit().clean();
  absl::c_copy(plan_.warnings(), std::back_inserter(result_.warnings));
  tier_.QueueFlushes(number_ + kSideStride, {plan_.flushes().begin(), plan_.flushes().end()});
  std::vector<Eviction> evictions;
  {
    const absl::MutexLock lock(&tier_.mu_);
    for (const std::string& id : plan_.flushed()) {
      if (const GenerationPtr flushed = tier_.generations_.Find(id))
        *flushed->level = v1::LEVEL_DURABLE;
    }
    tier_.generations_.Settle(generation_);
    evictions = tier_.generations_.TakeObsolete();
  }
  tier_.Evict(evictions);
  tier_.folder_->TrimSpares(generation_->id());
  if (plan_.level() == v1::LEVEL_LOCAL && task_.save().begins_start() && tier_.client_.rank == 0) {
    result_.warnings.emplace_back(
        "all ranks are on one node, so fast saves are not replicated, and do not survive the loss "
        "of that node");
  }
}

}  // namespace shardkeep
