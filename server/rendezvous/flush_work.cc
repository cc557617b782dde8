#include "server/rendezvous/flush_work.h"

#include "common/base/status.h"
#include "common/format/checkpoint.h"
#include "common/format/manifest_file.h"
#include "common/tier/copy_files.h"
#include "common/tier/starts.h"
#include "server/rendezvous/commit_work.h"
#include "server/rendezvous/tier_work.h"

namespace shardkeep {
namespace {

// A flush records no plan in the catalog, so after a restart of the coordinator it starts again.
class FlushWork : public CommitWork {
 public:
  using CommitWork::CommitWork;

  absl::StatusOr<Planned> Plan(const PlanInputs& inputs, const ChargeMemory& /*charge*/) override {
    SK_ASSIGN_OR_RETURN(const auto offer, OfferOf<v1::FlushOffer>(inputs, 0));
    SK_ASSIGN_OR_RETURN(manifest_, DecodeManifest(offer.manifest()));
    SK_RETURN_IF_ERROR(Checkpoint::Create(manifest_, "").status());
    SK_ASSIGN_OR_RETURN(plan_.entry, MakePlanEntry(manifest_.structure()));
    const std::string run = ParentPath(task_.path());
    // The first check keeps an earlier start from making folders. The second is the one that
    // counts.
    SK_RETURN_IF_ERROR(CheckLatestStart(store_.blobs(), run, offer.start()));
    SK_RETURN_IF_ERROR(store_.CheckReplaceable(path_));
    const std::string plan_id = NewFlushId();
    SK_RETURN_IF_ERROR(Begin(plan_id));
    if (absl::Status latest = CheckLatestStart(store_.blobs(), run, offer.start()); !latest.ok()) {
      Discard(plan_id);
      return latest;
    }
    auto finished = std::make_shared<FinishedPlans>();
    finished->plans.resize(task_.world_size());
    return Planned{plan_id, std::move(finished)};
  }

  absl::StatusOr<v1::Outcome> Finish(Reports reports) override {
    // After a restart, a rank may flush the files of any other.
    std::sort(reports.files.begin(), reports.files.end(),
              [](const auto& a, const auto& b) { return NumberOf(a) < NumberOf(b); });
    SK_RETURN_IF_ERROR(
        Annotate(CheckFiles(reports.files, plan_.entry->file_map), "malformed report"));
    v1::Manifest manifest = std::exchange(manifest_, {});
    manifest.mutable_files()->Swap(&reports.files);
    v1::Commit& commit = *manifest.mutable_commit();
    commit.set_id(reports.plan_id);
    *commit.mutable_attempt() = id_;
    commit.set_time_us(absl::ToUnixMicros(services_.clock.WallTime()));
    SK_RETURN_IF_ERROR(Commit(manifest));
    return Conclude(manifest, plan_.entry->metadata);
  }

 private:
  v1::Manifest manifest_;
};

}  // namespace

std::unique_ptr<Work> MakeFlushWork(Services services, v1::AttemptId id, v1::Task task) {
  return std::make_unique<FlushWork>(services, std::move(id), std::move(task));
}

}  // namespace shardkeep
