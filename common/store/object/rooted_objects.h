// Confines an object store to some folders.
#ifndef SHARDKEEP_COMMON_STORE_OBJECT_ROOTED_OBJECTS_H_
#define SHARDKEEP_COMMON_STORE_OBJECT_ROOTED_OBJECTS_H_

#include <memory>
#include <string>
#include <vector>

#include "common/store/object/objects.h"

namespace shardkeep {

// Returns PermissionDenied unless `path` is within one of `roots`.
absl::Status CheckWithinRoots(const std::string& path, const std::vector<std::string>& roots);

// Returns objects that refuse a path outside `roots` without sending a request.
std::unique_ptr<Objects> ConfineObjects(std::unique_ptr<Objects> objects,
                                        std::vector<std::string> roots);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_STORE_OBJECT_ROOTED_OBJECTS_H_
