// A file system in memory that knows what a power loss would leave of it.
//
// It promises no more than POSIX does. A file's bytes are safe once the file is finished, and a
// name once its folder is synced. Of the other changes to names, any subset may survive, in any
// order. A rename is atomic, and is safe once the folder of its new name is synced. A sync of the
// other folder only makes the old name go for good.
#ifndef SHARDKEEP_TESTS_SUPPORT_MEMORY_FILE_SYSTEM_H_
#define SHARDKEEP_TESTS_SUPPORT_MEMORY_FILE_SYSTEM_H_

#include <functional>
#include <map>
#include <memory>

#include "common/store/posix/file_system.h"

namespace shardkeep {

// For one thread at a time. It has no links, and its time stamps are from 1970.
class MemoryFileSystem : public FileSystem {
 public:
  enum class Change { kMade, kWritten, kSynced, kPublished, kRemoved };
  // Called after each change.
  using Observer = std::function<void(Change, const std::string& path)>;
  // Given the index of a change that is not safe yet, and whether it survives.
  using Luck = std::function<bool(size_t)>;

  MemoryFileSystem();

  void SetObserver(Observer observer) { observer_ = std::move(observer); }

  size_t unsynced_changes() const { return unsynced_.size(); }
  MemoryFileSystem AfterPowerLoss(const Luck& luck) const;
  void LosePower(const Luck& luck);

  // Every path under `folder`, sorted.
  std::vector<std::string> Walk(const std::string& folder);

  absl::StatusOr<std::unique_ptr<WritableFile>> CreateFile(const std::string& path,
                                                           uint64_t size_bytes,
                                                           Readers readers) override;
  absl::StatusOr<std::unique_ptr<ReadableFile>> OpenFile(const std::string& path) override;
  absl::StatusOr<FileInfo> Stat(const std::string& path) override;
  absl::StatusOr<std::vector<FolderEntry>> List(const std::string& folder) override;
  absl::StatusOr<std::string> Resolve(const std::string& path) override { return path; }
  absl::Status MakeFolder(const std::string& path) override;
  absl::Status SyncFolder(const std::string& path) override;
  absl::Status Rename(const std::string& from, const std::string& to) override;
  absl::Status RemoveFile(const std::string& path) override;
  absl::Status RemoveFolder(const std::string& path) override;

 private:
  struct Node;
  using NodePtr = std::shared_ptr<Node>;
  // Points a name at a node, or with null removes it.
  struct Edit {
    NodePtr folder;
    std::string name;
    NodePtr node;
    uint64_t time = 0;
  };
  class Writable;
  class Readable;

  absl::StatusOr<NodePtr> Find(const std::string& path) const;
  absl::StatusOr<NodePtr> Find(const std::string& path, FileKind kind) const;
  absl::StatusOr<NodePtr> Make(const std::string& path, FileKind kind);
  absl::Status Remove(const std::string& path, FileKind kind);
  // The edits are atomic together. That of a rename's new name comes last.
  void Apply(std::vector<Edit> edits);
  absl::Status Tell(Change change, const std::string& path) const;
  static NodePtr Survivor(const Node& node, const std::vector<const Edit*>& lucky);

  NodePtr root_;
  uint64_t time_ = 0;
  std::vector<std::vector<Edit>> unsynced_;
  Observer observer_;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_TESTS_SUPPORT_MEMORY_FILE_SYSTEM_H_
