#include "client/load/saved_tree.h"

#include <algorithm>

#include "client/inspect/describe.h"
#include "common/base/status.h"
#include "common/format/checkpoint.h"
#include "common/format/packed.h"
#include "common/geometry/box.h"
#include "common/plan/binding.h"
#include "common/plan/dotted_matches.h"
#include "shardkeep/v1/plan.pb.h"

namespace shardkeep {
namespace {

// After this many fetches, a rank asks for all the rest of the tree, so that it makes few calls.
constexpr size_t kMaxFetchesByName = 16;

void AppendKey(const Key& key, std::string& name) {
  std::visit([&](const auto& text_or_number) { absl::StrAppend(&name, text_or_number, "."); }, key);
}

}  // namespace

SavedTree::SavedTree(Metadata whole, int rank) : info_(whole.info), rank_(rank) {
  AddEntries(std::move(whole), {});
}

absl::StatusOr<SavedTree> SavedTree::Open(const v1::StepReply::Opened& first, int rank,
                                          Fetch fetch) {
  v1::Manifest head;
  SK_RETURN_IF_ERROR(Unpack(first.tree(), head));
  SK_RETURN_IF_ERROR(CheckTree(head.structure()));
  SavedTree tree(Describe("", head), rank);
  tree.fetch_ = std::move(fetch);
  tree.whole_ = !first.in_parts();
  if (first.in_parts()) SK_RETURN_IF_ERROR(tree.Add(first));
  return tree;
}

absl::Status SavedTree::Add(const v1::StepReply::Opened& opened) {
  v1::Manifest manifest;
  SK_RETURN_IF_ERROR(Unpack(opened.tree(), manifest));
  // A coordinator that has restarted has opened the path again, and may have found another
  // checkpoint there.
  if (manifest.commit().id() != info_.id) {
    return absl::UnavailableError("the checkpoint was replaced during the load");
  }
  if (!opened.in_parts()) {
    SK_RETURN_IF_ERROR(CheckTree(manifest.structure()));
    AddEntries(Describe("", manifest), {});
    whole_ = true;
  }
  for (const std::string& packed : opened.parts()) {
    v1::TreePart part;
    SK_RETURN_IF_ERROR(Unpack(packed, part));
    SK_RETURN_IF_ERROR(CheckTree(part.structure()));
    if (part.position_steps_size() != part.structure().entries_size()) return PlanMisfit();
    manifest.mutable_structure()->Swap(part.mutable_structure());
    AddEntries(Describe("", manifest), part.position_steps());
    for (const v1::TreePart::SharedName& shared : part.shared_names()) {
      shared_names_[shared.name()] = {shared.entry_count(), shared.has_large()};
    }
  }
  return absl::OkStatus();
}

void SavedTree::AddEntries(Metadata metadata, absl::Span<const uint32_t> position_steps) {
  const Metadata& kept = parts_.emplace_back(std::move(metadata));
  entries_.reserve(entries_.size() + kept.entries.size());
  child_by_key_.reserve(child_by_key_.size() + kept.entries.size());
  uint32_t position = 0;
  for (uint32_t e = 0; e < kept.entries.size(); ++e) {
    position = position_steps.empty() ? e : position + position_steps[e];
    if (!entries_.contains(position)) AddEntry(kept, kept.entries[e], position);
  }
  names_.reset();
}

void SavedTree::AddEntry(const Metadata& metadata, const Entry& entry, uint32_t position) {
  const bool own = metadata.HeldBy(entry, rank_);
  const bool hidden = entry.per_rank && !own;
  const bool large = entry.kind == Entry::Kind::kTensor && Volume(entry.shape) > 1;
  Id id = kRoot;
  for (const PathStep& step : entry.path) {
    FullNode& parent = nodes_[id];
    // An empty mapping gives way to the keys that other ranks have in it.
    parent.leaf = nullptr;
    parent.container = step.container;
    parent.container_tag = step.container_tag;
    const auto [known, is_new] = child_by_key_.try_emplace({id, step.key}, nodes_.size());
    if (is_new) {
      parent.children.push_back(known->second);
      nodes_.push_back({{id, step.key}});
    }
    FullNode& node = nodes_[id = known->second];
    // Prefer this rank's own entries. Another rank's entry may come earlier, and the order must not
    // depend on whether that entry has been fetched.
    if (own && !node.own) node.position = position;
    if (own || !node.own) node.position = std::min(node.position, position);
    node.per_rank |= step.per_rank;
    node.under_mark = parent.under_mark || node.per_rank;
    if (step.per_rank && !own) break;
    node.own |= own;
    node.large |= large;
  }
  FullNode& end = nodes_[id];
  if (!hidden && end.children.empty()) end.leaf = &entry;
  end.holders.push_back(&metadata.holders.at(entry.holders));
  entries_[position] = {&entry, id};
}

std::string SavedTree::NameOf(Id id) const {
  if (id == kRoot) return "";
  std::string name = NameOf(nodes_.at(id).parent);
  AppendKey(nodes_[id].key, name);
  return name;
}

const NameIndex& SavedTree::Names() {
  if (names_) return *names_;
  std::vector<NameIndex::Item> items;
  items.reserve(entries_.size());
  for (const auto& [position, added] : entries_) {
    std::string& name = items.emplace_back(NameIndex::Item{"", position}).name;
    for (const PathStep& step : added.first->path) AppendKey(step.key, name);
  }
  return names_.emplace(std::move(items));
}

std::optional<absl::string_view> SavedTree::NameToFetch(absl::string_view name) {
  if (whole_) return std::nullopt;
  // Walk down from the root for as long as other parts may have entries under the name.
  for (size_t length = 0;; length = name.find('.', length) + 1) {
    const absl::string_view above = name.substr(0, length);
    if (fetched_names_.contains(above)) return std::nullopt;
    const size_t known = Names().Under(above).size();
    // Fetch the highest unknown name. One answer then serves all keys of, for example, a layer of
    // which this rank saved nothing.
    if (known == 0) return above;
    const auto shared = shared_names_.find(above);
    if (shared == shared_names_.end() || shared->second.entry_count == known) return std::nullopt;
    if (length == name.size()) return name;
  }
}

absl::Status SavedTree::Complete(const std::string& name) {
  const std::optional<absl::string_view> lacking = NameToFetch(name);
  if (!lacking) return absl::OkStatus();
  const std::string wanted(fetched_names_.size() < kMaxFetchesByName ? *lacking : "");
  SK_RETURN_IF_ERROR(fetch_error_);
  const absl::StatusOr<v1::StepReply::Opened> opened = fetch_(wanted);
  fetch_error_ = opened.ok() ? Add(*opened) : opened.status();
  SK_RETURN_IF_ERROR(fetch_error_);
  fetched_names_.insert(wanted);
  return absl::OkStatus();
}

absl::Status SavedTree::Complete(Id id) {
  // Everything that this rank saved came with the first answer, and nothing else is visible under a
  // per-rank node.
  if (whole_ || nodes_.at(id).under_mark) return absl::OkStatus();
  const std::string name = NameOf(id);
  return id == kRoot || shared_names_.contains(name) ? Complete(name) : absl::OkStatus();
}

absl::StatusOr<std::optional<SavedTree::Id>> SavedTree::Child(Id id, const Key& key) {
  auto child = child_by_key_.find({id, key});
  if (child == child_by_key_.end() && !whole_ && !nodes_.at(id).under_mark) {
    std::string name = NameOf(id);
    AppendKey(key, name);
    SK_RETURN_IF_ERROR(Complete(name));
    child = child_by_key_.find({id, key});
  }
  if (child == child_by_key_.end()) return std::nullopt;
  return child->second;
}

absl::StatusOr<std::vector<SavedTree::Id>> SavedTree::Children(Id id) {
  SK_RETURN_IF_ERROR(Complete(id));
  std::vector<Id> children = nodes_.at(id).children;
  Sort(children);
  return children;
}

absl::StatusOr<bool> SavedTree::HasChildren(Id id) {
  if (nodes_.at(id).children.empty()) SK_RETURN_IF_ERROR(Complete(id));
  return !nodes_[id].children.empty();
}

absl::StatusOr<std::vector<SavedTree::Id>> SavedTree::OwnChildren(Id id) {
  const bool own = nodes_.at(id).own;
  if (!own) SK_RETURN_IF_ERROR(Complete(id));
  const Ranks everyone = own ? Ranks() : RanksOf(id);
  std::vector<Id> children = nodes_[id].children;
  std::erase_if(children, [&](Id child) {
    return own ? !nodes_[child].own : nodes_[child].per_rank || RanksOf(child) != everyone;
  });
  Sort(children);
  return children;
}

absl::StatusOr<std::vector<SavedTree::Id>> SavedTree::Under(const std::string& name) {
  if (!name.empty() && name.back() != '.') return Invalid("a name must end with a dot");
  SK_RETURN_IF_ERROR(Complete(name));
  std::vector<uint32_t> positions;
  for (const NameIndex::Item& item : Names().Under(name)) positions.push_back(item.value);
  std::sort(positions.begin(), positions.end());
  std::vector<Id> ends;
  absl::flat_hash_set<Id> seen;
  for (const uint32_t position : positions) {
    if (const Id end = entries_.at(position).second; seen.insert(end).second) ends.push_back(end);
  }
  return ends;
}

absl::StatusOr<std::optional<SavedTree::Id>> SavedTree::MatchDotted(const std::string& name) {
  const auto is_subclass = [&](Id id) {
    return nodes_[id].container_tag.starts_with(kSubclassTagPrefix);
  };
  SK_ASSIGN_OR_RETURN(const std::vector<Id> ends, Under(name));
  // The tree does not know the target's other leaves, so no saved leaf counts as taken here.
  DottedMatches matches;
  for (const Id end : ends) {
    // The inner tensors of a subclass lie two levels below it.
    const Id above = nodes_[nodes_[end].parent].parent;
    const Id leaf = is_subclass(above) ? above : end;
    matches.Add(NameOf(leaf), leaf);
  }
  const std::optional<Id> match = matches.Find(name);
  if (!match) return std::nullopt;
  const FullNode& node = nodes_[*match];
  if (node.under_mark && !node.own) return std::nullopt;
  const bool has_data = node.leaf != nullptr && node.leaf->kind != Entry::Kind::kEmptyMapping;
  return has_data || is_subclass(*match) ? match : std::nullopt;
}

void SavedTree::Sort(std::vector<Id>& ids) const {
  std::sort(ids.begin(), ids.end(), [&](Id a, Id b) {
    return std::pair(nodes_.at(a).position, a) < std::pair(nodes_.at(b).position, b);
  });
}

absl::StatusOr<bool> SavedTree::IsLarge(Id id) {
  if (!whole_ && !nodes_.at(id).large) {
    const auto shared = shared_names_.find(NameOf(id));
    if (shared != shared_names_.end() && shared->second.has_large) SK_RETURN_IF_ERROR(Complete(id));
  }
  return nodes_.at(id).large;
}

absl::StatusOr<bool> SavedTree::IsShared(Id id) {
  SK_RETURN_IF_ERROR(Complete(id));
  const FullNode& node = nodes_.at(id);
  const auto is_marked = [&](Id child) { return nodes_[child].per_rank; };
  if (node.under_mark || std::any_of(node.children.begin(), node.children.end(), is_marked)) {
    return false;
  }
  return RanksOf(id) != Ranks{{rank_, rank_}};
}

SavedTree::Ranks SavedTree::RanksOf(Id id) const {
  absl::flat_hash_set<const std::vector<RankRange>*> sets;
  for (std::vector<Id> left = {id}; !left.empty();) {
    const FullNode& node = nodes_[left.back()];
    left.pop_back();
    sets.insert(node.holders.begin(), node.holders.end());
    left.insert(left.end(), node.children.begin(), node.children.end());
  }
  Ranks ranges;
  for (const std::vector<RankRange>* set : sets) {
    for (const auto [first, last] : *set) ranges.emplace_back(first, last);
  }
  std::sort(ranges.begin(), ranges.end());
  Ranks merged;
  for (const auto& [first, last] : ranges) {
    if (merged.empty() || first - 1 > merged.back().second) merged.emplace_back(first, last);
    merged.back().second = std::max(merged.back().second, last);
  }
  return merged;
}

}  // namespace shardkeep
