// The oracle of the simulation: a record, kept outside all processes, of what ranks were told and
// of what the storage saw. A call throws std::runtime_error if it shows a promise to be broken.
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

// Each attempt saves a state that no other does.
int64_t VersionOf(int launch, uint64_t attempt);
// `world_size` divides 12.
State StateOf(int64_t version, int rank, int world_size);
// Throws unless all of a rank's state is of one version.
int64_t VersionIn(const State& state, int rank, int world_size);

class Ledger {
 public:
  explicit Ledger(BackEnd& medium)
      : medium_(medium), stores_(medium.Connect(BackEnd::Access::kAnywhere, nullptr)) {}

  // Returns a view of the medium that no fault strikes.
  CheckpointStore& store() const { return stores_->For(kSimulatedRun); }

  void Launched(int launch, const std::string& job);
  void Began(int64_t version, const Order& order);
  // One rank's result. `loaded` is the version that a successful load gave it.
  void Ended(int64_t version, const absl::Status& status, int64_t loaded);
  // `catalog` numbers that of the coordinator which made the change.
  void Changed(const SimulatedBackEnd::Change& change, int catalog);
  void Pinned(const Order& order);
  // From now on a checkpoint may go once this many higher steps are there.
  void AllowPruning(int keep_last) { keep_last_ = keep_last; }

  // Everything that was acknowledged loads from `from`, and nothing there looks damaged.
  void CheckSurvivors(CheckpointStore& from) const;
  // The run holds checkpoints and nothing else.
  void CheckNoStrays() const;

  // The steps that any call has named.
  std::vector<int> steps() const;
  int pins() const { return pins_; }
  // The ranks' results, by their codes.
  const std::map<absl::StatusCode, int>& results() const { return results_; }

 private:
  struct Attempt {
    Order order;
    int64_t began_at = 0;
    // Loads: when the oldest version that it may give was committed.
    int64_t floor = 0;
    bool succeeded = false;
    absl::Status failure = {};
    std::optional<int64_t> loaded = {};
    // When it was last committed.
    int64_t committed_at = 0;
  };
  struct Launch {
    std::string job;
    int64_t began_at = 0;
    // By catalog.
    std::map<int, int64_t> first_commit_at = {};
  };
  struct Folder {
    // Of the newest save that was acknowledged.
    int64_t acknowledged_commit_at = 0;
    int64_t acknowledged_began_at = 0;
    std::optional<int64_t> pinned;
  };

  void Committed(const v1::Commit& commit, int catalog);
  void CheckNotSuperseded(int64_t version, int catalog) const;

  BackEnd& medium_;
  const std::unique_ptr<Stores> stores_;
  int64_t now_ = 0;
  int pins_ = 0;
  int keep_last_ = INT_MAX;
  std::map<int, Launch> launches_;
  std::map<int64_t, Attempt> attempts_;
  // By step.
  std::map<int, Folder> folders_;
  // By the id of the shard files.
  std::map<std::string, int64_t> planned_at_;
  std::map<absl::StatusCode, int> results_;
};

// The version at `path`, read by one process.
absl::StatusOr<int64_t> ReadVersion(CheckpointStore& from, const std::string& path);

}  // namespace shardkeep

#endif  // SHARDKEEP_TESTS_SIMULATION_LEDGER_H_
