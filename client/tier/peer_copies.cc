#include "client/tier/peer_copies.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "common/base/status.h"
#include "common/base/stop_scope.h"
#include "common/tier/copy_files.h"

namespace shardkeep {
namespace {

constexpr int kFetchTries = 3;
// A transfer has a time limit, so a long range takes several.
constexpr size_t kMostBytesInAFetch = 8 << 20;

// Only TLS touches the mapping. Otherwise the kernel sends the range straight from the file.
absl::StatusOr<HeldBytes> MapRange(const std::string& path, uint64_t offset, uint64_t size) {
  const auto file = std::make_shared<OwnedDescriptor>(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat info {};
  if (fstat(file->fd(), &info) != 0 || size > kMostBytesInAFetch ||
      offset > static_cast<uint64_t>(info.st_size) || size > info.st_size - offset) {
    return absl::NotFoundError("the node lacks the range");
  }
  const uint64_t margin = offset % getpagesize();
  void* const mapped = mmap(nullptr, margin + size, PROT_READ, MAP_SHARED, file->fd(),
                            static_cast<off_t>(offset - margin));
  if (mapped == MAP_FAILED) return absl::ResourceExhaustedError("the range cannot be mapped");
  const auto unmap = [file, length = margin + size](void* start) { munmap(start, length); };
  return HeldBytes{std::shared_ptr<void>(mapped, unmap),
                   {static_cast<const char*>(mapped) + margin, size},
                   file->fd(),
                   offset};
}

}  // namespace

absl::StatusOr<std::shared_ptr<void>> ServeCopy(PeerNetwork* network, const v1::ReadSharing& access,
                                                const NodeFolder& folder, const std::string& id) {
  if (access.listen_host().empty()) return nullptr;
  const auto serve = [&folder, id](const BlockRange& range) {
    return MapRange(folder.PathOf(id, range.file), range.first, range.count);
  };
  std::shared_ptr<void> server = network != nullptr ? network->Serve(access, serve) : nullptr;
  if (server) return server;
  return absl::UnavailableError(
      absl::StrCat("this rank cannot listen for the other nodes at ", access.listen_host()));
}

absl::Status PeerFile::ReadAt(uint64_t offset, absl::Span<char> out, Caching /*caching*/) {
  for (int tries = 0; !out.empty();) {
    const absl::Span<char> piece = out.subspan(0, kMostBytesInAFetch);
    const absl::Status status =
        network_.Fetch(access_, peer_, {number_, offset, piece.size()}, piece).status();
    SK_RETURN_IF_ERROR(CheckNotStopped());
    if (status.ok()) {
      offset += piece.size();
      out.remove_prefix(piece.size());
    } else if (absl::IsNotFound(status)) {
      return Damaged(Describe(), " is missing or truncated");
    } else if (++tries == kFetchTries) {
      return absl::UnavailableError(absl::StrCat(
          "cannot fetch ", Describe(), " from port ", peer_.port(), " of ",
          peer_.host().empty() ? "the coordinator's host" : peer_.host(), ": ", status.message()));
    }
  }
  return absl::OkStatus();
}

std::string PeerFile::Describe() const {
  return absl::StrCat(NameOfNumber(number_), " on the node of rank ", peer_.rank());
}

}  // namespace shardkeep
