#include "client/load/allocate_target.h"

#include <map>

#include "client/inspect/selection.h"
#include "client/state/value_codec.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "shardkeep/load.h"

namespace shardkeep {
namespace {

// The tree is first built of mappings alone. At the end, the mappings that stand for complete lists
// or tuples are converted.
class TreeBuilder {
 public:
  absl::Status Add(const Entry& entry,
                   absl::FunctionRef<absl::StatusOr<Tensor>(const Entry&)> allocate) {
    State* node = &root_;
    for (const PathStep& step : entry.path) {
      if (!node->is<Mapping>()) return Clash(entry);
      node->set_tag(step.container_tag);
      if (step.container != PathStep::Container::kMapping) sequences_.emplace(node, step.container);
      const bool is_new = node->as<Mapping>().Find(step.key) == nullptr;
      if (!is_new && &step == &entry.path.back()) return Clash(entry);
      node = &(*node)[step.key];
      if (is_new) *node = Mapping();
      node->set_per_rank(step.per_rank);
    }
    node->set_tag(entry.tag);
    if (entry.kind == Entry::Kind::kValue) node->variant() = None();
    if (entry.kind == Entry::Kind::kTensor) {
      absl::StatusOr<Tensor> tensor = allocate(entry);
      if (!tensor.ok()) return Annotate(tensor.status(), Quoted(entry.name));
      node->variant() = *std::move(tensor);
    }
    return absl::OkStatus();
  }

  // Keeps the lists above an entry that is not selected as mappings. Call it after all calls of
  // Add.
  void LeaveOut(const Entry& entry) {
    const State* node = &root_;
    for (auto step = entry.path.begin(); node != nullptr && step != entry.path.end(); ++step) {
      sequences_.erase(node);
      node = node->Find(step->key);
    }
  }

  State Finish() && {
    TurnSequences(root_);
    return std::move(root_);
  }

 private:
  static absl::Status Clash(const Entry& entry) {
    return Damaged("malformed manifest: ", Quoted(entry.name), " clashes with another entry");
  }

  void TurnSequences(State& node) {
    if (!node.is<Mapping>()) return;
    auto& mapping = node.as<Mapping>();
    for (auto& [key, child] : mapping) TurnSequences(child);
    const auto sequence = sequences_.find(&node);
    if (sequence == sequences_.end() || !HasOwnLeaves(node)) return;
    for (size_t i = 0; i < mapping.size(); ++i) {
      if (mapping.Find(i) == nullptr) return;
    }
    std::vector<State> items;
    items.reserve(mapping.size());
    for (size_t i = 0; i < mapping.size(); ++i) items.push_back(std::move(mapping[i]));
    if (sequence->second == PathStep::Container::kList) {
      node.variant() = List{std::move(items)};
    } else {
      node.variant() = Tuple{std::move(items)};
    }
  }

  State root_ = Mapping();
  std::map<const State*, PathStep::Container> sequences_;
};

}  // namespace

absl::StatusOr<State> BuildTree(const Metadata& metadata, const std::vector<bool>& selected,
                                int rank,
                                absl::FunctionRef<absl::StatusOr<Tensor>(const Entry&)> allocate) {
  TreeBuilder builder;
  for (size_t i = 0; i < selected.size(); ++i) {
    const Entry& entry = metadata.entries[i];
    if (selected[i] && (!entry.per_rank || metadata.HeldBy(entry, rank))) {
      SK_RETURN_IF_ERROR(builder.Add(entry, allocate));
    }
  }
  for (size_t i = 0; i < selected.size(); ++i) {
    if (!selected[i]) builder.LeaveOut(metadata.entries[i]);
  }
  return std::move(builder).Finish();
}

absl::StatusOr<State> AllocateTarget(const Metadata& metadata, const Selection& selection) {
  SK_ASSIGN_OR_RETURN(const std::vector<bool> selected,
                      SelectEntries(metadata, selection.prefixes));
  return BuildTree(metadata, selected, selection.rank,
                   [](const Entry& entry) { return Tensor::Allocate(entry.dtype, entry.shape); });
}

}  // namespace shardkeep
