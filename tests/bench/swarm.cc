#include "tests/bench/swarm.h"

#include <grpcpp/grpcpp.h>

#include <queue>

#include "absl/time/clock.h"
#include "client/protocol/link.h"
#include "client/protocol/task.h"

namespace shardkeep {

class Swarm::Round {
 public:
  Round(Swarm& swarm, const Script& script)
      : swarm_(swarm), script_(script), stages_(script.end_rank, Stage::kWaiting) {}

  Cost Run() {
    const absl::Time start = absl::Now();
    for (int rank = script_.first_rank; rank < script_.end_rank; ++rank) {
      timers_.emplace(script_.delay ? start + script_.delay() : start, rank);
    }
    while (ranks_left_ > 0) {
      const absl::Time now = absl::Now();
      // Handle only some of the timers that are due, so that open connections are served while
      // others are being opened.
      for (int i = 0; i < kTimersInARow && !timers_.empty() && timers_.top().first <= now; ++i) {
        const int rank = timers_.top().second;
        timers_.pop();
        OnTimer(rank);
      }
      Poll(timers_.empty() ? absl::InfiniteFuture() : timers_.top().first);
    }
    cost_.seconds = absl::ToDoubleSeconds(absl::Now() - start);
    while (open_calls_ > 0) Poll(absl::InfiniteFuture());
    return cost_;
  }

 private:
  static constexpr int kTimersInARow = 64;
  enum class Stage { kWaiting, kCalling, kDone };
  struct Call {
    int rank = 0;
    bool is_heartbeat = false;
    grpc::ClientContext context;
    v1::StepReply reply;
    v1::HeartbeatReply heartbeat_reply;
    grpc::Status status;
  };
  using Timer = std::pair<absl::Time, int>;

  void OnTimer(int rank) {
    if (stages_[rank] == Stage::kWaiting) {
      stages_[rank] = Stage::kCalling;
      SendStep(rank);
      PlanHeartbeat(rank);
    } else if (stages_[rank] == Stage::kCalling) {
      SendHeartbeat(rank);
    }
  }

  void PlanHeartbeat(int rank) {
    if (script_.heartbeat_interval == absl::InfiniteDuration()) return;
    timers_.emplace(absl::Now() + Jittered(script_.heartbeat_interval), rank);
  }

  Call* NewCall(int rank, bool is_heartbeat) {
    auto* call = new Call{rank, is_heartbeat};
    call->context.set_wait_for_ready(true);
    call->context.set_deadline(absl::ToChronoTime(absl::Now() + absl::Minutes(10)));
    ++open_calls_;
    ++(is_heartbeat ? cost_.heartbeats : cost_.steps);
    return call;
  }

  void SendStep(int rank) {
    Call* call = NewCall(rank, false);
    const v1::StepRequest& request = script_.request_of(rank);
    swarm_.StubOf(rank)
        .AsyncStep(&call->context, request, &swarm_.queue_)
        ->Finish(&call->reply, &call->status, call);
    cost_.bytes += request.GetCachedSize();
  }

  void SendHeartbeat(int rank) {
    Call* call = NewCall(rank, true);
    const v1::StepRequest& step = script_.request_of(rank);
    v1::HeartbeatRequest request;
    *request.mutable_caller() = step.caller();
    request.set_host(step.host());
    request.set_phase(step.has_report() ? v1::PHASE_COMMITTING : v1::PHASE_PLANNING);
    swarm_.StubOf(rank)
        .AsyncHeartbeat(&call->context, request, &swarm_.queue_)
        ->Finish(&call->heartbeat_reply, &call->status, call);
    cost_.bytes += request.GetCachedSize();
  }

  void Poll(absl::Time deadline) {
    void* tag = nullptr;
    bool ok = false;
    if (swarm_.queue_.AsyncNext(&tag, &ok, absl::ToChronoTime(deadline)) !=
        grpc::CompletionQueue::GOT_EVENT) {
      return;
    }
    const std::unique_ptr<Call> call(static_cast<Call*>(tag));
    --open_calls_;
    if (!call->status.ok()) throw std::runtime_error(call->status.error_message());
    if (call->is_heartbeat) return PlanHeartbeat(call->rank);
    cost_.bytes += call->reply.ByteSizeLong();
    if (script_.on_reply(call->rank, std::move(call->reply))) return SendStep(call->rank);
    stages_[call->rank] = Stage::kDone;
    --ranks_left_;
  }

  Swarm& swarm_;
  const Script& script_;
  std::vector<Stage> stages_;
  int ranks_left_ = script_.end_rank - script_.first_rank;
  int open_calls_ = 0;
  std::priority_queue<Timer, std::vector<Timer>, std::greater<>> timers_;
  Cost cost_;
};

Swarm::Swarm(std::string address, int connections)
    : address_(std::move(address)), stubs_(connections) {}

v1::Coordinator::Stub& Swarm::StubOf(int rank) {
  std::unique_ptr<v1::Coordinator::Stub>& stub = stubs_[rank % stubs_.size()];
  if (!stub) stub = v1::Coordinator::NewStub(MakeChannel(address_).value());
  return *stub;
}

Swarm::Cost Swarm::Run(const Script& script) { return Round(*this, script).Run(); }

}  // namespace shardkeep
