#include "tests/server/rig.h"

#include "client/protocol/task.h"
#include "client/save/save_executor.h"
#include "tests/support/matchers.h"

namespace shardkeep {

Rig::Reply Rig::Send(const v1::StepRequest& request) {
  auto reply = std::make_shared<std::optional<v1::StepReply>>();
  coordinator_->Step(request, [reply](const v1::StepReply& answer) {
    EXPECT_FALSE(reply->has_value()) << "a call was answered twice";
    *reply = answer;
  });
  RunTasks();
  return reply;
}

void Rig::Advance(absl::Duration time) {
  clock_.Advance(time);
  coordinator_->ExpireOverdue();
  RunTasks();
}

void Rig::RunTasks() {
  for (; !tasks_.empty(); tasks_.pop_front()) tasks_.front()();
}

void Rig::Restart(bool keep_catalog) {
  coordinator_.reset();
  runs_.reset();
  catalog_.reset();
  if (!keep_catalog) catalog_folder_ = std::make_unique<TempFolder>();
  stores_ = std::make_unique<Stores>(Must(OpenPosixStore(storage_, {root_.path()})));
  catalog_ = Must(Catalog::Open(catalog_folder_->path()));
  Executor& executor = *this;
  runs_ = std::make_unique<CoordinatorRuns>(*stores_, *catalog_, executor);
  history_ = Must(History::Open(*catalog_, nullptr));
  const Services services{clock_, *stores_, *catalog_, *runs_, *history_};
  coordinator_ = std::make_unique<Coordinator>(services, executor, job_memory_bytes_);
  schedule_ = std::make_unique<Schedule>(clock_);
  operations_ = std::make_unique<Operations>(services, *coordinator_, *schedule_);
}

Puppet::Puppet(Rig& rig, int rank, int world_size, const std::string& launch)
    : options{"", rank, world_size, launch, "job"}, rig_(rig) {}

void Puppet::Begin(const std::string& name, const State& state, const SaveOptions& save) {
  v1::Task task = MakeTask(options, save);
  task.set_path(rig_.Path(name));
  exchange_.emplace(MakeCaller(options, ++attempts_, /*process=*/1), task,
                    absl::StrCat("node-", options.rank / 2), &cache_);
  state_ = Must(FlattenForSave(state));
  exchange_->Offer(EncodePlan(state_));
  sent_.clear();
  wire_bytes_ = 0;
  next_ = Exchange::Next::kSend;
}

void Puppet::Send() {
  next_ = Exchange::Next::kSend;
  wire_bytes_ += sent_.emplace_back(exchange_->request()).ByteSizeLong();
  reply_ = rig_.Send(sent_.back());
}

bool Puppet::Receive() {
  if (!reply_ || !*reply_) return false;
  const v1::StepReply reply = **std::exchange(reply_, nullptr);
  wire_bytes_ += reply.ByteSizeLong();
  next_ = exchange_->OnReply(reply);
  if (!has_plan() && !done()) Send();
  return true;
}

void Puppet::WriteAndReport() {
  Progress progress;
  // Without the cancellation, ExecuteSave would wait some seconds for a folder that is gone.
  progress.cancelled =
      !LocalFileSystem()
           .KindOf(exchange_->request().task().path() + "/shards-" + exchange_->plan_id())
           .ok();
  const auto files = ExecuteSave(*Must(Pipeline::Create({1, 1 << 20})), LocalFileSystem(), state_,
                                 {exchange_->request().task().path(), exchange_->plan_id(),
                                  static_cast<uint32_t>(options.rank), exchange_->finished_plan()},
                                 progress);
  files.ok() ? exchange_->Report(files->files, files->replicas)
             : exchange_->Fail(files.status(), v1::PHASE_WRITING);
  Send();
}

void Puppet::Heartbeat(v1::Phase phase, uint64_t done_bytes, uint64_t total_bytes) {
  v1::HeartbeatRequest request;
  *request.mutable_caller() = exchange_->request().caller();
  request.set_phase(phase);
  request.set_done_bytes(done_bytes);
  request.set_total_bytes(total_bytes);
  rig_.coordinator().Heartbeat(request);
}

void Settle(std::vector<Puppet>& ranks, bool write) {
  for (bool moved = true; std::exchange(moved, false);) {
    for (Puppet& rank : ranks) {
      moved |= rank.Receive();
      if (write && rank.has_plan()) {
        rank.WriteAndReport();
        moved = true;
      }
    }
  }
}

}  // namespace shardkeep
