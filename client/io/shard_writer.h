// Writes a rank's shard files. Each chunk is copied into a buffer, checksummed and written, with
// several chunks in flight.
#ifndef SHARDKEEP_CLIENT_IO_SHARD_WRITER_H_
#define SHARDKEEP_CLIENT_IO_SHARD_WRITER_H_

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "client/io/file_image.h"
#include "client/io/pipeline.h"
#include "common/store/blob_store.h"

namespace shardkeep {

// A cheap hint of whether a tensor has changed. It never decides what a checkpoint holds.
struct TensorSignature {
  // The tensor's offset in its file.
  uint64_t start = 0;
  // This covers every byte, but depends on `start`, because it is made of the blocks' checksums.
  uint64_t whole = 0;
  // This covers only the first bytes, wherever they lie.
  uint64_t head = 0;

  // Adds the part of the tensor at the file's offset `at`. Thread-safe.
  void Add(uint64_t at, absl::string_view part, uint32_t crc);
  bool IsLike(const TensorSignature& other) const {
    return start == other.start ? whole == other.whole : head == other.head;
  }
};

// One file of a save, and what is learned of it on the way.
struct SavedFile {
  explicit SavedFile(std::unique_ptr<FileImage> given)
      : image(std::move(given)), record(image->record()), non_finite(image->tensor_count()) {}

  // Adds the NaNs and infinities in a part of a tensor. Thread-safe.
  void CountNonFiniteIn(size_t tensor, absl::string_view bytes);

  const std::unique_ptr<FileImage> image;
  v1::ShardFile record;
  // If this is true, writing the file also computes its content hash.
  bool wants_hash = false;
  // The counts for each tensor.
  std::vector<NonFinite> non_finite;
  // One for each tensor, once the file has been written.
  std::vector<TensorSignature> signatures;

 private:
  std::mutex mu_;
};

// Creates the file that a record describes. Thread-safe.
using CreateShardFile =
    absl::FunctionRef<absl::StatusOr<std::unique_ptr<WritableFile>>(const v1::ShardFile&)>;

// Writes and finishes `files`, which belong to the checkpoint `id`.
absl::Status WriteShardFiles(Pipeline& pipeline, CreateShardFile create, const std::string& id,
                             const std::vector<SavedFile*>& files, Progress& progress);

// Runs `work(file, begin, size, lane)` for each chunk of the data of each of `files`, in order. The
// second form takes the sizes of the data, which must be positive.
using ChunkWork = absl::FunctionRef<absl::Status(size_t, uint64_t, uint64_t, Lane&)>;
absl::Status ForEachChunk(Pipeline& pipeline, const std::vector<SavedFile*>& files,
                          Progress& progress, ChunkWork work);
absl::Status ForEachChunk(Pipeline& pipeline, const std::vector<uint64_t>& sizes,
                          Progress& progress, ChunkWork work);

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_IO_SHARD_WRITER_H_
