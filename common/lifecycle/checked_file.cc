#include "common/lifecycle/checked_file.h"

#include "common/base/status.h"
#include "common/base/text.h"
#include "common/format/checksum.h"
#include "common/format/little_endian.h"
#include "common/format/manifest_file.h"
#include "common/format/shard_file.h"
#include "common/lifecycle/damage.h"

namespace shardkeep {
namespace {

// An object, unlike an open file, can disappear while it is read.
absl::Status ReadStored(ReadableFile& file, const std::string& path, uint64_t offset,
                        absl::Span<char> out, Caching caching) {
  absl::Status status = file.ReadAt(offset, out, caching);
  return absl::IsNotFound(status) ? FileMissing(Printable(path) + " is missing") : status;
}

}  // namespace

absl::StatusOr<std::unique_ptr<CheckedFile>> CheckedFile::Open(BlobStore& blobs,
                                                               const std::string& path,
                                                               const std::string& id,
                                                               const v1::ShardFile& record,
                                                               absl::Duration patience) {
  absl::StatusOr<std::unique_ptr<ReadableFile>> file = OpenShardFile(blobs, path, patience);
  if (absl::IsNotFound(file.status())) return FileMissing(Printable(path) + " is missing");
  SK_RETURN_IF_ERROR(file.status());
  return Open(*std::move(file), path, id, record);
}

absl::StatusOr<std::unique_ptr<CheckedFile>> CheckedFile::Open(std::unique_ptr<ReadableFile> file,
                                                               const std::string& path,
                                                               const std::string& id,
                                                               const v1::ShardFile& record) {
  if (const uint64_t size = file->size(); size != FileBytes(record)) {
    return Damaged(Printable(path), size < FileBytes(record) ? " is truncated" : " is too long",
                   ": it has ", size, " bytes, and was saved with ", FileBytes(record));
  }
  std::unique_ptr<CheckedFile> checked(new CheckedFile(path, record, std::move(file)));
  if (!record.plain_name().empty()) return checked;
  const uint64_t table_offset = record.header_bytes() + DataBytes(record);
  checked->table_.resize(BlockTableBytes(DataBytes(record)));
  SK_RETURN_IF_ERROR(ReadStored(*checked->file_, path, table_offset,
                                absl::MakeSpan(checked->table_), Caching::kKeep));
  if (FileChecksum(id, record, checked->table_) != record.checksum()) {
    return Damaged(Printable(path), " does not match the manifest: it was swapped for another ",
                   "file, or its checksums (from byte ", table_offset, ") are damaged");
  }
  return checked;
}

uint64_t CheckedFile::DataPosition(const v1::ShardFile& record) {
  return record.plain_name().empty() ? 0 : record.header_bytes();
}

uint64_t CheckedFile::ChecksumIn(const std::string& id) const {
  v1::ShardFile own = record_;
  own.clear_origin();
  return FileChecksum(id, own, table_);
}

uint32_t CheckedFile::TableEntry(uint64_t index) const {
  return ReadLittle<uint32_t>(table_.data() + index * sizeof(uint32_t));
}

uint64_t CheckedFile::BytesOfBlocks(uint64_t first, uint64_t count) const {
  const uint64_t end = DataPosition(record_) + DataBytes(record_);
  SK_CHECK(first * kBlockBytes < end);
  return std::min(count * kBlockBytes, end - first * kBlockBytes);
}

std::optional<uint64_t> CheckedFile::FindWrongBlock(uint64_t first, absl::string_view bytes) const {
  for (uint64_t block = first; !bytes.empty() && !table_.empty(); ++block) {
    const absl::string_view own = bytes.substr(0, kBlockBytes);
    if (Crc32c(own) != TableEntry(1 + block)) return block;
    bytes.remove_prefix(own.size());
  }
  return std::nullopt;
}

absl::StatusOr<uint64_t> CheckedFile::ReadBlocks(uint64_t first, uint64_t count, char* out,
                                                 Caching caching, Namer name) const {
  const uint64_t origin = record_.header_bytes() - DataPosition(record_);
  const uint64_t size = BytesOfBlocks(first, count);
  SK_RETURN_IF_ERROR(ReadStored(*file_, path_, origin + first * kBlockBytes, {out, size}, caching));
  const std::optional<uint64_t> wrong = FindWrongBlock(first, {out, size});
  if (!wrong) return size;
  const uint64_t at = *wrong * kBlockBytes;
  const uint64_t length = BytesOfBlocks(*wrong, 1);
  return Damaged(Printable(path_), " is damaged: the checksum fails for the ", length,
                 " bytes at offset ", origin + at, ", which hold ", name(at, at + length));
}

absl::StatusOr<std::string> CheckedFile::ReadHeader() const {
  if (table_.empty()) return std::string();
  std::string header(record_.header_bytes(), '\0');
  SK_RETURN_IF_ERROR(ReadStored(*file_, path_, 0, absl::MakeSpan(header), Caching::kKeep));
  if (Crc32c(header) == TableEntry(0)) return header;
  return Damaged(Printable(path_), " is damaged: the checksum fails for its header");
}

}  // namespace shardkeep
