// A bucket in memory, with flat keys and no folders. Every request is atomic and durable.
#ifndef SHARDKEEP_TESTS_STORE_MODEL_BLOBS_H_
#define SHARDKEEP_TESTS_STORE_MODEL_BLOBS_H_

#include <map>
#include <memory>
#include <string>

#include "tests/store/back_end.h"

namespace shardkeep {

struct ModelBucket {
  struct Object {
    std::shared_ptr<const std::string> bytes;
    int64_t version = 0;
  };

  void Set(const std::string& key, absl::string_view bytes);
  // Returns false if there is no such object.
  bool Erase(const std::string& key);
  std::vector<std::string> KeysUnder(const std::string& folder) const;
  void Tell(const SimulatedBackEnd::Change& change) const;

  std::map<std::string, Object> objects;
  int64_t changes = 0;
  SimulatedBackEnd::Observer observer;
};

// One process's view of a bucket.
class ModelBlobs : public BlobStore {
 public:
  explicit ModelBlobs(ModelBucket& bucket, BackEnd::Hook hook = nullptr)
      : bucket_(bucket), hook_(std::move(hook)) {}

  absl::Status Before(Op op, const std::string& path) const {
    return hook_ ? hook_(op, path) : absl::OkStatus();
  }

  absl::StatusOr<std::unique_ptr<WritableFile>> CreateFile(const std::string& path,
                                                           uint64_t size_bytes,
                                                           Readers readers) override;
  absl::StatusOr<std::unique_ptr<ReadableFile>> OpenFile(const std::string& path) override;
  absl::Status Put(const std::string& path, absl::string_view bytes, Readers readers) override;
  absl::StatusOr<std::unique_ptr<FileBatch>> NewBatch(const std::string& folder) override;
  absl::StatusOr<FileInfo> Stat(const std::string& path) override;
  absl::StatusOr<std::vector<FolderEntry>> List(const std::string& folder) override;
  absl::Status RemoveFile(const std::string& path) override;
  absl::Status RemoveFileDurably(const std::string& path) override { return RemoveFile(path); }
  absl::Status MakeFolders(const std::string& /*path*/) override { return absl::OkStatus(); }
  absl::Status RemoveFolder(const std::string& /*path*/) override { return absl::OkStatus(); }

 private:
  ModelBucket& bucket_;
  const BackEnd::Hook hook_;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_TESTS_STORE_MODEL_BLOBS_H_
