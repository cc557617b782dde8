#include "common/store/posix/rooted_file_system.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/store/location.h"

namespace shardkeep {

absl::StatusOr<std::unique_ptr<RootedFileSystem>> RootedFileSystem::Create(
    FileSystem& files, const std::vector<std::string>& roots) {
  std::vector<std::string> resolved;
  for (const std::string& root : roots) {
    SK_ASSIGN_OR_RETURN(const std::string clean, CleanPath(root));
    SK_ASSIGN_OR_RETURN(const FileKind kind, files.KindOf(clean));
    if (kind != FileKind::kFolder) return Invalid(Printable(clean), " is not a folder");
    SK_ASSIGN_OR_RETURN(resolved.emplace_back(), files.Resolve(clean));
  }
  std::sort(resolved.begin(), resolved.end());
  return std::unique_ptr<RootedFileSystem>(new RootedFileSystem(files, std::move(resolved)));
}

const std::string* RootedFileSystem::FindRoot(const std::string& resolved) const {
  for (const std::string& root : roots_) {
    if (IsWithin(resolved, root)) return &root;
  }
  return nullptr;
}

absl::StatusOr<std::string> RootedFileSystem::Resolve(const std::string& path) {
  SK_ASSIGN_OR_RETURN(std::string resolved, files_.Resolve(path));
  if (FindRoot(resolved) != nullptr) return resolved;
  return absl::PermissionDeniedError(absl::StrCat(
      Printable(path), resolved == path ? " is" : " leads by a symbolic link",
      " outside the coordinator's roots (",
      roots_.empty() ? "every --root is a URL" : "--root " + Printable(absl::StrJoin(roots_, " ")),
      ")"));
}

absl::Status RootedFileSystem::CheckParent(const std::string& path) {
  return Check(ParentPath(path));
}

absl::StatusOr<std::unique_ptr<WritableFile>> RootedFileSystem::CreateFile(const std::string& path,
                                                                           uint64_t size_bytes,
                                                                           Readers readers) {
  SK_RETURN_IF_ERROR(CheckParent(path));
  return files_.CreateFile(path, size_bytes, readers);
}

absl::StatusOr<std::unique_ptr<ReadableFile>> RootedFileSystem::OpenFile(const std::string& path) {
  SK_RETURN_IF_ERROR(Check(path));
  return files_.OpenFile(path);
}

absl::Status RootedFileSystem::Share(const std::string& from, const std::string& to) {
  SK_RETURN_IF_ERROR(Check(from));
  SK_RETURN_IF_ERROR(CheckParent(to));
  return files_.Share(from, to);
}

absl::StatusOr<FileInfo> RootedFileSystem::Stat(const std::string& path) {
  SK_RETURN_IF_ERROR(Check(path));
  return files_.Stat(path);
}

absl::StatusOr<std::vector<FolderEntry>> RootedFileSystem::List(const std::string& folder) {
  SK_RETURN_IF_ERROR(Check(folder));
  return files_.List(folder);
}

absl::Status RootedFileSystem::MakeFolder(const std::string& path) {
  SK_RETURN_IF_ERROR(CheckParent(path));
  return files_.MakeFolder(path);
}

absl::Status RootedFileSystem::SyncFolder(const std::string& path) {
  SK_RETURN_IF_ERROR(Check(path));
  return files_.SyncFolder(path);
}

absl::Status RootedFileSystem::Rename(const std::string& from, const std::string& to) {
  SK_RETURN_IF_ERROR(CheckParent(from));
  SK_RETURN_IF_ERROR(CheckParent(to));
  return files_.Rename(from, to);
}

absl::Status RootedFileSystem::RemoveFile(const std::string& path) {
  SK_RETURN_IF_ERROR(CheckParent(path));
  return files_.RemoveFile(path);
}

absl::Status RootedFileSystem::RemoveFolder(const std::string& path) {
  SK_RETURN_IF_ERROR(CheckParent(path));
  return files_.RemoveFolder(path);
}

}  // namespace shardkeep
