#include <iostream>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/cli/output.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/store/location.h"

namespace shardkeep::cli {
namespace {

std::string StateOf(const ListedCheckpoint& listed) {
  if (listed.status.ok()) return "committed";
  if (absl::IsNotFound(listed.status)) return "incomplete";
  return absl::IsDataLoss(listed.status) ? "damaged" : "unreadable";
}

std::string Marks(const ListedCheckpoint& listed, bool is_latest) {
  std::vector<std::string> marks;
  if (listed.link) marks.emplace_back("link");
  if (listed.pinned) marks.emplace_back("pinned");
  if (listed.leased) marks.emplace_back("leased");
  if (listed.info.divergence) marks.emplace_back("not clean");
  for (const auto& [name, value] : listed.scores) marks.push_back(absl::StrCat(name, "=", value));
  if (is_latest) marks.emplace_back("latest");
  return absl::StrJoin(marks, ", ");
}

void PrintListJson(const std::vector<ListedCheckpoint>& checkpoints,
                   const ListedCheckpoint* latest) {
  Json list = Json::array();
  for (const ListedCheckpoint& listed : checkpoints) {
    Json json = listed.status.ok() ? ToJson(listed.info) : Json{{"path", listed.info.path}};
    json["name"] = std::string(BaseName(listed.info.path));
    json["state"] = StateOf(listed);
    json["pinned"] = listed.pinned;
    json["link"] = listed.link;
    if (listed.status.ok()) {
      json["tensor_count"] = listed.tensor_count;
      json["total_bytes"] = listed.total_bytes;
      json["written_bytes"] = listed.total_bytes - listed.info.reused_bytes;
      json["leased"] = listed.leased;
      json["scores"] = listed.scores;
    } else {
      json["error"] = std::string(listed.status.message());
    }
    list.push_back(std::move(json));
  }
  PrintJson(
      {{"checkpoints", list}, {"latest", latest != nullptr ? Json(latest->info.path) : Json()}});
}

void PrintListText(const std::vector<ListedCheckpoint>& checkpoints,
                   const ListedCheckpoint* latest) {
  std::vector<std::vector<std::string>> rows = {
      {"NAME", "STEP", "COMMITTED", "RANKS", "TENSORS", "SIZE", "WRITTEN", "REUSED", ""}};
  for (const ListedCheckpoint& listed : checkpoints) {
    const CheckpointInfo& info = listed.info;
    const std::string name(BaseName(info.path));
    if (!listed.status.ok()) {
      rows.push_back({name, "-", absl::StrCat(StateOf(listed), ": ", listed.status.message())});
      continue;
    }
    rows.push_back({name, info.step ? absl::StrCat(*info.step) : "-", FormatUtc(info.committed_at),
                    absl::StrCat(info.world_size), absl::StrCat(listed.tensor_count),
                    FormatBytes(listed.total_bytes),
                    FormatBytes(listed.total_bytes - info.reused_bytes),
                    FormatBytes(info.reused_bytes), Marks(listed, &listed == latest)});
  }
  PrintTable(rows);
  std::set<std::string> told;
  for (const ListedCheckpoint& listed : checkpoints) {
    const std::optional<Divergence>& divergence = listed.info.divergence;
    if (!divergence || !told.insert(divergence->first_name).second) continue;
    std::cout << "\nNot clean: " << FormatDivergence(*divergence) << "\n";
  }
}

}  // namespace

ExitCode RunLs(const Arguments& arguments) {
  const absl::StatusOr<std::vector<ListedCheckpoint>> checkpoints = ListCheckpoints(arguments.path);
  if (checkpoints.value_or(std::vector<ListedCheckpoint>()).empty() &&
      ReadMetadata(arguments.path).ok()) {
    return PrintError(Invalid(Printable(arguments.path), " is itself a checkpoint; ",
                              "use `shardkeep show` on it, or `shardkeep ls` on its parent"));
  }
  if (!checkpoints.ok()) return PrintError(checkpoints.status());
  const ListedCheckpoint* latest =
      !checkpoints->empty() && checkpoints->back().status.ok() ? &checkpoints->back() : nullptr;
  if (arguments.json) {
    PrintListJson(*checkpoints, latest);
  } else if (checkpoints->empty()) {
    std::cout << "no checkpoints in " << Printable(arguments.path) << "\n";
  } else {
    PrintListText(*checkpoints, latest);
  }
  return kSuccess;
}

}  // namespace shardkeep::cli
