// The part of MemoryTier that resumes from the copies on the nodes.
#include "client/protocol/task.h"
#include "client/tier/memory_tier.h"
#include "common/base/random_id.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/format/manifest_file.h"
#include "common/plan/binding.h"
#include "common/tier/copy_files.h"

namespace shardkeep {
namespace {

// A coordinator that restarts between a survey and its load forgets the survey.
constexpr int kMostForgottenSurveys = 5;

}  // namespace

absl::StatusOr<v1::SurveyPlan> MemoryTier::Survey(bool clean, const Ids& failed,
                                                  const CopySteps& steps, CopyResume& resume) {
  v1::SurveyPlan plan;
  const auto drive = [&](ExchangeDriver& driver, const absl::Status& prepared) {
    survey_number_ = driver.exchange().request().caller().attempt().number();
    const auto offer = [&]() -> absl::StatusOr<std::shared_ptr<const EncodedPlan>> {
      SK_RETURN_IF_ERROR(prepared);
      SK_RETURN_IF_ERROR(AwaitFlushes());
      v1::SurveyOffer own;
      *own.mutable_peer() = peer_;
      own.set_folder(folder_->id());
      for (v1::Copy& copy : ReadCopies(folder_->path())) *own.add_copies() = std::move(copy);
      if (!own.mutable_durable()->ParseFromString(
              ReadNodeFile(JoinPath(folder_->path(), kDurableStepName))))
        own.clear_durable();
      if (client_.rank == 0) {
        SK_ASSIGN_OR_RETURN(RunView view, LookAtRun(store_, options_.run));
        resume.record = view.facts.record();
        *own.mutable_run() = std::move(view.facts);
        own.set_clean(clean);
        own.mutable_failed()->Assign(failed.begin(), failed.end());
      }
      return EncodeOffer(own);
    };
    RunAttempt(driver, offer, v1::PHASE_PREPARING, [&] {
      if (!plan.ParseFromString(driver.exchange().finished_plan())) return PlanMisfit();
      for (const v1::SurveyPlan::Inherited& one : plan.inherited()) {
        if (!IsId(one.commit().id()) || !IsFileName(one.commit().fast().name()))
          return PlanMisfit();
      }
      driver.exchange().Report({});
      return absl::OkStatus();
    }).IgnoreError();
  };
  SK_RETURN_IF_ERROR(
      steps.drive(MakeTask(client_, v1::TierTask::STEP_SURVEY, options_.run), drive));
  return plan;
}

absl::Status MemoryTier::Inherit(const v1::SurveyPlan& plan) {
  Generations inherited;
  for (auto it = plan.inherited().rbegin(); it != plan.inherited().rend(); ++it) {
    const auto generation = std::make_shared<Generation>(
        Generation{it->commit(), JoinPath(options_.run, it->commit().fast().name())});
    *generation->level = it->level();
    generation->files.assign(it->files().begin(), it->files().end());
    generation->attempt = survey_number_;
    generation->is_expendable = it->is_expendable();
    if (client_.rank == 0) {
      SK_ASSIGN_OR_RETURN(v1::Manifest manifest, DecodeManifest(it->manifest()));
      generation->manifest = std::make_shared<v1::Manifest>(std::move(manifest));
    }
    inherited.Add(generation);
  }
  const absl::MutexLock lock(&mu_);
  generations_ = std::move(inherited);
  step_ =
      plan.inherited().empty() ? std::nullopt : std::optional(plan.inherited(0).commit().step());
  has_started_ = false;
  return absl::OkStatus();
}

absl::StatusOr<CopyResume> MemoryTier::ResumeFromCopies(bool clean, const CopySteps& steps) {
  CopyResume resume;
  Ids failed;
  for (int forgotten = 0;;) {
    SK_ASSIGN_OR_RETURN(const v1::SurveyPlan plan, Survey(clean, failed, steps, resume));
    absl::Status status;
    if (!plan.inherited().empty()) {
      const v1::Commit& commit = plan.inherited(0).commit();
      const std::string path = JoinPath(options_.run, commit.fast().name());
      CopyReads reads(network_, *folder_, store_.blobs(), path, commit.id());
      status = steps.load(path, reads);
      if (!status.ok()) {
        if (!steps.failed_on_all_ranks()) return status;
        if (absl::IsDataLoss(status) || absl::IsUnavailable(status)) {
          failed.push_back(commit.id());
          resume.warnings.push_back(
              absl::StrCat("passed over a checkpoint on the nodes: ", status.message()));
        } else if (!absl::IsNotFound(status) || ++forgotten > kMostForgottenSurveys) {
          return status;
        }
        if (!resume.touched) resume.touched.emplace();
        resume.touched->insert(resume.touched->end(), reads.keys().begin(), reads.keys().end());
        continue;
      }
      resume.level = plan.inherited(0).level();
      if (HasDiverged(commit)) {
        resume.warnings.push_back(Printable(path) +
                                  " is not clean: it holds NaNs or infinities. To resume from the "
                                  "last clean checkpoint, pass clean=True");
      }
    }
    resume.warnings.insert(resume.warnings.end(), plan.warnings().begin(), plan.warnings().end());
    SK_RETURN_IF_ERROR(Inherit(plan));
    const absl::MutexLock lock(&mu_);
    // A job that closes before it saves flushes under the name of the start that it continues.
    start_ = resume.record.start();
    return resume;
  }
}

void MemoryTier::RecordResumeFromStore(std::optional<int64_t> step) {
  const absl::MutexLock lock(&mu_);
  step_ = step;
}

}  // namespace shardkeep
