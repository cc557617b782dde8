// Plans which rank reads which bytes from storage, where several ranks would read the same ones. A
// poor choice costs time and never correctness, because a rank can always turn to storage.
#ifndef SHARDKEEP_COMMON_PLAN_READ_SHARING_H_
#define SHARDKEEP_COMMON_PLAN_READ_SHARING_H_

#include <string>
#include <vector>

#include "common/format/checkpoint.h"
#include "common/plan/inputs.h"
#include "common/plan/peer_directory.h"

namespace shardkeep {

// The unit that one owner reads and serves.
inline constexpr uint64_t kStripeBlocks = 128;
// An owner keeps at most this much of its stripes in memory.
inline constexpr uint64_t kStripeCacheBytes = uint64_t{1} << 30;

struct SharingOptions {
  // The load's secret. If it is empty, no reads are shared.
  std::string key = {};
  // True if the ranks of one node share the bytes that any of them has read.
  bool has_page_cache = true;
  // See BlobStore::Traits.
  uint64_t bytes_worth_a_request = 0;
};

// Is told what each rank wants, in the order of the ranks, and then extends their plans.
class ReadSharer {
 public:
  // Returns false if the ranks would gain nothing, whatever they want.
  static bool MayHelp(const Checkpoint& checkpoint, const PlanInputs& inputs,
                      const SharingOptions& options);

  // `wanted_rows` says for each group how many of its entries any rank wants, or gives a higher
  // number.
  ReadSharer(const Checkpoint& checkpoint, const PlanInputs& inputs, SharingOptions options,
             std::vector<uint64_t> wanted_rows);

  // Records that `rank` adds the manifest's file `file` to its plan.
  void AddFile(uint32_t rank, uint32_t file);
  // Records that a rank wants a part with the sizes `part` of a stored box, for `rows` entries.
  void AddPiece(uint32_t rank, uint32_t group, uint32_t box, const Dims& part, uint32_t rows);

  // Returns an encoded LoadPlan for each rank, to append to its plan, or nothing if no reads are
  // shared.
  absl::StatusOr<std::vector<std::string>> Finish(const ChargeMemory& charge);

 private:
  struct File {
    // Estimates of the bytes that the ranks would read in all, and of those that any rank wants.
    double asked = 0;
    double distinct = 0;
    std::vector<uint32_t> readers;
    std::vector<uint32_t> owners;
  };

  const v1::Peer& PeerOf(uint32_t rank) const { return *inputs_.plans[rank]->message.peer; }
  bool TakesPart(uint32_t rank) const { return inputs_.plans[rank]->message.peer.has_value(); }
  uint64_t BytesOf(uint32_t file) const;
  std::vector<uint32_t> ChooseFiles() const;
  // Returns the most bytes that one rank owns.
  double ChooseOwners(const std::vector<uint32_t>& shared, size_t most_owners);
  v1::ReadSharing SharingOf(uint32_t rank, const PeerDirectory& directory, bool staggers) const;

  const Checkpoint& checkpoint_;
  const PlanInputs& inputs_;
  const SharingOptions options_;
  const std::vector<uint64_t> wanted_rows_;
  std::vector<File> files_;
  std::vector<std::vector<uint32_t>> files_of_rank_;
  // Whether a rank wants the box, by group and box.
  std::vector<std::vector<bool>> is_wanted_;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_PLAN_READ_SHARING_H_
