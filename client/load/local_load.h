// Loads in one process, with the coordinator's own planner.
#ifndef SHARDKEEP_CLIENT_LOAD_LOCAL_LOAD_H_
#define SHARDKEEP_CLIENT_LOAD_LOCAL_LOAD_H_

#include "client/io/pipeline.h"
#include "client/load/load_extras.h"
#include "common/format/checkpoint.h"
#include "common/lifecycle/held_lease.h"
#include "shardkeep/load.h"

namespace shardkeep {

// Any number of loads from one version of a checkpoint, on the thread that opened it.
class LocalLoader {
 public:
  // With `protect`, the run's retention does not remove the checkpoint while the loader lives.
  static absl::StatusOr<LocalLoader> Open(CheckpointStore& store, absl::string_view path,
                                          const IoOptions& io, bool protect = true);

  // As LoadOptions::build_target gets it.
  Metadata Tree() const;

  // `rank` is whose per-rank parts.
  absl::StatusOr<LoadReport> Load(State& target, const LoadOptions& options, int rank,
                                  const LoadExtras& extras = {});

 private:
  LocalLoader(CheckpointStore& store, std::string path, Checkpoint checkpoint,
              std::unique_ptr<Pipeline> pipeline)
      : store_(&store),
        path_(std::move(path)),
        checkpoint_(std::move(checkpoint)),
        pipeline_(std::move(pipeline)) {}

  absl::StatusOr<LoadReport> Fill(State& target, const LoadOptions& options, int rank,
                                  const LoadExtras& extras);

  CheckpointStore* store_;
  std::string path_;
  Checkpoint checkpoint_;
  std::unique_ptr<Pipeline> pipeline_;
  std::unique_ptr<Lease> lease_;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_LOAD_LOCAL_LOAD_H_
