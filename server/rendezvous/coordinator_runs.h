// Connects the supervisor of runs to the coordinator's catalog, threads and log.
#ifndef SHARDKEEP_SERVER_RENDEZVOUS_COORDINATOR_RUNS_H_
#define SHARDKEEP_SERVER_RENDEZVOUS_COORDINATOR_RUNS_H_

#include "common/lifecycle/run_supervisor.h"
#include "server/base/executor.h"
#include "server/base/log.h"
#include "server/catalog/run_index.h"

namespace shardkeep {

class CoordinatorRuns : private RunSupervisor::Host, public RunSupervisor {
 public:
  // All three arguments must outlive this object. The executor must finish its last task before
  // this object is destroyed.
  CoordinatorRuns(Stores& stores, Catalog& catalog, Executor& executor)
      : RunSupervisor(stores, *this), index_(stores, catalog), executor_(executor) {}

  const RunIndex& index() const { return index_; }

 private:
  absl::StatusOr<std::vector<Listed>> List(const std::string& run) override {
    return index_.List(run);
  }
  void Forget(const std::string& path) override { index_.Forget(path); }
  void RunFor(absl::Duration patience, std::function<void()> task) override {
    executor_.RunFor(patience, std::move(task));
  }
  void Inform(absl::string_view topic, absl::string_view text,
              const google::protobuf::Message* details) override {
    LogInfo(topic, text, details);
  }
  void Warn(absl::string_view topic, absl::string_view text) override { LogWarning(topic, text); }

  const RunIndex index_;
  Executor& executor_;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_SERVER_RENDEZVOUS_COORDINATOR_RUNS_H_
