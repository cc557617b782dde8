// Records which nodes hold the files of one checkpoint, and tells a load where to find them.
#ifndef SHARDKEEP_COMMON_TIER_COPY_MAP_H_
#define SHARDKEEP_COMMON_TIER_COPY_MAP_H_

#include <string>
#include <vector>

#include "absl/container/btree_map.h"
#include "common/plan/inputs.h"
#include "shardkeep/v1/tier.pb.h"

namespace shardkeep {

// The ranks of a job, grouped by the local folder that they see.
struct FolderMap {
  // These two are indexed by rank.
  std::vector<v1::Peer> peers;
  std::vector<uint32_t> folder_of_rank;
  std::vector<std::vector<uint32_t>> ranks_of_folder;
};

// The folders that hold each file, by the file's number.
using FileHolders = absl::btree_map<uint64_t, std::vector<uint32_t>>;

struct CopyMap {
  v1::Manifest manifest;
  FolderMap folders;
  FileHolders holders;
  // The same as CopySources.durable_folder.
  std::string durable_folder;

  // Adds CopySources to each rank's encoded LoadPlan. `key` is the load's secret.
  absl::Status AddSources(const std::string& key, const ChargeMemory& charge,
                          std::vector<std::string>& plans) const;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_TIER_COPY_MAP_H_
