#include "client/tier/memory_tier.h"

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "client/protocol/task.h"
#include "common/base/status.h"
#include "common/base/stop_scope.h"
#include "common/base/text.h"
#include "common/plan/binding.h"
#include "common/store/object_url.h"

namespace shardkeep {

absl::StatusOr<std::unique_ptr<MemoryTier>> MemoryTier::Open(TierOptions options,
                                                             const ClientOptions& client,
                                                             Stores& stores, PeerNetwork* network,
                                                             v1::Peer peer, Host& host) {
  if (options.durable_steps < 1)
    return Invalid("the steps between durable checkpoints must be positive");
  SK_ASSIGN_OR_RETURN(options.run, CleanPath(options.run));
  SK_ASSIGN_OR_RETURN(options.folder, CleanPath(options.folder));
  if (IsObjectUrl(options.folder))
    return Invalid("the local folder ", Printable(options.folder),
                   " must be on the node, such as /dev/shm");
  // All aliases of a run must find the same copies.
  SK_ASSIGN_OR_RETURN(const std::string run, stores.Resolve(options.run));
  SK_ASSIGN_OR_RETURN(auto folder, NodeFolder::Open(options.folder, run, options.budget_bytes));
  return std::unique_ptr<MemoryTier>(new MemoryTier(std::move(options), client, stores, network,
                                                    std::move(peer), host, std::move(folder)));
}

MemoryTier::MemoryTier(TierOptions options, const ClientOptions& client, Stores& stores,
                       PeerNetwork* network, v1::Peer peer, Host& host,
                       std::unique_ptr<NodeFolder> folder)
    : options_(std::move(options)),
      client_(client),
      store_(stores.For(options_.run)),
      network_(network),
      peer_(std::move(peer)),
      host_(host),
      folder_(std::move(folder)) {}

void MemoryTier::Evict(const std::vector<Eviction>& evictions) {
  for (const auto& [generation, only] : evictions) {
    if (!only.empty()) {
      folder_->RemoveFiles(generation->id(), only);
    } else {
      folder_->RemoveCopy(generation->id());
    }
  }
}

std::vector<std::string> MemoryTier::TakeWarnings() {
  const absl::MutexLock lock(&mu_);
  return std::exchange(warnings_, {});
}

absl::StatusOr<MemoryTier::Ids> MemoryTier::Agree(uint64_t number, const Ids& ids) {
  v1::CollectiveTask task;
  task.set_name("the closing of the Checkpointer");
  task.set_flow(v1::CollectiveTask::FLOW_BROADCAST);
  const auto driver =
      host_.Begin(number, MakeTask(client_, task), [] { return !CheckNotStopped().ok(); });
  v1::Contribution values;
  if (client_.rank == 0) values.add_values(absl::StrJoin(ids, " "));
  const auto receive = [&] {
    if (!values.ParseFromString(driver->exchange().finished_plan()) || values.values_size() != 1)
      return PlanMisfit();
    driver->exchange().Report({});
    return absl::OkStatus();
  };
  SK_RETURN_IF_ERROR(RunAttempt(
      *driver, [&] { return EncodeContribution(values); }, v1::PHASE_PREPARING, receive));
  return Ids(absl::StrSplit(values.values(0), ' ', absl::SkipEmpty()));
}

absl::Status MemoryTier::FlushTheRest() {
  SK_RETURN_IF_ERROR(AwaitFlushes());
  Ids ids;
  uint64_t number = 0;
  {
    const absl::MutexLock lock(&mu_);
    for (const GenerationPtr& generation : generations_.Unflushed())
      ids.push_back(generation->id());
    if (ids.empty()) return absl::OkStatus();
    // A replication and two flushes may have followed that attempt.
    number = generations_.Newest()->attempt + (4 + closing_attempts_) * kSideStride;
  }
  closing_attempts_ += 3;
  // If the last replication has failed, only rank 0 may know whether that checkpoint is clean.
  SK_ASSIGN_OR_RETURN(ids, Agree(number, ids));
  absl::Status status;
  for (const std::string& id : ids) {
    v1::Commit commit;
    commit.set_id(id);
    QueueFlushes(std::exchange(number, number + kSideStride), {commit});
    SK_RETURN_IF_ERROR(AwaitFlushes());
    const absl::MutexLock lock(&mu_);
    status.Update(last_flush_);
  }
  return status;
}

absl::Status MemoryTier::Close(bool clear) {
  SK_RETURN_IF_ERROR(FlushTheRest());
  std::vector<GenerationPtr> own;
  std::string start;
  {
    const absl::MutexLock lock(&mu_);
    // A job that has only restored has no copies of its own. The folder may hold those of a job
    // that is still training, or a newer step that this job has passed over.
    if (!has_saved_) return absl::OkStatus();
    own = generations_.all();
    start = start_;
  }
  // Without this record, the next resume only gives a needless warning.
  if (client_.rank == 0) RecordEnd(store_.blobs(), options_.run, start).IgnoreError();
  if (!clear) return absl::OkStatus();
  for (const GenerationPtr& generation : own) folder_->RemoveCopy(generation->id());
  folder_->Clear();
  return absl::OkStatus();
}

}  // namespace shardkeep
