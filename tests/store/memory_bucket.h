// A bucket in memory that does the worst that objects.h allows.
#ifndef SHARDKEEP_TESTS_STORE_MEMORY_BUCKET_H_
#define SHARDKEEP_TESTS_STORE_MEMORY_BUCKET_H_

#include <deque>
#include <map>
#include <memory>
#include <string>

#include "common/store/object/objects.h"
#include "tests/store/back_end.h"

namespace shardkeep {

// A change whose request is failed by the hook still arrives, a few requests later. Versions are
// hashes of the contents, as ETags are, and pages are short.
struct MemoryBucket {
  struct Object {
    std::shared_ptr<const std::string> bytes;
    ObjectInfo info;
  };
  struct OpenUpload {
    Upload upload;
    std::map<size_t, std::string> parts = {};
  };
  struct DelayedChange {
    int64_t arrives_at;
    std::function<void()> apply;
  };

  // Returns one process's view of the bucket.
  std::unique_ptr<Objects> Connect(BackEnd::Hook hook);

  // True for a server such as MinIO, which ignores the condition of a delete, and lets a write that
  // names a version fill a missing object.
  bool is_lax = false;
  std::map<std::string, Object> objects = {};
  std::map<std::string, OpenUpload> uploads = {};
  std::deque<DelayedChange> delayed = {};
  int64_t requests = 0;
  SimulatedBackEnd::Observer observer = {};
};

}  // namespace shardkeep

#endif  // SHARDKEEP_TESTS_STORE_MEMORY_BUCKET_H_
