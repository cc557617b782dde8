#include "common/protocol/replicas.h"

#include <algorithm>
#include <array>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/base/text.h"
#include "common/format/checksum.h"
#include "common/format/leaf.h"
#include "common/format/little_endian.h"
#include "common/format/rank_ranges.h"

namespace shardkeep {
namespace {

// The ranks of a job share a budget of kListedHashes hashes, but each rank may list at least
// kListedHashesPerRank.
constexpr size_t kListedHashes = 1 << 22;
constexpr size_t kListedHashesPerRank = 256;
constexpr size_t kShownLeaves = 16;

uint64_t LeafHash(const v1::Leaf& leaf) { return Hash64(PathKey(leaf)); }

}  // namespace

void ReplicaHashes::Add(const v1::Leaf& leaf, const Box& box, uint64_t content_hash,
                        int64_t weight) {
  std::string bytes;
  for (int64_t offset : box.offsets) AppendLittle(bytes, offset);
  Item item{LeafHash(leaf), Hash64(bytes), 0, weight};
  // Mix the leaf and the box into the hash, so that two leaves with swapped contents do not cancel.
  AppendLittle(bytes, item.leaf);
  AppendLittle(bytes, content_hash);
  item.hash = Hash64(bytes);
  items_.push_back(item);
}

v1::Replicas ReplicaHashes::Summarize(uint32_t listed_buckets, uint32_t world_size) const {
  v1::Replicas summary;
  summary.set_listed_buckets(listed_buckets);
  if (!items_.empty()) summary.mutable_sums()->Resize(kReplicaBuckets, 0);
  const size_t most = std::max(kListedHashes / world_size, kListedHashesPerRank);
  for (const Item& item : items_) {
    const auto bucket = static_cast<int>(item.leaf % kReplicaBuckets);
    summary.set_sums(bucket, summary.sums(bucket) + item.hash * static_cast<uint64_t>(item.weight));
    if ((listed_buckets >> bucket & 1) == 0 ||
        static_cast<size_t>(summary.hashes_size()) == 3 * most)
      continue;
    for (uint64_t number : {item.leaf, item.box, item.hash}) summary.add_hashes(number);
  }
  return summary;
}

uint32_t DifferingBuckets(const std::vector<v1::Replicas>& by_rank) {
  std::array<uint64_t, kReplicaBuckets> sums{};
  for (const v1::Replicas& replicas : by_rank) {
    for (int b = 0; b < std::min(replicas.sums_size(), kReplicaBuckets); ++b)
      sums[b] += replicas.sums(b);
  }
  uint32_t buckets = 0;
  for (int b = 0; b < kReplicaBuckets; ++b) buckets |= sums[b] != 0 ? 1U << b : 0;
  return buckets;
}

std::string DescribeDifferences(const v1::Structure& structure,
                                const std::vector<v1::Replicas>& by_rank) {
  struct Difference {
    std::vector<uint32_t> writers, others;
  };
  // Maps the hashes of a leaf and a box to the box's lowest holder and that holder's content hash.
  absl::flat_hash_map<std::pair<uint64_t, uint64_t>, std::pair<uint32_t, uint64_t>> written;
  absl::flat_hash_map<uint64_t, Difference> differences;
  for (uint32_t rank = 0; rank < by_rank.size(); ++rank) {
    const auto& hashes = by_rank[rank].hashes();
    for (int i = 0; i + 2 < hashes.size(); i += 3) {
      const auto [writer, hash] =
          written.try_emplace({hashes[i], hashes[i + 1]}, rank, hashes[i + 2]).first->second;
      if (hash == hashes[i + 2]) continue;
      Difference& difference = differences[hashes[i]];
      difference.writers.push_back(writer);
      difference.others.push_back(rank);
    }
  }
  std::vector<std::string> shown;
  for (const v1::Entry& entry : structure.entries()) {
    const auto found = differences.find(LeafHash(entry.leaf()));
    if (found == differences.end()) continue;
    if (shown.size() == kShownLeaves) {
      shown.push_back(absl::StrCat("and ", differences.size() - kShownLeaves, " more"));
      break;
    }
    shown.push_back(absl::StrCat(Quoted(EntryName(entry)), " on ", NameRanks(found->second.others),
                                 " is not as on ", NameRanks(found->second.writers)));
  }
  return absl::StrCat(
      "values or tensors differ between the ranks that hold them", shown.empty() ? "" : ": ",
      absl::StrJoin(shown, "; "),
      ". Only one copy can be saved. That of a value or a small tensor is the lowest rank's, but a "
      "large tensor may be put together from the parts of several ranks, unless duplicates go to "
      "the "
      "lowest rank. Mark each rank's own with PerRank");
}

}  // namespace shardkeep
