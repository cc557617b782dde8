// Writes one run's copies in a node's local folder, within a budget. All ranks on the node use the
// folder at once. Nothing is synced, because a node that goes down counts as lost, and whatever it
// has afterwards is verified by its checksums.
#ifndef SHARDKEEP_CLIENT_TIER_NODE_FOLDER_H_
#define SHARDKEEP_CLIENT_TIER_NODE_FOLDER_H_

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "client/tier/node_layout.h"
#include "common/store/blob_store.h"

namespace shardkeep {

// Thread-safe, except that only one thread at a time may call Reserve or Clear.
class NodeFolder {
 public:
  // The size of each file, by its number.
  using Sizes = std::map<uint64_t, uint64_t>;

  // Makes the folders that are missing, and sweeps away old runs. `run` must be resolved. A budget
  // of 0 means half of the folder's file system.
  static absl::StatusOr<std::unique_ptr<NodeFolder>> Open(const std::string& folder,
                                                          const std::string& run,
                                                          uint64_t budget_bytes);

  const std::string& path() const { return path_; }
  // Returns a random id, which all ranks that see this folder share.
  const std::string& id() const { return id_; }
  uint64_t budget_bytes() const { return budget_bytes_; }
  std::string PathOf(const std::string& copy, uint64_t number) const {
    return CopyFilePath(path_, copy, number);
  }

  // Sets room aside for files of a copy. Returns false if the budget lacks it.
  absl::StatusOr<bool> Reserve(const std::string& copy, const Sizes& sizes);
  // Opens a file that has been reserved. It counts as held once it is finished.
  absl::StatusOr<std::unique_ptr<WritableFile>> Write(const std::string& copy, uint64_t number);

  absl::Status Note(const v1::Commit& commit);
  void MarkLevel(const std::string& copy, v1::Level level);
  void NoteDurable(const v1::DurableStep& durable);

  // The copy's finished files become spares. Reserve hands a spare to the next file of the same
  // name, because overwriting memory is much faster than allocating it.
  void RemoveCopy(const std::string& copy);
  // Frees the spares that a save like that of `copy` would not use.
  void TrimSpares(const std::string& copy);
  void RemoveFiles(const std::string& copy, const std::vector<uint64_t>& numbers);
  // Stops using the folder. The last rank on the node that calls this removes the folder.
  void Clear();

 private:
  NodeFolder() = default;

  // Makes and locks the folder, and returns its id, which is `id` if the folder had none.
  absl::StatusOr<std::string> Claim(std::string id);
  absl::Status MakeCopyFolders(const std::string& copy) const;
  std::string SpareFolder() const { return JoinPath(path_, "spare"); }
  std::string SparePath(const std::string& name) const { return JoinPath(SpareFolder(), name); }

  std::string run_;
  std::string path_;
  std::string id_;
  uint64_t budget_bytes_ = 0;
  // The lock that keeps a sweep away.
  OwnedDescriptor in_use_;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_TIER_NODE_FOLDER_H_
