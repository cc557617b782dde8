// Which checkpoints load_latest tries, in C++ and in Python.
#ifndef SHARDKEEP_CLIENT_LOAD_RESUME_H_
#define SHARDKEEP_CLIENT_LOAD_RESUME_H_

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "common/store/open_store.h"
#include "shardkeep/client.h"

namespace shardkeep {

// All ranks must make the same calls. Rank 0 lists the run, and tells the others of one checkpoint
// at a time.
class Resumption {
 public:
  // `stores` must outlive it.
  Resumption(Collectives ranks, Stores& stores, std::string run, ResumeOptions options)
      : ranks_(ranks), stores_(stores), run_(std::move(run)), options_(options) {}

  // The path of the first checkpoint to try. Empty for a new run. Rank 0 first runs `settle`.
  absl::StatusOr<std::optional<std::string>> First(const std::function<absl::Status()>& settle);

  // For a try that has failed on all ranks: the path to try next, or nothing if the failure stands.
  // There is another try if the checkpoint is damaged, or has been removed or replaced.
  //   DataLoss: every checkpoint is damaged.
  absl::StatusOr<std::optional<std::string>> After(const absl::Status& failure);

  // After a try that has succeeded, and left the leaves `missing` as they were. DataLoss if a
  // damaged checkpoint before it has one of them on any rank, since a part of that may have been
  // read.
  absl::Status CheckNoneOverwritten(const std::vector<std::string>& missing);
  bool has_met_damage() const { return !damaged_.empty(); }

  // For the report of the current try: what was passed over, and that it is not clean.
  std::vector<std::string> Warnings() const;
  // For a log, since programs often hide warnings: why After has passed over the last one.
  const std::string& last_damage() const { return damage_.back(); }

 private:
  struct Candidate {
    std::string path, id, notice;
  };

  absl::StatusOr<std::optional<Candidate>> Agree(const std::function<absl::Status()>& settle);

  Collectives ranks_;
  Stores& stores_;
  const std::string run_;
  const ResumeOptions options_;
  Candidate current_;
  std::vector<Candidate> damaged_;
  std::vector<std::string> damage_;
  int lost_ = 0;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_LOAD_RESUME_H_
