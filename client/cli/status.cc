// The commands `status` and `history`.
#include "common/base/status.h"

#include <unistd.h>

#include <iostream>
#include <set>

#include "absl/time/clock.h"
#include "client/cli/attempt_text.h"
#include "client/cli/output.h"
#include "client/cli/runs.h"
#include "common/base/text.h"
#include "common/format/names.h"
#include "common/protocol/operator_text.h"
#include "common/store/location.h"
#include "common/store/open_store.h"

namespace shardkeep::cli {
namespace {

// Listing the runs gets little time, because the coordinator's storage may be what hangs and the
// status must be printed all the same.
constexpr absl::Duration kResumePatience = absl::Seconds(3);
constexpr absl::Duration kResumeRefresh = absl::Seconds(10);

// An argument that has no slash and names no folder is taken as a job's name, as it is for `abort`.
Arguments WithJobForRun(Arguments arguments) {
  const absl::StatusOr<std::string> run = CleanPath(arguments.path);
  if (arguments.job.empty() && run.ok() && arguments.path.find('/') == std::string::npos &&
      absl::IsNotFound(StoreFor(*run).blobs().KindOf(*run).status())) {
    arguments.job = std::exchange(arguments.path, "");
  }
  return arguments;
}

absl::StatusOr<v1::Filter> FilterOf(const Arguments& arguments) {
  v1::Filter filter;
  if (!IsUtf8(arguments.job)) return Invalid("no job has the name ", Quoted(arguments.job));
  filter.set_job(arguments.job);
  if (arguments.path.empty()) return filter;
  SK_ASSIGN_OR_RETURN(const std::string run, CleanPath(arguments.path));
  if (HasMetadata(StoreFor(run).blobs(), run)) {
    return Invalid(Printable(run), " is itself a checkpoint; its run is the folder above it");
  }
  filter.set_run(PathToText(run));
  return filter;
}

// Returns the summaries of the jobs' runs, which say what each job would resume from.
std::vector<v1::RunSummary> RunsOf(const Remote& remote, const v1::StatusReply& status,
                                   const v1::Filter& filter) {
  std::set<std::string> paths;
  for (const v1::JobStatus& job : status.jobs()) paths.insert(job.run());
  if (paths.empty()) paths.insert(filter.run());
  paths.erase("");
  const absl::Time deadline = absl::Now() + kResumePatience;
  std::vector<v1::RunSummary> runs;
  for (const std::string& path : paths) {
    v1::CheckpointsRequest request;
    request.set_run(path);
    request.mutable_page()->set_size(1);
    const auto listing = remote.Call(&Stub::ListCheckpoints, request, deadline - absl::Now());
    v1::RunSummary& run = runs.emplace_back(listing.value_or(v1::CheckpointsReply()).run());
    run.set_path(path);
    if (listing.ok()) continue;
    run.set_code(static_cast<uint32_t>(listing.status().code()));
    run.set_error(IsUnanswered(listing.status()) ? "the coordinator did not list the run in time"
                                                 : std::string(listing.status().message()));
  }
  return runs;
}

Json StatusJson(const v1::StatusReply& status, const std::vector<v1::RunSummary>& runs) {
  Json json = ToJson(status);
  json.erase("next_page_token");
  json["runs"] = Json::array();
  for (const v1::RunSummary& run : runs) json["runs"].push_back(ToJson(run));
  return json;
}

absl::Status PrintStatusOnce(const Arguments& arguments, v1::StatusRequest request) {
  SK_ASSIGN_OR_RETURN(const Remote remote, Remote::For(arguments));
  v1::StatusReply status;
  do {
    SK_ASSIGN_OR_RETURN(const v1::StatusReply page, remote.Call(&Stub::GetStatus, request, kQuick));
    status.MergeFrom(page);
    request.mutable_page()->set_token(page.next_page_token());
  } while (!request.page().token().empty());
  const std::vector<v1::RunSummary> runs = RunsOf(remote, status, request.filter());
  arguments.json ? PrintJson(StatusJson(status, runs))
                 : PrintStatusText(status, runs, request.filter().ByteSizeLong() > 0);
  return absl::OkStatus();
}

// Once the coordinator has answered, the watch continues through restarts of the coordinator.
absl::Status WatchStatus(const Arguments& arguments, const v1::StatusRequest& request) {
  v1::WatchRequest watch;
  *watch.mutable_status() = request;
  watch.set_interval_seconds(arguments.interval_seconds);
  std::vector<v1::RunSummary> runs;
  absl::Time listed_at = absl::InfinitePast();
  std::string listed_after;
  for (bool ever_answered = false;; absl::SleepFor(absl::Seconds(1))) {
    SK_ASSIGN_OR_RETURN(const Remote remote, Remote::For(arguments));
    bool answered = false;
    absl::Status ended = remote.Watch(watch, [&](const v1::StatusReply& status) {
      ever_answered = answered = true;
      std::string commits;
      for (const v1::JobStatus& job : status.jobs()) {
        absl::StrAppend(&commits, job.run(), job.last_commit().launch(),
                        job.last_commit().number());
      }
      if (std::exchange(listed_after, commits) != commits ||
          absl::Now() > listed_at + kResumeRefresh) {
        runs = RunsOf(remote, status, request.filter());
        listed_at = absl::Now();
      }
      if (arguments.json) {
        std::cout << StatusJson(status, runs).dump(-1, ' ', /*ensure_ascii=*/true) << std::endl;
        return;
      }
      std::cout << (isatty(STDOUT_FILENO) != 0 ? "\033[H\033[2J" : "")
                << FormatUtc(FromTimestamp(status.time())) << "\n";
      PrintStatusText(status, runs, request.filter().ByteSizeLong() > 0);
      std::cout << std::endl;
    });
    if (!ever_answered || !IsUnanswered(ended)) return ended;
    if (answered) std::cerr << "shardkeep: the coordinator has gone; waiting for it\n";
  }
}

// Prints the checkpoint that a job would resume from. The folder can tell that without a
// coordinator.
void PrintResumeFromFolder(const std::string& run) {
  const absl::StatusOr<v1::CheckpointsReply> listing = Runs::Open(Arguments())->List(run);
  if (!listing.ok()) {
    PrintError(listing.status());
  } else if (listing->run().has_latest()) {
    std::cerr << "shardkeep: a job would resume from " << Printable(listing->run().latest().path())
              << "\n";
  }
}

absl::StatusOr<v1::HistoryReply> FetchHistory(const Arguments& arguments) {
  v1::HistoryRequest request;
  SK_ASSIGN_OR_RETURN(*request.mutable_filter(), FilterOf(arguments));
  SK_ASSIGN_OR_RETURN(const Remote remote, Remote::For(arguments));
  v1::HistoryReply history;
  do {
    request.mutable_page()->set_size(arguments.limit - history.attempts_size());
    SK_ASSIGN_OR_RETURN(const v1::HistoryReply page,
                        remote.Call(&Stub::ListHistory, request, kQuick));
    history.mutable_attempts()->MergeFrom(page.attempts());
    request.mutable_page()->set_token(page.next_page_token());
  } while (!request.page().token().empty() && history.attempts_size() < int64_t{arguments.limit});
  return history;
}

}  // namespace

ExitCode RunStatus(const Arguments& given) {
  const Arguments arguments = WithJobForRun(given);
  const absl::StatusOr<v1::Filter> filter = FilterOf(arguments);
  if (!filter.ok()) return PrintError(filter.status());
  v1::StatusRequest request;
  *request.mutable_filter() = *filter;
  request.mutable_page()->set_size(UINT32_MAX);
  const absl::Status status =
      arguments.watch ? WatchStatus(arguments, request) : PrintStatusOnce(arguments, request);
  if (status.ok()) return kSuccess;
  const ExitCode code = PrintError(status);
  if (code == kNoCoordinator && !arguments.path.empty()) PrintResumeFromFolder(arguments.path);
  return code;
}

ExitCode RunHistory(const Arguments& arguments) {
  const absl::StatusOr<v1::HistoryReply> history = FetchHistory(WithJobForRun(arguments));
  if (!history.ok()) return PrintError(history.status());
  arguments.json ? PrintJson({{"attempts", ToJson(*history)["attempts"]}})
                 : PrintHistoryText(*history);
  return kSuccess;
}

}  // namespace shardkeep::cli
