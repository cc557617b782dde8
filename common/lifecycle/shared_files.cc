#include "common/lifecycle/shared_files.h"

#include <map>
#include <mutex>

#include "absl/algorithm/container.h"
#include "absl/cleanup/cleanup.h"
#include "common/base/parallel.h"
#include "common/base/per_process.h"
#include "common/base/status.h"
#include "common/format/file_map.h"
#include "common/format/manifest_file.h"
#include "common/format/names.h"
#include "common/format/shard_file.h"
#include "common/lifecycle/checked_file.h"

namespace shardkeep {
namespace {

constexpr uint64_t kBlocksPerCheck = 128;

// The origins whose files this process is reading for CheckLastCopies. A read can take longer than
// the time between two saves, and each of them prunes.
struct OriginsUnderCheck {
  std::mutex mu;
  std::set<std::pair<const BlobStore*, std::string>> ids;
};

// A checkpoint that cannot be read is no independent copy of anything.
bool IsIndependentOf(BlobStore& blobs, const std::string& folder, const std::string& origin) {
  const absl::StatusOr<v1::Manifest> manifest = ReadManifest(blobs, folder);
  return manifest.ok() && !OriginsOf(*manifest).contains(origin);
}

}  // namespace

std::set<std::string> OriginsOf(const v1::Manifest& manifest) {
  std::set<std::string> origins;
  for (const v1::ShardFile& file : manifest.files())
    origins.emplace(OriginOf(manifest.commit().id(), file));
  return origins;
}

std::vector<Sharer> FindSharers(BlobStore& blobs, const std::string& folder,
                                const v1::Manifest& manifest) {
  const std::set<std::string> origins = OriginsOf(manifest);
  const auto is_shared = [&](const std::string& origin) { return origins.contains(origin); };
  std::vector<Sharer> sharers;
  for (const FolderEntry& entry :
       blobs.List(ParentPath(folder)).value_or(std::vector<FolderEntry>())) {
    if (entry.kind != FileKind::kFolder) continue;
    std::string path = JoinPath(ParentPath(folder), entry.name);
    const absl::StatusOr<v1::Commit> commit = PeekCommit(blobs, path);
    if (!commit.ok() || commit->id() == manifest.commit().id() ||
        (commit->reused_bytes() == 0 && !is_shared(commit->id()))) {
      continue;
    }
    absl::StatusOr<v1::Manifest> other = ReadManifest(blobs, path);
    if (other.ok() && absl::c_any_of(OriginsOf(*other), is_shared)) {
      sharers.push_back({std::move(path), *std::move(other)});
    }
  }
  return sharers;
}

absl::Status CheckWholeFile(BlobStore& blobs, const std::string& folder, const std::string& id,
                            const v1::ShardFile& file) {
  if (!HasValidSizes(file)) return Damaged("the manifest gives a file impossible sizes");
  const std::string path = ShardFilePath(folder, ShardsFolderName(id), file);
  SK_ASSIGN_OR_RETURN(const auto checked, CheckedFile::Open(blobs, path, id, file, {}));
  SK_RETURN_IF_ERROR(checked->ReadHeader().status());
  const uint64_t steps = DivideUp(DataBytes(file), kBlocksPerCheck * kBlockBytes);
  return ParallelFor(blobs.traits().parallel_requests, steps, [&](size_t step) {
    const uint64_t first = step * kBlocksPerCheck;
    // The buffer is aligned, so that the read bypasses the page cache and tests the disk.
    std::string room(checked->BytesOfBlocks(first, kBlocksPerCheck) + kMaxIoAlignment, '\0');
    char* const buffer = room.data() + -reinterpret_cast<uintptr_t>(room.data()) % kMaxIoAlignment;
    const auto name = [](uint64_t, uint64_t) { return std::string("reused tensors"); };
    return checked->ReadBlocks(first, kBlocksPerCheck, buffer, Caching::kBypass, name).status();
  });
}

absl::Status CheckLastCopies(BlobStore& blobs, const Sharer& relied_on,
                             const std::vector<std::string>& leaving,
                             const std::vector<std::string>& staying) {
  const v1::Manifest& manifest = relied_on.manifest;
  std::map<std::string, std::vector<const v1::ShardFile*>> files_by_origin;
  for (const v1::ShardFile& file : manifest.files()) {
    if (!file.origin().empty() || IsSteadyFile(file.index(), manifest.structure().file_sets())) {
      files_by_origin[std::string(OriginOf(manifest.commit().id(), file))].push_back(&file);
    }
  }
  for (const auto& one : files_by_origin) {
    const std::string& origin = one.first;
    const auto is_independent = [&](const std::string& folder) {
      return IsIndependentOf(blobs, folder, origin);
    };
    if (absl::c_none_of(leaving, is_independent) || absl::c_any_of(staying, is_independent)) {
      continue;
    }
    OriginsUnderCheck& busy = PerProcess<OriginsUnderCheck>();
    if (const std::lock_guard lock(busy.mu); !busy.ids.emplace(&blobs, origin).second) {
      return absl::AbortedError("");
    }
    const absl::Cleanup done = [&] {
      const std::lock_guard lock(busy.mu);
      busy.ids.erase({&blobs, origin});
    };
    for (const v1::ShardFile* file : one.second) {
      SK_RETURN_IF_ERROR(CheckWholeFile(blobs, relied_on.path, manifest.commit().id(), *file));
    }
  }
  return absl::OkStatus();
}

}  // namespace shardkeep
