// A rank's local plan, as the planners read it.
#ifndef SHARDKEEP_COMMON_PLAN_LOCAL_PLAN_H_
#define SHARDKEEP_COMMON_PLAN_LOCAL_PLAN_H_

#include <optional>
#include <string>
#include <vector>

#include "common/format/boxes.h"
#include "shardkeep/v1/plan.pb.h"

namespace shardkeep {

// A compact copy of a v1::LocalPlan. The planners visit one slot of every rank, and then the next
// slot. In a v1::LocalPlan each visit would follow three pointers to separate allocations. Here the
// numbers of all the slots of a part are contiguous.
struct LocalPlan {
  class Part {
   public:
    explicit Part(const v1::LocalPlan::Part& part);

    // Returns the fingerprint of the part's table.
    const std::string& table() const { return table_; }
    uint32_t slot_count() const { return slots_.size(); }
    // Returns the rank's boxes for `slot`. They have not been validated against the table.
    BoxNumbers boxes(uint32_t slot) const {
      const uint32_t begin = slot == 0 ? 0 : slots_[slot - 1].sizes_end;
      const auto [count, offsets_end, sizes_end] = slots_[slot];
      return {count,
              {numbers_.data() + begin, offsets_end - begin},
              {numbers_.data() + offsets_end, sizes_end - offsets_end}};
    }

   private:
    // Where one slot's numbers end in `numbers_`. Its offsets start where the previous slot's sizes
    // end.
    struct Slot {
      uint32_t count, offsets_end, sizes_end;
    };

    std::string table_;
    std::vector<Slot> slots_;
    std::vector<int64_t> numbers_;
  };

  explicit LocalPlan(v1::LocalPlan&& plan);

  std::vector<Part> parts;
  v1::Contribution contribution;
  std::optional<v1::Peer> peer;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_PLAN_LOCAL_PLAN_H_
