#include "common/storage/rooted_storage.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/storage/path.h"

namespace shardkeep {

absl::StatusOr<std::unique_ptr<RootedStorage>> RootedStorage::Create(
    Storage& storage, const std::vector<std::string>& roots) {
  std::vector<std::string> resolved;
  for (const std::string& root : roots) {
    SK_ASSIGN_OR_RETURN(const std::string clean, CleanPath(root));
    SK_ASSIGN_OR_RETURN(const FileKind kind, storage.KindOf(clean));
    if (kind != FileKind::kFolder) return Invalid(Printable(clean), " is not a folder");
    SK_ASSIGN_OR_RETURN(resolved.emplace_back(), storage.Resolve(clean));
  }
  std::sort(resolved.begin(), resolved.end());
  return std::unique_ptr<RootedStorage>(new RootedStorage(storage, std::move(resolved)));
}

const std::string* RootedStorage::FindRoot(const std::string& resolved) const {
  for (const std::string& root : roots_) {
    if (IsWithin(resolved, root)) return &root;
  }
  return nullptr;
}

const std::string& RootedStorage::RootOf(const std::string& resolved) const {
  const std::string* root = FindRoot(resolved);
  SK_CHECK(root != nullptr);
  return *root;
}

absl::StatusOr<std::string> RootedStorage::Resolve(const std::string& path) {
  SK_ASSIGN_OR_RETURN(std::string resolved, storage_.Resolve(path));
  if (FindRoot(resolved) != nullptr) return resolved;
  return absl::PermissionDeniedError(absl::StrCat(
      Printable(path), resolved == path ? " is" : " leads by a symbolic link",
      " outside the coordinator's roots (--root ", Printable(absl::StrJoin(roots_, " ")), ")"));
}

absl::Status RootedStorage::CheckParent(const std::string& path) { return Check(ParentPath(path)); }

absl::StatusOr<std::unique_ptr<WritableFile>> RootedStorage::CreateFile(const std::string& path,
                                                                        uint64_t size_bytes,
                                                                        Readers readers) {
  SK_RETURN_IF_ERROR(CheckParent(path));
  return storage_.CreateFile(path, size_bytes, readers);
}

absl::StatusOr<std::unique_ptr<ReadableFile>> RootedStorage::OpenFile(const std::string& path) {
  SK_RETURN_IF_ERROR(Check(path));
  return storage_.OpenFile(path);
}

absl::StatusOr<FileInfo> RootedStorage::Examine(const std::string& path) {
  SK_RETURN_IF_ERROR(Check(path));
  return storage_.Examine(path);
}

absl::StatusOr<std::vector<FolderEntry>> RootedStorage::List(const std::string& folder) {
  SK_RETURN_IF_ERROR(Check(folder));
  return storage_.List(folder);
}

absl::Status RootedStorage::MakeFolder(const std::string& path) {
  SK_RETURN_IF_ERROR(CheckParent(path));
  return storage_.MakeFolder(path);
}

absl::Status RootedStorage::SyncFolder(const std::string& path) {
  SK_RETURN_IF_ERROR(Check(path));
  return storage_.SyncFolder(path);
}

absl::Status RootedStorage::Publish(const std::string& from, const std::string& to) {
  SK_RETURN_IF_ERROR(CheckParent(from));
  SK_RETURN_IF_ERROR(CheckParent(to));
  return storage_.Publish(from, to);
}

absl::Status RootedStorage::RemoveFile(const std::string& path) {
  SK_RETURN_IF_ERROR(CheckParent(path));
  return storage_.RemoveFile(path);
}

absl::Status RootedStorage::RemoveFolder(const std::string& path) {
  SK_RETURN_IF_ERROR(CheckParent(path));
  return storage_.RemoveFolder(path);
}

}  // namespace shardkeep
