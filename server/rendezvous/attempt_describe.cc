// The read-only methods of Attempt, which describe the attempt to operators.
#include <algorithm>

#include "common/protocol/messages.h"
#include "server/rendezvous/attempt.h"

namespace shardkeep {

v1::AttemptSummary::State Attempt::state() const {
  switch (stage_) {
    case Stage::kOpening:
    case Stage::kGathering:
      return v1::AttemptSummary::STATE_GATHERING;
    case Stage::kPlanning:
      return v1::AttemptSummary::STATE_PLANNING;
    case Stage::kWorking:
      return v1::AttemptSummary::STATE_MOVING;
    case Stage::kFinishing:
      return v1::AttemptSummary::STATE_COMMITTING;
    default:
      return v1::AttemptSummary::STATE_UNSPECIFIED;
  }
}

MovedBytes Attempt::MovedBy(uint32_t rank, const Member& member) const {
  if (member.report) return {member.report->moved_bytes(), member.report->moved_bytes()};
  MovedBytes moved;
  if (member.status.phase == v1::PHASE_WRITING || member.status.phase == v1::PHASE_READING) {
    moved = {member.status.done_bytes, member.status.total_bytes};
  }
  if (planned_.plans && rank < planned_.plans->bytes.size()) {
    moved.total = std::max(moved.total, planned_.plans->bytes[rank]);
  }
  return moved;
}

MovedBytes Attempt::moved() const {
  MovedBytes sum = moved_;
  for (const auto& [rank, member] : roster_.members()) {
    const MovedBytes moved = MovedBy(rank, member);
    sum = {sum.done + moved.done, sum.total + moved.total};
  }
  return sum;
}

void Attempt::Describe(AttemptProgress& progress) const {
  progress.progress_at = progress_at_;
  progress.heartbeat_interval = HeartbeatInterval(
      absl::Milliseconds(std::min(task_.lease_ms(), task_.timeout_ms())), task_.world_size());
  progress.ranks.resize(task_.world_size());
  for (const auto& [rank, member] : roster_.members()) {
    if (rank >= task_.world_size()) break;
    RankProgress& described = progress.ranks[rank];
    described = {member.status, true, member.report.has_value(), member.ready_at};
    // While the coordinator opens the attempt, a rank that has called can do no more.
    if (stage_ == Stage::kOpening && member.waiter) described.ready_at = member.status.heard_at;
    if (stage_ < Stage::kWorking) continue;
    const MovedBytes moved = MovedBy(rank, member);
    described.status.done_bytes = moved.done;
    described.status.total_bytes = moved.total;
  }
}

}  // namespace shardkeep
