// One rank's side of the memory tier. docs/design/memory-tier.md describes the protocol.
//
// The class starts no thread and reads no clock, so the simulation can run it. One thread at a time
// may save, resume or close, while another calls FlushNext.
#ifndef SHARDKEEP_CLIENT_TIER_MEMORY_TIER_H_
#define SHARDKEEP_CLIENT_TIER_MEMORY_TIER_H_

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "client/protocol/exchange_driver.h"
#include "client/tier/copy_reads.h"
#include "client/tier/generations.h"
#include "common/protocol/messages.h"
#include "common/store/open_store.h"
#include "common/tier/starts.h"
#include "shardkeep/client.h"

namespace shardkeep {

struct TierOptions {
  std::string run;
  // The node's local folder, and how much of it the run may use. See NodeFolder::Open.
  std::string folder;
  uint64_t budget_bytes = 0;
  // The first save at or after each multiple of this many steps is flushed.
  int64_t durable_steps = 1;
};

struct FastSaveJob {
  // If true, the save is flushed whatever its step is, and is never skipped.
  bool must_flush = false;
  std::shared_ptr<LevelCell> level = std::make_shared<LevelCell>();
};

// The steps of a resume that depend on the caller. Each takes part in one attempt of the same call.
struct CopySteps {
  using Drive = absl::FunctionRef<void(ExchangeDriver&, const absl::Status& prepared)>;
  // See Rank::Drive.
  std::function<absl::Status(v1::Task, Drive)> drive;
  std::function<absl::Status(const std::string& path, CopyReads&)> load;
  std::function<bool()> failed_on_all_ranks;
};

struct CopyResume {
  // The level of the checkpoint that was loaded. It is unspecified if the caller must go on to the
  // store.
  v1::Level level = v1::LEVEL_UNSPECIFIED;
  std::vector<std::string> warnings;
  // The keys that failed loads may have changed. All ranks know whether there were any such loads.
  std::optional<std::vector<std::string>> touched;
  // Only rank 0 has the record.
  v1::StartRecord record;
};

class MemoryTier {
 public:
  // Thread-safe.
  class Host {
   public:
    virtual ~Host() = default;
    // Starts an attempt. It fails on all ranks once `is_unwanted` returns true.
    virtual std::unique_ptr<ExchangeDriver> Begin(uint64_t number, v1::Task task,
                                                  std::function<bool()> is_unwanted) = 0;
    // Says that FlushNext has work to do.
    virtual void OnFlushQueued() = 0;
    // Waits for a few milliseconds.
    virtual void Pause() = 0;
    virtual absl::Time Now() = 0;
  };

  // The references must outlive the tier. `network` is null in a job of one rank, and `peer` is the
  // rank's entry in it.
  static absl::StatusOr<std::unique_ptr<MemoryTier>> Open(TierOptions options,
                                                          const ClientOptions& client,
                                                          Stores& stores, PeerNetwork* network,
                                                          v1::Peer peer, Host& host);

  const std::string& run() const { return options_.run; }

  // Loads the newest checkpoint that the nodes hold, if it is not older than the store's. It first
  // waits for this rank's flushes.
  absl::StatusOr<CopyResume> ResumeFromCopies(bool clean, const CopySteps& steps);
  void RecordResumeFromStore(std::optional<int64_t> step);

  // Turns the task of a save, which must have a step, into that of a fast save.
  void Amend(v1::Task& task);
  // Takes that task's attempt to its end, and replicates the checkpoint. A save that has no room
  // waits for a flush to end. If Hurry is called meanwhile, the save succeeds with a warning
  // instead, and its level says how far it got.
  absl::StatusOr<SaveResult> Save(ExchangeDriver& driver, Pipeline& pipeline,
                                  const FlatState& state, const absl::Status& prepared,
                                  const FastSaveJob& job);
  // Says that the program is waiting to make its next save. Thread-safe.
  void Hurry() { is_hurried_ = true; }

  // Runs the oldest flush in the queue. Returns false if there is none.
  bool FlushNext(Pipeline& pipeline);
  absl::Status AwaitFlushes();
  // Makes the flushes in the queue fail, except for those that Close would have to repeat if
  // `spare_needed` is true. Thread-safe.
  void CancelFlushes(bool spare_needed);

  // Makes the last save durable, and the last clean one too. Then it clears the copies if `clear`
  // is true, after which the tier must not be used. It is no numbered call, so it still works once
  // the program has destroyed its process group.
  absl::Status Close(bool clear);

  // Returns the warnings of the flushes since the last call. Only rank 0 has any.
  std::vector<std::string> TakeWarnings();

 private:
  using Ids = std::vector<std::string>;

  // The attempts that follow a fast save have its number plus a multiple of this one.
  static constexpr uint64_t kSideStride = 1000 * kAttemptPartStride;

  struct Flush {
    uint64_t number;
    GenerationPtr generation;
    std::string start;
    std::shared_ptr<std::atomic<bool>> is_unwanted = std::make_shared<std::atomic<bool>>(false);
  };
  class Saver;

  MemoryTier(TierOptions options, const ClientOptions& client, Stores& stores, PeerNetwork* network,
             v1::Peer peer, Host& host, std::unique_ptr<NodeFolder> folder);

  absl::StatusOr<v1::SurveyPlan> Survey(bool clean, const Ids& failed, const CopySteps& steps,
                                        CopyResume& resume);
  absl::Status Inherit(const v1::SurveyPlan& plan);

  // Returns rank 0's `ids` on every rank.
  absl::StatusOr<Ids> Agree(uint64_t number, const Ids& ids);
  absl::Status FlushTheRest();

  void Evict(const std::vector<Eviction>& evictions);
  // Queues a flush for each of `commits`. `number` is that of the attempt that they follow.
  void QueueFlushes(uint64_t number, const std::vector<v1::Commit>& commits);
  absl::Status RunFlush(const Flush& flush, Pipeline& pipeline);
  void RecordFlushLocked(const Flush& flush, const absl::Status& status)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  // Returns a text that tells how old the newest durable checkpoint is.
  std::string DescribeDurableLocked() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);

  const TierOptions options_;
  const ClientOptions& client_;
  CheckpointStore& store_;
  PeerNetwork* const network_;
  const v1::Peer peer_;
  Host& host_;
  const std::unique_ptr<NodeFolder> folder_;
  std::atomic<bool> is_hurried_ = false;
  // The number of the last survey, and how many attempts Close has begun.
  uint64_t survey_number_ = 0;
  uint64_t closing_attempts_ = 0;

  // This also guards the fields of the generations.
  absl::Mutex mu_;
  Generations generations_ ABSL_GUARDED_BY(mu_);
  std::deque<Flush> flushes_ ABSL_GUARDED_BY(mu_);
  // The step that the job has last saved or resumed from.
  std::optional<int64_t> step_ ABSL_GUARDED_BY(mu_);
  // True once the job has begun to save under `start_`, and under any start.
  bool has_started_ ABSL_GUARDED_BY(mu_) = false;
  bool has_saved_ ABSL_GUARDED_BY(mu_) = false;
  std::string start_ ABSL_GUARDED_BY(mu_);
  absl::Status last_flush_ ABSL_GUARDED_BY(mu_);

  // Only rank 0 uses the members below.
  // The newest durable checkpoint, or an empty commit.
  v1::Commit durable_ ABSL_GUARDED_BY(mu_);
  // The id that the newest clean durable checkpoint had on the nodes, when the start began.
  std::string flushed_earlier_ ABSL_GUARDED_BY(mu_);
  absl::Time started_at_ ABSL_GUARDED_BY(mu_);
  // The highest step whose flush has failed. After such a failure, the next flush waits.
  int64_t owed_step_ ABSL_GUARDED_BY(mu_) = 0;
  absl::Duration flush_pause_ ABSL_GUARDED_BY(mu_);
  absl::Time may_flush_at_ ABSL_GUARDED_BY(mu_) = absl::InfinitePast();
  absl::Time may_warn_at_ ABSL_GUARDED_BY(mu_) = absl::InfinitePast();
  // This is an error once another start has taken over the run.
  absl::Status standing_ ABSL_GUARDED_BY(mu_);
  std::vector<std::string> warnings_ ABSL_GUARDED_BY(mu_);
  // Only the thread that saves uses these. They are the run as the start has found it, the start's
  // last save, and the manifest that the next save's NaNs are compared with.
  std::vector<Listed> listing_;
  v1::Commit previous_;
  std::shared_ptr<const v1::Manifest> baseline_;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_TIER_MEMORY_TIER_H_
