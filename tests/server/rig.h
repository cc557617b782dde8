// Runs the real coordinator with no socket and no thread, on a clock that the test advances.
#ifndef SHARDKEEP_TESTS_SERVER_RIG_H_
#define SHARDKEEP_TESTS_SERVER_RIG_H_

#include <deque>

#include "client/protocol/exchange.h"
#include "server/status/operations.h"
#include "shardkeep/client.h"
#include "tests/support/faulty_file_system.h"
#include "tests/support/files.h"

namespace shardkeep {

class Rig : private Executor {
 public:
  // A reply is empty until the coordinator answers.
  using Reply = std::shared_ptr<std::optional<v1::StepReply>>;

  explicit Rig(uint64_t job_memory_bytes = kDefaultJobMemoryBytes)
      : job_memory_bytes_(job_memory_bytes) {
    Restart(/*keep_catalog=*/false);
  }

  std::string Path(const std::string& name) const { return root_ / name; }
  FaultyFileSystem& storage() { return storage_; }
  Coordinator& coordinator() { return *coordinator_; }
  Schedule& schedule() { return *schedule_; }
  Operations& operations() { return *operations_; }
  Catalog& catalog() { return *catalog_; }
  const std::string& catalog_folder() const { return catalog_folder_->path(); }

  // Both methods also run all the tasks that result from them.
  Reply Send(const v1::StepRequest& request);
  void Advance(absl::Duration time);

  // Restarts the coordinator as after a crash: the calls that are waiting get no answer.
  void Restart(bool keep_catalog);

 private:
  void Post(std::function<void()> task) override { tasks_.push_back(std::move(task)); }
  bool RunFor(absl::Duration /*patience*/, std::function<void()> task) override {
    task();
    return true;
  }
  void RunTasks();

  const uint64_t job_memory_bytes_;
  TempFolder root_;
  std::unique_ptr<TempFolder> catalog_folder_;
  TickClock clock_;
  FaultyFileSystem storage_;
  std::unique_ptr<Stores> stores_;
  std::unique_ptr<Catalog> catalog_;
  std::unique_ptr<CoordinatorRuns> runs_;
  std::unique_ptr<History> history_;
  std::unique_ptr<Coordinator> coordinator_;
  std::unique_ptr<Schedule> schedule_;
  std::unique_ptr<Operations> operations_;
  std::deque<std::function<void()>> tasks_;
};

// One rank's saves, which the test advances one message at a time.
class Puppet {
 public:
  Puppet(Rig& rig, int rank, int world_size, const std::string& launch = "launch");

  // Starts the next attempt, without sending anything.
  void Begin(const std::string& name, const State& state, const SaveOptions& save = {});
  // Sends the current request, even if it has been sent before.
  void Send();
  // Takes the answer if there is one, and sends the next request unless files must be written
  // first. Returns false if there was no answer.
  bool Receive();
  // Writes the rank's files and sends its report. The rank must have its plan.
  void WriteAndReport();
  void Heartbeat(v1::Phase phase, uint64_t done_bytes, uint64_t total_bytes);

  bool has_plan() const { return next_ == Exchange::Next::kCarryOut; }
  bool done() const { return next_ == Exchange::Next::kDone; }
  Exchange& exchange() { return *exchange_; }
  // These two cover only the current attempt.
  const std::vector<v1::StepRequest>& sent() const { return sent_; }
  size_t wire_bytes() const { return wire_bytes_; }

  ClientOptions options;

 private:
  Rig& rig_;
  uint64_t attempts_ = 0;
  PlanCache cache_;
  FlatState state_;
  std::optional<Exchange> exchange_;
  Exchange::Next next_ = Exchange::Next::kSend;
  Rig::Reply reply_;
  std::vector<v1::StepRequest> sent_;
  size_t wire_bytes_ = 0;
};

// Delivers answers until there are no more. If `write` is true, the ranks also carry out their
// plans.
void Settle(std::vector<Puppet>& ranks, bool write);

}  // namespace shardkeep

#endif  // SHARDKEEP_TESTS_SERVER_RIG_H_
