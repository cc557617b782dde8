#include "common/format/shard_file.h"

#include "common/base/limits.h"
#include "common/format/checksum.h"
#include "common/format/little_endian.h"
#include "common/format/names.h"
#include "common/store/blob_store.h"
#include "common/store/location.h"

namespace shardkeep {

bool HasValidSizes(const v1::ShardFile& file) {
  const bool padded = file.header_bytes() > 0 && file.header_bytes() % kIoAlignment == 0;
  return file.header_bytes() <= kMaxHeaderBytes + sizeof(uint64_t) &&
         file.tensor_bytes() <= kMaxTensorBytes && file.value_bytes() <= kMaxTensorBytes &&
         (padded || !file.plain_name().empty());
}

uint64_t DataBytes(const v1::ShardFile& file) { return file.tensor_bytes() + file.value_bytes(); }

uint64_t BlockTableBytes(uint64_t data_bytes) {
  return sizeof(uint32_t) * (1 + DivideUp(data_bytes, kBlockBytes));
}

uint64_t FileBytes(const v1::ShardFile& file) {
  const uint64_t table_bytes = file.plain_name().empty() ? BlockTableBytes(DataBytes(file)) : 0;
  return file.header_bytes() + DataBytes(file) + table_bytes;
}

uint64_t TotalFileBytes(const v1::Manifest& manifest) {
  uint64_t total = 0;
  for (const v1::ShardFile& file : manifest.files()) total += FileBytes(file);
  return total;
}

absl::string_view OriginOf(absl::string_view id, const v1::ShardFile& file) {
  return file.origin().empty() ? id : file.origin();
}

std::string ContentHash(absl::string_view header, absl::string_view block_hashes) {
  return Fingerprint(Fingerprint(header) + Fingerprint(block_hashes));
}

uint64_t FileChecksum(absl::string_view id, const v1::ShardFile& file, absl::string_view table) {
  std::string identity(OriginOf(id, file));
  AppendLittle(identity, file.rank());
  AppendLittle(identity, file.index());
  AppendLittle(identity, file.header_bytes());
  AppendLittle(identity, file.tensor_bytes());
  AppendLittle(identity, file.value_bytes());
  AppendLittle(identity, Hash64(table));
  return Hash64(identity);
}

std::string ShardFilePath(const std::string& path, const std::string& folder,
                          const v1::ShardFile& file) {
  if (folder.empty()) return path;
  if (!file.plain_name().empty()) {
    // The folder is ".." if the path that was opened is an index.
    return JoinPath(folder == ".." ? ParentPath(path) : path, file.plain_name());
  }
  return JoinPath(JoinPath(path, folder), ShardFileName(file.rank(), file.index()));
}

}  // namespace shardkeep
