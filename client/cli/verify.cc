#include "shardkeep/verify.h"

#include <algorithm>
#include <iostream>

#include "client/cli/output.h"
#include "client/cli/progress_bar.h"
#include "common/base/text.h"
#include "common/lifecycle/damage.h"
#include "common/store/open_store.h"

namespace shardkeep::cli {
namespace {

absl::StatusOr<VerifyReport> VerifyWithBar(const std::string& path) {
  ProgressBar bar;
  return Verify(path, bar.Options());
}

void PrintReportJson(const VerifyReport& report) {
  Json json = ToJson(report.checkpoint);
  json["ok"] = report.problems.empty();
  json["checksums"] = !report.checkpoint.plain;
  json["file_count"] = report.file_count;
  json["total_bytes"] = report.total_bytes;
  Json& problems = json["problems"] = Json::array();
  for (const auto& [file, status, also_in] : report.problems) {
    Json others = Json::array();
    for (const CheckpointInfo& other : also_in) others.push_back(other.path);
    problems.push_back({{"file", file},
                        {"damaged", absl::IsDataLoss(status)},
                        {"error", std::string(status.message())},
                        {"also_in", others}});
  }
  PrintJson(json);
}

void PrintReportText(const VerifyReport& report) {
  for (const VerifyReport::Problem& problem : report.problems) {
    std::cout << problem.status.message() << "\n";
    for (const CheckpointInfo& other : problem.also_in) {
      std::cout << "  " << Printable(other.path) << " shares that file, and is damaged too\n";
    }
  }
  const std::string files = Counted(report.file_count, "file");
  std::cout << Printable(report.checkpoint.path) << ": ";
  if (!report.problems.empty()) {
    std::cout << "FAILED, in " << report.problems.size() << " of " << files << "\n";
  } else {
    std::cout << "OK, " << FormatBytes(report.total_bytes) << " in " << files
              << (report.checkpoint.plain ? " (sizes only: plain safetensors have no checksums)\n"
                                          : "\n");
    if (const std::optional<Divergence>& divergence = report.checkpoint.divergence) {
      std::cout << "It is as it was saved, but is not clean: " << FormatDivergence(*divergence)
                << "\n";
    }
  }
}

}  // namespace

ExitCode RunVerify(const Arguments& arguments) {
  const absl::StatusOr<VerifyReport> report = VerifyWithBar(arguments.path);
  if (!report.ok()) return PrintError(report.status());
  arguments.json ? PrintReportJson(*report) : PrintReportText(*report);
  const auto is_damage = [](const auto& problem) { return absl::IsDataLoss(problem.status); };
  const bool damaged = std::any_of(report->problems.begin(), report->problems.end(), is_damage);
  if (!damaged && !report->problems.empty()) return kError;
  const auto deserves_damage_mark = [](const auto& problem) {
    return DeservesDamageMark(problem.status);
  };
  const bool needs_mark =
      std::any_of(report->problems.begin(), report->problems.end(), deserves_damage_mark);
  if (const CheckpointInfo& info = report->checkpoint; !info.plain && (needs_mark || !damaged)) {
    MarkDamaged(StoreFor(info.path).blobs(), info.path, info.id, damaged);
  }
  std::map<std::string, std::string> others;
  for (const VerifyReport::Problem& problem : report->problems) {
    for (const CheckpointInfo& other : problem.also_in) others[other.path] = other.id;
  }
  for (const auto& [path, id] : others) MarkDamaged(StoreFor(path).blobs(), path, id, true);
  return damaged ? kDamaged : kSuccess;
}

}  // namespace shardkeep::cli
