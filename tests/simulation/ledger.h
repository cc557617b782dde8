// The oracle of the simulation: a record, kept outside all processes, of what the ranks were told
// and of what happened in the store. A call throws runtime_error if it shows that a promise was
// broken.
#ifndef SHARDKEEP_TESTS_SIMULATION_LEDGER_H_
#define SHARDKEEP_TESTS_SIMULATION_LEDGER_H_

#include <climits>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "shardkeep/state.h"
#include "shardkeep/v1/manifest.pb.h"
#include "tests/store/back_end.h"

namespace shardkeep {

inline const std::string kSimulatedRun = "/ckpt/run";

// One call of a launch's program.
struct Order {
  enum Kind { kSave, kLoad, kBarrier };
  Kind kind;
  int step = 0;

  std::string path() const { return absl::StrCat(kSimulatedRun, "/step-", step); }
};

// Returns a number that is unique to the attempt, so that each attempt saves a different state.
int64_t VersionOf(int launch, uint64_t attempt);
// Returns one rank's part of the state with this version. `world_size` must divide 12.
State StateOf(int64_t version, int rank, int world_size);
// Returns the version of a rank's state, and throws unless the whole state has the same version.
int64_t VersionIn(const State& state, int rank, int world_size);

class Ledger {
 public:
  explicit Ledger(BackEnd& medium)
      : medium_(medium), stores_(medium.Connect(BackEnd::Access::kAnywhere, nullptr)) {}

  // Returns a view of the medium that no fault strikes.
  CheckpointStore& store() const { return stores_->For(kSimulatedRun); }

  void Launched(int launch, const std::string& job);
  void Began(int64_t version, const Order& order);
  // Records one rank's result. `loaded` is the version that a successful load gave the rank.
  void Ended(int64_t version, const absl::Status& status, int64_t loaded);
  // Records a change in the store. `catalog` is the number of the catalog of the coordinator that
  // made the change.
  void Changed(const SimulatedBackEnd::Change& change, int catalog);
  void Pinned(const Order& order);
  // Records that a person has deleted the folder of this step.
  void Deleted(int step) { folders_[step] = {.deleted_at = ++now_}; }
  // From now on, a checkpoint may be removed once the run has this many higher steps.
  void AllowPruning(int keep_last) { keep_last_ = keep_last; }

  // Checks that every acknowledged checkpoint loads from `from`, and that nothing there looks
  // damaged.
  void CheckSurvivors(CheckpointStore& from) const;
  // Checks that the run holds checkpoints and nothing else.
  void CheckNoStrays() const;

  // Returns the steps that any call has named.
  std::vector<int> steps() const;
  int pins() const { return pins_; }
  int reusing_saves() const { return reusing_saves_; }
  bool IsAcknowledged(int step) const {
    return folders_.contains(step) && folders_.at(step).acknowledged_commit_at > 0;
  }
  // Returns how many of the ranks' results had each code.
  const std::map<absl::StatusCode, int>& results() const { return results_; }

 private:
  struct Attempt {
    Order order;
    int64_t began_at = 0;
    // For a load, the commit time of the oldest version that it may return.
    int64_t floor = 0;
    bool succeeded = false;
    absl::Status failure = {};
    std::optional<int64_t> loaded = {};
    // The time of the attempt's last commit.
    int64_t committed_at = 0;
  };
  struct Launch {
    std::string job;
    int64_t began_at = 0;
    // The time of the launch's first commit through each catalog.
    std::map<int, int64_t> first_commit_at = {};
  };
  struct Folder {
    // These two times belong to the newest save that was acknowledged.
    int64_t acknowledged_commit_at = 0;
    int64_t acknowledged_began_at = 0;
    std::optional<int64_t> pinned = {};
    int64_t deleted_at = 0;
  };

  void Committed(const v1::Commit& commit, int catalog);
  void CheckNotSuperseded(int64_t version, int catalog) const;

  BackEnd& medium_;
  const std::unique_ptr<Stores> stores_;
  int64_t now_ = 0;
  int pins_ = 0;
  int reusing_saves_ = 0;
  int keep_last_ = INT_MAX;
  std::map<int, Launch> launches_;
  std::map<int64_t, Attempt> attempts_;
  // The key is the step.
  std::map<int, Folder> folders_;
  // The key is the id of the shard files.
  std::map<std::string, int64_t> planned_at_;
  std::map<absl::StatusCode, int> results_;
};

// Reads the checkpoint at `path` in one process, and returns its version.
absl::StatusOr<int64_t> ReadVersion(CheckpointStore& from, const std::string& path);

}  // namespace shardkeep

#endif  // SHARDKEEP_TESTS_SIMULATION_LEDGER_H_
