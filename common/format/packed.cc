#include "common/format/packed.h"

#include <google/protobuf/message_lite.h>
#include <zstd.h>

#include "common/base/limits.h"
#include "common/base/status.h"

namespace shardkeep {

std::string Pack(const google::protobuf::MessageLite& message) {
  const std::string plain = message.SerializeAsString();
  std::string packed(ZSTD_compressBound(plain.size()), '\0');
  const size_t size = ZSTD_compress(packed.data(), packed.size(), plain.data(), plain.size(), 1);
  SK_CHECK(ZSTD_isError(size) == 0);
  packed.resize(size);
  return packed;
}

absl::Status Unpack(absl::string_view packed, google::protobuf::MessageLite& message) {
  // zstd's error values are larger than any limit, so this comparison also catches errors.
  if (const uint64_t size = ZSTD_getFrameContentSize(packed.data(), packed.size());
      size <= kMaxManifestBytes) {
    std::string plain(size, '\0');
    if (ZSTD_decompress(plain.data(), size, packed.data(), packed.size()) == size &&
        message.ParseFromString(plain)) {
      return absl::OkStatus();
    }
  }
  return absl::InternalError(absl::StrCat("cannot unpack a ", message.GetTypeName()));
}

}  // namespace shardkeep
