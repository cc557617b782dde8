// Presents an object store as a BlobStore.
#ifndef SHARDKEEP_COMMON_STORE_OBJECT_OBJECT_BLOBS_H_
#define SHARDKEEP_COMMON_STORE_OBJECT_OBJECT_BLOBS_H_

#include <memory>
#include <string>
#include <vector>

#include "common/store/blob_store.h"
#include "common/store/object/object_writer.h"
#include "common/store/object/objects.h"

namespace shardkeep {

// A folder exists while an object lies under it. The bucket's policy decides who may read an
// object, so `Readers` has no effect.
class ObjectBlobs : public BlobStore {
 public:
  explicit ObjectBlobs(Objects& objects) : objects_(objects) {}

  Objects& objects() const { return objects_; }

  Traits traits() const override;
  absl::StatusOr<std::unique_ptr<WritableFile>> CreateFile(const std::string& path,
                                                           uint64_t size_bytes,
                                                           Readers readers) override;
  absl::StatusOr<std::unique_ptr<ReadableFile>> OpenFile(const std::string& path) override;
  absl::Status Share(const std::string& from, const std::string& to) override;
  absl::Status Put(const std::string& path, absl::string_view bytes, Readers readers) override;
  absl::StatusOr<std::unique_ptr<FileBatch>> NewBatch(const std::string& folder) override;
  absl::StatusOr<FileInfo> Stat(const std::string& path) override;
  absl::StatusOr<std::vector<FolderEntry>> List(const std::string& folder) override;
  absl::Status RemoveFile(const std::string& path) override;
  absl::Status RemoveFileDurably(const std::string& path) override { return RemoveFile(path); }
  absl::Status MakeFolders(const std::string& /*path*/) override { return absl::OkStatus(); }
  absl::Status RemoveFolder(const std::string& /*path*/) override { return absl::OkStatus(); }

  // Returns whether there is an object at `path`. It costs less than Stat.
  absl::StatusOr<bool> Exists(const std::string& path);

 private:
  absl::Status CheckAbsent(const std::string& path);
  absl::StatusOr<std::unique_ptr<ObjectWriter>> BeginFile(const std::string& path,
                                                          uint64_t size_bytes);

  Objects& objects_;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_STORE_OBJECT_OBJECT_BLOBS_H_
