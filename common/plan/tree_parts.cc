#include "common/plan/tree_parts.h"

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "common/base/interner.h"
#include "common/format/boxes.h"
#include "common/format/leaf.h"
#include "common/format/packed.h"
#include "common/format/rank_ranges.h"
#include "common/geometry/box.h"
#include "shardkeep/v1/plan.pb.h"

namespace shardkeep {
namespace {

constexpr size_t kMaxPartsForName = 64;
// The most memory for the lists of each rank's parts and the names that parts share.
constexpr size_t kMaxCutBytes = 256 << 20;

std::string NameOf(const v1::Entry& entry) { return FlatKey(entry.leaf()) + "."; }

// Copies the entries at `positions`, with the groups and layouts that they use.
v1::TreePart CopyEntries(const v1::Structure& whole, const std::vector<uint32_t>& positions) {
  v1::TreePart part;
  v1::Structure& structure = *part.mutable_structure();
  structure.set_world_size(whole.world_size());
  Interner<uint32_t> groups;
  uint32_t before = 0;
  for (const uint32_t position : positions) {
    part.add_position_steps(position - std::exchange(before, position));
    v1::Entry& entry = *structure.add_entries() = whole.entries(static_cast<int>(position));
    if (structure.holders().empty()) {
      *structure.add_holders() = whole.holders(static_cast<int>(entry.holders()));
    }
    const auto [id, is_new] = groups.Intern(entry.group());
    if (is_new) {
      v1::Group& group = *structure.add_groups() = whole.groups(static_cast<int>(entry.group()));
      *structure.add_layouts() = whole.layouts(static_cast<int>(group.layout()));
      group.set_layout(id);
    }
    entry.set_group(id);
    entry.clear_holders();
  }
  return part;
}

// Fills `part.shared_names` with the names above the part's entries under which other parts have
// entries too. Returns the total size of those names, and stops once it exceeds kMaxCutBytes.
size_t ListSharedNames(const NameIndex& all, const NameIndex& large, v1::TreePart& part) {
  std::vector<NameIndex::Item> items;
  for (const v1::Entry& entry : part.structure().entries()) items.push_back({NameOf(entry), 0});
  const NameIndex own(std::move(items));
  absl::flat_hash_map<absl::string_view, bool> is_shared;
  size_t bytes = 0;
  for (const auto& [leaf, unused] : own.Under("")) {
    for (size_t length = 0; bytes <= kMaxCutBytes; length = leaf.find('.', length) + 1) {
      const absl::string_view name(leaf.data(), length);
      const auto [known, is_new] = is_shared.try_emplace(name, false);
      if (const size_t count = is_new ? all.Under(name).size() : 0;
          is_new && count > own.Under(name).size()) {
        known->second = true;
        v1::TreePart::SharedName& shared = *part.add_shared_names();
        shared.set_name(std::string(name));
        shared.set_entry_count(count);
        shared.set_has_large(!large.Under(name).empty());
        bytes += name.size();
      }
      if (!known->second || length == leaf.size()) break;
    }
  }
  return bytes;
}

}  // namespace

TreeParts::TreeParts(const v1::Manifest& tree) {
  auto whole = std::make_shared<v1::StepReply>();
  whole->mutable_opened()->set_tree(Pack(tree));
  whole_ = std::move(whole);
  if (tree.structure().holders_size() < 2) return;
  if (!Cut(tree.structure())) {
    packed_parts_.clear();
    parts_of_rank_.clear();
    names_.reset();
    return;
  }
  v1::Manifest head;
  *head.mutable_commit() = tree.commit();
  head.mutable_structure()->set_world_size(tree.structure().world_size());
  head_ = Pack(head);
}

bool TreeParts::Cut(const v1::Structure& structure) {
  std::vector<std::vector<uint32_t>> positions(structure.holders_size());
  std::vector<NameIndex::Item> all, large;
  for (int e = 0; e < structure.entries_size(); ++e) {
    const v1::Entry& entry = structure.entries(e);
    const v1::Group& group = structure.groups(static_cast<int>(entry.group()));
    const v1::Layout& layout = structure.layouts(static_cast<int>(group.layout()));
    positions[entry.holders()].push_back(e);
    all.push_back({NameOf(entry), entry.holders()});
    if (Volume(ToDims(layout.shape())) > 1) large.push_back(all.back());
  }
  names_.emplace(std::move(all));
  const NameIndex large_names(std::move(large));
  parts_of_rank_.resize(structure.world_size());
  size_t bytes = 0;
  for (uint32_t number = 0; number < positions.size() && bytes <= kMaxCutBytes; ++number) {
    v1::TreePart part = CopyEntries(structure, positions[number]);
    part.set_number(number);
    bytes += ListSharedNames(*names_, large_names, part);
    packed_parts_.push_back(Pack(part));
    for (const int rank : Expand(structure.holders(static_cast<int>(number)))) {
      parts_of_rank_[rank].push_back(number);
      bytes += sizeof number;
    }
  }
  return bytes <= kMaxCutBytes && !parts_of_rank_.empty();
}

std::optional<std::vector<uint32_t>> TreeParts::PartsUnder(absl::string_view name) const {
  if (name.empty()) return std::nullopt;
  absl::flat_hash_set<uint32_t> parts;
  for (const NameIndex::Item& item : names_->Under(name)) {
    parts.insert(item.value);
    if (parts.size() > kMaxPartsForName) return std::nullopt;
  }
  return std::vector<uint32_t>(parts.begin(), parts.end());
}

std::shared_ptr<const v1::StepReply> TreeParts::Answer(const v1::StepRequest::Open& request,
                                                       uint32_t rank) const {
  if (!request.in_parts() || !names_) return whole_;
  // A rank number that the saving job did not have gets another rank's parts, as a guess at what it
  // wants.
  const std::optional<std::vector<uint32_t>> parts =
      request.has_name() ? PartsUnder(request.name())
                         : parts_of_rank_[rank % parts_of_rank_.size()];
  if (!parts || parts->size() == packed_parts_.size()) return whole_;
  auto reply = std::make_shared<v1::StepReply>();
  v1::StepReply::Opened& opened = *reply->mutable_opened();
  opened.set_tree(head_);
  opened.set_in_parts(true);
  for (const uint32_t part : *parts) opened.add_parts(packed_parts_[part]);
  return reply;
}

}  // namespace shardkeep
