#include "common/format/checkpoint.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "common/base/limits.h"
#include "common/base/random_id.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/format/boxes.h"
#include "common/format/checksum.h"
#include "common/format/leaf.h"
#include "common/format/manifest_file.h"
#include "common/format/names.h"
#include "common/format/plain_safetensors.h"
#include "common/format/rank_ranges.h"
#include "common/format/shard_file.h"
#include "common/geometry/box.h"
#include "common/geometry/tiling.h"

namespace shardkeep {
namespace {

absl::Status CheckGroup(const v1::Structure& structure, const v1::Group& group) {
  if (group.layout() >= static_cast<uint32_t>(structure.layouts_size())) {
    return Invalid("a group has no layout");
  }
  const v1::Layout& layout = structure.layouts(static_cast<int>(group.layout()));
  return CheckLeafType(group.kind(), group.dtype(), ToDims(layout.shape()));
}

absl::Status CheckEntry(const v1::Structure& structure, const v1::Entry& entry) {
  SK_RETURN_IF_ERROR(CheckLeaf(entry.leaf()));
  if (entry.group() >= static_cast<uint32_t>(structure.groups_size()) ||
      entry.holders() >= static_cast<uint32_t>(structure.holders_size())) {
    return Invalid(Quoted(EntryName(entry)), " has no group or no holders");
  }
  const v1::Group& group = structure.groups(static_cast<int>(entry.group()));
  if (IsPerRank(entry.leaf()) != structure.layouts(static_cast<int>(group.layout())).per_rank()) {
    return Invalid(Quoted(EntryName(entry)), " and its layout disagree on being per-rank");
  }
  return absl::OkStatus();
}

absl::Status CheckSharing(const v1::Structure& structure) {
  const auto has_no_set = [&](const v1::Group& group) {
    return group.file_set() >= std::max(structure.file_sets(), 1U);
  };
  if (structure.file_sets() > kSteadyFileSet + 1 ||
      std::any_of(structure.groups().begin(), structure.groups().end(), has_no_set)) {
    return Invalid("a group has no set of files");
  }
  for (const v1::Entry& entry : structure.entries()) {
    if (entry.same_as() == 0) continue;
    const v1::Entry* stored = entry.same_as() <= static_cast<uint32_t>(structure.entries_size())
                                  ? &structure.entries(static_cast<int>(entry.same_as()) - 1)
                                  : nullptr;
    if (stored == nullptr || stored->same_as() != 0 || stored->group() != entry.group()) {
      return Invalid(Quoted(EntryName(entry)), " is tied to no stored entry");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<BoxIndex> IndexLayout(const v1::Layout& layout, uint32_t world_size) {
  const Dims shape = ToDims(layout.shape());
  const auto& ranks = layout.ranks();
  SK_RETURN_IF_ERROR(CheckShape(shape, 1));
  if (static_cast<uint32_t>(ranks.size()) != layout.boxes().count() ||
      std::any_of(ranks.begin(), ranks.end(), [&](uint32_t rank) { return rank >= world_size; })) {
    return Invalid("a box has no writer");
  }
  SK_ASSIGN_OR_RETURN(std::vector<Box> boxes, DecodeBoxes(layout.boxes(), shape));
  if (layout.per_rank() &&
      (std::count(boxes.begin(), boxes.end(), Box::Whole(shape)) != std::ssize(boxes) ||
       std::adjacent_find(ranks.begin(), ranks.end(), std::greater_equal<>()) != ranks.end())) {
    return Invalid("a per-rank layout does not have one whole box for each of its ranks");
  }
  return BoxIndex(std::move(boxes));
}

bool Matches(const v1::ShardFile& file, const FileMap::File& planned) {
  // The section of values begins with one offset for each value and one more for the end.
  const bool room_for_values = planned.value_count == 0
                                   ? file.value_bytes() == 0
                                   : file.value_bytes() / sizeof(uint64_t) > planned.value_count;
  return HasValidSizes(file) && (file.origin().empty() || IsId(file.origin())) &&
         file.content_hash().size() <= kFingerprintBytes && file.rank() == planned.rank &&
         file.index() == planned.index && file.tensor_bytes() == planned.tensor_bytes &&
         room_for_values;
}

absl::Status AsMalformed(const absl::Status& status) {
  return absl::IsInvalidArgument(status) ? Damaged("malformed manifest: ", status.message())
                                         : status;
}

}  // namespace

absl::Status CheckTree(const v1::Structure& structure) {
  SK_RETURN_IF_ERROR(CheckLimit(structure.world_size(), kMaxWorldSize, "ranks"));
  SK_RETURN_IF_ERROR(CheckLimit(structure.entries_size(), kMaxLeaves, "tensors and values"));
  for (const v1::RankRanges& holders : structure.holders()) {
    if (!ValidRanges(holders, structure.world_size())) return Invalid("a set of ranks is invalid");
  }
  // Each group costs time and memory for every box of its layout. Repeated groups are refused, so
  // that a few bytes of manifest cannot multiply that cost.
  absl::flat_hash_set<std::tuple<uint32_t, int, absl::string_view, uint32_t>> groups;
  for (const v1::Group& group : structure.groups()) {
    SK_RETURN_IF_ERROR(CheckGroup(structure, group));
    if (!groups.emplace(group.layout(), group.kind(), group.dtype(), group.file_set()).second) {
      return Invalid("two groups are the same");
    }
  }
  for (const v1::Entry& entry : structure.entries()) {
    SK_RETURN_IF_ERROR(CheckEntry(structure, entry));
  }
  return absl::OkStatus();
}

absl::Status CheckFiles(const google::protobuf::RepeatedPtrField<v1::ShardFile>& files,
                        const FileMap& map) {
  const auto [file, planned] =
      std::mismatch(files.begin(), files.end(), map.files.begin(), map.files.end(), Matches);
  if (planned != map.files.end()) {
    return Invalid(ShardFileName(planned->rank, planned->index),
                   " is not listed with the size that its boxes give");
  }
  if (file != files.end()) {
    return Invalid(ShardFileName(file->rank(), file->index()), " is listed but has no boxes");
  }
  return absl::OkStatus();
}

absl::Status Checkpoint::Index() {
  SK_RETURN_IF_ERROR(CheckTree(structure()));
  SK_RETURN_IF_ERROR(CheckSharing(structure()));
  for (const v1::Layout& layout : structure().layouts()) {
    SK_ASSIGN_OR_RETURN(BoxIndex boxes, IndexLayout(layout, structure().world_size()));
    boxes_.push_back(std::move(boxes));
  }
  std::vector<bool> proven(boxes_.size());
  for (uint32_t g = 0; g < static_cast<uint32_t>(structure().groups_size()); ++g) {
    if (group(g).kind() == v1::LEAF_KIND_EMPTY_MAPPING) {
      if (!boxes_of(g).boxes().empty()) return Invalid("an empty mapping has boxes");
    } else if (!layout_of(g).per_rank() && !proven[group(g).layout()]) {
      if (!CheckTiling(boxes_of(g), ToDims(layout_of(g).shape())).exact()) {
        return Invalid("a layout's boxes do not tile its shape");
      }
      proven[group(g).layout()] = true;
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Checkpoint> Checkpoint::Create(v1::Manifest manifest, std::string folder) {
  Checkpoint checkpoint;
  checkpoint.manifest_ = std::move(manifest);
  checkpoint.folder_ = std::move(folder);
  SK_RETURN_IF_ERROR(AsMalformed(checkpoint.Index()));
  SK_ASSIGN_OR_RETURN(checkpoint.file_map_, MapFiles(checkpoint.structure()));
  SK_RETURN_IF_ERROR(AsMalformed(CheckFiles(checkpoint.manifest_.files(), checkpoint.file_map_)));
  return checkpoint;
}

absl::StatusOr<Checkpoint> Checkpoint::Open(CheckpointStore& store, const std::string& path) {
  SK_ASSIGN_OR_RETURN(const FileKind kind, store.blobs().KindOf(path));
  if (kind == FileKind::kFolder) {
    absl::StatusOr<v1::Manifest> manifest = store.Open(path);
    if (manifest.ok()) {
      std::string folder = ShardsFolderName(manifest->commit().id());
      absl::StatusOr<Checkpoint> checkpoint = Create(*std::move(manifest), std::move(folder));
      if (!checkpoint.ok()) return Annotate(checkpoint.status(), Printable(path));
      return checkpoint;
    }
    if (!absl::IsNotFound(manifest.status())) return manifest.status();
  }
  SK_ASSIGN_OR_RETURN(PlainCheckpoint plain, kind == FileKind::kFolder
                                                 ? DescribeHuggingFaceFolder(store.blobs(), path)
                                                 : DescribeSafetensorsFile(store.blobs(), path));
  Checkpoint checkpoint;
  checkpoint.manifest_ = std::move(plain.manifest);
  checkpoint.folder_ = std::move(plain.folder);
  checkpoint.file_map_ = std::move(plain.file_map);
  SK_RETURN_IF_ERROR(Annotate(AsMalformed(checkpoint.Index()), Printable(path)));
  return checkpoint;
}

v1::Manifest Checkpoint::Tree() const {
  v1::Manifest tree = manifest_;
  tree.clear_files();
  tree.clear_steadiness();
  for (v1::Entry& entry : *tree.mutable_structure()->mutable_entries()) entry.clear_same_as();
  for (v1::Layout& layout : *tree.mutable_structure()->mutable_layouts()) {
    layout.clear_boxes();
    layout.clear_ranks();
  }
  return tree;
}

}  // namespace shardkeep
