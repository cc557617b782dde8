// Values to and from the bytes that shard files hold.
#ifndef SHARDKEEP_CLIENT_STATE_VALUE_CODEC_H_
#define SHARDKEEP_CLIENT_STATE_VALUE_CODEC_H_

#include <string>

#include "absl/status/statusor.h"
#include "shardkeep/state.h"

namespace shardkeep {

// `value` has no tensor in it. ResourceExhausted if it is too large or too deep.
absl::StatusOr<std::string> EncodeValue(const State& value);

// DataLoss if `bytes` are not a value.
absl::StatusOr<State> DecodeValue(absl::string_view bytes);

// The items of a list or a tuple, or null.
const std::vector<State>* ItemsOf(const State& state);

// True if a tensor or a per-rank mark is below `state`, so that it cannot be one value.
bool HasOwnLeaves(const State& state);

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_STATE_VALUE_CODEC_H_
