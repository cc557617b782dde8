// Writes one object as a multipart upload.
#ifndef SHARDKEEP_COMMON_STORE_OBJECT_OBJECT_WRITER_H_
#define SHARDKEEP_COMMON_STORE_OBJECT_OBJECT_WRITER_H_

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "common/store/blob_store.h"
#include "common/store/object/objects.h"

namespace shardkeep {

// Gathers writes into parts of equal size. The thread whose write fills a part uploads that part,
// so as many parts are in flight as there are writing threads. A write that is too far ahead of the
// first unfinished part waits, which bounds the memory.
//
// The object appears only when Complete succeeds. Destroying the writer before that aborts the
// upload.
class ObjectWriter {
 public:
  static absl::StatusOr<std::unique_ptr<ObjectWriter>> Begin(Objects& objects,
                                                             const std::string& path,
                                                             uint64_t size_bytes);
  ~ObjectWriter();

  absl::Status WriteAt(uint64_t offset, absl::string_view bytes);
  // Has the server fill the whole upload from the object `from`, in place of any writes.
  absl::Status CopyFrom(const std::string& from);
  absl::Status Complete();

  const std::string& path() const { return upload_.path; }

 private:
  struct Part {
    std::unique_ptr<char[]> bytes;  // NOLINT(modernize-avoid-c-arrays): it must not be zeroed.
    uint64_t filled = 0;
  };

  ObjectWriter(Objects& objects, Upload upload, uint64_t size_bytes);

  absl::StatusOr<char*> BufferOf(size_t index);
  // Records that `size` more bytes of a part are in its buffer, and uploads the part if it is full.
  absl::Status Filled(size_t index, uint64_t size);

  Objects& objects_;
  const Upload upload_;
  const uint64_t size_bytes_;
  const uint64_t part_bytes_;
  bool completed_ = false;

  absl::Mutex mu_;
  std::map<size_t, Part> open_parts_ ABSL_GUARDED_BY(mu_);
  std::vector<Part> spare_parts_ ABSL_GUARDED_BY(mu_);
  // The tag of each part, which is empty until the part has been uploaded.
  std::vector<std::string> tags_ ABSL_GUARDED_BY(mu_);
  size_t first_unfinished_ ABSL_GUARDED_BY(mu_) = 0;
  absl::Status error_ ABSL_GUARDED_BY(mu_);
};

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_STORE_OBJECT_OBJECT_WRITER_H_
