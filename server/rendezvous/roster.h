// Tracks the ranks of one attempt: how far each rank has come, and its waiting call.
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

// Sends the reply to one Step call. It is called exactly once, with no lock held.
using Responder = std::function<void(const v1::StepReply&)>;

struct Member {
  RankStatus status;
  // Answers the rank's waiting call. Null if no call is waiting.
  Responder waiter;
  // The request of the waiting call.
  std::unique_ptr<Arrival> arrival;
  // When the rank finished its part of the current stage. Unset if it has not finished.
  std::optional<absl::Time> ready_at;
  // The rank's report, once it has sent one.
  std::optional<v1::StepRequest::Report> report;
};

class Roster {
 public:
  explicit Roster(uint32_t world_size) : world_size_(world_size) {}

  // Renews the rank's lease and returns its Member, which is added if the rank is new.
  Member& Hear(uint32_t rank, absl::Time now);

  void MarkReady(Member& member);
  // Marks every rank as not ready and drops the reports. Call it at the start of a stage.
  void ClearReady();
  uint32_t ready_count() const { return ready_count_; }

  // Returns the ranks that are not ready, including those that have not joined.
  std::vector<Laggards> Unready() const;
  // Returns the ranks that have joined, have not reported, and were last heard before `time`.
  std::vector<Laggards> SilentSince(absl::Time time);

  // Returns the ranks that have joined, keyed by rank.
  std::map<uint32_t, Member>& members() { return members_; }
  const std::map<uint32_t, Member>& members() const { return members_; }

 private:
  uint32_t world_size_;
  std::map<uint32_t, Member> members_;
  uint32_t ready_count_ = 0;
  // Every member has been heard at or after this time. It lets most calls of SilentSince skip the
  // walk over all members.
  absl::Time all_heard_since_ = absl::InfinitePast();
};

}  // namespace shardkeep

#endif  // SHARDKEEP_SERVER_RENDEZVOUS_ROSTER_H_
