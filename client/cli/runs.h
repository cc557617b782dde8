// The care of runs: through the coordinator if one is named, and otherwise in this process.
#ifndef SHARDKEEP_CLIENT_CLI_RUNS_H_
#define SHARDKEEP_CLIENT_CLI_RUNS_H_

#include <memory>
#include <optional>

#include "client/cli/remote.h"
#include "common/lifecycle/local_run_manager.h"

namespace shardkeep::cli {

class Runs {
 public:
  static absl::StatusOr<Runs> Open(const Arguments& arguments);

  template <typename Request, typename Reply>
  absl::StatusOr<Reply> Call(grpc::Status (Stub::*remote)(grpc::ClientContext*, const Request&,
                                                          Reply*),
                             absl::StatusOr<Reply> (RunManager::*local)(const Request&) const,
                             const Request& request) const {
    return remote_ ? remote_->Call(remote, request) : (local_->manager().*local)(request);
  }

  // All pages in one. `run` is from the command line.
  absl::StatusOr<v1::CheckpointsReply> List(const std::string& run) const;

  // The run alone, with its latest checkpoint and no totals.
  absl::StatusOr<v1::RunSummary> Latest(const std::string& run, bool clean) const;

  // Before a removal in this process: spares what the private coordinator of `run` is using.
  void SpareWhatIsInUse(const std::string& run);

 private:
  std::optional<Remote> remote_;
  std::unique_ptr<LocalRunManager> local_;
};

}  // namespace shardkeep::cli

#endif  // SHARDKEEP_CLIENT_CLI_RUNS_H_
