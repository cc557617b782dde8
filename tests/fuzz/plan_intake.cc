// Sends arbitrary calls to a real coordinator. They pass through its plan intake to both planners
// and the commit.
#include <deque>

#include "client/protocol/task.h"
#include "client/state/flat_state.h"
#include "common/base/status.h"
#include "common/format/checkpoint.h"
#include "common/format/checksum.h"
#include "common/format/names.h"
#include "common/store/posix/posix_store.h"
#include "script.pb.h"
#include "server/rendezvous/coordinator.h"
#include "tests/fuzz/target.h"
#include "tests/support/arrays.h"
#include "tests/support/sample_state.h"

namespace shardkeep {
namespace {

class Playback : private Executor {
 public:
  Playback(Catalog& catalog, History& history)
      : stores_(std::make_unique<Stores>(OpenPosixStore(disk_, {"/run"}).value())),
        runs_(*stores_, catalog, *this),
        coordinator_({clock_, *stores_, catalog, runs_, history}, *this) {}

  void Call(v1::StepRequest request) {
    if (request.has_report() && request.report().ticket().empty() && !plan_id_.empty()) {
      request.mutable_report()->set_ticket(plan_id_);
      for (const v1::ShardFile& file : request.report().files()) {
        disk_
            .CreateFile(absl::StrCat(request.task().path(), "/", ShardsFolderName(plan_id_), "/",
                                     ShardFileName(file.rank(), file.index())),
                        0, Readers::kAll)
            .IgnoreError();
      }
    }
    ++unanswered_;
    coordinator_.Step(std::move(request), [this](const v1::StepReply& reply) {
      --unanswered_;
      if (reply.has_planned()) plan_id_ = reply.planned().ticket();
    });
    RunTasks();
  }

  // Checks that every call has been answered once, and that whatever was committed can be opened.
  void End() {
    coordinator_.ProgressOfOpenAttempts([](const v1::AttemptId&) { return true; });
    clock_.Advance(absl::Hours(24 * 400));
    coordinator_.ExpireOverdue();
    RunTasks();
    SK_CHECK(unanswered_ == 0 && !coordinator_.busy());
    for (const std::string& path : disk_.Walk("/run")) {
      if (!path.ends_with("/.metadata") || disk_.KindOf(path).value() != FileKind::kFile) continue;
      SK_CHECK(Checkpoint::Open(stores_->For(path), path.substr(0, path.rfind('/'))).ok());
    }
  }

 private:
  void Post(std::function<void()> task) override { tasks_.push_back(std::move(task)); }
  bool RunFor(absl::Duration /*patience*/, std::function<void()> task) override {
    task();
    return true;
  }
  void RunTasks() {
    for (; !tasks_.empty(); tasks_.pop_front()) tasks_.front()();
  }

  MemoryFileSystem disk_ = DiskWithFixture();
  TickClock clock_;
  const std::unique_ptr<Stores> stores_;
  CoordinatorRuns runs_;
  Coordinator coordinator_;
  std::deque<std::function<void()>> tasks_;
  std::string plan_id_;
  int unanswered_ = 0;
};

void RunScript(const std::string& input) {
  fuzz::Script script;
  if (!script.ParseFromString(input)) return;
  // Opening a catalog takes longer than the rest of a run, so inputs share a catalog. Each input
  // uses its own job names.
  static int inputs = 0;
  static auto* const catalog = new std::unique_ptr<Catalog>;
  static auto* const history = new std::unique_ptr<History>;
  if (inputs++ % 64 == 0) {
    *catalog = Catalog::OpenInMemory().value();
    *history = History::Open(**catalog, nullptr).value();
  }
  Playback playback(**catalog, **history);
  for (fuzz::Script::Call& call : *script.mutable_calls()) {
    v1::StepRequest& request = *call.mutable_request();
    absl::StrAppend(request.mutable_caller()->mutable_attempt()->mutable_job(), inputs);
    for (v1::LocalPlan::Part& part : *call.mutable_plan()->mutable_parts()) {
      const int index = part.table().size() == 1 ? static_cast<uint8_t>(part.table()[0]) : INT_MAX;
      if (index >= script.tables_size() || !request.has_plan()) continue;
      request.mutable_plan()->add_tables(script.tables(index).SerializeAsString());
      part.set_table(Fingerprint(*request.plan().tables().rbegin()));
    }
    if (request.has_plan() && request.plan().fingerprint().empty()) {
      request.mutable_plan()->set_local_plan(call.plan().SerializeAsString());
      request.mutable_plan()->set_fingerprint(Fingerprint(request.plan().local_plan()));
    }
    playback.Call(request);
  }
  playback.End();
}

// Returns a script that sends each rank's plan and then each rank's report.
std::string SeedScript(v1::Task task, const std::vector<State>& states) {
  fuzz::Script script;
  task.set_world_size(states.size());
  for (int step = 0; step < 2 * std::ssize(states); ++step) {
    const int rank = static_cast<int>(step % states.size());
    fuzz::Script::Call& call = *script.add_calls();
    v1::StepRequest& request = *call.mutable_request();
    *request.mutable_caller() = MakeCaller({.rank = rank, .launch = "l", .job = "j"}, 1, 1);
    *request.mutable_task() = task;
    if (step >= std::ssize(states)) {
      v1::ShardFile& file = *request.mutable_report()->add_files();
      file.set_rank(rank);
      file.set_header_bytes(kIoAlignment);
      file.set_tensor_bytes(2 * sizeof(float));
      continue;
    }
    request.mutable_plan();
    const auto plan = EncodePlan(FlattenForSave(states[rank]).value());
    SK_CHECK(call.mutable_plan()->ParseFromString(plan->bytes));
    call.mutable_plan()->mutable_contribution()->add_values("value");
    for (int part = 0; part < call.plan().parts_size(); ++part) {
      call.mutable_plan()->mutable_parts(part)->set_table(
          {static_cast<char>(script.tables_size())});
      SK_CHECK(script.add_tables()->ParseFromString(plan->tables[part]->bytes));
    }
  }
  return script.SerializeAsString();
}

}  // namespace

FuzzTarget PlanIntakeTarget() {
  std::vector<State> samples = {SampleState(0, 3), SampleState(1, 3), SampleState(2, 3)};
  for (State& sample : samples) sample.as<Mapping>().Erase("dtypes");
  const std::vector<State> halves = {Mapping{{"w", Floats(4, 0, {1, 2})}},
                                     Mapping{{"w", Floats(4, 2, {3, 4})}}};
  const std::vector<State> models = {Mapping{{"model", *samples[0].Find("model")}}};
  v1::Task save = MakeTask({}, SaveOptions());
  save.set_path("/run/step-8");
  v1::Task load = MakeTask({}, LoadOptions());
  load.set_path(kFuzzedCheckpoint);
  v1::CollectiveTask gather;
  gather.set_flow(v1::CollectiveTask::FLOW_ALL_GATHER);
  return {RunScript,
          {SeedScript(save, halves), SeedScript(save, samples), SeedScript(load, samples),
           SeedScript(load, models), SeedScript(MakeTask({}, gather), halves)},
          &fuzz::Script::default_instance()};
}

}  // namespace shardkeep
