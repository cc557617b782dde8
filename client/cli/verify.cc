#include "shardkeep/verify.h"

#include <unistd.h>

#include <algorithm>
#include <iostream>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "client/cli/output.h"
#include "common/base/text.h"
#include "common/lifecycle/damage.h"
#include "common/store/open_store.h"

namespace shardkeep::cli {
namespace {

// A progress bar on standard error, which erases itself when it is destroyed.
class ProgressBar {
 public:
  ~ProgressBar() {
    if (drawn_at_ != absl::InfinitePast()) std::cerr << "\r\033[K";
  }

  void Draw(uint64_t done, uint64_t total) {
    const absl::Time now = absl::Now();
    if (now - drawn_at_ < absl::Milliseconds(100) && done < total) return;
    drawn_at_ = now;
    const double part = static_cast<double>(done) / static_cast<double>(total);
    const double seconds = std::max(absl::ToDoubleSeconds(now - started_at_), 1e-3);
    std::cerr << absl::StrFormat(
        "\r[%-30s] %3.0f%%  %s of %s  %s/s\033[K", std::string(static_cast<size_t>(30 * part), '#'),
        100 * part, FormatBytes(done), FormatBytes(total),
        FormatBytes(static_cast<uint64_t>(static_cast<double>(done) / seconds)));
  }

 private:
  absl::Time started_at_ = absl::Now();
  absl::Time drawn_at_ = absl::InfinitePast();
};

absl::StatusOr<VerifyReport> VerifyWithBar(const std::string& path) {
  ProgressBar bar;
  VerifyOptions options;
  if (isatty(STDERR_FILENO) != 0) {
    options.on_progress = [&](uint64_t done, uint64_t total) { bar.Draw(done, total); };
  }
  return Verify(path, options);
}

void PrintReportJson(const VerifyReport& report) {
  Json json = ToJson(report.checkpoint);
  json["ok"] = report.problems.empty();
  json["checksums"] = !report.checkpoint.plain;
  json["file_count"] = report.file_count;
  json["total_bytes"] = report.total_bytes;
  Json& problems = json["problems"] = Json::array();
  for (const auto& [file, status] : report.problems) {
    problems.push_back({{"file", file},
                        {"damaged", absl::IsDataLoss(status)},
                        {"error", std::string(status.message())}});
  }
  PrintJson(json);
}

void PrintReportText(const VerifyReport& report) {
  for (const VerifyReport::Problem& problem : report.problems)
    std::cout << problem.status.message() << "\n";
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
  return damaged ? kDamaged : kSuccess;
}

}  // namespace shardkeep::cli
