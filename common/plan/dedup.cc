#include "common/plan/dedup.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "absl/algorithm/container.h"
#include "common/base/status.h"
#include "common/format/boxes.h"
#include "common/format/leaf.h"

namespace shardkeep {
namespace {

// After the balancers have read a holder's load this many times, the remaining rotations are
// assigned round-robin. The budget is enough for some thousands of tensors at the largest world
// size.
constexpr uint64_t kMaxLooks = uint64_t{1} << 30;

// Boxes stay whole if the busiest rank writes at most this multiple of the mean. They also stay
// whole if cutting them would neither reach that goal nor relieve the busiest rank by this factor.
constexpr double kTolerance = 1.04;
// Boxes are cut into pieces of about 1 / kPiecesPerWriter of the mean bytes per rank. The other
// limits keep pieces from being so small that they cost more than they save: each piece is a
// separate write, and is an item in the load plan of every rank that later loads the whole box.
constexpr double kPiecesPerWriter = 32;
constexpr double kMaxPiecesPerHolder = 2048;
// Limits the pieces per holder times the world size, which keeps all load plans together within a
// few hundred MB.
constexpr double kMaxPiecesLoaded = 1 << 23;
constexpr double kMinPieceBytes = 4 << 20;

// A box with more than one holder.
struct Contested {
  uint32_t box;
  double bytes;
  absl::Span<const uint32_t> holders;
};

// Assigns writers to the contested boxes of one family, one tensor at a time.
class Balancer {
 public:
  Balancer(std::vector<Contested> boxes, std::vector<uint32_t>& choice, std::vector<double>& loads)
      : boxes_(std::move(boxes)), choice_(choice), loads_(loads) {
    size_t most = 0;
    size_t total = 0;
    for (const Contested& box : boxes_) {
      most = std::max(most, box.holders.size());
      total += box.holders.size();
    }
    // Cap the number of rotations, so that one box with very many holders does not multiply the
    // work for all the other boxes.
    costs_.resize(std::min(most, 2 * total / boxes_.size()));
  }

  void PlaceFirst() {
    for (const Contested& box : boxes_) {
      const uint32_t* least =
          std::min_element(box.holders.begin(), box.holders.end(),
                           [&](uint32_t a, uint32_t b) { return loads_[a] < loads_[b]; });
      choice_[box.box] = least - box.holders.begin();
      loads_[*least] += box.bytes;
    }
  }

  // Places the family's next tensor with the rotation that puts its bytes on the least loaded
  // ranks, and returns that rotation.
  uint32_t PlaceNext() {
    std::fill(costs_.begin(), costs_.end(), 0);
    for (const Contested& box : boxes_) {
      const uint32_t* holder = box.holders.begin() + choice_[box.box];
      for (double& cost : costs_) {
        cost += box.bytes * loads_[*holder];
        if (++holder == box.holders.end()) holder = box.holders.begin();
      }
    }
    const uint32_t turn = std::min_element(costs_.begin(), costs_.end()) - costs_.begin();
    for (const Contested& box : boxes_) {
      loads_[box.holders[(choice_[box.box] + turn) % box.holders.size()]] += box.bytes;
    }
    return turn;
  }

  uint32_t rotations() const { return costs_.size(); }
  uint64_t looks_per_tensor() const { return boxes_.size() * costs_.size(); }
  double largest_bytes() const { return boxes_.front().bytes; }

 private:
  // The contested boxes, largest first.
  const std::vector<Contested> boxes_;
  std::vector<uint32_t>& choice_;
  std::vector<double>& loads_;
  std::vector<double> costs_;
};

Writers ChooseAmongHolders(const MergedTree& tree, const std::vector<Ownership>& ownerships,
                           uint32_t world_size, bool to_lowest_rank) {
  Writers writers;
  writers.rotation.resize(tree.leaves.size());
  for (const Ownership& ownership : ownerships)
    writers.first_choice.emplace_back(ownership.boxes.size());
  if (to_lowest_rank) return writers;

  // Boxes whose writer is fixed are counted first, so that the contested boxes can even out the
  // load.
  std::vector<double>& loads = writers.bytes;
  loads.resize(world_size);
  std::vector<std::pair<uint32_t, std::unique_ptr<Balancer>>> balancers;
  for (uint32_t family = 0; family < ownerships.size(); ++family) {
    const Ownership& ownership = ownerships[family];
    const int64_t element_bytes = LeafElementBytes(ownership.type->dtype());
    const bool small = IsSmall(ownership);
    std::vector<Contested> contested;
    for (uint32_t box = 0; box < ownership.boxes.size(); ++box) {
      const auto bytes = static_cast<double>(Volume(ownership.boxes[box].sizes) * element_bytes);
      const absl::Span<const uint32_t> holders = ownership.HoldersOf(box);
      if (small || holders.size() == 1) {
        loads[holders[0]] += bytes * static_cast<double>(tree.families[family].leaves.size());
      } else {
        contested.push_back({box, bytes, holders});
      }
    }
    if (contested.empty()) continue;
    std::stable_sort(contested.begin(), contested.end(),
                     [](const Contested& a, const Contested& b) { return a.bytes > b.bytes; });
    balancers.emplace_back(family, std::make_unique<Balancer>(std::move(contested),
                                                              writers.first_choice[family], loads));
  }

  std::stable_sort(balancers.begin(), balancers.end(), [](const auto& a, const auto& b) {
    return a.second->largest_bytes() > b.second->largest_bytes();
  });
  uint64_t looks = 0;
  for (const auto& [family, balancer] : balancers) {
    const std::vector<uint32_t>& leaves = tree.families[family].leaves;
    if (leaves.empty()) continue;
    balancer->PlaceFirst();
    for (size_t i = 1; i < leaves.size(); ++i) {
      looks += balancer->looks_per_tensor();
      writers.rotation[leaves[i]] =
          looks <= kMaxLooks ? balancer->PlaceNext() : i % balancer->rotations();
    }
  }
  return writers;
}

// Returns a copy of `ownership` with its large boxes cut into pieces, or nullopt if no box is large
// enough to cut. Each piece has the same holders as the box that it came from.
absl::StatusOr<std::optional<Ownership>> CutUp(const Ownership& ownership, double mean_bytes,
                                               uint32_t world_size, const ChargeMemory& charge) {
  const double per_holder = std::min(kMaxPiecesPerHolder, kMaxPiecesLoaded / world_size);
  const int64_t element_bytes = LeafElementBytes(ownership.type->dtype());
  const auto piece_count = [&](size_t box) {
    const auto holders = static_cast<double>(ownership.HoldersOf(box).size());
    const double piece_bytes = mean_bytes * std::max(1 / kPiecesPerWriter, holders / per_holder);
    const auto bytes = static_cast<double>(Volume(ownership.boxes[box].sizes) * element_bytes);
    const double count = std::min(std::ceil(bytes / piece_bytes), bytes / kMinPieceBytes);
    return static_cast<int64_t>(std::clamp(count, 1.0, holders));
  };
  size_t first = 0;
  while (first < ownership.boxes.size() && piece_count(first) == 1) ++first;
  if (first == ownership.boxes.size()) return std::nullopt;

  std::vector<std::pair<Box, size_t>> pieces;
  for (size_t b = 0; b < ownership.boxes.size(); ++b) {
    const Box& box = ownership.boxes[b];
    const int64_t count = std::min(piece_count(b), *absl::c_max_element(box.sizes));
    SK_RETURN_IF_ERROR(
        charge(count * (2 * sizeof(Box) + sizeof(uint32_t) * ownership.HoldersOf(b).size())));
    // Cut the outermost dimension that is long enough, so that each piece has long contiguous runs.
    const size_t d =
        absl::c_find_if(box.sizes, [&](int64_t size) { return size >= count; }) - box.sizes.begin();
    Box piece = box;
    for (int64_t i = 0; i < count; ++i) {
      piece.sizes[d] = box.sizes[d] / count + (i < box.sizes[d] % count ? 1 : 0);
      pieces.emplace_back(piece, b);
      piece.offsets[d] += piece.sizes[d];
    }
  }
  absl::c_sort(pieces);
  Ownership cut{ownership.type, ownership.per_rank, ownership.ranks};
  for (auto& [piece, b] : pieces) {
    cut.boxes.push_back(std::move(piece));
    absl::c_copy(ownership.HoldersOf(b), std::back_inserter(cut.holders));
    cut.starts.push_back(cut.holders.size());
  }
  return cut;
}

}  // namespace

bool IsSmall(const Ownership& ownership) {
  return Volume(ToDims(ownership.type->shape())) * LeafElementBytes(ownership.type->dtype()) <=
         kSmallTensorBytes;
}

absl::StatusOr<Writers> ChooseWriters(const MergedTree& tree, std::vector<Ownership>& ownerships,
                                      uint32_t world_size, bool to_lowest_rank,
                                      const ChargeMemory& charge) {
  Writers whole = ChooseAmongHolders(tree, ownerships, world_size, to_lowest_rank);
  if (to_lowest_rank) return whole;
  const double mean_bytes = absl::c_accumulate(whole.bytes, 0.0) / world_size;
  const double busiest_bytes = *absl::c_max_element(whole.bytes);
  if (busiest_bytes <= kTolerance * mean_bytes) return whole;

  std::vector<std::pair<size_t, Ownership>> replaced;
  for (size_t family = 0; family < ownerships.size(); ++family) {
    SK_ASSIGN_OR_RETURN(std::optional<Ownership> cut,
                        CutUp(ownerships[family], mean_bytes, world_size, charge));
    if (cut) replaced.emplace_back(family, std::exchange(ownerships[family], *std::move(cut)));
  }
  if (replaced.empty()) return whole;
  Writers in_pieces = ChooseAmongHolders(tree, ownerships, world_size, false);
  const double now_bytes = *absl::c_max_element(in_pieces.bytes);
  if (now_bytes <= kTolerance * mean_bytes || kTolerance * now_bytes < busiest_bytes)
    return in_pieces;
  for (auto& [family, ownership] : replaced) ownerships[family] = std::move(ownership);
  return whole;
}

}  // namespace shardkeep
