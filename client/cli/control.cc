// The commands `abort`, `request-save` and `scan`.
#include <iostream>

#include "client/cli/attempt_text.h"
#include "client/cli/output.h"
#include "client/cli/remote.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/protocol/messages.h"

namespace shardkeep::cli {
namespace {

// Calls the coordinator, and prints the reply as JSON if that was asked for and otherwise with
// `print`.
template <typename Request, typename Reply, typename Print>
ExitCode Ask(const Arguments& arguments,
             grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&, Reply*),
             const Request& request, absl::Duration timeout, const Print& print) {
  const absl::StatusOr<Remote> remote = Remote::Named(arguments);
  if (!remote.ok()) return PrintError(remote.status());
  const absl::StatusOr<Reply> reply = remote->Call(method, request, timeout);
  if (!reply.ok()) return PrintError(reply.status());
  arguments.json ? PrintJson(ToJson(*reply)) : print(*reply);
  return kSuccess;
}

void PrintScan(const v1::ScanReply& reply) {
  PrintWarnings(reply.warnings());
  std::vector<std::vector<std::string>> rows = {{"RUN", "CHECKPOINTS", "SIZE", "KEEPS", "LATEST"}};
  for (const v1::RunSummary& run : reply.runs()) {
    PrintWarnings(run.warnings());
    rows.push_back({run.path(), absl::StrCat(run.checkpoint_count()),
                    FormatBytes(run.total_bytes()), FormatRetention(run.retention()),
                    run.has_latest() ? run.latest().path() : run.error()});
  }
  if (!reply.runs().empty()) PrintTable(rows);
  for (const std::string& run : reply.forgotten()) std::cout << "gone: " << Printable(run) << "\n";
  std::cout << "found " << Counted(reply.runs_size(), "run") << "\n";
}

}  // namespace

ExitCode RunAbort(const Arguments& arguments) {
  if (const auto status = CheckName(arguments.job, "job name"); !status.ok())
    return PrintError(status);
  v1::AbortRequest request;
  request.set_job(arguments.job);
  request.set_reason(Printable(arguments.reason));
  return Ask(arguments, &Stub::Abort, request, kQuick, [](const v1::AbortReply& reply) {
    for (const v1::AttemptSummary& attempt : reply.attempts()) {
      const bool late = attempt.state() == v1::AttemptSummary::STATE_COMMITTING;
      std::cout << "aborted the " << SubjectOf(attempt)
                << (late ? ", which was committing and may still succeed\n" : "\n");
    }
  });
}

ExitCode RunRequestSave(const Arguments& arguments) {
  if (const auto status = CheckName(arguments.job, "job name"); !status.ok())
    return PrintError(status);
  v1::SaveRequest request;
  request.set_job(arguments.job);
  return Ask(arguments, &Stub::RequestSave, request, kQuick, [&](const v1::SaveReply& reply) {
    std::cout << "job " << arguments.job << " will save within "
              << Counted(reply.within_steps(), "step") << " after step " << reply.step() << "\n";
  });
}

ExitCode RunScan(const Arguments& arguments) {
  const absl::StatusOr<std::string> path =
      arguments.path.empty() ? "" : PathArgument(arguments.path);
  if (!path.ok()) return PrintError(path.status());
  v1::ScanRequest request;
  request.set_path(*path);
  return Ask(arguments, &Stub::Scan, request, absl::InfiniteDuration(), PrintScan);
}

}  // namespace shardkeep::cli
