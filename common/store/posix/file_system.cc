#include "common/store/posix/file_system.h"

#include "absl/strings/str_cat.h"
#include "common/base/random_id.h"
#include "common/base/status.h"
#include "common/format/names.h"
#include "common/store/location.h"
#include "common/store/retry.h"

namespace shardkeep {
namespace {

// Writes each file under a hidden name, and renames them all at the end.
class HiddenBatch : public FileBatch {
 public:
  HiddenBatch(FileSystem& files, std::string folder) : files_(files), folder_(std::move(folder)) {}

  ~HiddenBatch() override {
    for (size_t i = names_.size(); i-- > 0;) {
      files_.RemoveFile(JoinPath(folder_, (i < renamed_ ? "" : hidden_) + names_[i])).IgnoreError();
    }
    for (; !made_.empty(); made_.pop_back()) files_.RemoveFolder(made_.back()).IgnoreError();
  }

  absl::Status MakeDurableFolder(const std::string& path) {
    absl::Status found = files_.KindOf(path).status();
    if (!absl::IsNotFound(found)) return found;
    SK_RETURN_IF_ERROR(MakeDurableFolder(ParentPath(path)));
    SK_RETURN_IF_ERROR(files_.MakeFolder(path));
    made_.push_back(path);
    return files_.SyncFolder(ParentPath(path));
  }

  absl::StatusOr<std::unique_ptr<WritableFile>> CreateFile(const std::string& name,
                                                           uint64_t size_bytes) override {
    names_.push_back(name);
    return files_.CreateFile(JoinPath(folder_, hidden_ + name), size_bytes, Readers::kAll);
  }

  absl::Status Commit() override {
    for (const std::string& name : names_) {
      SK_RETURN_IF_ERROR(files_.Rename(JoinPath(folder_, hidden_ + name), JoinPath(folder_, name)));
      ++renamed_;
      SK_RETURN_IF_ERROR(files_.SyncFolder(folder_));
    }
    names_.clear();
    made_.clear();
    return absl::OkStatus();
  }

 private:
  FileSystem& files_;
  const std::string folder_;
  const std::string hidden_ = absl::StrCat(".export-", RandomId(), "-");
  std::vector<std::string> names_;
  size_t renamed_ = 0;
  // The folders that this batch has made, the outermost first.
  std::vector<std::string> made_;
};

}  // namespace

absl::Status FileSystem::WriteAfresh(const std::string& path, absl::string_view bytes,
                                     Readers readers) {
  RemoveFile(path).IgnoreError();
  SK_ASSIGN_OR_RETURN(const std::unique_ptr<WritableFile> file,
                      CreateFile(path, bytes.size(), readers));
  SK_RETURN_IF_ERROR(file->WriteAt(0, bytes));
  return file->Finish();
}

absl::Status FileSystem::Put(const std::string& path, absl::string_view bytes, Readers readers) {
  const std::string draft = DraftName(path, RandomId());
  absl::Status status = RepeatWrite([&] {
    SK_RETURN_IF_ERROR(WriteAfresh(draft, bytes, readers));
    return Rename(draft, path);
  });
  if (status.ok()) return SyncFolder(ParentPath(path));
  RemoveFile(draft).IgnoreError();
  return status;
}

absl::StatusOr<std::unique_ptr<FileBatch>> FileSystem::NewBatch(const std::string& folder) {
  auto batch = std::make_unique<HiddenBatch>(*this, folder);
  SK_RETURN_IF_ERROR(batch->MakeDurableFolder(folder));
  return batch;
}

absl::Status FileSystem::RemoveFileDurably(const std::string& path) {
  SK_RETURN_IF_ERROR(RemoveFile(path));
  return SyncFolder(ParentPath(path));
}

absl::Status FileSystem::MakeFolders(const std::string& path) {
  absl::Status status = KindOf(path).status();
  if (!absl::IsNotFound(status)) return status;
  SK_RETURN_IF_ERROR(MakeFolders(ParentPath(path)));
  status = MakeFolder(path);
  return absl::IsAlreadyExists(status) ? absl::OkStatus() : status;
}

}  // namespace shardkeep
