#include "server/rendezvous/arrival.h"

#include <algorithm>

#include "common/base/limits.h"
#include "common/base/random_id.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/format/checksum.h"
#include "common/format/side_file_list.h"
#include "common/protocol/messages.h"
#include "common/store/location.h"

namespace shardkeep {
namespace {

constexpr uint64_t kMaxWaitMs = uint64_t{365} * 24 * 3600 * 1000;
// The memory that gRPC and the roster keep for a waiting call. It includes room for a request of up
// to kSmallBytes.
constexpr uint64_t kCallBytes = 16 << 10;
constexpr uint64_t kSmallBytes = 1 << 10;

absl::Status CheckAddressing(const v1::StepRequest& request) {
  const v1::Task& task = request.task();
  SK_RETURN_IF_ERROR(CheckIdentity(request.caller().attempt().job(),
                                   request.caller().attempt().launch(), request.caller().rank(),
                                   task.world_size()));
  if (task.kind_case() == v1::Task::KIND_NOT_SET) return Invalid("the task is of no known kind");
  if (task.collective().root() >= task.world_size() ||
      task.collective().name().size() > kMaxNameBytes ||
      (task.has_collective() && !task.path().empty())) {
    return Invalid("the collective is malformed");
  }
  if (task.timeout_ms() == 0 || task.lease_ms() == 0) return Invalid("a time limit is zero");
  return absl::OkStatus();
}

// Parses `bytes` with `parse`. The memory is charged to the job's quota before the parse, and stays
// charged for as long as the result is alive.
template <typename Message>
absl::StatusOr<std::shared_ptr<const Parsed<Message>>> ParseCharged(
    absl::StatusOr<std::shared_ptr<const Parsed<Message>>> (*parse)(const std::string&,
                                                                    const ChargeMemory&),
    const std::string& bytes, const std::string& job, MemoryQuota& quota) {
  MemoryQuota::Charge charge;
  const auto pay = [&](uint64_t weight) {
    SK_ASSIGN_OR_RETURN(charge, quota.Take(job, weight));
    return absl::OkStatus();
  };
  SK_ASSIGN_OR_RETURN(const auto parsed, parse(bytes, pay));
  return std::shared_ptr<const Parsed<Message>>(
      parsed.get(), [parsed, charge = std::move(charge)](const void* /*unused*/) {});
}

absl::Status ParsePlan(v1::StepRequest::Plan& step, Arrival& arrival, MemoryQuota& quota) {
  const std::string& job = arrival.request.caller().attempt().job();
  if (step.fingerprint().size() != kFingerprintBytes) {
    return Invalid("malformed plan: it has no fingerprint");
  }
  if (step.has_local_plan()) {
    SK_ASSIGN_OR_RETURN(arrival.plan, ParseCharged(ParseLocalPlan, step.local_plan(), job, quota));
    if (arrival.plan->fingerprint != step.fingerprint()) {
      return Invalid("malformed plan: it does not match its fingerprint");
    }
  }
  SK_RETURN_IF_ERROR(CheckLimit(step.tables_size(), kMaxTablesPerRank, "tables"));
  for (const std::string& table : step.tables()) {
    SK_ASSIGN_OR_RETURN(arrival.tables.emplace_back(), ParseCharged(ParseTable, table, job, quota));
  }
  // Free the encoded plan and tables. Merely clearing the fields would keep their memory.
  delete step.release_local_plan();
  google::protobuf::RepeatedPtrField<std::string>().Swap(step.mutable_tables());
  return absl::OkStatus();
}

absl::Status ParseStep(Arrival& arrival, MemoryQuota& quota) {
  v1::StepRequest& request = arrival.request;
  // A rank whose path was invalid reports a failure with no path, so a failure skips the checks
  // below.
  if (request.has_failure()) return absl::OkStatus();
  if (!request.task().has_collective() && !IsCleanPath(request.task().path()))
    return Invalid("the path is not absolute and clean");
  SK_RETURN_IF_ERROR(CheckMetrics(request.task().save().metrics()));
  SK_RETURN_IF_ERROR(CheckSideFileList(request.task().save().side_files()));
  if (request.has_plan()) return ParsePlan(*request.mutable_plan(), arrival, quota);
  if (request.has_open() && request.task().has_load()) return absl::OkStatus();
  if (!request.has_report()) return Invalid("the request has no step that fits its task");
  if (!IsId(request.report().ticket()))
    return Invalid("malformed report: its `ticket` is no plan id");
  SK_RETURN_IF_ERROR(CheckLimit(request.report().files_size(), kMaxBoxesPerRank, "files"));
  for (const v1::ShardFile& file : request.report().files()) {
    const bool may_write = file.rank() == request.caller().rank() || IsFlush(request.task());
    if (!may_write || !file.plain_name().empty()) {
      return Invalid("malformed report: it lists a file that is not this rank's");
    }
  }
  return absl::OkStatus();
}

std::vector<std::string> Terms(const v1::Task& task) {
  const auto flag = [](absl::string_view name, bool on) {
    return absl::StrCat(name, on ? " on" : " off");
  };
  const v1::SaveTask& save = task.save();
  v1::Task action = task;
  action.clear_path();
  return {absl::StrCat("the world size ", task.world_size()),
          "called " + Subject(action),
          absl::StrCat("the root ", task.collective().root()),
          absl::StrCat("the flow ", task.collective().flow()),
          absl::StrCat("the path ", Printable(task.path())),
          save.has_step() ? absl::StrCat("the step ", save.step()) : "no step",
          flag("dedup_to_lowest_rank", save.dedup_to_lowest_rank()),
          flag("overwrite", !save.keep_existing()),
          flag("strict_replicas", save.strict_replicas()),
          flag("accept_non_finite", save.accept_non_finite()),
          flag("incremental saves", save.min_reused_bytes() > 0),
          flag("loading from the memory tier", !task.load().copy_id().empty()),
          flag("accept", task.load().then_accept()),
          flag("allow_partial", task.load().allow_partial()),
          flag("strict_dtypes", task.load().strict_dtypes())};
}

// Returns the same fields as Terms, but without building text, because it runs for every request.
auto Essence(const v1::Task& task) {
  const v1::SaveTask& save = task.save();
  return std::tuple(
      task.world_size(), task.kind_case(), absl::string_view(task.collective().name()),
      task.collective().root(), task.collective().flow(), save.strict_replicas(),
      task.load().then_accept(), absl::string_view(task.path()), save.has_step(), save.step(),
      save.dedup_to_lowest_rank(), save.keep_existing(), task.load().allow_partial(),
      task.load().strict_dtypes(), save.accept_non_finite(), save.min_reused_bytes() > 0,
      save.route(), task.tier().step(), task.load().copy_id().empty());
}

}  // namespace

absl::StatusOr<Arrival> ParseArrival(v1::StepRequest request, MemoryQuota& quota) {
  SK_RETURN_IF_ERROR(CheckAddressing(request));
  Arrival arrival{std::move(request), nullptr, {}};
  v1::Task& task = *arrival.request.mutable_task();
  task.set_timeout_ms(std::min(task.timeout_ms(), kMaxWaitMs));
  task.set_lease_ms(std::min(task.lease_ms(), kMaxWaitMs));
  arrival.request.set_host(Printable(arrival.request.host().substr(0, kMaxNameBytes)));
  absl::Status status = ParseStep(arrival, quota);
  const auto charge = [&] {
    const bool small = arrival.request.ByteSizeLong() <= kSmallBytes;
    // The attempt keeps the task after the charge is released, so drop any large unknown fields.
    if (!small) task.DiscardUnknownFields();
    SK_ASSIGN_OR_RETURN(arrival.charge,
                        quota.Take(arrival.request.caller().attempt().job(),
                                   kCallBytes + (small ? 0 : arrival.request.SpaceUsedLong())));
    return absl::OkStatus();
  };
  if (status.ok()) status = charge();
  if (!status.ok()) {
    const v1::Phase phase =
        arrival.request.has_report() ? v1::PHASE_COMMITTING : v1::PHASE_PLANNING;
    *arrival.request.mutable_failure() = ToFailure(status, phase);
    arrival.plan.reset();
    arrival.tables.clear();
    arrival.request.DiscardUnknownFields();
  }
  if (arrival.request.has_failure()) {
    if (!IsCleanPath(task.path())) task.clear_path();
    if (task.path().empty() || !IsId(arrival.request.failed_ticket())) {
      arrival.request.clear_failed_ticket();
    }
    if (task.has_save()) {
      task.mutable_save()->clear_metrics();
      task.mutable_save()->clear_side_files();
    }
    // Copy the request, because a copy does not keep the memory of the cleared fields.
    arrival.request = v1::StepRequest(arrival.request);
  }
  return arrival;
}

std::optional<std::pair<std::string, std::string>> Disagreement(const v1::Task& first,
                                                                const v1::Task& other) {
  if (Essence(first) == Essence(other)) return std::nullopt;
  const std::vector<std::string> ours = Terms(first);
  const std::vector<std::string> theirs = Terms(other);
  const auto [a, b] = std::mismatch(ours.begin(), ours.end() - 1, theirs.begin());
  return std::pair(*a, *b);
}

}  // namespace shardkeep
