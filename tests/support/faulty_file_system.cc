#include "tests/support/faulty_file_system.h"

#include "absl/cleanup/cleanup.h"
#include "common/base/status.h"
#include "common/store/location.h"

namespace shardkeep {

class FaultyFileSystem::Writable : public WritableFile {
 public:
  Writable(FaultyFileSystem& storage, std::string path, std::unique_ptr<WritableFile> file)
      : storage_(storage), path_(std::move(path)), file_(std::move(file)) {}

  absl::Status WriteAt(uint64_t offset, absl::string_view bytes) override {
    SK_RETURN_IF_ERROR(storage_.Before(Op::kWrite, path_).status());
    return file_->WriteAt(offset, bytes);
  }
  absl::Status Finish() override {
    SK_RETURN_IF_ERROR(storage_.Before(Op::kFinish, path_).status());
    return file_->Finish();
  }

 private:
  FaultyFileSystem& storage_;
  const std::string path_;
  const std::unique_ptr<WritableFile> file_;
};

class FaultyFileSystem::Readable : public ReadableFile {
 public:
  Readable(FaultyFileSystem& storage, std::string path, std::unique_ptr<ReadableFile> file)
      : storage_(storage), path_(std::move(path)), file_(std::move(file)) {}

  uint64_t size() const override { return file_->size(); }
  absl::Status ReadAt(uint64_t offset, absl::Span<char> out, Caching caching) override {
    SK_RETURN_IF_ERROR(storage_.Before(Op::kRead, path_).status());
    storage_.bytes_read_ += out.size();
    return file_->ReadAt(offset, out, caching);
  }

 private:
  FaultyFileSystem& storage_;
  const std::string path_;
  const std::unique_ptr<ReadableFile> file_;
};

void FaultyFileSystem::SetHook(Hook hook) {
  std::unique_lock lock(mu_);
  idle_.wait(lock, [&] { return calls_running_ == 0; });
  hook_ = std::move(hook);
}

Fault FaultyFileSystem::FailNext(Op op, const absl::Status& error) {
  Fault fault;
  SetHook([op, error, fired = fault.fired_](Op now, const std::string&) {
    return now == op && !fired->exchange(true) ? error : absl::OkStatus();
  });
  return fault;
}

void FaultyFileSystem::Mount(std::string path, std::string instead) {
  const std::lock_guard lock(mu_);
  mount_path_ = std::move(path);
  mounted_ = std::move(instead);
}

absl::StatusOr<std::string> FaultyFileSystem::Before(Op op, const std::string& path) {
  std::unique_lock lock(mu_);
  const Hook hook = hook_;
  const bool moved = !mounted_.empty() && IsWithin(path, mount_path_);
  std::string real = moved ? mounted_ + path.substr(mount_path_.size()) : path;
  ++calls_running_;
  lock.unlock();
  const absl::Cleanup done = [&] {
    const std::lock_guard relock(mu_);
    if (--calls_running_ == 0) idle_.notify_all();
  };
  if (hook) SK_RETURN_IF_ERROR(hook(op, path));
  return real;
}

absl::StatusOr<std::unique_ptr<WritableFile>> FaultyFileSystem::CreateFile(const std::string& path,
                                                                           uint64_t size_bytes,
                                                                           Readers readers) {
  SK_ASSIGN_OR_RETURN(const std::string real, Before(Op::kCreate, path));
  SK_ASSIGN_OR_RETURN(auto file, base_.CreateFile(real, size_bytes, readers));
  return std::make_unique<Writable>(*this, path, std::move(file));
}

absl::StatusOr<std::unique_ptr<ReadableFile>> FaultyFileSystem::OpenFile(const std::string& path) {
  SK_ASSIGN_OR_RETURN(const std::string real, Before(Op::kOpen, path));
  SK_ASSIGN_OR_RETURN(auto file, base_.OpenFile(real));
  return std::make_unique<Readable>(*this, path, std::move(file));
}

absl::StatusOr<FileInfo> FaultyFileSystem::Stat(const std::string& path) {
  SK_ASSIGN_OR_RETURN(const std::string real, Before(Op::kStat, path));
  return base_.Stat(real);
}

absl::StatusOr<std::vector<FolderEntry>> FaultyFileSystem::List(const std::string& folder) {
  SK_ASSIGN_OR_RETURN(const std::string real, Before(Op::kList, folder));
  return base_.List(real);
}

absl::StatusOr<std::string> FaultyFileSystem::Resolve(const std::string& path) {
  return base_.Resolve(path);
}

absl::Status FaultyFileSystem::MakeFolder(const std::string& path) {
  SK_ASSIGN_OR_RETURN(const std::string real, Before(Op::kMakeFolder, path));
  return base_.MakeFolder(real);
}

absl::Status FaultyFileSystem::SyncFolder(const std::string& path) {
  SK_ASSIGN_OR_RETURN(const std::string real, Before(Op::kSyncFolder, path));
  return base_.SyncFolder(real);
}

absl::Status FaultyFileSystem::Share(const std::string& from, const std::string& to) {
  SK_ASSIGN_OR_RETURN(const std::string real, Before(Op::kCreate, to));
  return base_.Share(from, real);
}

absl::Status FaultyFileSystem::Rename(const std::string& from, const std::string& to) {
  SK_RETURN_IF_ERROR(Before(Op::kPublish, to).status());
  SK_RETURN_IF_ERROR(base_.Rename(from, to));
  return Before(Op::kPublished, to).status();
}

absl::Status FaultyFileSystem::RemoveFile(const std::string& path) {
  SK_ASSIGN_OR_RETURN(const std::string real, Before(Op::kRemove, path));
  return base_.RemoveFile(real);
}

absl::Status FaultyFileSystem::RemoveFolder(const std::string& path) {
  SK_ASSIGN_OR_RETURN(const std::string real, Before(Op::kRemove, path));
  return base_.RemoveFolder(real);
}

}  // namespace shardkeep
