// The parts of a fast save that rank 0 does for the whole job.
#include "client/tier/saver.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/format/manifest_file.h"
#include "common/format/packed.h"
#include "common/lifecycle/divergence.h"
#include "common/protocol/operator_text.h"
#include "common/tier/copy_files.h"
#include "common/tier/replication.h"

namespace shardkeep {

absl::Status MemoryTier::Saver::RecordStartInStore() {
  NewStart start{task_.path(), step()};
  GenerationPtr newest, last_clean;
  {
    const absl::MutexLock lock(&tier_.mu_);
    start.follows_another = !tier_.start_.empty();
    if (tier_.step_ && *tier_.step_ <= step()) {
      start.first_new_step = *tier_.step_ + 1;
      for (const GenerationPtr& generation : tier_.generations_.all())
        start.inherited.push_back(generation->id());
      newest = tier_.generations_.Newest();
      last_clean = tier_.generations_.LastClean();
    }
  }
  SK_ASSIGN_OR_RETURN(RunView view, RecordStart(tier_.store_, tier_.options_.run, start));
  tier_.listing_ = std::move(view.listing);
  tier_.baseline_ = last_clean ? last_clean->manifest : (newest ? newest->manifest : nullptr);
  tier_.previous_ = newest && newest->manifest ? newest->manifest->commit() : v1::Commit();
  const absl::MutexLock lock(&tier_.mu_);
  tier_.start_ = view.facts.record().start();
  tier_.standing_ = absl::OkStatus();
  tier_.owed_step_ = 0;
  tier_.durable_ = view.facts.newest();
  tier_.flushed_earlier_ = view.facts.newest_clean().fast().id();
  tier_.started_at_ = tier_.host_.Now();
  return absl::OkStatus();
}

std::string MemoryTier::Saver::Judge(v1::Manifest& manifest) {
  if (manifest.non_finite().empty() || task_.save().accept_non_finite()) return "";
  if (tier_.baseline_)
    return JudgeDivergence(*tier_.baseline_, tier_.previous_, task_.path(), manifest);
  return JudgeDivergence(tier_.store_.blobs(), tier_.listing_, task_.path(), manifest);
}

absl::Status MemoryTier::Saver::StoreManifest(const Progress& progress,
                                              v1::ReplicationOffer& offer) {
  const auto manifest = std::make_shared<v1::Manifest>();
  SK_RETURN_IF_ERROR(Unpack(driver_.exchange().result()->manifest(), *manifest));
  if (std::string warning = Judge(*manifest); !warning.empty())
    offer.add_warnings(std::move(warning));
  const v1::Commit& commit = manifest->commit();
  v1::FastSave& fast = *manifest->mutable_commit()->mutable_fast();
  fast.set_id(commit.id());
  fast.set_name(std::string(BaseName(task_.path())));
  {
    const absl::MutexLock lock(&tier_.mu_);
    fast.set_start(tier_.start_);
    fast.set_saved_at_us(std::max({commit.time_us(), tier_.previous_.fast().saved_at_us() + 1,
                                   tier_.durable_.fast().saved_at_us() + 1}));
    generation_->manifest = manifest;
    generation_->commit = *offer.mutable_commit() = NoteOf(commit);
  }
  tier_.previous_ = commit;
  tier_.listing_ = {};
  if (!tier_.baseline_ || commit.clean()) tier_.baseline_ = manifest;

  const std::string bytes = EncodeManifest(*manifest);
  SK_RETURN_IF_ERROR(CheckManifestSize(bytes));
  offer.set_manifest_bytes(bytes.size());
  SK_RETURN_IF_ERROR(Reserve({{kManifestNumber, bytes.size()}}, progress));
  SK_ASSIGN_OR_RETURN(const auto file, tier_.folder_->Write(commit.id(), kManifestNumber));
  SK_RETURN_IF_ERROR(file->WriteAt(0, bytes));
  return file->Finish();
}

void MemoryTier::Saver::OfferFlushes(v1::ReplicationOffer& offer) {
  const absl::MutexLock lock(&tier_.mu_);
  const absl::Time now = tier_.host_.Now();
  const v1::Commit durable = NoteOf(tier_.durable_);
  // A flush that has failed does not count, so a later save makes up for it.
  int64_t flushed_step = durable.step();
  for (const Flush& flush : tier_.flushes_) {
    if (flush.start == tier_.start_ && flush.generation->open_flushes > 0)
      flushed_step = std::max(flushed_step, flush.generation->commit.step());
  }
  const bool may_flush = now >= tier_.may_flush_at_;
  const int64_t interval = tier_.options_.durable_steps;
  offer.set_is_flush_due(may_flush && (step() / interval > flushed_step / interval ||
                                       tier_.owed_step_ > flushed_step));
  offer.set_must_flush(job_.must_flush);
  GenerationPtr last_clean = HasDiverged(offer.commit()) ? tier_.generations_.LastClean() : nullptr;
  if (last_clean && last_clean->id() == tier_.flushed_earlier_) offer.add_flushed(last_clean->id());
  if (last_clean && (last_clean->is_durable() || !offer.flushed().empty())) last_clean = nullptr;
  if (last_clean && last_clean->open_flushes == 0 && may_flush)
    *offer.mutable_last_clean() = last_clean->commit;
  if (offer.is_flush_due() && !tier_.flushes_.empty() && now >= tier_.may_warn_at_) {
    tier_.may_warn_at_ = now + kWarningInterval;
    tier_.warnings_.push_back(absl::StrCat("the store is not keeping up: the flush of ",
                                           Printable(tier_.flushes_.front().generation->path),
                                           " has not ended, and the next is due. ",
                                           tier_.DescribeDurableLocked()));
  }

  v1::TierStatus& status = *offer.mutable_status();
  const std::vector<GenerationPtr>& all = tier_.generations_.all();
  for (auto it = all.rbegin(); it != all.rend(); ++it) {
    if ((*it)->open_flushes == 0 && *it != last_clean) continue;
    v1::TierStatus::Checkpoint& kept = *status.add_checkpoints() =
        DescribeForStatus((*it)->commit, *(*it)->level);
    kept.set_flushing((*it)->open_flushes > 0 || offer.has_last_clean());
  }
  *status.mutable_durable_since() = ToTimestamp(tier_.started_at_);
  if (!durable.has_fast()) return;
  *status.mutable_durable_since() =
      (*status.add_checkpoints() = DescribeForStatus(durable, v1::LEVEL_DURABLE)).saved_at();
  offer.mutable_durable()->set_start(tier_.start_);
  offer.mutable_durable()->set_step(durable.step());
}

}  // namespace shardkeep
