#include "client/protocol/exchange.h"

#include <algorithm>

#include "common/base/limits.h"
#include "common/base/random_id.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/format/checksum.h"
#include "common/format/packed.h"
#include "common/format/rank_ranges.h"
#include "common/plan/key_mismatch.h"
#include "common/protocol/messages.h"
#include "shardkeep/failure.h"

namespace shardkeep {
namespace {

// A table of up to this size is sent along with the plan, because asking for it would cost more
// than sending it. Tables that only one rank has, such as a data loader's, tend to be small.
constexpr size_t kInlineTableBytes = 256;
constexpr absl::string_view kFailuresPayload = "shardkeep.failures";

}  // namespace

Exchange::Exchange(v1::Caller caller, v1::Task task, std::string host, PlanCache* cache)
    : cache_(cache) {
  *request_.mutable_caller() = std::move(caller);
  *request_.mutable_task() = std::move(task);
  request_.set_host(std::move(host));
}

void Exchange::Open(v1::StepRequest::Open wanted) { *request_.mutable_open() = std::move(wanted); }

void Exchange::Offer(std::shared_ptr<const EncodedPlan> plan, std::string opened_id) {
  plan_ = std::move(plan);
  opened_id_ = std::move(opened_id);
  RequestPlan(cache_ == nullptr || cache_->sent_fingerprint != plan_->fingerprint, {});
}

void Exchange::RequestPlan(bool with_plan, const v1::StepReply::Need& need) {
  plan_id_.clear();
  own_failure_ = absl::OkStatus();
  request_.clear_failed_ticket();
  request_.clear_step();
  v1::StepRequest::Plan& step = *request_.mutable_plan();
  step.set_fingerprint(plan_->fingerprint);
  step.set_opened_id(opened_id_);
  if (cache_ != nullptr) step.set_kept_plan(cache_->finished_fingerprint);
  if (!with_plan) return;
  step.set_local_plan(plan_->bytes);
  for (const auto& table : plan_->tables) {
    if (table->bytes.size() <= kInlineTableBytes ||
        std::count(need.tables().begin(), need.tables().end(), table->fingerprint) > 0) {
      step.add_tables(table->bytes);
    }
  }
  const absl::Status fits = CheckLimit(request_.ByteSizeLong(), kMaxMessageBytes, "bytes of plan");
  if (!fits.ok()) Fail(fits, v1::PHASE_PLANNING);
}

void Exchange::Report(const std::vector<v1::ShardFile>& files, ReplicaHashes replicas,
                      uint64_t moved_bytes, std::optional<v1::NonFiniteReport> non_finite,
                      v1::ChangeReport changes) {
  replicas_ = std::move(replicas);
  reported_plan_id_ = plan_id_;
  v1::StepRequest::Report& report = *request_.mutable_report();
  report.set_ticket(plan_id_);
  report.set_moved_bytes(moved_bytes);
  if (non_finite) *report.mutable_non_finite() = *std::move(non_finite);
  if (changes.ByteSizeLong() > 0) *report.mutable_changes() = std::move(changes);
  report.mutable_files()->Assign(files.begin(), files.end());
  *report.mutable_replicas() = replicas_.Summarize(0, request_.task().world_size());
}

void Exchange::Fail(const absl::Status& cause, v1::Phase phase) {
  *request_.mutable_failure() =
      ToFailure({cause.code(), cause.message().substr(0, kMaxCauseBytes)}, phase);
  request_.set_failed_ticket(plan_id_);
  own_failure_ = {static_cast<absl::StatusCode>(request_.failure().code()), cause.message()};
}

Exchange::Next Exchange::OnReply(v1::StepReply reply) {
  if (reply.has_outcome()) return OnOutcome(std::move(*reply.mutable_outcome()));
  if (reply.has_retry()) return Next::kPauseAndSend;
  if (reply.has_opened() && request_.has_open()) {
    opened_ = std::move(*reply.mutable_opened());
    return Next::kBuildTarget;
  }
  if (reply.has_planned() && request_.has_plan()) return OnPlanned(*reply.mutable_planned());
  if ((reply.has_need() && request_.has_plan()) || (reply.has_replan() && !plan_id_.empty())) {
    RequestPlan(true, reply.need());
    return Next::kSend;
  }
  if (reply.has_compare() && request_.has_report()) {
    *request_.mutable_report()->mutable_replicas() =
        replicas_.Summarize(reply.compare().buckets(), request_.task().world_size());
    return Next::kSend;
  }
  return Unexpected();
}

Exchange::Next Exchange::OnPlanned(v1::StepReply::Planned& planned) {
  if (planned.has_finished_plan()) {
    finished_plan_ = std::make_shared<std::string>(std::move(*planned.mutable_finished_plan()));
    if (cache_ != nullptr) {
      cache_->finished_plan = finished_plan_;
      cache_->finished_fingerprint = Fingerprint(*finished_plan_);
    }
  } else if (cache_ != nullptr) {
    finished_plan_ = cache_->finished_plan;
  }
  if (!finished_plan_ || !IsId(planned.ticket())) return Unexpected();
  if (cache_ != nullptr) cache_->sent_fingerprint = plan_->fingerprint;
  plan_id_ = planned.ticket();
  reuse_offer_ = std::move(*planned.mutable_reuse_offer());
  // All ranks have asked for this plan, so no rank has had a success under an earlier plan.
  reported_plan_id_.clear();
  return Next::kCarryOut;
}

Exchange::Next Exchange::OnOutcome(v1::Outcome outcome) {
  if (outcome.code() == 0) {
    if (!request_.has_report()) return Unexpected();
    result_ = std::move(outcome);
    return Next::kDone;
  }
  absl::Status status(static_cast<absl::StatusCode>(outcome.code()), outcome.message());
  if (!reported_plan_id_.empty() && reported_plan_id_ != outcome.voided_ticket() &&
      !outcome.all_ranks_met() && !absl::IsUnknown(status)) {
    status = Doubt(absl::StrCat("this rank had done its part, but the coordinator no longer knows ",
                                "of that. Since then: ", status.message()));
  }
  if (!outcome.key_mismatch().empty()) {
    status.SetPayload(kKeyMismatchPayload, absl::Cord(outcome.key_mismatch()));
  }
  outcome.clear_message();
  outcome.clear_key_mismatch();
  status.SetPayload(kFailuresPayload, absl::Cord(outcome.SerializeAsString()));
  result_ = std::move(status);
  return Next::kDone;
}

Exchange::Next Exchange::Unexpected() {
  GiveUp(absl::InternalError("the coordinator's answer does not fit the request"));
  return Next::kDone;
}

absl::Status Exchange::Doubt(absl::string_view cause) const {
  return absl::UnknownError(absl::StrCat(
      Subject(request_.task()), " may or may not have ",
      request_.task().has_save() ? "been committed: " : "succeeded on the other ranks: ", cause));
}

void Exchange::GiveUp(const absl::Status& cause) {
  const std::string subject = Subject(request_.task());
  if (!reported_plan_id_.empty()) {
    result_ = Doubt(cause.message());
  } else if (!own_failure_.ok()) {
    // Do not return DataLoss. The ranks must act on damage together, and the other ranks have not
    // heard of it.
    result_ = absl::Status(absl::IsDataLoss(own_failure_) ? cause.code() : own_failure_.code(),
                           absl::StrCat(subject, " failed: ", own_failure_.message(),
                                        "\nThe other ranks could not be told: ", cause.message()));
  } else {
    result_ = Annotate(cause, subject + " failed");
  }
}

absl::Status FailedAlone(absl::string_view subject, const absl::Status& cause) {
  v1::Outcome outcome;
  v1::Failure& failure = *outcome.add_failures() = ToFailure(cause, v1::PHASE_PREPARING);
  *failure.mutable_ranks() = ToRanges({0});
  absl::Status status = Annotate(cause, absl::StrCat(subject, " failed on rank 0"));
  status.SetPayload(kFailuresPayload, absl::Cord(outcome.SerializeAsString()));
  return status;
}

std::vector<Failure> FailuresOf(const absl::Status& status) {
  std::vector<Failure> failures;
  v1::Outcome outcome;
  if (!outcome.ParseFromString(
          std::string(status.GetPayload(kFailuresPayload).value_or(absl::Cord())))) {
    return failures;
  }
  for (const v1::Failure& failure : outcome.failures()) {
    if (!ValidRanges(failure.ranks(), kMaxWorldSize)) continue;
    failures.push_back({Expand(failure.ranks()),
                        std::string(PhaseName(failure.phase())),
                        {static_cast<absl::StatusCode>(failure.code()), failure.cause()}});
  }
  return failures;
}

std::optional<KeyMismatch> KeyMismatchOf(const absl::Status& status) {
  const absl::optional<absl::Cord> packed = status.GetPayload(kKeyMismatchPayload);
  v1::KeyMismatch lists;
  if (!packed || !Unpack(std::string(*packed), lists).ok()) return std::nullopt;
  return KeyMismatch{{lists.missing().begin(), lists.missing().end()},
                     {lists.unused().begin(), lists.unused().end()}};
}

}  // namespace shardkeep
