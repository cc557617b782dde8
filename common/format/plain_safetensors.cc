#include "common/format/plain_safetensors.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <map>
#include <set>

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "common/base/limits.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/format/boxes.h"
#include "common/format/checksum.h"
#include "common/format/names.h"
#include "common/format/safetensors.h"
#include "common/storage/path.h"

namespace shardkeep {
namespace {

// From tensor name to file name.
using WeightMap = std::map<std::string, std::string>;

class Describer {
 public:
  explicit Describer(Storage& storage) : storage_(storage) {}

  absl::Status AddFile(const std::string& path, const std::string& name) {
    SK_ASSIGN_OR_RETURN(std::unique_ptr<ReadableFile> file, storage_.OpenFile(path));
    absl::StatusOr<SafetensorsHeader> header = ReadSafetensorsHeader(*file);
    SK_RETURN_IF_ERROR(Annotate(header.status(), Printable(path)));
    const auto rank = static_cast<uint32_t>(manifest_.files_size());
    for (const SafetensorsEntry& entry : header->entries) {
      SK_RETURN_IF_ERROR(Annotate(AddTensor(entry, rank, name), Printable(path)));
    }
    if (file->size() > header->size_bytes) {
      v1::ShardFile& record = *manifest_.add_files();
      record.set_rank(rank);
      record.set_header_bytes(header->size_bytes);
      record.set_tensor_bytes(file->size() - header->size_bytes);
      record.set_plain_name(name);
    }
    return absl::OkStatus();
  }

  const WeightMap& found() const { return found_; }

  v1::Manifest Finish() && {
    v1::Structure& structure = *manifest_.mutable_structure();
    structure.set_world_size(std::max(manifest_.files_size(), 1));
    v1::RankRanges& everyone = *structure.add_holders();
    everyone.add_bounds(0);
    everyone.add_bounds(structure.world_size() - 1);
    const std::string id = absl::BytesToHexString(Fingerprint(manifest_.SerializeAsString()));
    manifest_.mutable_commit()->set_id(id);
    return std::move(manifest_);
  }

 private:
  absl::Status AddTensor(const SafetensorsEntry& tensor, uint32_t rank, const std::string& file) {
    if (tensor.name == kBlockTableEntry || tensor.box != Box::Whole(tensor.box.sizes)) {
      return absl::FailedPreconditionError(
          "holds one rank's shards, not whole tensors; open the checkpoint's folder instead");
    }
    if (auto [other, is_new] = found_.emplace(tensor.name, file); !is_new) {
      return Damaged(Quoted(tensor.name), " is also in ", Printable(other->second));
    }
    v1::Structure& structure = *manifest_.mutable_structure();
    v1::Entry& entry = *structure.add_entries();
    entry.mutable_leaf()->add_path()->set_name(tensor.name);
    entry.set_group(structure.groups_size());
    v1::Group& group = *structure.add_groups();
    group.set_kind(v1::LEAF_KIND_TENSOR);
    group.set_dtype(std::string(DTypeName(tensor.dtype)));
    group.set_layout(structure.layouts_size());
    v1::Layout& layout = *structure.add_layouts();
    layout.mutable_shape()->Add(tensor.box.sizes.begin(), tensor.box.sizes.end());
    if (Volume(tensor.box.sizes) > 0) {
      AppendBox(tensor.box, *layout.mutable_boxes());
      layout.add_ranks(rank);
    }
    return absl::OkStatus();
  }

  Storage& storage_;
  v1::Manifest manifest_;
  WeightMap found_;
};

absl::StatusOr<WeightMap> ReadIndex(Storage& storage, const std::string& path) {
  SK_ASSIGN_OR_RETURN(std::unique_ptr<ReadableFile> file, storage.OpenFile(path));
  SK_RETURN_IF_ERROR(Annotate(CheckLimit(file->size(), kMaxHeaderBytes, "bytes"), Printable(path)));
  SK_ASSIGN_OR_RETURN(const std::string text, ReadBytes(*file, 0, file->size()));
  try {
    return nlohmann::json::parse(text).at("weight_map").get<WeightMap>();
  } catch (const nlohmann::json::exception& error) {
    return Damaged(Printable(path), " is malformed: ", Printable(error.what()).substr(0, 300));
  }
}

absl::StatusOr<v1::Manifest> DescribeIndexed(Storage& storage, const std::string& folder,
                                             const std::string& index_name) {
  const std::string index_path = JoinPath(folder, index_name);
  SK_ASSIGN_OR_RETURN(const WeightMap index, ReadIndex(storage, index_path));
  std::set<std::string> names;
  for (const auto& [tensor, name] : index) names.insert(name);
  Describer describer(storage);
  for (const std::string& name : names) {
    if (name.empty() || Printable(name) != name || name.front() == '/' ||
        absl::StrContains(absl::StrCat("/", name, "/"), "/../")) {
      return Damaged(Printable(index_path), " names ", Quoted(name),
                     ", which is not in its folder");
    }
    const absl::Status status = describer.AddFile(JoinPath(folder, name), name);
    if (absl::IsNotFound(status)) {
      return Damaged(Printable(index_path), " names ", Quoted(name), ", which is missing");
    }
    SK_RETURN_IF_ERROR(status);
  }
  for (const auto& [tensor, name] : index) {
    if (!describer.found().contains(tensor)) {
      return Damaged(Printable(index_path), " lists ", Quoted(tensor), ", which is not in ",
                     Printable(name));
    }
  }
  return std::move(describer).Finish();
}

absl::StatusOr<v1::Manifest> DescribeOne(Storage& storage, const std::string& path,
                                         const std::string& name) {
  Describer describer(storage);
  SK_RETURN_IF_ERROR(describer.AddFile(path, name));
  return std::move(describer).Finish();
}

}  // namespace

absl::StatusOr<v1::Manifest> DescribeSafetensorsFile(Storage& storage, const std::string& path) {
  // Readers use the path that was opened, so the name only has to be printable.
  return DescribeOne(storage, path, Printable(BaseName(path)));
}

absl::StatusOr<v1::Manifest> DescribeHuggingFaceFolder(Storage& storage, const std::string& path) {
  SK_ASSIGN_OR_RETURN(const std::vector<FolderEntry> listing, storage.List(path));
  std::vector<std::string> indexes;
  std::vector<std::string> files;
  bool has_shards = false;
  for (const FolderEntry& entry : listing) {
    // Hidden files are other programs' companions, such as macOS's "._model.safetensors".
    if (entry.name.front() == '.' || Printable(entry.name) != entry.name) continue;
    if (absl::EndsWith(entry.name, ".safetensors.index.json")) indexes.push_back(entry.name);
    if (absl::EndsWith(entry.name, ".safetensors")) files.push_back(entry.name);
    has_shards |= absl::StartsWith(entry.name, ShardsFolderName(""));
  }
  if (indexes.size() == 1) return DescribeIndexed(storage, path, indexes[0]);
  if (indexes.empty() && files.size() == 1) {
    return DescribeOne(storage, JoinPath(path, files[0]), files[0]);
  }
  if (indexes.empty() && files.empty()) {
    return absl::NotFoundError(absl::StrCat(
        Printable(path), " is not a checkpoint: it has no ", kManifestName,
        has_shards ? ", so its save has not been committed" : " and no safetensors file"));
  }
  std::vector<std::string>& choices = indexes.empty() ? files : indexes;
  const size_t count = choices.size();
  choices.resize(std::min<size_t>(count, 3));
  return absl::FailedPreconditionError(
      absl::StrCat(Printable(path), " is ambiguous: it has ", count,
                   indexes.empty() ? " safetensors files and no index (" : " indexes (",
                   absl::StrJoin(choices, ", "), count > 3 ? ", ..." : "",
                   "); give one file, or a checkpoint's own folder"));
}

}  // namespace shardkeep
