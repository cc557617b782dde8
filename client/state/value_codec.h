// Encodes values to the bytes that shard files hold, and decodes them again.
#ifndef SHARDKEEP_CLIENT_STATE_VALUE_CODEC_H_
#define SHARDKEEP_CLIENT_STATE_VALUE_CODEC_H_

#include <string>

#include "absl/status/statusor.h"
#include "shardkeep/state.h"

namespace shardkeep {

// Encodes `value`, which must not contain a tensor. Returns ResourceExhausted if it is too large or
// too deeply nested.
absl::StatusOr<std::string> EncodeValue(const State& value);

// Decodes the result of EncodeValue. Returns DataLoss if `bytes` are not a valid value.
absl::StatusOr<State> DecodeValue(absl::string_view bytes);

// Returns the items of a list or a tuple, or null if `state` is neither.
const std::vector<State>* ItemsOf(const State& state);

// Returns true if there is a tensor or a per-rank mark below `state`, so that `state` cannot be
// stored as one value.
bool HasOwnLeaves(const State& state);

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_STATE_VALUE_CODEC_H_
