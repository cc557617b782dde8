// Names the files in a node's local folder, and reads them. Only the owner can enter
// `shardkeep-UID`.
//
//   FOLDER/shardkeep-UID/HASH/    one for each run
//     about  lock  durable        the folder's id and its run, the budget's lock, and a DurableStep
//     spare/                      files of evicted copies, whose memory the next save takes over
//     ID/                         one copy: a checkpoint's folder that lacks the other nodes' files
//       note                      the commit
//       local replicated durable  a mark for each level that the checkpoint has reached
#ifndef SHARDKEEP_CLIENT_TIER_NODE_LAYOUT_H_
#define SHARDKEEP_CLIENT_TIER_NODE_LAYOUT_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "client/coordinator/descriptor.h"
#include "common/store/blob_store.h"
#include "shardkeep/v1/tier.pb.h"

namespace shardkeep {

inline constexpr absl::string_view kAboutName = "about";
inline constexpr absl::string_view kNoteName = "note";
inline constexpr absl::string_view kDurableStepName = "durable";

// A run's copies are swept away once no job has used them for this long.
inline constexpr absl::Duration kSweepAge = absl::Hours(24);

// Returns the folder in `folder` that holds this user's runs.
std::string UserFolderIn(const std::string& folder);
std::string CopyFilePath(const std::string& run_folder, const std::string& id, uint64_t number);
std::string LevelMarkPath(const std::string& run_folder, const std::string& id, v1::Level level);

// These return nothing for a folder or a file that cannot be read.
std::vector<FolderEntry> ListNodeFolder(const std::string& folder);
std::string ReadNodeFile(const std::string& path);
// Returns the size of all files under `folder`.
uint64_t BytesUnder(const std::string& folder);

std::vector<std::string> ListCopyIds(const std::string& run_folder);
std::vector<v1::Copy> ReadCopies(const std::string& run_folder);

// Locks a run's folder with LOCK_SH, which says that a job is using it, or with LOCK_EX. The result
// is not open if the folder is gone, or if another process has a lock that conflicts.
OwnedDescriptor TryLockRunFolder(const std::string& run_folder, int kind);

struct NodeRun {
  std::string folder;
  std::string run;
  uint64_t size_bytes = 0;
  absl::Time changed_at;
  bool is_in_use = false;
};

// Returns this user's runs in `folder`.
absl::StatusOr<std::vector<NodeRun>> ListNodeRuns(const std::string& folder);

// Removes the run's folder unless a job is using it. Returns true if it has done so.
bool RemoveUnlessInUse(const std::string& run_folder);

// Removes the runs that no job is using and that have not changed for `age`, and returns them.
absl::StatusOr<std::vector<NodeRun>> SweepNode(const std::string& folder, absl::Duration age,
                                               bool dry_run);

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_TIER_NODE_LAYOUT_H_
