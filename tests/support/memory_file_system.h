// A file system in memory that can simulate a power loss.
//
// It promises no more than POSIX does. A file's bytes are durable once the file is finished, and a
// name is durable once its folder is synced. Of the other changes to names, any subset may survive,
// in any order. A rename is atomic, and is durable once the folder of the new name is synced.
// Syncing the folder of the old name makes only the removal of the old name durable.
#ifndef SHARDKEEP_TESTS_SUPPORT_MEMORY_FILE_SYSTEM_H_
#define SHARDKEEP_TESTS_SUPPORT_MEMORY_FILE_SYSTEM_H_

#include <functional>
#include <map>
#include <memory>

#include "common/store/posix/file_system.h"

namespace shardkeep {

// Only one thread at a time may use it. It has no links, and its time stamps are in 1970.
class MemoryFileSystem : public FileSystem {
 public:
  enum class Change { kMade, kWritten, kSynced, kPublished, kRemoved };
  // The observer is called after each change.
  using Observer = std::function<void(Change, const std::string& path)>;
  // Takes the index of a change that is not durable yet, and returns whether that change survives.
  using Luck = std::function<bool(size_t)>;

  MemoryFileSystem();

  void SetObserver(Observer observer) { observer_ = std::move(observer); }

  size_t unsynced_changes() const { return unsynced_.size(); }
  MemoryFileSystem AfterPowerLoss(const Luck& luck) const;
  void LosePower(const Luck& luck);

  // Returns every path under `folder`, sorted.
  std::vector<std::string> Walk(const std::string& folder);

  absl::StatusOr<std::unique_ptr<WritableFile>> CreateFile(const std::string& path,
                                                           uint64_t size_bytes,
                                                           Readers readers) override;
  absl::StatusOr<std::unique_ptr<ReadableFile>> OpenFile(const std::string& path) override;
  absl::Status Share(const std::string& from, const std::string& to) override;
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
  // An edit points a name at a node, or removes the name if the node is null.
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
  // Applies the edits as one atomic change. For a rename, the edit of the new name must come last.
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
