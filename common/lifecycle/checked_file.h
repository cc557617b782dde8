// Reads a stored file in blocks, and verifies each block's checksum before returning it.
#ifndef SHARDKEEP_COMMON_LIFECYCLE_CHECKED_FILE_H_
#define SHARDKEEP_COMMON_LIFECYCLE_CHECKED_FILE_H_

#include <memory>
#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "common/store/blob_store.h"
#include "shardkeep/v1/manifest.pb.h"

namespace shardkeep {

// A *position* counts bytes from the start of block 0, which is normally the end of the header. A
// plain safetensors file has no checksums and its header is not padded, so its blocks are counted
// from the start of the file to keep reads aligned. Thread-safe.
class CheckedFile {
 public:
  // Returns the names of what is stored in a range of the data, for an error message.
  using Namer = absl::FunctionRef<std::string(uint64_t begin, uint64_t end)>;

  // Opens the file, checks its size, and checks its block table against the manifest's checksum.
  // Returns DataLoss if the file stays missing for `patience`, or is not the file that `record`
  // describes.
  static absl::StatusOr<std::unique_ptr<CheckedFile>> Open(BlobStore& blobs,
                                                           const std::string& path,
                                                           const std::string& id,
                                                           const v1::ShardFile& record,
                                                           absl::Duration patience);

  // Does the same for a file that is open already. `path` only names it in errors.
  static absl::StatusOr<std::unique_ptr<CheckedFile>> Open(std::unique_ptr<ReadableFile> file,
                                                           const std::string& path,
                                                           const std::string& id,
                                                           const v1::ShardFile& record);

  // Returns the position of the first byte of data.
  static uint64_t DataPosition(const v1::ShardFile& record);

  // Reads `count` whole blocks into `out`, and returns the number of bytes read. The file's last
  // block may be short. Returns DataLoss if a checksum does not match.
  absl::StatusOr<uint64_t> ReadBlocks(uint64_t first, uint64_t count, char* out, Caching caching,
                                      Namer name) const;

  // Returns how many bytes `count` blocks have, starting with the block `first`.
  uint64_t BytesOfBlocks(uint64_t first, uint64_t count) const;
  // Returns the first block of `bytes`, which start with the block `first`, whose checksum fails.
  std::optional<uint64_t> FindWrongBlock(uint64_t first, absl::string_view bytes) const;

  // Returns the header after verifying its checksum. Loads never read the header. For a plain file,
  // the result is empty.
  absl::StatusOr<std::string> ReadHeader() const;
  const std::string& block_table() const { return table_; }

  // Returns the checksum that a manifest must have for this file, if the save `id` has written it.
  uint64_t ChecksumIn(const std::string& id) const;

 private:
  CheckedFile(std::string path, v1::ShardFile record, std::unique_ptr<ReadableFile> file)
      : path_(std::move(path)), record_(std::move(record)), file_(std::move(file)) {}

  uint32_t TableEntry(uint64_t index) const;

  const std::string path_;
  const v1::ShardFile record_;
  const std::unique_ptr<ReadableFile> file_;
  // The block table, which is empty for a plain file.
  std::string table_;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_LIFECYCLE_CHECKED_FILE_H_
