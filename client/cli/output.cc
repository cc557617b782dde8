#include "client/cli/output.h"

#include <algorithm>
#include <iostream>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "client/cli/remote.h"
#include "client/inspect/describe.h"
#include "common/base/text.h"
#include "common/lifecycle/divergence.h"

namespace shardkeep::cli {
namespace {

// Returns the number of characters in UTF-8 text, which is its width on screen in most writing
// systems.
size_t Width(const std::string& text) {
  return std::count_if(text.begin(), text.end(), [](char c) { return (c & 0xc0) != 0x80; });
}

}  // namespace

void PrintTable(const std::vector<std::vector<std::string>>& rows, const std::string& indent) {
  std::vector<size_t> widths;
  for (const std::vector<std::string>& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    // The last cell of a row may be long without widening its column.
    for (size_t i = 0; i + 1 < row.size(); ++i)
      widths[i] = std::max(widths[i], Width(Printable(row[i])));
  }
  for (const std::vector<std::string>& row : rows) {
    std::string line = indent;
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string cell = Printable(row[i]);
      line += cell;
      if (i + 1 < row.size()) line.append(widths[i] - Width(cell) + 2, ' ');
    }
    std::cout << line.substr(0, line.find_last_not_of(' ') + 1) << "\n";
  }
}

void PrintJson(const Json& json) {
  // A path need not be valid UTF-8, so invalid bytes are replaced.
  std::cout << json.dump(2, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) << "\n";
}

ExitCode PrintError(const absl::Status& error) {
  std::cerr << "shardkeep: " << error.message() << "\n";
  if (IsUnanswered(error)) return kNoCoordinator;
  if (absl::IsUnauthenticated(error) || absl::IsPermissionDenied(error)) return kRefused;
  return absl::IsDataLoss(error) ? kDamaged : kError;
}

void PrintWarnings(const google::protobuf::RepeatedPtrField<std::string>& warnings) {
  for (const std::string& warning : warnings) {
    std::cerr << "shardkeep: warning: " << Printable(warning) << "\n";
  }
}

std::string FormatSpan(double seconds) {
  if (seconds < 60) return FormatSeconds(absl::Seconds(seconds));
  const int64_t whole = absl::ToInt64Seconds(absl::Seconds(seconds));
  if (whole < 3600) return absl::StrFormat("%dm %ds", whole / 60, whole % 60);
  if (whole < 86400) return absl::StrFormat("%dh %dm", whole / 3600, whole / 60 % 60);
  return absl::StrFormat("%dd %dh", whole / 86400, whole / 3600 % 24);
}

std::string FormatRetention(const v1::Retention& retention) {
  std::vector<std::string> rules;
  if (retention.keep_last() > 0) rules.push_back(absl::StrCat("last ", retention.keep_last()));
  if (retention.keep_every() > 0) rules.push_back(absl::StrCat("every ", retention.keep_every()));
  if (retention.keep_best() > 0) {
    rules.push_back(absl::StrCat("best ", retention.keep_best(), " by ",
                                 Printable(retention.metric()),
                                 retention.maximize() ? " (highest)" : " (lowest)"));
  }
  return rules.empty() ? "all" : absl::StrJoin(rules, ", ");
}

std::string FormatDivergence(const Divergence& divergence) {
  return DescribeDivergence(ToMessage(divergence));
}

std::string FormatUtc(absl::Time time) {
  return absl::FormatTime("%Y-%m-%d %H:%M:%S UTC", time, absl::UTCTimeZone());
}

Json ToJson(const CheckpointInfo& info) {
  Json json = {{"path", info.path}, {"format", info.plain ? "safetensors" : "shardkeep"}};
  if (info.plain) return json;
  json["id"] = info.id;
  json["step"] = info.step ? Json(*info.step) : Json();
  json["committed_at"] =
      absl::FormatTime("%Y-%m-%dT%H:%M:%E6SZ", info.committed_at, absl::UTCTimeZone());
  json["world_size"] = info.world_size;
  json["job"] = info.job;
  json["launch"] = info.launch;
  json["attempt"] = info.attempt;
  json["reused_bytes"] = info.reused_bytes;
  json["metrics"] = info.metrics;
  json["clean"] = info.clean ? Json(*info.clean) : Json();
  json["divergence"] = info.divergence ? ToJson(ToMessage(*info.divergence)) : Json();
  return json;
}

}  // namespace shardkeep::cli
