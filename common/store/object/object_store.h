// The CheckpointStore of any object store that has conditional writes.
#ifndef SHARDKEEP_COMMON_STORE_OBJECT_OBJECT_STORE_H_
#define SHARDKEEP_COMMON_STORE_OBJECT_OBJECT_STORE_H_

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/store/checkpoint_store.h"
#include "common/store/object/objects.h"

namespace shardkeep {

// If `roots` is given, the store refuses every request for a path outside those clean paths.
std::unique_ptr<CheckpointStore> OpenObjectStore(std::unique_ptr<Objects> objects,
                                                 std::optional<std::vector<std::string>> roots);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_STORE_OBJECT_OBJECT_STORE_H_
