#include "common/plan/dedup.h"

#include <algorithm>

#include "common/format/boxes.h"
#include "common/format/leaf.h"

namespace shardkeep {
namespace {

// Past this many looks at a holder's load, rotations are dealt out in turn. It is enough for some
// thousands of tensors on the most ranks.
constexpr uint64_t kMaxLooks = uint64_t{1} << 30;

// A box with more than one holder.
struct Contested {
  uint32_t box;
  double bytes;
  absl::Span<const uint32_t> holders;
};

// Gives out the contested boxes of one family, tensor by tensor.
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
    // The cap keeps one widely held box from multiplying the work on all the others.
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

  // Takes the rotation that puts the bytes on the least loaded ranks.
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
  // Largest first.
  const std::vector<Contested> boxes_;
  std::vector<uint32_t>& choice_;
  std::vector<double>& loads_;
  std::vector<double> costs_;
};

}  // namespace

bool IsSmall(const Holding& holding) {
  return Volume(ToDims(holding.type->shape())) * LeafElementBytes(holding.type->dtype()) <=
         kSmallTensorBytes;
}

Writers ChooseWriters(const MergedTree& tree, const std::vector<Holding>& holdings,
                      uint32_t world_size, bool to_lowest_rank) {
  Writers writers;
  writers.rotation.resize(tree.leaves.size());
  for (const Holding& holding : holdings) writers.first_choice.emplace_back(holding.boxes.size());
  if (to_lowest_rank) return writers;

  // What has no choice is counted first, so that the rest can even it out.
  std::vector<double> loads(world_size);
  std::vector<std::pair<uint32_t, std::unique_ptr<Balancer>>> balancers;
  for (uint32_t family = 0; family < holdings.size(); ++family) {
    const Holding& holding = holdings[family];
    const int64_t element_bytes = LeafElementBytes(holding.type->dtype());
    const bool small = IsSmall(holding);
    std::vector<Contested> contested;
    for (uint32_t box = 0; box < holding.boxes.size(); ++box) {
      const auto bytes = static_cast<double>(Volume(holding.boxes[box].sizes) * element_bytes);
      const absl::Span<const uint32_t> holders = holding.HoldersOf(box);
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
    balancer->PlaceFirst();
    for (size_t i = 1; i < leaves.size(); ++i) {
      looks += balancer->looks_per_tensor();
      writers.rotation[leaves[i]] =
          looks <= kMaxLooks ? balancer->PlaceNext() : i % balancer->rotations();
    }
  }
  return writers;
}

}  // namespace shardkeep
