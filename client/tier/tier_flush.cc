// The part of MemoryTier that copies checkpoints from the nodes to the store.
#include "absl/algorithm/container.h"
#include "client/protocol/task.h"
#include "client/save/shards_folder.h"
#include "client/tier/checked_copy.h"
#include "client/tier/memory_tier.h"
#include "common/base/status.h"
#include "common/base/stop_scope.h"
#include "common/base/text.h"
#include "common/format/manifest_file.h"
#include "common/format/shard_file.h"
#include "common/tier/copy_files.h"

namespace shardkeep {
namespace {

constexpr absl::Duration kFirstFlushPause = absl::Seconds(1);
constexpr absl::Duration kLongestFlushPause = absl::Seconds(30);

// Copies the rank's files into the save that the exchange has been given, and reports them.
absl::Status FlushFiles(const NodeFolder& node, const Generation& generation, BlobStore& blobs,
                        Pipeline& pipeline, ExchangeDriver& driver) {
  Exchange& exchange = driver.exchange();
  const std::string folder = JoinPath(generation.path, ShardsFolderName(exchange.plan_id()));
  SK_RETURN_IF_ERROR(AwaitFolder(blobs, folder, driver.progress()));
  std::vector<CheckedCopy> copies;
  std::vector<const v1::ShardFile*> records;
  std::vector<v1::ShardFile> flushed;
  uint64_t bytes = 0;
  for (const v1::ShardFile& file : generation.files) {
    const std::string path = node.PathOf(generation.id(), NumberOf(file));
    SK_ASSIGN_OR_RETURN(auto from,
                        CheckedFile::Open(StoreFor(path).blobs(), path, generation.id(), file, {}));
    flushed.emplace_back(file).set_checksum(from->ChecksumIn(exchange.plan_id()));
    copies.push_back({&file, std::move(from)});
    records.push_back(&file);
    bytes += FileBytes(file);
  }
  SK_RETURN_IF_ERROR(WriteIntoFolder(blobs, folder, records, [&](CreateShardFile create) {
    return CopyCheckedFiles(pipeline, copies, create, driver.progress());
  }));
  exchange.Report(flushed, {}, bytes);
  return absl::OkStatus();
}

}  // namespace

void MemoryTier::QueueFlushes(uint64_t number, const std::vector<v1::Commit>& commits) {
  {
    const absl::MutexLock lock(&mu_);
    for (const v1::Commit& commit : commits) {
      GenerationPtr generation = generations_.Find(commit.id());
      // This rank must still take part, to tell the others.
      if (!generation) generation = std::make_shared<Generation>(Generation{commit});
      ++generation->open_flushes;
      flushes_.push_back({number += kSideStride, generation, start_});
    }
  }
  if (!commits.empty()) host_.OnFlushQueued();
}

absl::Status MemoryTier::RunFlush(const Flush& flush, Pipeline& pipeline) {
  Generation generation;
  {
    const absl::MutexLock lock(&mu_);
    generation = *flush.generation;
  }
  v1::Task task = MakeTask(client_, SaveOptions{.step = generation.commit.step()});
  task.mutable_save()->set_route(v1::SaveTask::ROUTE_FLUSH);
  task.set_path(generation.path);
  const auto driver = host_.Begin(flush.number, std::move(task), [is_unwanted = flush.is_unwanted] {
    return is_unwanted->load();
  });
  const auto offer = [&]() -> absl::StatusOr<std::shared_ptr<const EncodedPlan>> {
    if (*flush.is_unwanted) return absl::CancelledError("the job is ending");
    if (generation.path.empty() || (client_.rank == 0 && !generation.manifest)) {
      return absl::NotFoundError("this rank does not hold the checkpoint");
    }
    v1::FlushOffer own;
    if (client_.rank == 0) {
      own.set_manifest(EncodeManifest(*generation.manifest));
      own.set_start(flush.start);
    }
    return EncodeOffer(own);
  };
  SK_RETURN_IF_ERROR(RunAttempt(*driver, offer, v1::PHASE_WRITING, [&] {
    return FlushFiles(*folder_, generation, store_.blobs(), pipeline, *driver);
  }));
  folder_->MarkLevel(generation.id(), v1::LEVEL_DURABLE);
  const absl::MutexLock lock(&mu_);
  if (client_.rank == 0)
    absl::c_copy(driver->exchange().result()->warnings(), std::back_inserter(warnings_));
  return absl::OkStatus();
}

void MemoryTier::RecordFlushLocked(const Flush& flush, const absl::Status& status) {
  Generation& generation = *flush.generation;
  --generation.open_flushes;
  last_flush_ = status;
  if (status.ok()) *generation.level = v1::LEVEL_DURABLE;
  if (client_.rank != 0 || flush.start != start_) return;
  if (status.ok()) {
    if (generation.commit.fast().saved_at_us() > durable_.fast().saved_at_us())
      durable_ = generation.commit;
    flush_pause_ = absl::ZeroDuration();
  } else if (IsTakenOver(status)) {
    standing_ = status;
  } else if (*flush.is_unwanted) {
    warnings_.push_back(Printable(generation.path) + " was not flushed, because the job is ending");
  } else {
    owed_step_ = std::max(owed_step_, generation.commit.step());
    flush_pause_ = std::clamp(2 * flush_pause_, kFirstFlushPause, kLongestFlushPause);
    may_flush_at_ = host_.Now() + flush_pause_;
    warnings_.push_back(absl::StrCat(status.message(), "\nA later save will be flushed instead. ",
                                     DescribeDurableLocked()));
  }
}

bool MemoryTier::FlushNext(Pipeline& pipeline) {
  std::optional<Flush> flush;
  {
    const absl::MutexLock lock(&mu_);
    if (flushes_.empty()) return false;
    flush = flushes_.front();
  }
  const absl::Status status = Guarded([&] { return RunFlush(*flush, pipeline); });
  std::vector<Eviction> evictions;
  v1::DurableStep durable;
  {
    const absl::MutexLock lock(&mu_);
    RecordFlushLocked(*flush, status);
    evictions = generations_.TakeObsolete();
    if (status.ok() && flush->start == start_) durable.set_start(start_);
    durable.set_step(flush->generation->commit.step());
  }
  if (!durable.start().empty()) folder_->NoteDurable(durable);
  // A save that waits for room gives up once the queue is empty, so the room must be free by then.
  Evict(evictions);
  const absl::MutexLock lock(&mu_);
  flushes_.pop_front();
  return true;
}

absl::Status MemoryTier::AwaitFlushes() {
  while (true) {
    if (const absl::MutexLock lock(&mu_); flushes_.empty()) return absl::OkStatus();
    SK_RETURN_IF_ERROR(CheckNotStopped());
    host_.Pause();
  }
}

void MemoryTier::CancelFlushes(bool spare_needed) {
  const absl::MutexLock lock(&mu_);
  const std::vector<GenerationPtr> needed = generations_.Unflushed();
  for (const Flush& flush : flushes_) {
    if (!spare_needed || !absl::c_linear_search(needed, flush.generation))
      *flush.is_unwanted = true;
  }
}

std::string MemoryTier::DescribeDurableLocked() {
  if (!durable_.has_fast()) return "The run has no durable checkpoint yet";
  const absl::Duration age = host_.Now() - absl::FromUnixMicros(durable_.fast().saved_at_us());
  return absl::StrCat(
      "The newest durable checkpoint is ", Printable(durable_.fast().name()), ", which is ",
      absl::FormatDuration(absl::Ceil(std::max(age, absl::Seconds(1)), absl::Seconds(1))), " old");
}

}  // namespace shardkeep
