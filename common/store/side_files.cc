#include "common/store/side_files.h"

#include "absl/algorithm/container.h"
#include "common/base/limits.h"
#include "common/base/random_id.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/format/checksum.h"
#include "common/format/manifest_file.h"
#include "common/format/names.h"
#include "common/store/checkpoint_store.h"
#include "common/store/location.h"
#include "common/store/retry.h"

namespace shardkeep {
namespace {

absl::StatusOr<std::string> ReadSideFileCopy(BlobStore& blobs, const std::string& path) {
  SK_ASSIGN_OR_RETURN(const std::unique_ptr<ReadableFile> file, blobs.OpenFile(path));
  SK_RETURN_IF_ERROR(
      Annotate(CheckLimit(file->size(), kMaxSideFileBytes, "bytes"), Printable(path)));
  return ReadBytes(*file, 0, file->size());
}

// Returns true if `name` is an unchanged copy of `file`, or the draft that a crash has left of one.
absl::StatusOr<bool> IsCopyOf(BlobStore& blobs, const std::string& folder, const std::string& name,
                              const v1::SideFile& file) {
  const std::string suffix = name.substr(name.rfind('.') + 1);
  if (name != file.name()) return IsId(suffix) && name == DraftName(file.name(), suffix);
  const absl::StatusOr<std::string> bytes = ReadSideFileCopy(blobs, JoinPath(folder, name));
  if (absl::IsUnavailable(bytes.status())) return bytes.status();
  return bytes.ok() && bytes->size() == file.size_bytes() && Hash64(*bytes) == file.checksum();
}

}  // namespace

std::string SideFilePackPath(const std::string& folder, const std::string& id) {
  return JoinPath(JoinPath(folder, ShardsFolderName(id)), kSideFilesName);
}

absl::Status WriteSideFilePack(BlobStore& blobs, const std::string& folder, const std::string& id,
                               const SideFileContents& contents) {
  const std::string path = SideFilePackPath(folder, id);
  std::string pack;
  for (const auto& [name, bytes] : contents) pack += bytes;
  return RepeatWrite([&] {
    // An earlier try may have created the file.
    blobs.RemoveFile(path).IgnoreError();
    SK_ASSIGN_OR_RETURN(const auto file, blobs.CreateFile(path, pack.size(), Readers::kAll));
    SK_RETURN_IF_ERROR(file->WriteAt(0, pack));
    return file->Finish();
  });
}

absl::StatusOr<std::unique_ptr<ReadableFile>> OpenSideFilePack(BlobStore& blobs,
                                                               const std::string& folder,
                                                               const v1::Manifest& manifest) {
  const std::string path = SideFilePackPath(folder, manifest.commit().id());
  SK_ASSIGN_OR_RETURN(auto pack, OpenShardFile(blobs, path, ReadPatience(manifest.commit())));
  if (pack->size() == TotalSideFileBytes(manifest.side_files())) return pack;
  return Damaged(Printable(path), " has the wrong size, ", Counted(pack->size(), "byte"));
}

absl::StatusOr<SideFileContents> ReadSideFilePack(BlobStore& blobs, const std::string& folder,
                                                  const v1::Manifest& manifest) {
  SideFileContents contents;
  if (manifest.side_files().empty()) return contents;
  SK_ASSIGN_OR_RETURN(const auto pack, OpenSideFilePack(blobs, folder, manifest));
  uint64_t offset = 0;
  for (const v1::SideFile& file : manifest.side_files()) {
    SK_ASSIGN_OR_RETURN(std::string bytes, ReadBytes(*pack, offset, file.size_bytes()));
    if (Hash64(bytes) != file.checksum()) {
      return Damaged(Printable(SideFilePackPath(folder, manifest.commit().id())),
                     " is damaged: the checksum of ", Quoted(file.name()), " does not match");
    }
    offset += file.size_bytes();
    contents[file.name()] = std::move(bytes);
  }
  return contents;
}

absl::StatusOr<std::vector<std::string>> WriteSideFileCopies(BlobStore& blobs,
                                                             const std::string& folder,
                                                             const SideFileContents& contents,
                                                             bool keep_changed) {
  std::vector<std::string> kept;
  for (const auto& [name, bytes] : contents) {
    const std::string path = JoinPath(folder, name);
    const absl::StatusOr<std::string> present = ReadSideFileCopy(blobs, path);
    if (present.ok() && *present == bytes) continue;
    if (keep_changed && !absl::IsNotFound(present.status())) {
      SK_RETURN_IF_ERROR(present.status());
      kept.push_back(name + ".changed");
      SK_RETURN_IF_ERROR(blobs.Put(JoinPath(folder, kept.back()), *present, Readers::kAll));
    }
    SK_RETURN_IF_ERROR(blobs.Put(path, bytes, Readers::kAll));
  }
  return kept;
}

absl::Status RemoveSideFileCopies(BlobStore& blobs, const std::string& folder,
                                  const SideFileList& list) {
  if (list.empty()) return absl::OkStatus();
  SK_ASSIGN_OR_RETURN(const std::optional<v1::Manifest> current, CurrentManifest(blobs, folder));
  const auto entries = blobs.List(folder);
  if (absl::IsNotFound(entries.status())) return absl::OkStatus();
  SK_RETURN_IF_ERROR(entries.status());
  for (const v1::SideFile& file : list) {
    const auto same_name = [&](const v1::SideFile& other) { return other.name() == file.name(); };
    if (current && absl::c_any_of(current->side_files(), same_name)) continue;
    for (const FolderEntry& entry : *entries) {
      if (entry.kind != FileKind::kFile) continue;
      SK_ASSIGN_OR_RETURN(const bool is_copy, IsCopyOf(blobs, folder, entry.name, file));
      if (!is_copy) continue;
      const absl::Status removed = blobs.RemoveFile(JoinPath(folder, entry.name));
      if (!absl::IsNotFound(removed)) SK_RETURN_IF_ERROR(removed);
    }
  }
  return absl::OkStatus();
}

}  // namespace shardkeep
