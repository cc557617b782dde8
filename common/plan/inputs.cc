#include "common/plan/inputs.h"

#include <algorithm>

#include "common/base/interner.h"
#include "common/base/limits.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/format/boxes.h"
#include "common/format/checksum.h"
#include "common/format/leaf.h"
#include "common/format/parsed_size.h"

namespace shardkeep {
namespace {

absl::Status Check(const v1::Table& table) {
  SK_RETURN_IF_ERROR(CheckLimit(table.rows_size(), kMaxLeaves, "tensors and values"));
  std::vector<bool> used(table.slots_size());
  for (const v1::Table::Row& row : table.rows()) {
    SK_RETURN_IF_ERROR(CheckLeaf(row.leaf()));
    if (row.slot() >= used.size()) return Invalid(Quoted(FlatKey(row.leaf())), " has no slot");
    if (used[row.slot()]) continue;
    used[row.slot()] = true;
    const v1::Table::Slot& slot = table.slots(static_cast<int>(row.slot()));
    SK_RETURN_IF_ERROR(Annotate(CheckLeafType(slot.kind(), slot.dtype(), ToDims(slot.shape())),
                                Quoted(FlatKey(row.leaf()))));
  }
  if (std::find(used.begin(), used.end(), false) != used.end()) return Invalid("a slot has no row");
  return absl::OkStatus();
}

absl::Status Check(const v1::LocalPlan& plan) {
  SK_RETURN_IF_ERROR(CheckLimit(plan.parts_size(), kMaxTablesPerRank, "tables"));
  for (const v1::LocalPlan::Part& part : plan.parts()) {
    if (part.table().size() != kFingerprintBytes) return Invalid("a part names no table");
    for (const v1::Boxes& boxes : part.slots()) {
      SK_RETURN_IF_ERROR(CheckLimit(boxes.count(), kMaxBoxesPerRank, "boxes of one tensor"));
    }
  }
  return absl::OkStatus();
}

absl::Status Parse(const std::string& bytes, const ChargeMemory& charge, absl::string_view context,
                   auto& message) {
  const uint64_t weight = ParsedBytes(bytes, *message.descriptor());
  SK_RETURN_IF_ERROR(CheckLimit(weight, kMaxParsedBytes, "bytes of memory for a plan"));
  SK_RETURN_IF_ERROR(charge(weight));
  if (!message.ParseFromString(bytes)) return Invalid(context, ": it does not parse");
  return Annotate(Check(message), context);
}

template <typename Message>
std::shared_ptr<const Parsed<Message>> Share(Message message, const std::string& bytes) {
  return std::make_shared<Parsed<Message>>(
      Parsed<Message>{std::move(message), Fingerprint(bytes), bytes.size()});
}

}  // namespace

absl::StatusOr<TablePtr> ParseTable(const std::string& bytes, const ChargeMemory& charge) {
  v1::Table table;
  SK_RETURN_IF_ERROR(Parse(bytes, charge, "malformed table", table));
  return Share(std::move(table), bytes);
}

absl::StatusOr<LocalPlanPtr> ParseLocalPlan(const std::string& bytes, const ChargeMemory& charge) {
  google::protobuf::Arena arena;
  auto& plan = *google::protobuf::Arena::CreateMessage<v1::LocalPlan>(&arena);
  SK_RETURN_IF_ERROR(Parse(bytes, charge, "malformed plan", plan));
  SK_RETURN_IF_ERROR(CheckLimit(plan.peer().host().size(), kMaxNameBytes, "bytes of address"));
  return Share(LocalPlan(std::move(plan)), bytes);
}

absl::StatusOr<TableUsage> IndexTables(const PlanInputs& inputs) {
  TableUsage usage;
  Interner<absl::string_view> ids;
  for (uint32_t rank = 0; rank < inputs.plans.size(); ++rank) {
    std::vector<uint32_t>& own = usage.tables_of_rank.emplace_back();
    for (const LocalPlan::Part& part : inputs.plans[rank]->message.parts) {
      const auto [id, is_new] = ids.Intern(part.table());
      if (is_new) usage.tables.push_back({&inputs.tables.at(part.table())->message, {}});
      TableUsage::Table& table = usage.tables[id];
      if (part.slot_count() != static_cast<uint32_t>(table.table->slots_size())) {
        return Invalid("malformed plan: rank ", rank, " has boxes for ", part.slot_count(),
                       " slots of a table that has ", table.table->slots_size());
      }
      table.users.push_back({rank, &part});
      own.push_back(id);
    }
  }
  return usage;
}

absl::StatusOr<std::vector<Box>> SlotBoxes(const v1::Table& table, uint32_t slot,
                                           const TableUsage::User& user) {
  const v1::Table::Slot& type = table.slots(static_cast<int>(slot));
  const BoxNumbers encoded = user.part->boxes(slot);
  absl::StatusOr<std::vector<Box>> boxes = DecodeBoxes(encoded, ToDims(type.shape()));
  if (type.kind() != v1::LEAF_KIND_TENSOR &&
      encoded.count != (type.kind() == v1::LEAF_KIND_VALUE ? 1 : 0)) {
    boxes = Invalid("a value has one box, and an empty mapping none");
  }
  if (boxes.ok()) return boxes;
  const auto row = std::find_if(table.rows().begin(), table.rows().end(),
                                [&](const v1::Table::Row& row) { return row.slot() == slot; });
  return Annotate(boxes.status(),
                  absl::StrCat(Quoted(FlatKey(row->leaf())), " on rank ", user.rank));
}

}  // namespace shardkeep
