// Starts the AWS Common Runtime, and adapts its C types.
#ifndef SHARDKEEP_COMMON_STORE_S3_AWS_RUNTIME_H_
#define SHARDKEEP_COMMON_STORE_S3_AWS_RUNTIME_H_

#include <aws/common/byte_buf.h>
#include <aws/common/string.h>

#include <memory>
#include <string>

#include "absl/strings/string_view.h"

struct aws_client_bootstrap;

namespace shardkeep {

// Returns this process's event loops and resolver, or null if their threads cannot be started. A
// forked child gets its own, because it has none of its parent's threads.
aws_client_bootstrap* AwsBootstrap();

// Call this, or AwsBootstrap, before any other function of the runtime.
aws_allocator* AwsAllocator();

template <auto kRelease>
struct AwsReleaser {
  void operator()(auto* object) const { kRelease(object); }
};
template <typename Object, auto kRelease>
using AwsPointer = std::unique_ptr<Object, AwsReleaser<kRelease>>;
using AwsString = AwsPointer<aws_string, aws_string_destroy>;

inline aws_byte_cursor ToCursor(absl::string_view text) {
  return aws_byte_cursor_from_array(text.data(), text.size());
}

inline absl::string_view FromCursor(aws_byte_cursor cursor) {
  return {reinterpret_cast<const char*>(cursor.ptr), cursor.len};
}

// Percent-encodes every byte but letters, digits and "-._~". A path also keeps its slashes.
std::string EscapeUrlPath(absl::string_view text);
std::string EscapeUrlValue(absl::string_view text);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_STORE_S3_AWS_RUNTIME_H_
