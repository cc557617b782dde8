#include "common/store/s3/aws_runtime.h"

#include <aws/auth/auth.h>
#include <aws/common/uri.h>
#include <aws/io/channel.h>
#include <aws/io/channel_bootstrap.h>
#include <aws/io/event_loop.h>
#include <aws/io/host_resolver.h>
#include <openssl/crypto.h>

#include <algorithm>
#include <mutex>
#include <thread>

#include "common/base/per_process.h"

namespace shardkeep {
namespace {

// The event loops encrypt and copy all bytes. A node runs up to eight ranks, each with its own.
constexpr unsigned kMaxEventLoops = 8;
// The runtime's default is 16 KiB, which takes one system call for each 16 KiB.
constexpr size_t kSocketCallBytes = 256 << 10;

struct EventLoops {
  std::mutex mu;
  aws_client_bootstrap* bootstrap = nullptr;
};

std::string Escape(absl::string_view text, int (*append)(aws_byte_buf*, const aws_byte_cursor*)) {
  aws_byte_buf buffer;
  aws_byte_buf_init(&buffer, AwsAllocator(), 3 * text.size() + 1);
  const aws_byte_cursor cursor = ToCursor(text);
  append(&buffer, &cursor);
  std::string escaped(FromCursor(aws_byte_cursor_from_buf(&buffer)));
  aws_byte_buf_clean_up(&buffer);
  return escaped;
}

}  // namespace

aws_allocator* AwsAllocator() {
  static aws_allocator* const allocator = [] {
    // The event loops are still running when the process exits.
    OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr);
    g_aws_channel_max_fragment_size = kSocketCallBytes;
    aws_auth_library_init(aws_default_allocator());
    return aws_default_allocator();
  }();
  return allocator;
}

aws_client_bootstrap* AwsBootstrap() {
  EventLoops& loops = PerProcess<EventLoops>();
  const std::lock_guard lock(loops.mu);
  if (loops.bootstrap != nullptr) return loops.bootstrap;
  const unsigned count = std::clamp(std::thread::hardware_concurrency(), 1U, kMaxEventLoops);
  aws_event_loop_group* group = aws_event_loop_group_new_default(AwsAllocator(), count, nullptr);
  if (group == nullptr) return nullptr;
  const aws_host_resolver_default_options resolver = {.max_entries = 64, .el_group = group};
  const aws_client_bootstrap_options options = {
      .event_loop_group = group,
      .host_resolver = aws_host_resolver_new_default(AwsAllocator(), &resolver)};
  return loops.bootstrap = aws_client_bootstrap_new(AwsAllocator(), &options);
}

std::string EscapeUrlPath(absl::string_view text) {
  return Escape(text, aws_byte_buf_append_encoding_uri_path);
}

std::string EscapeUrlValue(absl::string_view text) {
  return Escape(text, aws_byte_buf_append_encoding_uri_param);
}

}  // namespace shardkeep
