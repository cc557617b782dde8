#include "tests/bench/simulated_state.h"

#include <cmath>

#include "client/save/replica_hasher.h"
#include "common/base/random_id.h"
#include "common/format/boxes.h"
#include "common/format/checksum.h"
#include "common/store/posix/file_system.h"
#include "shardkeep/mesh.h"

namespace shardkeep {
namespace {

// Only tensors of up to this size are ever read, which happens when their replicas are compared.
std::array<char, 1 << 20> zeros;

// Returns the rank's box in a layout of bands of rows. Each band is cut into columns at its own
// places, which differ for each shape.
Box PatchOf(const Dims& shape, int shards, int rank) {
  const auto piece = [&](int64_t extent, int64_t index, int64_t count, int64_t seed) {
    const auto edge = [&](int64_t i) -> int64_t {
      const uint64_t noise = Hash64(absl::StrCat(shape[0], " ", seed, " ", i));
      return i * extent / count + (i % count == 0 ? 0 : noise % (extent / count));
    };
    return std::pair(edge(index), edge(index + 1) - edge(index));
  };
  const auto bands = static_cast<int>(std::sqrt(shards));
  const int band = rank % shards % bands;
  const auto [top, height] = piece(shape[0], band, bands, -1);
  const auto [left, width] =
      piece(shape[1], rank % shards / bands, (shards - band + bands - 1) / bands, band);
  return {{top, left}, {height, width}};
}

}  // namespace

SimulatedStates::SimulatedStates(Workload workload, int shards, int ranks)
    : workload_(std::move(workload)), shards_(shards), flat_(Flatten(0, true)) {
  const auto tensors_table = EncodePlan(flat_)->tables.at(0);
  for (int rank = 0; rank < ranks; ++rank) {
    Become(rank);
    plans_.push_back(EncodePlan(flat_, {tensors_table}));
    v1::Peer peer;
    peer.set_rank(rank);
    peer.set_host(absl::StrCat("10.1.", rank / 8 / 256, ".", rank / 8 % 256));
    peer.set_port(40'000 + rank % 8);
    peer.set_node(rank / 8);
    load_plans_.push_back(EncodePlan(flat_, plans_.back()->tables, &peer));
  }
  if (plans_.back()->bytes != EncodePlan(Flatten(ranks - 1, true))->bytes) {
    throw std::runtime_error("the simulated plans are not the client's");
  }
}

Box SimulatedStates::BoxOf(const Dims& shape, int rank) const {
  if (shape.empty()) return {};
  if (workload_.uneven) return PatchOf(shape, shards_, rank);
  return CutForMesh(shape, {shards_}, {Placement::Cut(0)}, rank % shards_).value();
}

FlatState SimulatedStates::Flatten(int rank, bool with_tensors) const {
  State state;
  for (size_t i = 0; with_tensors && i < workload_.shapes.size(); ++i) {
    const auto& [name, shape] = workload_.shapes[i];
    // Tensors with one address would count as tied.
    state[name] =
        Tensor::View(DType::kFloat32, shape, BoxOf(shape, rank), zeros.data() + i * sizeof(float));
  }
  if (!workload_.uneven) state["loader"][absl::StrCat("rank_", rank)] = rank;
  return FlattenForSave(state).value();
}

void SimulatedStates::Become(int rank) {
  FlatState::Part& tensors = flat_.parts[0];
  for (int slot = 0; slot < tensors.table.slots_size(); ++slot) {
    const Box box = BoxOf(ToDims(tensors.table.slots(slot).shape()), rank);
    tensors.boxes[slot].assign(Volume(box.sizes) > 0 ? 1 : 0, box);
  }
  if (!workload_.uneven) flat_.parts[1] = std::move(Flatten(rank, false).parts[0]);
}

const std::map<uint32_t, SimulatedStates::Group>& SimulatedStates::GroupsOf(
    const EncodedPlan::Table& encoded, const std::string& binding) {
  const auto [groups, is_new] = groups_.try_emplace(encoded.fingerprint + binding);
  if (!is_new) return groups->second;
  v1::Table table;
  table.ParseFromString(encoded.bytes);
  const std::vector<BoundRow> rows = UnpackBinding(binding, table.rows_size()).value();
  for (int r = 0; r < table.rows_size(); ++r) {
    const v1::Table::Slot& slot = table.slots(static_cast<int>(table.rows(r).slot()));
    Group& group = groups->second[rows[r].group.value()];
    group = {ToDims(slot.shape()), slot.kind() == v1::LEAF_KIND_VALUE, group.entries + 1};
  }
  return groups->second;
}

std::vector<v1::ShardFile> SimulatedStates::FilesOf(int rank, const v1::SavePlan& plan) {
  std::vector<const std::map<uint32_t, Group>*> parts(plan.bindings_size());
  for (int p = 0; p < plan.bindings_size(); ++p) {
    parts[p] = &GroupsOf(*plans_[rank]->tables[p], plan.bindings(p));
  }
  std::vector<v1::ShardFile> files;
  for (const v1::SavePlan::Write& write : plan.writes()) {
    const Group& group =
        (parts[0]->contains(write.group()) ? parts[0] : parts[1])->at(write.group());
    const std::vector<Box> boxes = DecodeBoxes(write.boxes(), group.shape).value();
    files.resize(std::max(files.size(), boxes.size()));
    for (size_t i = 0; i < boxes.size(); ++i) {
      const uint64_t bytes = group.entries * Volume(boxes[i].sizes) * sizeof(float);
      // Twenty bytes hold one number and its two offsets.
      group.is_value ? files[i].set_value_bytes(20)
                     : files[i].set_tensor_bytes(files[i].tensor_bytes() + bytes);
    }
  }
  for (size_t index = 0; index < files.size(); ++index) {
    files[index].set_rank(rank);
    files[index].set_index(index);
    files[index].set_header_bytes(128 * kIoAlignment);
    files[index].set_checksum(RandomNumber());
  }
  return files;
}

const v1::Replicas& SimulatedStates::ReplicasOf(int rank, const v1::SavePlan& plan) {
  // Ranks with the same weights for the same boxes have the same sums.
  std::string key = absl::StrCat(ranks() > shards_ ? rank % shards_ : 0, ":");
  for (const auto& comparison : plan.comparisons()) comparison.AppendToString(&key);
  const auto [replicas, is_new] = replicas_.try_emplace(key);
  if (!is_new) return replicas->second;
  const FlatState flat = Flatten(rank, true);
  std::vector<std::vector<BoundRow>> bound(flat.parts.size());
  for (int p = 0; p < plan.bindings_size(); ++p) {
    bound[p] = UnpackBinding(plan.bindings(p), flat.parts[p].rows.size()).value();
  }
  // Leave out the large tensors, which have no memory here. Their hashes would only be added to the
  // same few sums.
  v1::SavePlan small = plan;
  small.clear_large_comparisons();
  Progress progress;
  return replicas->second = HashReplicas(*pipeline_, flat, small, bound, std::nullopt, progress)
                                .value()
                                .Summarize(0, ranks());
}

}  // namespace shardkeep
