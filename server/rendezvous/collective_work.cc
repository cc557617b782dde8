#include "server/rendezvous/collective_work.h"

#include "common/base/limits.h"
#include "common/base/random_id.h"
#include "common/base/status.h"
#include "server/base/log.h"
#include "server/rendezvous/failure_text.h"

namespace shardkeep {
namespace {

class CollectiveWork : public Work {
 public:
  CollectiveWork(Catalog& catalog, v1::AttemptId id, v1::Task task)
      : catalog_(catalog), id_(std::move(id)), task_(std::move(task)) {}

  absl::StatusOr<Opened> Open(const std::optional<v1::AttemptRecord>& /*record*/,
                              const std::string& /*reported_plan_id*/) override {
    return Opened();
  }

  absl::StatusOr<Planned> Plan(const PlanInputs& inputs, const ChargeMemory& charge) override {
    std::vector<std::pair<uint32_t, absl::Status>> failures;
    // The values of all ranks that have any to give, in order.
    v1::Contribution all;
    for (uint32_t rank = 0; rank < task_.world_size(); ++rank) {
      const v1::Contribution& given = inputs.plans[rank]->message.contribution;
      if (given.failure_code() != 0) {
        failures.emplace_back(
            rank,
            absl::Status(static_cast<absl::StatusCode>(given.failure_code()), given.failure()));
      } else if (given.values_size() != static_cast<int>(ValuesDue(rank))) {
        failures.emplace_back(
            rank, Invalid("it gave ", given.values_size(), " values, not ", ValuesDue(rank)));
      }
      all.mutable_values()->MergeFrom(given.values());
    }
    if (!failures.empty()) return Planned{.failure = RanksFailed(task_, failures)};

    const v1::CollectiveTask::Flow flow = task_.collective().flow();
    const bool to_all =
        flow == v1::CollectiveTask::FLOW_BROADCAST || flow == v1::CollectiveTask::FLOW_ALL_GATHER;
    const uint64_t delivered = all.ByteSizeLong() * (to_all ? task_.world_size() : 1);
    SK_RETURN_IF_ERROR(
        CheckLimit(delivered, kMaxCollectiveBytes, "bytes delivered to all ranks together"));
    SK_RETURN_IF_ERROR(charge(delivered));
    auto finished = std::make_shared<FinishedPlans>();
    finished->plans.resize(task_.world_size(), to_all ? all.SerializeAsString() : "");
    if (flow == v1::CollectiveTask::FLOW_GATHER)
      finished->plans[task_.collective().root()] = all.SerializeAsString();
    for (int rank = 0; flow == v1::CollectiveTask::FLOW_SCATTER && rank < all.values_size();
         ++rank) {
      v1::Contribution own;
      own.add_values(all.values(rank));
      finished->plans[rank] = own.SerializeAsString();
    }
    return Planned{RandomId(), std::move(finished)};
  }

  absl::StatusOr<v1::Outcome> Finish(Reports /*reports*/) override {
    // Record the success for the ranks that have not heard of it when the coordinator restarts.
    // Collectives are too frequent to sync, and an unsynced write is lost only if the host goes
    // down.
    const absl::Status status = catalog_.RecordOutcome(id_, task_, {}, Catalog::Sync::kNo);
    if (!status.ok()) LogWarning("catalog", status.message());
    return v1::Outcome();
  }

  void Discard(const std::string& /*plan_id*/) override {}

 private:
  uint32_t ValuesDue(uint32_t rank) const {
    const bool is_root = rank == task_.collective().root();
    switch (task_.collective().flow()) {
      case v1::CollectiveTask::FLOW_GATHER:
      case v1::CollectiveTask::FLOW_ALL_GATHER:
        return 1;
      case v1::CollectiveTask::FLOW_BROADCAST:
        return is_root ? 1 : 0;
      case v1::CollectiveTask::FLOW_SCATTER:
        return is_root ? task_.world_size() : 0;
      default:
        return 0;
    }
  }

  Catalog& catalog_;
  const v1::AttemptId id_;
  const v1::Task task_;
};

}  // namespace

std::unique_ptr<Work> MakeCollectiveWork(Services services, v1::AttemptId id, v1::Task task) {
  return std::make_unique<CollectiveWork>(services.catalog, std::move(id), std::move(task));
}

}  // namespace shardkeep
