// The commands `copies` and `sweep`, which work on one node's local folder.
#include <iostream>

#include "absl/algorithm/container.h"
#include "absl/time/clock.h"
#include "client/cli/output.h"
#include "client/tier/node_layout.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/protocol/operator_text.h"
#include "common/store/location.h"
#include "common/tier/copy_files.h"

namespace shardkeep::cli {
namespace {

std::vector<v1::Copy> CopiesByTime(const NodeRun& run) {
  std::vector<v1::Copy> copies = ReadCopies(run.folder);
  absl::c_sort(copies, [](const v1::Copy& a, const v1::Copy& b) {
    return a.commit().fast().saved_at_us() < b.commit().fast().saved_at_us();
  });
  return copies;
}

std::string LevelWord(const v1::Copy& copy) {
  return copy.has_commit() && copy.level() != v1::LEVEL_UNSPECIFIED ? EnumWord(copy.level())
                                                                    : "incomplete";
}

Json NodeRunJson(const NodeRun& run) {
  return {{"run", PathToText(run.run)},
          {"folder", PathToText(run.folder)},
          {"size_bytes", run.size_bytes},
          {"changed_at", ToJson(ToTimestamp(run.changed_at))},
          {"in_use", run.is_in_use}};
}

Json CopyJson(const v1::Copy& copy) {
  const v1::Commit& commit = copy.commit();
  Json json = {{"id", copy.id()}, {"level", LevelWord(copy)}, {"size_bytes", copy.size_bytes()}};
  if (!copy.has_commit()) return json;
  json["name"] = Printable(commit.fast().name());
  json["step"] = commit.step();
  json["saved_at"] = ToJson(ToTimestamp(absl::FromUnixMicros(commit.fast().saved_at_us())));
  json["clean"] = !HasDiverged(commit);
  return json;
}

void PrintNodeRun(const NodeRun& run) {
  std::cout << Printable(run.run) << ": " << FormatBytes(run.size_bytes) << " on this node, "
            << (run.is_in_use ? "in use"
                              : "unused for " +
                                    FormatSpan(absl::ToDoubleSeconds(absl::Now() - run.changed_at)))
            << "\n";
  std::vector<std::vector<std::string>> rows = {{"NAME", "STEP", "LEVEL", "SAVED", "SIZE", ""}};
  for (const v1::Copy& copy : CopiesByTime(run)) {
    const v1::Commit& commit = copy.commit();
    const bool is_known = copy.has_commit();
    rows.push_back({is_known ? commit.fast().name() : "-",
                    is_known ? absl::StrCat(commit.step()) : "-", LevelWord(copy),
                    is_known ? FormatUtc(absl::FromUnixMicros(commit.fast().saved_at_us())) : "-",
                    FormatBytes(copy.size_bytes()), HasDiverged(commit) ? "not clean" : ""});
  }
  if (rows.size() > 1) PrintTable(rows, "  ");
}

}  // namespace

ExitCode RunCopies(const Arguments& arguments) {
  const absl::StatusOr<std::string> folder = CleanPath(arguments.path);
  const absl::StatusOr<std::vector<NodeRun>> runs =
      folder.ok() ? ListNodeRuns(*folder) : folder.status();
  if (!runs.ok()) return PrintError(runs.status());
  if (!arguments.json) {
    if (runs->empty()) std::cout << "this user has no copies in " << Printable(*folder) << "\n";
    absl::c_for_each(*runs, PrintNodeRun);
    return kSuccess;
  }
  Json list = Json::array();
  for (const NodeRun& run : *runs) {
    Json& copies = list.emplace_back(NodeRunJson(run))["copies"] = Json::array();
    for (const v1::Copy& copy : CopiesByTime(run)) copies.push_back(CopyJson(copy));
  }
  PrintJson({{"runs", list}});
  return kSuccess;
}

ExitCode RunSweep(const Arguments& arguments) {
  const absl::Duration age =
      arguments.min_age_seconds ? absl::Seconds(*arguments.min_age_seconds) : kSweepAge;
  const absl::StatusOr<std::string> folder = CleanPath(arguments.path);
  const absl::StatusOr<std::vector<NodeRun>> runs =
      folder.ok() ? SweepNode(*folder, age, arguments.dry_run) : folder.status();
  if (!runs.ok()) return PrintError(runs.status());
  Json list = Json::array();
  for (const NodeRun& run : *runs) {
    list.push_back(NodeRunJson(run));
    if (arguments.json) continue;
    std::cout << (arguments.dry_run ? "would remove " : "removed ") << FormatBytes(run.size_bytes)
              << " of copies of " << Printable(run.run) << "\n";
  }
  if (arguments.json) {
    PrintJson({{"dry_run", arguments.dry_run}, {"removed", list}});
  } else if (runs->empty()) {
    std::cout << "no copies have been unused for " << FormatSpan(absl::ToDoubleSeconds(age))
              << "\n";
  }
  return kSuccess;
}

}  // namespace shardkeep::cli
