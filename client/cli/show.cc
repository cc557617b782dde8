#include <iostream>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/cli/output.h"
#include "client/inspect/selection.h"
#include "common/base/text.h"
#include "common/format/rank_ranges.h"
#include "common/lifecycle/run_files.h"
#include "common/store/open_store.h"

namespace shardkeep::cli {
namespace {

// What is shown: the selected entries, and the layouts that they use.
struct Shown {
  std::vector<const Entry*> entries;
  std::map<size_t, const Entry*> layouts;
  std::vector<const NonFiniteTensor*> non_finite;
  std::map<std::string, double> scores;
};

std::string KindName(const Entry& entry) {
  if (entry.kind == Entry::Kind::kTensor) return "tensor";
  return entry.kind == Entry::Kind::kValue ? "value" : "empty_mapping";
}

// For a per-rank tensor, this is the size of one rank's copy.
uint64_t TensorBytes(const Entry& entry) { return Volume(entry.shape) * ElementBytes(entry.dtype); }

Json EntryJson(const Entry& entry) {
  Json path = Json::array();
  for (const PathStep& step : entry.path) {
    const auto* name = std::get_if<std::string>(&step.key);
    path.push_back(name != nullptr ? Json(*name) : Json(std::get<int64_t>(step.key)));
  }
  Json json = {{"name", entry.name},
               {"path", path},
               {"kind", KindName(entry)},
               {"per_rank", entry.per_rank},
               {"layout", entry.layout}};
  if (entry.kind == Entry::Kind::kTensor) {
    json["dtype"] = std::string(DTypeName(entry.dtype));
    json["shape"] = entry.shape;
    json["bytes"] = TensorBytes(entry);
  }
  return json;
}

void PrintShownJson(const Metadata& metadata, const Shown& shown) {
  Json json = ToJson(metadata.info);
  json["file_count"] = metadata.file_count;
  json["total_bytes"] = metadata.total_bytes;
  json["written_bytes"] = metadata.total_bytes - metadata.info.reused_bytes;
  json["scores"] = shown.scores;
  json["side_files"] = metadata.side_files;
  json["non_finite"] = Json::array();
  for (const NonFiniteTensor* tensor : shown.non_finite) {
    json["non_finite"].push_back({{"name", metadata.entries[tensor->entry].name},
                                  {"nans", tensor->nans},
                                  {"infinities", tensor->infinities},
                                  {"rank", tensor->rank},
                                  {"rank_count", tensor->rank_count},
                                  {"diverged", tensor->diverged}});
  }
  Json& entries = json["entries"] = Json::array();
  for (const Entry* entry : shown.entries) entries.push_back(EntryJson(*entry));
  Json& layouts = json["layouts"] = Json::array();
  for (const auto& [id, entry] : shown.layouts) {
    Json boxes = Json::array();
    for (const auto& [box, rank] : metadata.layouts[id]) {
      boxes.push_back({{"offsets", box.offsets}, {"sizes", box.sizes}, {"rank", rank}});
    }
    layouts.push_back({{"id", id}, {"shape", entry->shape}, {"boxes", std::move(boxes)}});
  }
  PrintJson(json);
}

// Returns a text such as "4 boxes, cut along dimension 0".
std::string DescribeCut(const Entry& entry, const std::vector<StoredBox>& boxes) {
  if (boxes.empty()) return "no elements";
  if (entry.per_rank) return "one for each rank";
  std::set<size_t> cut;
  for (const StoredBox& stored : boxes) {
    for (size_t d = 0; d < entry.shape.size(); ++d) {
      if (stored.box.sizes[d] != entry.shape[d]) cut.insert(d);
    }
  }
  if (cut.empty()) return "whole";
  return absl::StrCat(boxes.size(), " boxes, cut along dimension", cut.size() > 1 ? "s " : " ",
                      absl::StrJoin(cut, ", "));
}

std::string CleanText(const CheckpointInfo& info) {
  if (info.divergence) return "no: " + FormatDivergence(*info.divergence);
  return info.clean ? "yes" : "unknown, since an earlier release saved it";
}

void PrintNonFinite(const Metadata& metadata, const Shown& shown) {
  if (shown.non_finite.empty()) return;
  std::vector<std::vector<std::string>> rows = {{"NOT FINITE", "NANS", "INFINITIES", "RANK", ""}};
  for (const NonFiniteTensor* tensor : shown.non_finite) {
    const int others = tensor->rank_count - 1;
    rows.push_back(
        {metadata.entries[tensor->entry].name, absl::StrCat(tensor->nans),
         absl::StrCat(tensor->infinities),
         absl::StrCat(tensor->rank, others > 0 ? " and " + Counted(others, "other") : ""),
         tensor->diverged ? "diverged" : "usual in this run"});
  }
  std::cout << "\n";
  PrintTable(rows);
}

void PrintHead(const Metadata& metadata, const Shown& shown) {
  const CheckpointInfo& info = metadata.info;
  std::vector<std::vector<std::string>> rows = {{"Path:", info.path}};
  if (info.plain) {
    rows.push_back({"Format:", "plain safetensors, with no checksums"});
  } else {
    if (info.step) rows.push_back({"Step:", absl::StrCat(*info.step)});
    rows.push_back({"Committed:", FormatUtc(info.committed_at)});
    rows.push_back({"Saved by:", absl::StrCat(Counted(info.world_size, "rank"), " of job ",
                                              info.job, ", launch ", info.launch)});
    rows.push_back({"Clean:", CleanText(info)});
  }
  for (const auto& [name, value] : info.metrics)
    rows.push_back({"Metric:", absl::StrCat(name, " = ", value)});
  for (const auto& [name, value] : shown.scores)
    rows.push_back({"Score:", absl::StrCat(name, " = ", value)});
  for (const auto& [name, size_bytes] : metadata.side_files)
    rows.push_back({"Side file:", absl::StrCat(name, ", ", FormatBytes(size_bytes))});
  rows.push_back(
      {"Size:", FormatBytes(metadata.total_bytes) + " in " + Counted(metadata.file_count, "file")});
  if (const uint64_t reused = metadata.info.reused_bytes; !metadata.info.plain) {
    rows.push_back({"Written:", absl::StrCat(FormatBytes(metadata.total_bytes - reused), ", and ",
                                             FormatBytes(reused), " reused from earlier saves")});
  }
  PrintTable(rows);
}

void PrintShownText(const Metadata& metadata, const Shown& shown, bool with_boxes) {
  PrintHead(metadata, shown);
  PrintNonFinite(metadata, shown);
  std::vector<std::vector<std::string>> rows = {{"NAME", "TYPE", "SHAPE", "SIZE", "LAYOUT"}};
  for (const Entry* entry : shown.entries) {
    const bool tensor = entry->kind == Entry::Kind::kTensor;
    rows.push_back({entry->name, tensor ? std::string(DTypeName(entry->dtype)) : KindName(*entry),
                    tensor ? ToString(entry->shape) : "-",
                    tensor ? FormatBytes(TensorBytes(*entry)) : "-",
                    metadata.info.plain ? "-" : absl::StrCat(entry->layout)});
  }
  std::cout << "\n";
  PrintTable(rows);
  if (metadata.info.plain) return;

  rows = {{"LAYOUT", "SHAPE", "BOXES", "WRITTEN BY"}};
  for (const auto& [id, entry] : shown.layouts) {
    const std::vector<StoredBox>& boxes = metadata.layouts[id];
    std::vector<uint32_t> ranks;
    ranks.reserve(boxes.size());
    for (const StoredBox& stored : boxes) ranks.push_back(stored.rank);
    rows.push_back({absl::StrCat(id), ToString(entry->shape), DescribeCut(*entry, boxes),
                    ranks.empty() ? "-" : NameRanks(ranks)});
    for (size_t i = 0; with_boxes && i < boxes.size(); ++i) {
      rows.push_back({"", "", ToString(boxes[i].box), NameRanks({ranks[i]})});
    }
  }
  std::cout << "\n";
  PrintTable(rows);
}

}  // namespace

ExitCode RunShow(const Arguments& arguments) {
  const absl::StatusOr<Metadata> metadata = ReadMetadata(arguments.path);
  if (!metadata.ok()) return PrintError(metadata.status());
  const absl::StatusOr<std::vector<bool>> selected = SelectEntries(*metadata, arguments.prefixes);
  if (!selected.ok()) return PrintError(selected.status());
  Shown shown;
  for (size_t i = 0; i < selected->size(); ++i) {
    if (!(*selected)[i]) continue;
    const Entry* entry = shown.entries.emplace_back(&metadata->entries[i]);
    shown.layouts.emplace(entry->layout, entry);
  }
  for (const NonFiniteTensor& tensor : metadata->non_finite) {
    if ((*selected)[tensor.entry]) shown.non_finite.push_back(&tensor);
  }
  const CheckpointInfo& info = metadata->info;
  BlobStore& blobs = StoreFor(info.path).blobs();
  if (const auto listing = blobs.List(info.path); listing.ok()) {
    const auto scores = ReadScores(blobs, info.path, *listing, info.id);
    if (!scores.ok()) return PrintError(scores.status());
    shown.scores = *scores;
  }
  if (arguments.json) {
    PrintShownJson(*metadata, shown);
  } else {
    PrintShownText(*metadata, shown, arguments.boxes);
  }
  return kSuccess;
}

}  // namespace shardkeep::cli
