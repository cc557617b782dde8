#include "client/save/replica_hasher.h"

#include "absl/container/flat_hash_map.h"
#include "common/base/status.h"
#include "common/format/boxes.h"
#include "common/format/checksum.h"

namespace shardkeep {
namespace {

struct Replica {
  const v1::Leaf* leaf;
  const Box* box;
  int64_t weight;
  // Null for a value, whose hash is known at once.
  const View* view = nullptr;
  uint64_t hash = 0;

  size_t fetched_bytes() const {
    return view != nullptr ? Volume(view->sizes) * view->element_bytes : 0;
  }
};

absl::StatusOr<std::vector<Replica>> ListReplicas(const FlatState& state, const v1::SavePlan& plan,
                                                  const std::vector<std::vector<BoundRow>>& bound) {
  absl::flat_hash_map<uint32_t, const v1::SavePlan::Comparison*> of_family;
  for (const auto& comparison : plan.comparisons()) of_family[comparison.family()] = &comparison;
  std::vector<Replica> replicas;
  for (size_t p = 0; p < state.parts.size(); ++p) {
    const FlatState::Part& part = state.parts[p];
    for (int r = 0; r < part.table.rows_size(); ++r) {
      const auto found = of_family.find(bound[p][r].family);
      if (found == of_family.end()) continue;
      const v1::Table::Row& row = part.table.rows(r);
      const std::vector<Box>& boxes = part.boxes[row.slot()];
      if (found->second->weights_size() != std::ssize(boxes)) return PlanMisfit();
      for (int b = 0; b < std::ssize(boxes); ++b) {
        Replica replica{&row.leaf(), &boxes[b], found->second->weights(b)};
        if (part.rows[r].views.empty()) {
          replica.hash = Hash64(part.rows[r].value);
        } else {
          replica.view = &part.rows[r].views[b];
        }
        if (replica.weight != 0) replicas.push_back(replica);
      }
    }
  }
  return replicas;
}

absl::Status HashTogether(absl::Span<Replica> replicas, Lane& lane) {
  char* next = lane.buffer();
  for (const Replica& replica : replicas) {
    if (replica.view != nullptr) SK_RETURN_IF_ERROR(lane.Fetch(next, *replica.view));
    next += replica.fetched_bytes();
  }
  SK_RETURN_IF_ERROR(lane.Wait());
  next = lane.buffer();
  for (Replica& replica : replicas) {
    if (replica.view != nullptr) replica.hash = Hash64({next, replica.fetched_bytes()});
    next += replica.fetched_bytes();
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<ReplicaHashes> HashReplicas(Pipeline& pipeline, const FlatState& state,
                                           const v1::SavePlan& plan,
                                           const std::vector<std::vector<BoundRow>>& bound,
                                           Progress& progress) {
  SK_ASSIGN_OR_RETURN(std::vector<Replica> replicas, ListReplicas(state, plan, bound));
  size_t next = 0;
  SK_RETURN_IF_ERROR(pipeline.Run(progress, [&]() -> Pipeline::Task {
    if (next == replicas.size()) return nullptr;
    const size_t first = next;
    for (size_t bytes = 0; next < replicas.size(); ++next) {
      bytes += replicas[next].fetched_bytes();
      if (bytes > pipeline.chunk_bytes()) break;
    }
    if (next == first) return [](Lane&) { return PlanMisfit(); };
    return [batch = absl::MakeSpan(replicas).subspan(first, next - first)](Lane& lane) {
      return HashTogether(batch, lane);
    };
  }));
  ReplicaHashes hashes;
  for (const Replica& replica : replicas)
    hashes.Add(*replica.leaf, *replica.box, replica.hash, replica.weight);
  return hashes;
}

}  // namespace shardkeep
