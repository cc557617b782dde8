#include "client/cli/output.h"

#include <algorithm>
#include <iostream>

#include "common/base/text.h"

namespace shardkeep::cli {
namespace {

// In characters, which is the width on screen for most scripts.
size_t Width(const std::string& text) {
  return std::count_if(text.begin(), text.end(), [](char c) { return (c & 0xc0) != 0x80; });
}

}  // namespace

void PrintTable(const std::vector<std::vector<std::string>>& rows) {
  std::vector<size_t> widths;
  for (const std::vector<std::string>& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    // A row's last cell may run on without widening its column.
    for (size_t i = 0; i + 1 < row.size(); ++i)
      widths[i] = std::max(widths[i], Width(Printable(row[i])));
  }
  for (const std::vector<std::string>& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string cell = Printable(row[i]);
      line += cell;
      if (i + 1 < row.size()) line.append(widths[i] - Width(cell) + 2, ' ');
    }
    std::cout << line.substr(0, line.find_last_not_of(' ') + 1) << "\n";
  }
}

void PrintJson(const Json& json) {
  // A path need not be UTF-8.
  std::cout << json.dump(2, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) << "\n";
}

ExitCode PrintError(const absl::Status& error) {
  std::cerr << "shardkeep: " << error.message() << "\n";
  return absl::IsDataLoss(error) ? kDamaged : kError;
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
  json["metrics"] = info.metrics;
  return json;
}

}  // namespace shardkeep::cli
