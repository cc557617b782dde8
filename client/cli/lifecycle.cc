// The commands `pin`, `unpin`, `retention`, `rm` and `gc`.
#include <iostream>

#include "client/cli/output.h"
#include "client/cli/runs.h"
#include "client/retention_message.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/protocol/operator_text.h"
#include "common/store/location.h"
#include "common/store/object_url.h"
#include "common/store/open_store.h"

namespace shardkeep::cli {
namespace {

using Item = v1::CleanupReply::Item;

// Calls `act` for each path, even after an error, and returns the exit code of the first error.
ExitCode ForEachPath(const Arguments& arguments,
                     absl::FunctionRef<absl::Status(Runs&, const std::string& path)> act) {
  absl::StatusOr<Runs> runs = Runs::Open(arguments);
  if (!runs.ok()) return PrintError(runs.status());
  ExitCode code = kSuccess;
  for (const std::string& path : arguments.paths) {
    const absl::StatusOr<std::string> clean = CleanPath(path);
    const absl::Status status = clean.ok() ? act(*runs, *clean) : clean.status();
    const ExitCode own = status.ok() ? kSuccess : PrintError(status);
    if (code == kSuccess) code = own;
  }
  return code;
}

ExitCode SetPins(const Arguments& arguments, bool pinned) {
  Json checkpoints = Json::array();
  const ExitCode code = ForEachPath(arguments, [&](Runs& runs, const std::string& path) {
    v1::PinRequest request;
    request.set_path(PathToText(path));
    request.set_pinned(pinned);
    SK_ASSIGN_OR_RETURN(const auto checkpoint,
                        runs.Call(&Stub::SetPin, &RunManager::SetPin, request));
    checkpoints.push_back(ToJson(checkpoint));
    if (!arguments.json)
      std::cout << (pinned ? "pinned " : "unpinned ") << Printable(checkpoint.path()) << "\n";
    return absl::OkStatus();
  });
  if (arguments.json) PrintJson({{"checkpoints", checkpoints}});
  return code;
}

ExitCode PrintCleanup(const v1::CleanupReply& reply, bool json) {
  PrintWarnings(reply.warnings());
  const std::string removed = reply.dry_run() ? "would remove" : "removed";
  std::vector<std::vector<std::string>> rows;
  uint64_t count = 0;
  uint64_t bytes = 0;
  bool failed = !reply.warnings().empty();
  for (const Item& item : reply.items()) {
    std::string action = item.action() == Item::ACTION_KEEP ? "keep" : "FAILED";
    if (item.action() == Item::ACTION_REMOVE) {
      action = removed;
      ++count;
      bytes += item.bytes();
    }
    failed |= item.action() == Item::ACTION_FAIL;
    rows.push_back({action, item.path(), FormatBytes(item.bytes()), item.reason()});
  }
  if (json) {
    PrintJson(ToJson(reply));
  } else {
    PrintTable(rows);
    std::cout << removed << " " << Counted(count, "folder") << ", " << FormatBytes(bytes) << "\n";
  }
  return failed ? kError : kSuccess;
}

absl::StatusOr<v1::CleanupReply> CollectGarbage(const Arguments& arguments) {
  SK_ASSIGN_OR_RETURN(Runs runs, Runs::Open(arguments));
  SK_ASSIGN_OR_RETURN(const std::string run, CleanPath(arguments.path));
  runs.SpareWhatIsInUse(run);
  v1::GarbageRequest request;
  request.set_run(PathToText(run));
  request.set_dry_run(arguments.dry_run);
  if (arguments.min_age_seconds) request.set_min_age_seconds(*arguments.min_age_seconds);
  if (arguments.retention) *request.mutable_retention() = ToMessage(*arguments.retention);
  return runs.Call(&Stub::CollectGarbage, &RunManager::CollectGarbage, request);
}

absl::StatusOr<v1::Retention> ExchangeRetention(const Arguments& arguments) {
  SK_ASSIGN_OR_RETURN(const Runs runs, Runs::Open(arguments));
  // This call also refuses a folder that does not exist, which is usually a typing error. In a
  // bucket, nobody can make the folder first.
  absl::StatusOr<v1::RunSummary> found = runs.Latest(arguments.path, /*clean=*/false);
  if (absl::IsNotFound(found.status()) && arguments.retention && IsObjectUrl(arguments.path))
    found = v1::RunSummary();
  SK_ASSIGN_OR_RETURN(const v1::RunSummary run, std::move(found));
  PrintWarnings(run.warnings());
  if (!arguments.retention) return run.retention();
  if (run.has_retention()) {
    std::cerr << "shardkeep: replacing the rules: " << FormatRetention(run.retention()) << "\n";
  }
  v1::RetentionRequest request;
  SK_ASSIGN_OR_RETURN(*request.mutable_run(), PathArgument(arguments.path));
  *request.mutable_retention() = ToMessage(*arguments.retention);
  absl::StatusOr<v1::Retention> stored =
      runs.Call(&Stub::SetRetention, &RunManager::SetRetention, request);
  if (!absl::IsResourceExhausted(stored.status())) return stored;
  // The disk is full, so the commit that would apply the rules cannot happen either.
  std::cerr << "shardkeep: there is no room to store the rules, so they are applied first\n";
  SK_ASSIGN_OR_RETURN(const v1::CleanupReply freed, CollectGarbage(arguments));
  PrintWarnings(freed.warnings());
  for (const Item& item : freed.items()) {
    if (item.action() != Item::ACTION_REMOVE) continue;
    std::cerr << "shardkeep: removed " << Printable(item.path()) << ", "
              << FormatBytes(item.bytes()) << "\n";
  }
  return runs.Call(&Stub::SetRetention, &RunManager::SetRetention, request);
}

}  // namespace

ExitCode RunPin(const Arguments& arguments) { return SetPins(arguments, true); }

ExitCode RunUnpin(const Arguments& arguments) { return SetPins(arguments, false); }

ExitCode RunRetention(const Arguments& arguments) {
  const absl::StatusOr<v1::Retention> retention = ExchangeRetention(arguments);
  if (!retention.ok()) return PrintError(retention.status());
  if (arguments.json) {
    PrintJson(ToJson(*retention));
  } else {
    std::cout << Printable(arguments.path) << " keeps: " << FormatRetention(*retention) << "\n";
  }
  return kSuccess;
}

ExitCode RunRm(const Arguments& arguments) {
  v1::CleanupReply all;
  all.set_dry_run(arguments.dry_run);
  const ExitCode code = ForEachPath(arguments, [&](Runs& runs, const std::string& path) {
    runs.SpareWhatIsInUse(ParentPath(DefaultStores().Resolve(path).value_or(path)));
    v1::RemoveRequest request;
    request.set_path(PathToText(path));
    request.set_dry_run(arguments.dry_run);
    SK_ASSIGN_OR_RETURN(const auto reply, runs.Call(&Stub::Remove, &RunManager::Remove, request));
    all.MergeFrom(reply);
    return absl::OkStatus();
  });
  const ExitCode printed =
      all.items().empty() && !arguments.json ? kSuccess : PrintCleanup(all, arguments.json);
  return code != kSuccess ? code : printed;
}

ExitCode RunGc(const Arguments& arguments) {
  const absl::StatusOr<v1::CleanupReply> reply = CollectGarbage(arguments);
  return reply.ok() ? PrintCleanup(*reply, arguments.json) : PrintError(reply.status());
}

}  // namespace shardkeep::cli
