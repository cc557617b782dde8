// Builds the target for loading a few entries, or a part of one, into a buffer of bounded size.
#ifndef SHARDKEEP_CLIENT_LOAD_WINDOW_TARGET_H_
#define SHARDKEEP_CLIENT_LOAD_WINDOW_TARGET_H_

#include "shardkeep/metadata.h"
#include "shardkeep/state.h"

namespace shardkeep {

// Returns the node of `target` at the path of `entry`, creating it if necessary. A new node is
// None, and a load puts a value there.
State& NodeFor(State& target, const Entry& entry);

// Adds the elements `begin` to `end` of a tensor, counted in row-major order, to `target`. A load
// writes them to `data`, back to back, as `dtype`.
void AddElements(State& target, const Entry& entry, DType dtype, int64_t begin, int64_t end,
                 char* data);

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_LOAD_WINDOW_TARGET_H_
