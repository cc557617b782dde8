// Implements the Operator service independently of the transport. The gRPC server and the HTTP
// server both call it.
#ifndef SHARDKEEP_SERVER_STATUS_OPERATIONS_H_
#define SHARDKEEP_SERVER_STATUS_OPERATIONS_H_

#include <atomic>
#include <functional>

#include "server/rendezvous/coordinator.h"
#include "server/rendezvous/schedule.h"

namespace shardkeep {

// Thread-safe. operator.proto documents each call. Calls that access the storage block. At most
// kMaxStorageCalls of them run at once and further calls get ResourceExhausted, so that a hung
// mount cannot take all threads.
class Operations {
 public:
  static constexpr int kMaxStorageCalls = 16;

  Operations(Services services, Coordinator& coordinator, Schedule& schedule)
      : services_(services), coordinator_(coordinator), schedule_(schedule) {}

  absl::StatusOr<v1::StatusReply> GetStatus(const v1::StatusRequest& request);
  absl::StatusOr<v1::RanksReply> ListRanks(const v1::RanksRequest& request);
  absl::StatusOr<v1::HistoryReply> ListHistory(const v1::HistoryRequest& request);
  absl::StatusOr<v1::RunsReply> ListRuns(const v1::RunsRequest& request);
  absl::StatusOr<v1::CheckpointsReply> ListCheckpoints(const v1::CheckpointsRequest& request);
  absl::StatusOr<v1::LocateReply> Locate(const v1::LocateRequest& request);

  absl::StatusOr<v1::AbortReply> Abort(const v1::AbortRequest& request);
  absl::StatusOr<v1::SaveReply> RequestSave(const v1::SaveRequest& request);
  absl::StatusOr<v1::CheckpointSummary> SetPin(const v1::PinRequest& request);
  absl::StatusOr<v1::Retention> SetRetention(const v1::RetentionRequest& request);
  absl::StatusOr<v1::CleanupReply> Remove(const v1::RemoveRequest& request);
  absl::StatusOr<v1::CleanupReply> CollectGarbage(const v1::GarbageRequest& request);
  absl::StatusOr<v1::ScanReply> Scan(const v1::ScanRequest& request,
                                     const std::function<bool()>& cancelled);

  bool draining() { return coordinator_.draining(); }

 private:
  template <typename Call>
  auto OnStorage(const Call& call) -> decltype(call());
  // Returns `filter` with the symbolic links in its run resolved.
  absl::StatusOr<v1::Filter> Resolve(v1::Filter filter);

  const Services services_;
  Coordinator& coordinator_;
  Schedule& schedule_;
  std::atomic<int> storage_calls_ = 0;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_SERVER_STATUS_OPERATIONS_H_
