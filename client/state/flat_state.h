// A state tree as the protocol and the data path need it: tables, boxes and views of memory.
#ifndef SHARDKEEP_CLIENT_STATE_FLAT_STATE_H_
#define SHARDKEEP_CLIENT_STATE_FLAT_STATE_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/device/view.h"
#include "shardkeep/state.h"
#include "shardkeep/v1/plan.pb.h"

namespace shardkeep {

// A rank's local plan, ready to send.
struct EncodedPlan {
  struct Table {
    std::string bytes;
    std::string fingerprint;
  };
  std::string bytes;
  std::string fingerprint;
  std::vector<std::shared_ptr<const Table>> tables;
};

struct FlatState {
  struct Row {
    // One for each box of the row's slot.
    std::vector<View> views;
    // Saves: a value's encoding.
    std::string value;
    // Saves: Tensor::steady.
    bool steady = false;
    // Loads: where a value goes.
    State* target = nullptr;
  };
  struct Part {
    v1::Table table;
    // By slot: sorted, and none empty. A value has one box of no dimensions.
    std::vector<std::vector<Box>> boxes;
    std::vector<Row> rows;
  };

  std::vector<Part> parts;
  // Each stream that a view's memory is used on, once.
  std::vector<DeviceStream> streams;
  std::vector<std::shared_ptr<void>> owners;
};

// The result of a save does not point into `state`, only into its tensors' memory.
// An error names the leaf that is wrong.
absl::StatusOr<FlatState> FlattenForSave(const State& state);
absl::StatusOr<FlatState> FlattenForLoad(State& target);

// `tables` may give the encodings of the state's tables, where the caller has them already.
std::shared_ptr<const EncodedPlan> EncodePlan(
    const FlatState& state, std::vector<std::shared_ptr<const EncodedPlan::Table>> tables = {});

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_STATE_FLAT_STATE_H_
