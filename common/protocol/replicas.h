// Finds replicas that differ, at a cost for each rank that does not grow with the number of leaves.
//
// Each holder of a value, or of a box of a tensor, hashes its copy. Of k holders, the lowest
// weighs its hash by 1 - k and the others by 1. Each rank adds its weighted hashes up in a few
// buckets, and the sums of all ranks cancel if every copy equals the lowest's. Only for a bucket
// that does not cancel are the ranks asked to list their hashes.
#ifndef SHARDKEEP_COMMON_PROTOCOL_REPLICAS_H_
#define SHARDKEEP_COMMON_PROTOCOL_REPLICAS_H_

#include <string>
#include <vector>

#include "common/geometry/box.h"
#include "shardkeep/v1/coordinator.pb.h"

namespace shardkeep {

inline constexpr int kReplicaBuckets = 16;

// One rank's side.
class ReplicaHashes {
 public:
  void Add(const v1::Leaf& leaf, const Box& box, uint64_t content_hash, int64_t weight);

  // The sums, and the hashes in `listed_buckets`: fewer of them as the job grows.
  v1::Replicas Summarize(uint32_t listed_buckets, uint32_t world_size) const;

 private:
  struct Item {
    uint64_t leaf, box, hash;
    int64_t weight;
  };
  std::vector<Item> items_;
};

// One bit for each bucket whose sums do not cancel.
uint32_t DifferingBuckets(const std::vector<v1::Replicas>& by_rank);

// Names the leaves and the ranks whose listed hashes differ.
std::string DescribeDifferences(const v1::Structure& structure,
                                const std::vector<v1::Replicas>& by_rank);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_PROTOCOL_REPLICAS_H_
