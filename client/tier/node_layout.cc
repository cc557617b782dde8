#include "client/tier/node_layout.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <filesystem>

#include "absl/time/clock.h"
#include "common/base/random_id.h"
#include "common/base/status.h"
#include "common/protocol/operator_text.h"
#include "common/store/open_store.h"
#include "common/tier/copy_files.h"

namespace shardkeep {
namespace {

v1::Copy ReadCopy(const std::string& run_folder, const std::string& id) {
  const std::string folder = JoinPath(run_folder, id);
  v1::Copy copy;
  copy.set_id(id);
  copy.set_size_bytes(BytesUnder(folder));
  for (const FolderEntry& entry : ListNodeFolder(JoinPath(folder, ShardsFolderName(id)))) {
    if (const auto named = ParseShardFileName(entry.name))
      copy.add_files(NumberOf(named->first, named->second));
  }
  if (!copy.mutable_commit()->ParseFromString(ReadNodeFile(JoinPath(folder, kNoteName))) ||
      copy.commit().id() != id) {
    copy.clear_commit();
  }
  for (const v1::Level level : {v1::LEVEL_LOCAL, v1::LEVEL_REPLICATED, v1::LEVEL_DURABLE}) {
    if (access(LevelMarkPath(run_folder, id, level).c_str(), F_OK) == 0) copy.set_level(level);
  }
  copy.set_manifest(ReadNodeFile(CopyFilePath(run_folder, id, kManifestNumber)));
  return copy;
}

}  // namespace

std::string UserFolderIn(const std::string& folder) {
  return JoinPath(folder, absl::StrCat("shardkeep-", geteuid()));
}

std::string CopyFilePath(const std::string& run_folder, const std::string& id, uint64_t number) {
  const std::string copy = JoinPath(run_folder, id);
  return JoinPath(number == kManifestNumber ? copy : JoinPath(copy, ShardsFolderName(id)),
                  NameOfNumber(number));
}

std::string LevelMarkPath(const std::string& run_folder, const std::string& id, v1::Level level) {
  return JoinPath(JoinPath(run_folder, id), EnumWord(level));
}

std::vector<FolderEntry> ListNodeFolder(const std::string& folder) {
  return StoreFor(folder).blobs().List(folder).value_or(std::vector<FolderEntry>());
}

std::string ReadNodeFile(const std::string& path) {
  const auto file = StoreFor(path).blobs().OpenFile(path);
  return file.ok() ? ReadBytes(**file, 0, (*file)->size()).value_or("") : "";
}

uint64_t BytesUnder(const std::string& folder) {
  uint64_t bytes = 0;
  for (const FolderEntry& entry : ListNodeFolder(folder)) {
    const std::string path = JoinPath(folder, entry.name);
    struct stat info {};
    if (entry.kind == FileKind::kFolder) {
      bytes += BytesUnder(path);
    } else if (lstat(path.c_str(), &info) == 0) {
      bytes += info.st_size;
    }
  }
  return bytes;
}

std::vector<std::string> ListCopyIds(const std::string& run_folder) {
  std::vector<std::string> ids;
  for (const FolderEntry& entry : ListNodeFolder(run_folder)) {
    if (entry.kind == FileKind::kFolder && IsId(entry.name)) ids.push_back(entry.name);
  }
  return ids;
}

std::vector<v1::Copy> ReadCopies(const std::string& run_folder) {
  std::vector<v1::Copy> copies;
  for (const std::string& id : ListCopyIds(run_folder)) copies.push_back(ReadCopy(run_folder, id));
  return copies;
}

OwnedDescriptor TryLockRunFolder(const std::string& run_folder, int kind) {
  OwnedDescriptor held(open(run_folder.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  struct stat info {};
  // Whoever had the lock before may have removed the folder.
  if (flock(held.fd(), kind | LOCK_NB) == 0 && fstat(held.fd(), &info) == 0 && info.st_nlink > 0)
    return held;
  return OwnedDescriptor();
}

absl::StatusOr<std::vector<NodeRun>> ListNodeRuns(const std::string& folder) {
  BlobStore& blobs = StoreFor(folder).blobs();
  SK_RETURN_IF_ERROR(blobs.KindOf(folder).status());
  SK_ASSIGN_OR_RETURN(const auto entries, ListOrNothing(blobs, UserFolderIn(folder)));
  std::vector<NodeRun> runs;
  for (const FolderEntry& entry : entries) {
    const std::string path = JoinPath(UserFolderIn(folder), entry.name);
    const absl::StatusOr<FileInfo> info = blobs.Stat(path);
    if (entry.kind != FileKind::kFolder || !IsId(entry.name) || !info.ok()) continue;
    const std::string about = ReadNodeFile(JoinPath(path, kAboutName));
    runs.push_back({path, about.substr(about.find('\n') + 1), BytesUnder(path), info->modified_at,
                    !TryLockRunFolder(path, LOCK_EX).is_open()});
  }
  return runs;
}

bool RemoveUnlessInUse(const std::string& run_folder) {
  const OwnedDescriptor lock = TryLockRunFolder(run_folder, LOCK_EX);
  std::error_code error;
  if (lock.is_open()) std::filesystem::remove_all(run_folder, error);
  return lock.is_open() && !error;
}

absl::StatusOr<std::vector<NodeRun>> SweepNode(const std::string& folder, absl::Duration age,
                                               bool dry_run) {
  SK_ASSIGN_OR_RETURN(std::vector<NodeRun> runs, ListNodeRuns(folder));
  std::erase_if(runs, [&](const NodeRun& run) {
    return run.is_in_use || absl::Now() - run.changed_at < age ||
           !(dry_run || RemoveUnlessInUse(run.folder));
  });
  return runs;
}

}  // namespace shardkeep
