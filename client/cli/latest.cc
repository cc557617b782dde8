// The commands `latest` and `wait`.
#include <unistd.h>

#include <cmath>
#include <iostream>
#include <set>

#include "absl/time/clock.h"
#include "client/cli/output.h"
#include "client/cli/runs.h"
#include "common/base/text.h"
#include "common/protocol/operator_text.h"

namespace shardkeep::cli {
namespace {

constexpr absl::Duration kWaitInterval = absl::Milliseconds(500);

ExitCode PrintCheckpoint(const v1::CheckpointSummary& checkpoint, bool json) {
  if (json) {
    PrintJson(ToJson(checkpoint));
    return kSuccess;
  }
  // Unless the output is a terminal, print the path's exact bytes, so that $(shardkeep latest ...)
  // works for any path.
  const std::string path = PathFromText(checkpoint.path()).value_or(checkpoint.path());
  std::cout << (isatty(STDOUT_FILENO) != 0 ? Printable(path) : path) << "\n";
  return kSuccess;
}

ExitCode PrintNone(const std::string& message) {
  PrintError(absl::NotFoundError(message));
  return kNoCheckpoint;
}

// Returns the first committed checkpoint that `accepts` takes, in order of step and then of commit
// time. Returns null if there is none.
const v1::CheckpointSummary* FirstCommitted(
    const v1::CheckpointsReply& listing,
    absl::FunctionRef<bool(const v1::CheckpointSummary&)> accepts) {
  const auto order = [](const v1::CheckpointSummary& checkpoint) {
    return std::tuple(checkpoint.step(), FromTimestamp(checkpoint.committed_at()),
                      checkpoint.link());
  };
  const v1::CheckpointSummary* first = nullptr;
  for (const v1::CheckpointSummary& checkpoint : listing.checkpoints()) {
    if (checkpoint.state() != v1::CheckpointSummary::STATE_COMMITTED || !accepts(checkpoint))
      continue;
    if (first == nullptr || order(checkpoint) < order(*first)) first = &checkpoint;
  }
  return first;
}

}  // namespace

ExitCode RunLatest(const Arguments& arguments) {
  const absl::StatusOr<Runs> runs = Runs::Open(arguments);
  if (!runs.ok()) return PrintError(runs.status());
  const absl::StatusOr<v1::RunSummary> found = runs->Latest(arguments.path, arguments.clean);
  if (absl::IsNotFound(found.status())) return PrintNone(std::string(found.status().message()));
  if (!found.ok()) return PrintError(found.status());
  const v1::RunSummary& run = *found;
  PrintWarnings(run.warnings());
  if (run.code() != 0) return PrintError({static_cast<absl::StatusCode>(run.code()), run.error()});
  if (!run.has_latest()) return PrintNone("no checkpoint in " + Printable(run.path()));
  return PrintCheckpoint(run.latest(), arguments.json);
}

ExitCode RunWait(const Arguments& arguments) {
  const absl::StatusOr<Runs> runs = Runs::Open(arguments);
  if (!runs.ok()) return PrintError(runs.status());
  const absl::Time deadline =
      absl::Now() + absl::Seconds(arguments.timeout_seconds.value_or(HUGE_VAL));
  // The ids of the checkpoints that were in the first listing.
  std::optional<std::set<std::string>> old;
  const auto is_next = [&](const v1::CheckpointSummary& checkpoint) {
    if (!arguments.after) return !old->contains(checkpoint.id());
    return checkpoint.has_step() && checkpoint.step() > *arguments.after;
  };
  while (true) {
    absl::StatusOr<v1::CheckpointsReply> listing = runs->List(arguments.path);
    // Keep waiting if the job has not made its folder yet, or if the coordinator is being
    // restarted.
    const bool passing =
        IsUnanswered(listing.status()) || absl::IsResourceExhausted(listing.status());
    if (absl::IsNotFound(listing.status()) || (old && passing)) listing = v1::CheckpointsReply();
    if (!listing.ok()) return PrintError(listing.status());
    if (!old) {
      old.emplace();
      for (const v1::CheckpointSummary& checkpoint : listing->checkpoints())
        old->insert(checkpoint.id());
    }
    if (const auto* next = FirstCommitted(*listing, is_next))
      return PrintCheckpoint(*next, arguments.json);
    if (absl::Now() >= deadline) {
      return PrintNone(absl::StrCat("no new checkpoint in ", Printable(arguments.path), " within ",
                                    FormatSpan(arguments.timeout_seconds.value_or(0))));
    }
    absl::SleepFor(std::min(kWaitInterval, deadline - absl::Now()));
  }
}

}  // namespace shardkeep::cli
