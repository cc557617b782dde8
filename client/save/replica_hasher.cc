#include "client/save/replica_hasher.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <deque>

#include "absl/container/flat_hash_map.h"
#include "common/base/status.h"
#include "common/format/boxes.h"
#include "common/format/checksum.h"
#include "common/format/shard_file.h"
#include "common/geometry/box.h"

namespace shardkeep {
namespace {

// A box is hashed in pieces whose sizes do not depend on a rank's own buffers or strides.
constexpr int64_t kWholePieceBytes = kBlockBytes;
constexpr int64_t kSampleBytes = 4 << 10;
constexpr int64_t kBytesPerSample = 4 << 20;
constexpr int64_t kFewestSamples = 4;
constexpr int64_t kMostSamples = 64;

uint64_t HashPair(uint64_t a, uint64_t b) {
  const std::array<uint64_t, 2> pair = {a, b};
  return Hash64({reinterpret_cast<const char*>(pair.data()), sizeof(pair)});
}

struct Replica {
  const v1::Leaf* leaf = nullptr;
  const Box* box = nullptr;
  int64_t weight = 0;
  // Null for a value, whose hash is computed at once.
  const View* view = nullptr;
  // The sum of the hashes of the replica's pieces. Any thread may add to it.
  std::atomic<uint64_t> hash = 0;
};

// A range of a replica's elements, in row-major order.
struct ReplicaPiece {
  Replica* replica;
  int64_t begin, end;

  size_t bytes() const { return (end - begin) * replica->view->element_bytes; }
};

// Iterates over the pieces of all replicas.
class PieceCursor {
 public:
  PieceCursor(std::deque<Replica>& replicas, std::optional<uint64_t> sample_seed)
      : next_(replicas.begin()), end_(replicas.end()), sample_seed_(sample_seed) {}

  // Returns the current piece, or nothing at the end.
  std::optional<ReplicaPiece> Peek() {
    while (next_ != end_ && next_->view == nullptr) ++next_;
    if (next_ == end_) return std::nullopt;
    const int64_t element_bytes = next_->view->element_bytes;
    const int64_t elements = Volume(next_->view->sizes);
    const int64_t bytes = elements * element_bytes;
    const bool samples = sample_seed_ && bytes > kWholePieceBytes;
    const int64_t length = (samples ? kSampleBytes : kWholePieceBytes) / element_bytes;
    const int64_t blocks = (elements + length - 1) / length;
    count_ = samples ? std::clamp(bytes / kBytesPerSample, kFewestSamples, kMostSamples) : blocks;
    int64_t block = index_;
    if (samples && index_ > 0) {
      // Take one block from each of `count_` equal stretches.
      const int64_t stretch = blocks / count_;
      block = index_ * stretch + static_cast<int64_t>(HashPair(*sample_seed_, index_) % stretch);
    }
    const int64_t begin = samples && index_ + 1 == count_ ? elements - length : block * length;
    return ReplicaPiece{&*next_, begin, std::min(begin + length, elements)};
  }

  // Moves to the next piece. Call it only after a Peek that returned a piece.
  void Advance() {
    if (++index_ < count_) return;
    index_ = 0;
    ++next_;
  }

 private:
  std::deque<Replica>::iterator next_;
  const std::deque<Replica>::iterator end_;
  const std::optional<uint64_t> sample_seed_;
  int64_t index_ = 0;
  int64_t count_ = 0;
};

absl::Status ListReplicas(const FlatState& state, const v1::SavePlan& plan,
                          const std::vector<std::vector<BoundRow>>& bound,
                          std::deque<Replica>& replicas) {
  absl::flat_hash_map<uint32_t, const v1::SavePlan::Comparison*> of_family;
  for (const auto* comparisons : {&plan.comparisons(), &plan.large_comparisons()}) {
    for (const auto& comparison : *comparisons) of_family[comparison.family()] = &comparison;
  }
  for (size_t p = 0; p < state.parts.size(); ++p) {
    const FlatState::Part& part = state.parts[p];
    for (int r = 0; r < part.table.rows_size(); ++r) {
      const auto found = of_family.find(bound[p][r].family);
      if (found == of_family.end()) continue;
      const v1::Table::Row& row = part.table.rows(r);
      const std::vector<Box>& boxes = part.boxes[row.slot()];
      if (found->second->weights_size() != std::ssize(boxes)) return PlanMisfit();
      for (int b = 0; b < std::ssize(boxes); ++b) {
        if (found->second->weights(b) == 0) continue;
        Replica& replica = replicas.emplace_back();
        replica.leaf = &row.leaf();
        replica.box = &boxes[b];
        replica.weight = found->second->weights(b);
        if (part.rows[r].views.empty()) {
          replica.hash = Hash64(part.rows[r].value);
        } else {
          replica.view = &part.rows[r].views[b];
        }
      }
    }
  }
  return absl::OkStatus();
}

absl::Status HashTogether(const std::vector<ReplicaPiece>& pieces, Lane& lane) {
  absl::Status status;
  char* next = lane.buffer();
  for (const ReplicaPiece& piece : pieces) {
    const View& view = *piece.replica->view;
    SplitRange(view.sizes, piece.begin, piece.end, [&](const Box& box, int64_t first) {
      status.Update(lane.Fetch(next + (first - piece.begin) * view.element_bytes, view.Slice(box)));
    });
    next += piece.bytes();
  }
  status.Update(lane.Wait());
  next = lane.buffer();
  for (const ReplicaPiece& piece : pieces) {
    piece.replica->hash += HashPair(piece.begin, Hash64({next, piece.bytes()}));
    next += piece.bytes();
  }
  return status;
}

}  // namespace

absl::StatusOr<ReplicaHashes> HashReplicas(Pipeline& pipeline, const FlatState& state,
                                           const v1::SavePlan& plan,
                                           const std::vector<std::vector<BoundRow>>& bound,
                                           std::optional<uint64_t> sample_seed,
                                           Progress& progress) {
  std::deque<Replica> replicas;
  SK_RETURN_IF_ERROR(ListReplicas(state, plan, bound, replicas));
  PieceCursor cursor(replicas, sample_seed);
  SK_RETURN_IF_ERROR(pipeline.Run(progress, [&]() -> Pipeline::Task {
    std::vector<ReplicaPiece> batch;
    size_t bytes = 0;
    for (auto piece = cursor.Peek(); piece; cursor.Advance(), piece = cursor.Peek()) {
      // A chunk has room for any single piece, so every batch makes progress.
      if (bytes + piece->bytes() > pipeline.chunk_bytes()) break;
      bytes += batch.emplace_back(*piece).bytes();
    }
    if (batch.empty()) return nullptr;
    return [batch = std::move(batch), bytes, &progress](Lane& lane) {
      progress.done_bytes += bytes;
      return HashTogether(batch, lane);
    };
  }));
  ReplicaHashes hashes;
  for (const Replica& replica : replicas)
    hashes.Add(*replica.leaf, *replica.box, replica.hash, replica.weight);
  return hashes;
}

}  // namespace shardkeep
