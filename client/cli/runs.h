// Manages runs through the coordinator if its address is given, and otherwise in this process.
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

  // Returns all pages of the listing as one reply. `run` is a path from the command line.
  absl::StatusOr<v1::CheckpointsReply> List(const std::string& run) const;

  // Returns only the summary of the run, with its latest checkpoint and without totals.
  absl::StatusOr<v1::RunSummary> Latest(const std::string& run, bool clean) const;

  // Keeps removals in this process away from the checkpoints that the private coordinators of `run`
  // are using. Call it before a removal.
  void SpareWhatIsInUse(const std::string& run);

 private:
  std::optional<Remote> remote_;
  std::unique_ptr<LocalRunManager> local_;
};

}  // namespace shardkeep::cli

#endif  // SHARDKEEP_CLIENT_CLI_RUNS_H_
