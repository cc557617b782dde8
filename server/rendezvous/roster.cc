#include "server/rendezvous/roster.h"

#include <algorithm>

namespace shardkeep {

Member& Roster::Hear(uint32_t rank, absl::Time now) {
  Member& member = members_[rank];
  member.status.heard_at = now;
  return member;
}

void Roster::MarkReady(Member& member) {
  if (member.ready_at) return;
  member.ready_at = member.status.heard_at;
  ++ready_count_;
}

void Roster::ClearReady() {
  for (auto& [rank, member] : members_) {
    member.ready_at.reset();
    member.report.reset();
  }
  ready_count_ = 0;
}

std::vector<Laggards> Roster::Unready() const {
  std::vector<Laggards> laggards;
  uint32_t next = 0;
  for (const auto& [rank, member] : members_) {
    if (rank >= world_size_) break;
    if (next < rank) laggards.push_back({next, rank - 1, nullptr});
    if (!member.ready_at) laggards.push_back({rank, rank, &member.status});
    next = rank + 1;
  }
  if (next < world_size_) laggards.push_back({next, world_size_ - 1, nullptr});
  return laggards;
}

std::vector<Laggards> Roster::SilentSince(absl::Time time) {
  std::vector<Laggards> laggards;
  if (time <= all_heard_since_ || members_.empty()) return laggards;
  all_heard_since_ = absl::InfiniteFuture();
  for (const auto& [rank, member] : members_) {
    all_heard_since_ = std::min(all_heard_since_, member.status.heard_at);
    if (!member.report && member.status.heard_at < time) {
      laggards.push_back({rank, rank, &member.status});
    }
  }
  return laggards;
}

}  // namespace shardkeep
