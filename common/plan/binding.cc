#include "common/plan/binding.h"

#include "absl/container/flat_hash_map.h"
#include "common/base/status.h"
#include "common/format/packed.h"
#include "shardkeep/v1/plan.pb.h"

namespace shardkeep {

absl::Status PlanMisfit() {
  return absl::InternalError("the finished plan does not fit the local plan");
}

std::string PackBinding(const std::vector<BoundRow>& rows) {
  v1::Binding binding;
  absl::flat_hash_map<uint32_t, uint32_t> next;
  for (const BoundRow& row : rows) {
    if (!row.escaped_name.empty()) {
      v1::Binding::Rename& rename = *binding.add_renames();
      rename.set_row(binding.groups_size());
      rename.set_escaped_name(row.escaped_name);
    }
    const uint32_t group = row.group ? *row.group + 1 : 0;
    binding.add_groups(group);
    binding.add_families(row.family);
    const uint32_t expected = std::exchange(next[group], row.position + 1);
    binding.add_position_steps(static_cast<int32_t>(row.position - expected));
  }
  return Pack(binding);
}

absl::StatusOr<std::vector<BoundRow>> UnpackBinding(absl::string_view packed, size_t row_count) {
  v1::Binding binding;
  SK_RETURN_IF_ERROR(Unpack(packed, binding));
  if (static_cast<size_t>(binding.groups_size()) != row_count ||
      binding.position_steps_size() != binding.groups_size()) {
    return PlanMisfit();
  }
  std::vector<BoundRow> rows(row_count);
  absl::flat_hash_map<uint32_t, uint32_t> next;
  for (int i = 0; i < binding.groups_size(); ++i) {
    const uint32_t group = binding.groups(i);
    if (group > 0) rows[i].group = group - 1;
    if (i < binding.families_size()) rows[i].family = binding.families(i);
    uint32_t& expected = next[group];
    rows[i].position = expected + binding.position_steps(i);
    expected = rows[i].position + 1;
  }
  for (const v1::Binding::Rename& rename : binding.renames()) {
    if (rename.row() >= row_count) return PlanMisfit();
    rows[rename.row()].escaped_name = rename.escaped_name();
  }
  return rows;
}

}  // namespace shardkeep
