// Finds replicas that differ, with a message from each rank whose size does not grow with the
// number of leaves.
//
// Each holder of a value, or of a box of a tensor, hashes its copy. If there are k holders, the
// lowest rank multiplies its hash by 1 - k and the others multiply theirs by 1. Each rank adds up
// its weighted hashes in a few buckets. The sums of all ranks cancel if every copy equals the
// lowest rank's copy. The ranks are asked to list their hashes only for a bucket that does not
// cancel.
#ifndef SHARDKEEP_COMMON_PROTOCOL_REPLICAS_H_
#define SHARDKEEP_COMMON_PROTOCOL_REPLICAS_H_

#include <string>
#include <vector>

#include "common/geometry/box.h"
#include "shardkeep/v1/coordinator.pb.h"

namespace shardkeep {

inline constexpr int kReplicaBuckets = 16;

// Collects the hashes of one rank's replicas.
class ReplicaHashes {
 public:
  void Add(const v1::Leaf& leaf, const Box& box, uint64_t content_hash, int64_t weight);

  // Returns the sum of each bucket, and lists the hashes in the buckets whose bits are set in
  // `listed_buckets`. The larger the job is, the fewer hashes a rank may list.
  v1::Replicas Summarize(uint32_t listed_buckets, uint32_t world_size) const;

 private:
  struct Item {
    uint64_t leaf, box, hash;
    int64_t weight;
  };
  std::vector<Item> items_;
};

// Returns a mask with one bit set for each bucket whose sums do not cancel.
uint32_t DifferingBuckets(const std::vector<v1::Replicas>& by_rank);

// Returns a message that names the leaves and the ranks whose listed hashes differ.
std::string DescribeDifferences(const v1::Structure& structure,
                                const std::vector<v1::Replicas>& by_rank);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_PROTOCOL_REPLICAS_H_
