#include "client/load/window_target.h"

#include "common/geometry/box.h"

namespace shardkeep {

State& NodeFor(State& target, const Entry& entry) {
  State* node = &target;
  for (const PathStep& step : entry.path) {
    node = &(*node)[step.key];
    node->set_per_rank(step.per_rank);
  }
  return *node;
}

void AddElements(State& target, const Entry& entry, DType dtype, int64_t begin, int64_t end,
                 char* data) {
  Tensor tensor{dtype, entry.shape};
  SplitRange(tensor.shape, begin, end, [&](const Box& box, int64_t first) {
    tensor.shards.push_back({box, data + (first - begin) * ElementBytes(dtype)});
  });
  NodeFor(target, entry).variant() = std::move(tensor);
}

}  // namespace shardkeep
