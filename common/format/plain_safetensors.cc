#include "common/format/plain_safetensors.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/escaping.h"
#include "common/base/limits.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/format/boxes.h"
#include "common/format/checksum.h"
#include "common/format/names.h"
#include "common/format/safetensors.h"
#include "common/format/weight_files.h"
#include "common/geometry/box.h"
#include "common/geometry/tiling.h"
#include "common/store/location.h"

namespace shardkeep {
namespace {

absl::StatusOr<SafetensorsHeader> ReadHeaderAt(BlobStore& blobs, const std::string& path) {
  SK_ASSIGN_OR_RETURN(std::unique_ptr<ReadableFile> file, blobs.OpenFile(path));
  absl::StatusOr<SafetensorsHeader> header = ReadSafetensorsHeader(*file);
  SK_RETURN_IF_ERROR(Annotate(header.status(), Printable(path)));
  return header;
}

absl::Status NotWholeTensors() {
  return absl::FailedPreconditionError(
      "holds one rank's shards, not whole tensors; open the checkpoint's folder instead");
}

class Describer {
 public:
  using Repeats = WeightFiles::Repeats;

  Describer(BlobStore& blobs, Repeats repeats) : blobs_(blobs), repeats_(repeats) {}

  absl::Status AddFile(const std::string& path, const std::string& name) {
    SK_ASSIGN_OR_RETURN(const SafetensorsHeader header, ReadHeaderAt(blobs_, path));
    SK_RETURN_IF_ERROR(CheckLimit(piece_count_ += header.entries.size(), kMaxBoxes, "boxes"));
    FileMap::Place place{static_cast<uint32_t>(plain_.manifest.files_size()), 0};
    for (const SafetensorsEntry& entry : header.entries) {
      SK_RETURN_IF_ERROR(Annotate(AddEntry(entry, place, name), Printable(path)));
      place.start += Volume(entry.box.sizes) * ElementBytes(entry.dtype);
    }
    if (place.start > 0) {
      v1::ShardFile& record = *plain_.manifest.add_files();
      record.set_rank(place.file);
      record.set_header_bytes(header.size_bytes);
      record.set_tensor_bytes(place.start);
      record.set_plain_name(name);
      plain_.file_map.files.push_back({place.file, 0, place.start});
    }
    return absl::OkStatus();
  }

  bool Has(const std::string& tensor) const { return by_name_.contains(tensor); }

  absl::StatusOr<PlainCheckpoint> Finish(std::string folder) && {
    for (Found& tensor : tensors_) {
      if (repeats_ == Repeats::kArePieces) SK_RETURN_IF_ERROR(CheckPieces(tensor));
      AddToManifest(std::move(tensor));
    }
    v1::Manifest& manifest = plain_.manifest;
    v1::Structure& structure = *manifest.mutable_structure();
    structure.set_world_size(std::max(manifest.files_size(), 1));
    v1::RankRanges& everyone = *structure.add_holders();
    everyone.add_bounds(0);
    everyone.add_bounds(structure.world_size() - 1);
    const std::string id = absl::BytesToHexString(Fingerprint(manifest.SerializeAsString()));
    manifest.mutable_commit()->set_id(id);
    plain_.folder = std::move(folder);
    return std::move(plain_);
  }

 private:
  struct Found {
    std::string name;
    DType dtype;
    // No file records the shape of a tensor that is stored in pieces, so the shape is the extent
    // that the pieces reach.
    Dims shape;
    std::string first_file;
    // The pieces that have elements, and the place of each.
    std::vector<Box> boxes = {};
    std::vector<FileMap::Place> places = {};
  };

  absl::Status AddEntry(const SafetensorsEntry& entry, FileMap::Place place,
                        const std::string& file) {
    const Box& box = entry.box;
    if (entry.name == kBlockTableEntry ||
        (repeats_ != Repeats::kArePieces && box != Box::Whole(box.sizes))) {
      return NotWholeTensors();
    }
    const auto [known, is_new] = by_name_.try_emplace(entry.name, tensors_.size());
    if (is_new) tensors_.emplace_back();
    Found& tensor = tensors_[known->second];
    // PyTorch may put a rank's empty piece past the end of the tensor. So empty pieces determine
    // the shape only if the tensor has no other pieces.
    const bool is_empty = Volume(box.sizes) == 0;
    const bool in_pieces = repeats_ == Repeats::kArePieces;
    if (in_pieces && is_empty && !tensor.boxes.empty()) return absl::OkStatus();
    if (is_new || repeats_ == Repeats::kReplace ||
        (in_pieces && !is_empty && tensor.boxes.empty())) {
      tensor = {entry.name, entry.dtype, box.sizes, file};
    } else if (repeats_ == Repeats::kAreDamage) {
      return Damaged(Quoted(entry.name), " is also in ", Printable(tensor.first_file));
    } else if (entry.dtype != tensor.dtype || box.sizes.size() != tensor.shape.size()) {
      return Damaged("its piece of ", Quoted(entry.name), " is ", DTypeName(entry.dtype), " ",
                     ToString(box.sizes), ", which does not fit the piece in ",
                     Printable(tensor.first_file));
    }
    if (is_empty && box.offsets.empty()) return absl::OkStatus();
    SK_RETURN_IF_ERROR(Extend(tensor, box));
    if (!is_empty) {
      tensor.boxes.push_back(box);
      tensor.places.push_back(place);
    }
    return absl::OkStatus();
  }

  // Grows the tensor's shape until it holds `box`.
  static absl::Status Extend(Found& tensor, const Box& box) {
    bool valid = box.offsets.size() == box.sizes.size();
    for (size_t d = 0; valid && d < box.sizes.size(); ++d) {
      valid = box.offsets[d] >= 0 && box.offsets[d] <= kMaxTensorBytes;
      if (valid) tensor.shape[d] = std::max(tensor.shape[d], box.offsets[d] + box.sizes[d]);
    }
    if (valid && CheckShape(tensor.shape, ElementBytes(tensor.dtype)).ok()) return absl::OkStatus();
    return Damaged(Quoted(tensor.name), " has the impossible offsets ", ToString(box.offsets));
  }

  absl::Status CheckPieces(const Found& tensor) const {
    const Tiling tiling = CheckTiling(BoxIndex(tensor.boxes), tensor.shape);
    if (tiling.overlap) {
      const auto file_of = [&](uint32_t box) {
        return plain_.manifest.files(static_cast<int>(tensor.places[box].file)).plain_name();
      };
      return Damaged("the pieces of ", Quoted(tensor.name), " in ", file_of(tiling.overlap->first),
                     " and ", file_of(tiling.overlap->second),
                     " overlap; one of the files may be left from an earlier save");
    }
    if (!tiling.gap) return absl::OkStatus();
    return Damaged("no file holds the part ", ToString(*tiling.gap), " of ", Quoted(tensor.name),
                   "; a rank's file is missing");
  }

  void AddToManifest(Found tensor) {
    v1::Structure& structure = *plain_.manifest.mutable_structure();
    v1::Entry& entry = *structure.add_entries();
    entry.mutable_leaf()->add_path()->set_name(tensor.name);
    entry.set_group(structure.groups_size());
    v1::Group& group = *structure.add_groups();
    group.set_kind(v1::LEAF_KIND_TENSOR);
    group.set_dtype(std::string(DTypeName(tensor.dtype)));
    group.set_layout(structure.layouts_size());
    v1::Layout& layout = *structure.add_layouts();
    layout.mutable_shape()->Add(tensor.shape.begin(), tensor.shape.end());
    for (const Box& box : tensor.boxes) AppendBox(box, *layout.mutable_boxes());
    for (const FileMap::Place& place : tensor.places) layout.add_ranks(place.file);
    plain_.file_map.places.push_back(std::move(tensor.places));
    plain_.file_map.positions.push_back(0);
    plain_.file_map.entry_counts.push_back(1);
  }

  BlobStore& blobs_;
  const Repeats repeats_;
  PlainCheckpoint plain_;
  // The tensors, in the order in which the files first name them.
  std::vector<Found> tensors_;
  absl::flat_hash_map<std::string, size_t> by_name_;
  size_t piece_count_ = 0;
};

// The files are in `folder`. `relative` is the way to that folder from the path that was opened.
absl::StatusOr<PlainCheckpoint> DescribeFiles(BlobStore& blobs, const std::string& folder,
                                              const WeightFiles& files, std::string relative) {
  Describer describer(blobs, files.repeats);
  for (const std::string& name : files.names) {
    const absl::Status status = describer.AddFile(JoinPath(folder, name), name);
    if (absl::IsNotFound(status) && !files.named_by.empty()) {
      return Damaged(Printable(files.named_by), " names ", Quoted(name), ", which is missing");
    }
    SK_RETURN_IF_ERROR(status);
  }
  for (const auto& [tensor, name] : files.weight_map) {
    if (!describer.Has(tensor)) {
      return Damaged(Printable(files.named_by), " lists ", Quoted(tensor), ", which is not in ",
                     Printable(name));
    }
  }
  absl::StatusOr<PlainCheckpoint> plain = std::move(describer).Finish(std::move(relative));
  SK_RETURN_IF_ERROR(Annotate(plain.status(), Printable(folder)));
  return plain;
}

// Returns true if another rank's file in the same folder has a piece of one of this file's tensors.
// The first rank's pieces have no offsets, so nothing else shows that they are pieces.
bool HasPiecesBeside(BlobStore& blobs, const std::string& path, const Describer& own) {
  if (!IsPieceFileName(BaseName(path))) return false;
  const std::string folder = ParentPath(path);
  for (const FolderEntry& other : blobs.List(folder).value_or(std::vector<FolderEntry>())) {
    if (other.name == BaseName(path) || !IsPieceFileName(other.name)) continue;
    const SafetensorsHeader header =
        ReadHeaderAt(blobs, JoinPath(folder, other.name)).value_or(SafetensorsHeader());
    for (const SafetensorsEntry& entry : header.entries) {
      if (own.Has(entry.name)) return true;
    }
  }
  return false;
}

}  // namespace

absl::StatusOr<PlainCheckpoint> DescribeSafetensorsFile(BlobStore& blobs, const std::string& path) {
  if (IsWeightsIndexName(BaseName(path))) {
    SK_ASSIGN_OR_RETURN(const WeightFiles files, ReadWeightsIndex(blobs, path));
    return DescribeFiles(blobs, ParentPath(path), files, "..");
  }
  Describer describer(blobs, WeightFiles::Repeats::kAreDamage);
  // Readers use the path that was opened, so the name only has to be printable.
  SK_RETURN_IF_ERROR(describer.AddFile(path, Printable(BaseName(path))));
  if (HasPiecesBeside(blobs, path, describer)) {
    return Annotate(NotWholeTensors(), Printable(path));
  }
  return std::move(describer).Finish("");
}

absl::StatusOr<PlainCheckpoint> DescribeHuggingFaceFolder(BlobStore& blobs,
                                                          const std::string& path) {
  SK_ASSIGN_OR_RETURN(const WeightFiles files, ChooseWeightFiles(blobs, path));
  return DescribeFiles(blobs, path, files, ".");
}

}  // namespace shardkeep
