#include "client/state/flat_state.h"

#include <algorithm>

#include "absl/algorithm/container.h"
#include "absl/container/flat_hash_map.h"
#include "client/device/device.h"
#include "client/state/shard_view.h"
#include "client/state/value_codec.h"
#include "common/base/interner.h"
#include "common/base/limits.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/format/boxes.h"
#include "common/format/checksum.h"
#include "common/format/dtype.h"
#include "common/format/leaf.h"
#include "common/geometry/box.h"

namespace shardkeep {
namespace {

class Flattener {
 public:
  explicit Flattener(bool for_load) : for_load_(for_load) {}

  absl::StatusOr<FlatState> Run(const State& root) && {
    if (!root.is<Mapping>() && !root.is<None>())
      return Invalid("the state's root is not a mapping");
    if (root.is<Mapping>()) SK_RETURN_IF_ERROR(Enter(root));
    return std::move(flat_);
  }

 private:
  absl::Status Enter(const State& container) {
    const bool is_root = leaf_.path().empty();
    if (!IsUtf8(container.tag())) return Here(Invalid("its tag is not UTF-8"));
    SK_RETURN_IF_ERROR(Here(CheckLimit(leaf_.path_size() + 1, kMaxNesting, "levels of nesting")));
    v1::PathStep& step = *leaf_.add_path();
    step.set_container_tag(container.tag());
    if (container.is<Mapping>()) {
      for (const auto& [key, child] : container.as<Mapping>()) {
        if (const auto* name = std::get_if<std::string>(&key)) {
          step.set_name(*name);
          if (!IsUtf8(*name)) return Here(Invalid("its key is not UTF-8"));
        } else {
          step.set_number(std::get<int64_t>(key));
        }
        step.set_per_rank(child.per_rank() || (is_root && container.per_rank()));
        SK_RETURN_IF_ERROR(Visit(child));
      }
    } else {
      const std::vector<State>& items = *ItemsOf(container);
      for (uint32_t i = 0; i < items.size(); ++i) {
        container.is<List>() ? step.set_list_index(i) : step.set_tuple_index(i);
        step.set_per_rank(items[i].per_rank());
        SK_RETURN_IF_ERROR(Visit(items[i]));
      }
    }
    leaf_.mutable_path()->RemoveLast();
    return absl::OkStatus();
  }

  absl::Status Visit(const State& node) {
    const bool is_container = node.is<Mapping>() ? !node.as<Mapping>().empty() : HasOwnLeaves(node);
    if (!is_container) return Here(AddLeaf(node));
    // Each top-level container gets tables of its own. Ranks that differ in one container, such as
    // in their data loader's key, then still share the tables of the other containers.
    const bool is_section = leaf_.path_size() == 1;
    cut_ |= is_section;
    SK_RETURN_IF_ERROR(Enter(node));
    cut_ |= is_section;
    return absl::OkStatus();
  }

  absl::Status AddLeaf(const State& node) {
    const bool is_value = !node.is<Tensor>() && !node.is<Mapping>();
    leaf_.set_tag(is_value ? "" : node.tag());
    if (!IsUtf8(leaf_.tag())) return Invalid("its tag is not UTF-8");
    SK_RETURN_IF_ERROR(CheckLeaf(leaf_));
    SK_RETURN_IF_ERROR(CheckLimit(++leaf_count_, kMaxLeaves, "tensors and values"));

    v1::Table::Slot type;
    std::vector<Box> boxes;
    FlatState::Row row;
    if (node.is<Tensor>()) {
      SK_RETURN_IF_ERROR(DescribeTensor(node.as<Tensor>(), type, boxes, row));
    } else if (!is_value) {
      type.set_kind(v1::LEAF_KIND_EMPTY_MAPPING);
    } else {
      type.set_kind(v1::LEAF_KIND_VALUE);
      boxes.emplace_back();
      if (for_load_) {
        // The cast is safe, because FlattenForLoad was given a mutable tree.
        row.target = const_cast<State*>(&node);
      } else {
        SK_ASSIGN_OR_RETURN(row.value, EncodeValue(node));
      }
    }
    AddRow(std::move(type), std::move(boxes), std::move(row));
    return absl::OkStatus();
  }

  absl::Status DescribeTensor(const Tensor& tensor, v1::Table::Slot& type, std::vector<Box>& boxes,
                              FlatState::Row& row) {
    if (!IsKnown(tensor.dtype)) return Invalid("its dtype is unknown");
    const int64_t element_bytes = ElementBytes(tensor.dtype);
    SK_RETURN_IF_ERROR(CheckShape(tensor.shape, element_bytes));
    type.set_kind(v1::LEAF_KIND_TENSOR);
    type.set_dtype(std::string(DTypeName(tensor.dtype)));
    type.mutable_shape()->Add(tensor.shape.begin(), tensor.shape.end());

    row.steady = tensor.steady;
    std::vector<const Shard*> shards;
    for (const Shard& shard : tensor.shards) {
      // An empty shard may start anywhere: PyTorch puts them at or past the end.
      const Dims& sizes = shard.box.sizes;
      if (sizes.size() == tensor.shape.size() && std::count(sizes.begin(), sizes.end(), 0) > 0)
        continue;
      SK_RETURN_IF_ERROR(CheckInBounds(shard.box, tensor.shape));
      shards.push_back(&shard);
    }
    SK_RETURN_IF_ERROR(CheckLimit(shards.size(), kMaxBoxesPerRank, "boxes of one tensor"));
    std::stable_sort(shards.begin(), shards.end(),
                     [](const Shard* a, const Shard* b) { return a->box < b->box; });
    for (const Shard* shard : shards) {
      boxes.push_back(shard->box);
      SK_ASSIGN_OR_RETURN(row.views.emplace_back(), AddShard(*shard, element_bytes));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<View> AddShard(const Shard& shard, int64_t element_bytes) {
    SK_ASSIGN_OR_RETURN(View view, ViewOf(shard, element_bytes));
    if (for_load_ && RepeatsMemory(view)) {
      return Invalid("with the strides ", ToString(shard.strides),
                     ", elements share memory and cannot each be loaded");
    }
    const DeviceStream stream{view.device, shard.stream};
    if (view.device != nullptr &&
        std::find(flat_.streams.begin(), flat_.streams.end(), stream) == flat_.streams.end()) {
      SK_RETURN_IF_ERROR(view.device->SelfTest());
      flat_.streams.push_back(stream);
    }
    if (shard.owner) flat_.owners.push_back(shard.owner);
    return view;
  }

  void AddRow(v1::Table::Slot type, std::vector<Box> boxes, FlatState::Row row) {
    const bool per_rank = IsPerRank(leaf_);
    cut_ |= std::exchange(in_per_rank_, per_rank) != per_rank;
    if (std::exchange(cut_, false) && flat_.parts.size() < kMaxTablesPerRank) {
      flat_.parts.emplace_back();
      slots_ = {};
    }
    FlatState::Part& part = flat_.parts.back();
    Dims numbers = {static_cast<int64_t>(boxes.size())};
    for (const Box& box : boxes) {
      numbers.insert(numbers.end(), box.offsets.begin(), box.offsets.end());
      numbers.insert(numbers.end(), box.sizes.begin(), box.sizes.end());
    }
    const auto [slot, is_new] = slots_.Intern({type.SerializeAsString(), std::move(numbers)});
    if (is_new) {
      part.table.mutable_slots()->Add(std::move(type));
      part.boxes.push_back(std::move(boxes));
    }
    v1::Table::Row& added = *part.table.add_rows();
    *added.mutable_leaf() = leaf_;
    if (!for_load_ && !per_rank && !row.views.empty())
      NoteTie(part.table.slots(static_cast<int>(slot)), part.boxes[slot], row, added);
    added.set_slot(slot);
    part.rows.push_back(std::move(row));
  }

  // Tells the planner if an earlier tensor has the very same type, boxes and memory.
  void NoteTie(const v1::Table::Slot& type, const std::vector<Box>& boxes,
               const FlatState::Row& row, v1::Table::Row& added) {
    const auto [first, is_new] = first_at_.try_emplace(row.views[0].data, flat_.parts.size() - 1,
                                                       flat_.parts.back().rows.size());
    if (is_new) return;
    const FlatState::Part& part = flat_.parts[first->second.first];
    const v1::Table::Row& other = part.table.rows(static_cast<int>(first->second.second));
    const auto is_same_memory = [](const View& a, const View& b) {
      return a.data == b.data && a.strides == b.strides && a.device == b.device;
    };
    if (part.boxes[other.slot()] == boxes &&
        part.table.slots(static_cast<int>(other.slot())).SerializeAsString() ==
            type.SerializeAsString() &&
        absl::c_equal(part.rows[first->second.second].views, row.views, is_same_memory)) {
      *added.mutable_same_as() = other.leaf();
    }
  }

  // Names the current path in an error.
  absl::Status Here(const absl::Status& status) const {
    return status.ok() ? status : Annotate(status, Quoted(FlatKey(leaf_).substr(0, 256)));
  }

  const bool for_load_;
  FlatState flat_;
  v1::Leaf leaf_;
  size_t leaf_count_ = 0;
  // True if the next leaf starts a new table.
  bool cut_ = true;
  bool in_per_rank_ = false;
  Interner<std::pair<std::string, Dims>> slots_;
  // The part and the row of the first tensor that starts at each address.
  absl::flat_hash_map<const char*, std::pair<size_t, size_t>> first_at_;
};

}  // namespace

absl::StatusOr<FlatState> FlattenForSave(const State& state) { return Flattener(false).Run(state); }

absl::StatusOr<FlatState> FlattenForLoad(State& target) { return Flattener(true).Run(target); }

std::shared_ptr<const EncodedPlan> EncodePlan(
    const FlatState& state, std::vector<std::shared_ptr<const EncodedPlan::Table>> tables,
    const v1::Peer* peer) {
  v1::LocalPlan plan;
  if (peer != nullptr) *plan.mutable_peer() = *peer;
  for (size_t p = 0; p < state.parts.size(); ++p) {
    if (p == tables.size()) {
      auto table = std::make_shared<EncodedPlan::Table>();
      table->bytes = state.parts[p].table.SerializeAsString();
      table->fingerprint = Fingerprint(table->bytes);
      tables.push_back(std::move(table));
    }
    v1::LocalPlan::Part& added = *plan.add_parts();
    added.set_table(tables[p]->fingerprint);
    for (const std::vector<Box>& boxes : state.parts[p].boxes) {
      v1::Boxes& slot = *added.add_slots();
      for (const Box& box : boxes) AppendBox(box, slot);
    }
  }
  auto encoded = std::make_shared<EncodedPlan>();
  encoded->tables = std::move(tables);
  encoded->bytes = plan.SerializeAsString();
  encoded->fingerprint = Fingerprint(encoded->bytes);
  return encoded;
}

}  // namespace shardkeep
