// A FileSystem that runs a hook before each operation. The hook can fail, delay or observe the
// operation.
#ifndef SHARDKEEP_TESTS_SUPPORT_FAULTY_FILE_SYSTEM_H_
#define SHARDKEEP_TESTS_SUPPORT_FAULTY_FILE_SYSTEM_H_

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>

#include "common/store/open_store.h"
#include "common/store/posix/posix_store.h"

namespace shardkeep {

enum class Op {
  kCreate,
  kWrite,
  kFinish,
  kOpen,
  kRead,
  kStat,
  kList,
  kMakeFolder,
  kSyncFolder,
  kPublish,
  // The hook runs after the rename, since a network file system can report a failure for a rename
  // that took effect.
  kPublished,
  kRemove,
};

class Fault {
 public:
  bool fired() const { return *fired_; }

 private:
  friend class FaultyFileSystem;
  std::shared_ptr<std::atomic<bool>> fired_ = std::make_shared<std::atomic<bool>>(false);
};

class FaultyFileSystem : public FileSystem {
 public:
  // If the hook returns an error, the operation fails with it and does not run. The hook may be
  // called from any thread.
  using Hook = std::function<absl::Status(Op, const std::string& path)>;

  explicit FaultyFileSystem(FileSystem& base = LocalFileSystem()) : base_(base) {}

  // Waits until no call of the hook is running, and replaces the hook. Null removes it.
  void SetHook(Hook hook);

  // Replaces the hook with one that fails the next `op`.
  Fault FailNext(Op op, const absl::Status& error);

  // Redirects the folder `path` to `instead`, as if this host had a disk of its own mounted there.
  void Mount(std::string path, std::string instead);

  // These return the POSIX back end on top of this file system, confined to no roots.
  Stores& stores() { return stores_; }
  CheckpointStore& store() { return stores_.For("/"); }

  uint64_t bytes_read() const { return bytes_read_; }

  absl::StatusOr<std::unique_ptr<WritableFile>> CreateFile(const std::string& path,
                                                           uint64_t size_bytes,
                                                           Readers readers) override;
  absl::StatusOr<std::unique_ptr<ReadableFile>> OpenFile(const std::string& path) override;
  absl::Status Share(const std::string& from, const std::string& to) override;
  absl::StatusOr<FileInfo> Stat(const std::string& path) override;
  absl::StatusOr<std::vector<FolderEntry>> List(const std::string& folder) override;
  absl::StatusOr<std::string> Resolve(const std::string& path) override;
  absl::Status MakeFolder(const std::string& path) override;
  absl::Status SyncFolder(const std::string& path) override;
  absl::Status Rename(const std::string& from, const std::string& to) override;
  absl::Status RemoveFile(const std::string& path) override;
  absl::Status RemoveFolder(const std::string& path) override;

 private:
  class Writable;
  class Readable;

  // Runs the hook, and returns the path to use.
  absl::StatusOr<std::string> Before(Op op, const std::string& path);

  FileSystem& base_;
  Stores stores_{OpenPosixStore(*this)};
  std::mutex mu_;
  std::condition_variable idle_;
  int calls_running_ = 0;
  Hook hook_;
  std::string mount_path_;
  std::string mounted_;
  std::atomic<uint64_t> bytes_read_ = 0;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_TESTS_SUPPORT_FAULTY_FILE_SYSTEM_H_
