// The ranks of one attempt: how far each has come, and the call that each has waiting.
#ifndef SHARDKEEP_SERVER_RENDEZVOUS_ROSTER_H_
#define SHARDKEEP_SERVER_RENDEZVOUS_ROSTER_H_

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "server/rendezvous/arrival.h"
#include "server/rendezvous/failure_text.h"

namespace shardkeep {

// Answers one Step. Called exactly once, with no lock held.
using Responder = std::function<void(const v1::StepReply&)>;

struct Member {
  RankStatus status;
  // Empty unless a call is waiting.
  Responder waiter;
  // That call's step.
  std::unique_ptr<Arrival> arrival;
  // Set once it has done its part of the current stage.
  std::optional<absl::Time> ready_at;
  // Set once it has reported.
  std::optional<v1::StepRequest::Report> report;
};

class Roster {
 public:
  explicit Roster(uint32_t world_size) : world_size_(world_size) {}

  // Renews the rank's lease, and enrols it if need be.
  Member& Hear(uint32_t rank, absl::Time now);

  void MarkReady(Member& member);
  // For the start of a stage.
  void ClearReady();
  uint32_t ready_count() const { return ready_count_; }

  // The ranks that are not ready.
  std::vector<Laggards> Unready() const;
  // The ranks that have joined and have not reported, and were last heard before `time`.
  std::vector<Laggards> SilentSince(absl::Time time);

  // Only those that have joined, by ascending rank.
  std::map<uint32_t, Member>& members() { return members_; }
  const std::map<uint32_t, Member>& members() const { return members_; }

 private:
  uint32_t world_size_;
  std::map<uint32_t, Member> members_;
  uint32_t ready_count_ = 0;
  // No member was last heard before this, which spares most ticks a walk over them all.
  absl::Time all_heard_since_ = absl::InfinitePast();
};

}  // namespace shardkeep

#endif  // SHARDKEEP_SERVER_RENDEZVOUS_ROSTER_H_
