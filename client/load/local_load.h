// Loads a checkpoint in one process, using the same planner as the coordinator.
#ifndef SHARDKEEP_CLIENT_LOAD_LOCAL_LOAD_H_
#define SHARDKEEP_CLIENT_LOAD_LOCAL_LOAD_H_

#include "client/io/pipeline.h"
#include "client/load/load_extras.h"
#include "common/format/checkpoint.h"
#include "common/format/side_file_list.h"
#include "common/lifecycle/held_lease.h"
#include "shardkeep/load.h"

namespace shardkeep {

// Runs any number of loads from one version of a checkpoint. Use it only on the thread that opened
// it.
class LocalLoader {
 public:
  // If `protect` is true, the loader takes a lease, so that the run's retention rules do not remove
  // the checkpoint while the loader exists.
  static absl::StatusOr<LocalLoader> Open(CheckpointStore& store, absl::string_view path,
                                          const IoOptions& io, bool protect = true);

  // Opens another checkpoint, with a loader that shares this loader's threads and buffers.
  absl::StatusOr<LocalLoader> OpenAnother(absl::string_view path) const;

  Pipeline& pipeline() const { return *pipeline_; }

  // Returns the side files of the version that was opened.
  absl::StatusOr<SideFileContents> SideFiles() const;

  // Returns the metadata in the form that LoadOptions::build_target gets.
  Metadata Tree() const;

  // Fills `target`. The per-rank parts that it loads are those that `rank` saved.
  absl::StatusOr<LoadReport> Load(State& target, const LoadOptions& options, int rank,
                                  const LoadExtras& extras = {});

 private:
  LocalLoader(CheckpointStore& store, std::string path, Checkpoint checkpoint,
              std::shared_ptr<Pipeline> pipeline)
      : store_(&store),
        path_(std::move(path)),
        checkpoint_(std::move(checkpoint)),
        pipeline_(std::move(pipeline)) {}

  static absl::StatusOr<LocalLoader> OpenWith(CheckpointStore& store, absl::string_view path,
                                              std::shared_ptr<Pipeline> pipeline, bool protect);
  absl::StatusOr<LoadReport> Fill(State& target, const LoadOptions& options, int rank,
                                  const LoadExtras& extras);

  CheckpointStore* store_;
  std::string path_;
  Checkpoint checkpoint_;
  std::shared_ptr<Pipeline> pipeline_;
  std::unique_ptr<Lease> lease_;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_LOAD_LOCAL_LOAD_H_
