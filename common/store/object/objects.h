// The requests of an object store, on which ObjectBlobs and the commit protocol are built.
#ifndef SHARDKEEP_COMMON_STORE_OBJECT_OBJECTS_H_
#define SHARDKEEP_COMMON_STORE_OBJECT_OBJECTS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "absl/types/span.h"

namespace shardkeep {

struct ObjectInfo {
  std::string path;
  uint64_t size = 0;
  // An ETag or a generation. Two objects with equal contents may have the same version.
  std::string version = {};
  absl::Time modified_at = {};
};

// A multipart upload. Its parts cost money until it is completed or aborted.
struct Upload {
  std::string path;
  std::string id;
  absl::Time begun_at = {};
};

struct ListQuery {
  // The text with which every listed path starts.
  std::string prefix;
  // If false, the paths that have a slash after the prefix are rolled up into folders.
  bool recursive = false;
  // At most one of these is set: a path after which to start, or the `next` of the previous page.
  std::string after = {};
  std::string token = {};
};

struct ListPage {
  std::vector<ObjectInfo> objects;
  // The paths of folders, without their last slash.
  std::vector<std::string> folders;
  // Empty on the last page.
  std::string next;
};

// If this is set, a request takes effect only while the object has that version.
using Condition = std::optional<std::string>;
// The version of an object that does not exist.
inline constexpr const char* kAbsent = "";

// Thread-safe. Reads and listings see every request that has succeeded before them. A request that
// has failed may have taken effect, or may still do so at any later time. So may a second copy of a
// request that has succeeded.
class Objects {
 public:
  // As the offset of a read, this selects the end of the object.
  static constexpr uint64_t kLastBytes = UINT64_MAX;

  virtual ~Objects() = default;

  // Returns how many independent requests a caller should have in flight.
  virtual int parallel_requests() const = 0;
  // Returns a text that is equal for paths that the same server serves.
  virtual std::string ServerOf(const std::string& path) = 0;

  // Reads from `offset` into `out`, until either `out` or the object ends. `out` must not be empty.
  // Returns NotFound if there is no such object, and OutOfRange if it ends before a positive
  // offset.
  virtual absl::StatusOr<ObjectInfo> Get(const std::string& path, uint64_t offset,
                                         absl::Span<char> out) = 0;
  // Returns FailedPrecondition if the condition does not hold, which may be because an earlier copy
  // of this very request has taken effect.
  virtual absl::StatusOr<ObjectInfo> Put(const std::string& path, absl::string_view bytes,
                                         const Condition& condition) = 0;
  // Succeeds if there is no such object. Some servers ignore the condition.
  virtual absl::Status Delete(const std::string& path, const Condition& condition) = 0;
  virtual absl::StatusOr<ListPage> List(const ListQuery& query) = 0;

  virtual absl::StatusOr<Upload> BeginUpload(const std::string& path) = 0;
  // These store the part with this index, counted from 0, and return its tag. They return Aborted
  // if the upload has been aborted. CopyPart returns Unimplemented if the server cannot copy.
  virtual absl::StatusOr<std::string> PutPart(const Upload& upload, size_t index,
                                              absl::string_view bytes) = 0;
  virtual absl::StatusOr<std::string> CopyPart(const Upload& upload, size_t index,
                                               const std::string& from, uint64_t offset,
                                               uint64_t size) = 0;
  // Copies an object in one request, for a server that lacks CopyPart. May return Unimplemented.
  virtual absl::Status CopyWhole(const std::string& from, const std::string& to) = 0;
  // Returns Aborted if the upload has been aborted, or has been completed already.
  virtual absl::Status CompleteUpload(const Upload& upload,
                                      const std::vector<std::string>& tags) = 0;
  // Succeeds if the upload is gone.
  virtual absl::Status AbortUpload(const Upload& upload) = 0;
  // Returns the unfinished uploads at any depth under `folder`.
  virtual absl::StatusOr<std::vector<Upload>> ListUploads(const std::string& folder) = 0;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_STORE_OBJECT_OBJECTS_H_
