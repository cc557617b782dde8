#include "server/status/operations.h"

#include "absl/cleanup/cleanup.h"
#include "common/base/limits.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/protocol/operator_text.h"
#include "common/store/object_url.h"
#include "server/base/log.h"
#include "server/status/overview.h"

namespace shardkeep {
namespace {

// A status request with no filter omits the jobs that have been idle for longer than this. They
// remain in the history.
constexpr absl::Duration kIdleJobsShown = absl::Hours(24);

// Logs a change that succeeded and returns `reply`, so that an operator can later find out where a
// checkpoint went.
template <typename Reply>
absl::StatusOr<Reply> Logged(absl::string_view what, const google::protobuf::Message& request,
                             absl::StatusOr<Reply> reply) {
  if (!reply.ok()) return reply;
  LogInfo("operator", what, &request);
  if constexpr (std::is_same_v<Reply, v1::CleanupReply>) {
    for (const v1::CleanupReply::Item& item : reply->items()) {
      if (reply->dry_run() || item.action() != v1::CleanupReply::Item::ACTION_REMOVE) continue;
      LogInfo("operator", "removed " + item.path(), &item);
    }
  }
  return reply;
}

}  // namespace

template <typename Call>
auto Operations::OnStorage(const Call& call) -> decltype(call()) {
  const absl::Cleanup leave = [this] { --storage_calls_; };
  if (++storage_calls_ <= kMaxStorageCalls) return call();
  return absl::ResourceExhaustedError(
      absl::StrCat(kMaxStorageCalls, " other requests are waiting for the coordinator's storage"));
}

absl::StatusOr<v1::Filter> Operations::Resolve(v1::Filter filter) {
  if (filter.run().empty()) return filter;
  SK_ASSIGN_OR_RETURN(const std::string path, PathFromText(filter.run()));
  SK_ASSIGN_OR_RETURN(const std::string run,
                      OnStorage([&] { return services_.stores.Resolve(path); }));
  filter.set_run(PathToText(run));
  return filter;
}

absl::StatusOr<v1::StatusReply> Operations::GetStatus(const v1::StatusRequest& request) {
  SK_ASSIGN_OR_RETURN(const v1::Filter filter, Resolve(request.filter()));
  SK_ASSIGN_OR_RETURN(const uint64_t first, PageNumber(request.page(), 0));
  // Read the attempts in flight before the history. An attempt that ends in between is then seen
  // twice, whereas in the other order its job could be missed.
  const std::vector<AttemptProgress> in_flight = coordinator_.ProgressOfOpenAttempts(
      [&](const v1::AttemptId& id) { return filter.job().empty() || filter.job() == id.job(); });
  const absl::Time now = services_.clock.WallTime();
  std::vector<v1::JobStatus> jobs = Overview(services_.history.Jobs(), in_flight,
                                             schedule_.Launches(), request.with_rank_maps(), now);
  const bool filtered = !filter.job().empty() || !filter.run().empty();
  std::erase_if(jobs, [&](const v1::JobStatus& job) {
    if (!filtered)
      return job.in_flight().empty() && absl::Seconds(job.idle_seconds()) > kIdleJobsShown;
    const auto is_accepted = [&](const v1::AttemptStatus& status) {
      return Accepts(filter, job.name(), status.attempt().run());
    };
    return !Accepts(filter, job.name(), job.run()) &&
           std::none_of(job.in_flight().begin(), job.in_flight().end(), is_accepted);
  });
  v1::StatusReply reply;
  *reply.mutable_time() = ToTimestamp(now);
  reply.set_version(SHARDKEEP_VERSION);
  reply.set_draining(draining());
  for (uint64_t i = first; i < jobs.size(); ++i) {
    if (i - first == PageSize(request.page())) {
      reply.set_next_page_token(absl::StrCat(i));
      break;
    }
    *reply.add_jobs() = std::move(jobs[i]);
  }
  return reply;
}

absl::StatusOr<v1::RanksReply> Operations::ListRanks(const v1::RanksRequest& request) {
  SK_ASSIGN_OR_RETURN(const uint64_t first, PageNumber(request.page(), 0));
  const std::vector<AttemptProgress> found =
      coordinator_.ProgressOfOpenAttempts([&](const v1::AttemptId& id) {
        return id.job() == request.job() && id.launch() == request.launch() &&
               id.number() == request.number();
      });
  if (found.empty()) return absl::NotFoundError("that attempt is not in flight");
  v1::RanksReply reply;
  for (uint64_t rank = first; rank < found[0].ranks.size(); ++rank) {
    if (rank - first == PageSize(request.page())) {
      reply.set_next_page_token(absl::StrCat(rank));
      break;
    }
    *reply.add_ranks() = ReportOn(found[0], rank);
  }
  return reply;
}

absl::StatusOr<v1::HistoryReply> Operations::ListHistory(const v1::HistoryRequest& request) {
  SK_ASSIGN_OR_RETURN(const v1::Filter filter, Resolve(request.filter()));
  return services_.history.List(filter, request.page());
}

absl::StatusOr<v1::RunsReply> Operations::ListRuns(const v1::RunsRequest& request) {
  return OnStorage([&] { return services_.runs.index().ListRuns(request); });
}

absl::StatusOr<v1::CheckpointsReply> Operations::ListCheckpoints(
    const v1::CheckpointsRequest& request) {
  return OnStorage([&] { return services_.runs.manager().ListCheckpoints(request); });
}

absl::StatusOr<v1::LocateReply> Operations::Locate(const v1::LocateRequest& request) {
  // Resolving any other path could block on a file system.
  if (!IsObjectUrl(request.url())) return Invalid("only the URL of an object store can be located");
  SK_ASSIGN_OR_RETURN(const std::string url, CleanPath(request.url()));
  v1::LocateReply reply;
  reply.set_refusal(std::string(services_.stores.Resolve(url).status().message()));
  return reply;
}

absl::StatusOr<v1::AbortReply> Operations::Abort(const v1::AbortRequest& request) {
  SK_RETURN_IF_ERROR(CheckLimit(request.job().size(), kMaxNameBytes, "bytes of job name"));
  SK_RETURN_IF_ERROR(CheckLimit(request.reason().size(), kMaxKeyBytes, "bytes of reason"));
  const absl::Status cause = absl::CancelledError(absl::StrCat(
      "an operator aborted it", request.reason().empty() ? "" : ": ", Printable(request.reason())));
  v1::AbortReply reply;
  for (v1::AttemptSummary& attempt : coordinator_.Cancel(request.job(), cause)) {
    *reply.add_attempts() = std::move(attempt);
  }
  if (!reply.attempts().empty()) return Logged<v1::AbortReply>("abort", request, reply);
  return absl::NotFoundError(
      absl::StrCat("the job ", Quoted(request.job()), " has no attempt in flight"));
}

absl::StatusOr<v1::SaveReply> Operations::RequestSave(const v1::SaveRequest& request) {
  SK_RETURN_IF_ERROR(CheckLimit(request.job().size(), kMaxNameBytes, "bytes of job name"));
  return Logged("request-save", request, schedule_.RequestSave(request.job()));
}

absl::StatusOr<v1::CheckpointSummary> Operations::SetPin(const v1::PinRequest& request) {
  return Logged(request.pinned() ? "pin" : "unpin", request,
                OnStorage([&] { return services_.runs.manager().SetPin(request); }));
}

absl::StatusOr<v1::Retention> Operations::SetRetention(const v1::RetentionRequest& request) {
  return Logged("retention", request,
                OnStorage([&] { return services_.runs.manager().SetRetention(request); }));
}

absl::StatusOr<v1::CleanupReply> Operations::Remove(const v1::RemoveRequest& request) {
  return Logged("rm", request, OnStorage([&] { return services_.runs.manager().Remove(request); }));
}

absl::StatusOr<v1::CleanupReply> Operations::CollectGarbage(const v1::GarbageRequest& request) {
  return Logged("gc", request,
                OnStorage([&] { return services_.runs.manager().CollectGarbage(request); }));
}

absl::StatusOr<v1::ScanReply> Operations::Scan(const v1::ScanRequest& request,
                                               const std::function<bool()>& cancelled) {
  return Logged("scan", request,
                OnStorage([&] { return services_.runs.index().Scan(request, cancelled); }));
}

}  // namespace shardkeep
