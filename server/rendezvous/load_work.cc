#include "server/rendezvous/load_work.h"

#include "common/base/random_id.h"
#include "common/base/status.h"
#include "common/format/names.h"
#include "common/plan/load_planner.h"
#include "server/base/log.h"

namespace shardkeep {
namespace {

class LoadWork : public Work {
 public:
  LoadWork(Services services, v1::AttemptId id, v1::Task task, std::shared_ptr<SurveyCache> surveys)
      : services_(services),
        id_(std::move(id)),
        task_(std::move(task)),
        surveys_(std::move(surveys)) {}

  // A load is never resumed: after a restart of the coordinator the ranks read again.
  absl::StatusOr<Opened> Open(const std::optional<v1::AttemptRecord>& /*record*/,
                              const std::string& /*reported_plan_id*/) override {
    SK_RETURN_IF_ERROR(task_.load().copy_id().empty() ? OpenStored() : OpenCopies());
    return Opened{.version = checkpoint_->manifest().commit().id(),
                  .tree = std::make_shared<TreeParts>(checkpoint_->Tree())};
  }

  absl::StatusOr<Planned> Plan(const PlanInputs& inputs, const ChargeMemory& charge) override {
    auto finished = std::make_shared<FinishedPlans>();
    const MatchOptions options{task_.load().allow_partial(), task_.load().strict_dtypes()};
    const BlobStore::Traits traits = services_.stores.For(task_.path()).blobs().traits();
    const SharingOptions sharing{copies_ ? "" : RandomId(), traits.has_page_cache,
                                 traits.bytes_worth_a_request};
    SK_ASSIGN_OR_RETURN(finished->plans,
                        PlanLoad(*checkpoint_, inputs, options, /*first_rank=*/0, charge, sharing));
    if (copies_) SK_RETURN_IF_ERROR(copies_->AddSources(RandomId(), charge, finished->plans));
    checkpoint_.reset();
    copies_.reset();
    return Planned{RandomId(), std::move(finished)};
  }

  absl::StatusOr<v1::Outcome> Finish(Reports /*reports*/) override {
    v1::Outcome success;
    if (absl::Status status = services_.catalog.RecordOutcome(id_, task_, success); !status.ok()) {
      LogWarning("catalog", status.message());
    }
    return success;
  }

  void Discard(const std::string& /*plan_id*/) override {}

 private:
  absl::Status OpenStored() {
    absl::StatusOr<Checkpoint> checkpoint =
        Checkpoint::Open(services_.stores.For(task_.path()), task_.path());
    if (absl::IsNotFound(checkpoint.status())) return ExplainAbsence(checkpoint.status());
    SK_ASSIGN_OR_RETURN(checkpoint_, std::move(checkpoint));
    if (checkpoint_->manifest().commit().has_attempt()) {
      services_.runs.BeforeLoad(services_.stores.Resolve(task_.path()).value_or(task_.path()));
    }
    return absl::OkStatus();
  }

  absl::Status OpenCopies() {
    copies_ = surveys_->Take();
    const std::string& id = task_.load().copy_id();
    if (!copies_ || copies_->manifest.commit().id() != id) {
      return absl::NotFoundError("the coordinator has restarted since it chose the copies to load");
    }
    SK_ASSIGN_OR_RETURN(checkpoint_, Checkpoint::Create(copies_->manifest, ShardsFolderName(id)));
    return absl::OkStatus();
  }

  // Adds to the error if the catalog shows that the checkpoint was lost, as opposed to never saved.
  absl::Status ExplainAbsence(const absl::Status& absent) const {
    const absl::StatusOr<std::string> path = services_.stores.Resolve(task_.path());
    if (!path.ok()) return absent;
    const auto known = services_.catalog.FindCheckpoint(*path);
    if (!known.ok() || !*known) return absent;
    const absl::Time time = absl::FromUnixMicros((*known)->commit().time_us());
    return absl::NotFoundError(
        absl::StrCat(absent.message(), ". A checkpoint was committed there at ",
                     absl::FormatTime("%Y-%m-%d %H:%M:%S UTC", time, absl::UTCTimeZone()),
                     ", and has since been moved or deleted"));
  }

  const Services services_;
  const v1::AttemptId id_;
  const v1::Task task_;
  const std::shared_ptr<SurveyCache> surveys_;
  std::optional<Checkpoint> checkpoint_;
  // Null unless the load is from the memory tier.
  std::shared_ptr<const CopyMap> copies_;
};

}  // namespace

std::unique_ptr<Work> MakeLoadWork(Services services, v1::AttemptId id, v1::Task task,
                                   std::shared_ptr<SurveyCache> surveys) {
  return std::make_unique<LoadWork>(services, std::move(id), std::move(task), std::move(surveys));
}

}  // namespace shardkeep
