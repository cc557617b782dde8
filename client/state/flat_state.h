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
    // The memory of each box of the row's slot.
    std::vector<View> views;
    // For a save, the encoded value if the leaf is a value.
    std::string value;
    // For a save, a copy of Tensor::steady.
    bool steady = false;
    // For a load, the node that receives the value if the leaf is a value.
    State* target = nullptr;
  };
  struct Part {
    v1::Table table;
    // The boxes of each slot, sorted and without empty boxes. A value has one box of no dimensions.
    std::vector<std::vector<Box>> boxes;
    std::vector<Row> rows;
  };

  std::vector<Part> parts;
  // The distinct streams on which the views' memory is used.
  std::vector<DeviceStream> streams;
  std::vector<std::shared_ptr<void>> owners;
};

// These functions validate and flatten a state tree. An error names the leaf that is wrong. The
// result of FlattenForSave points only into the tensors' memory, and not into `state`. The result
// of FlattenForLoad also points into `target`.
absl::StatusOr<FlatState> FlattenForSave(const State& state);
absl::StatusOr<FlatState> FlattenForLoad(State& target);

// Encodes the rank's local plan. If the caller already has the encodings of the state's tables, it
// may pass them as `tables`.
std::shared_ptr<const EncodedPlan> EncodePlan(
    const FlatState& state, std::vector<std::shared_ptr<const EncodedPlan::Table>> tables = {},
    const v1::Peer* peer = nullptr);

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_STATE_FLAT_STATE_H_
