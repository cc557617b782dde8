#include "client/io/snapshot.h"

#include "client/device/host_copy.h"
#include "common/base/limits.h"
#include "common/base/status.h"
#include "common/format/shard_file.h"
#include "common/geometry/box.h"

namespace shardkeep {
namespace {

constexpr uint64_t kCacheLineBytes = 64;
// Large enough for memcpy to write past the cache, and small enough to share out among threads.
constexpr int64_t kTaskBytes = 64 << 20;

uint64_t RoomFor(const View& view) {
  return RoundUp(Extent(PackLike(view, nullptr)), kCacheLineBytes);
}

template <typename Visit>
void ForEachView(FlatState& state, const Visit& visit) {
  for (FlatState::Part& part : state.parts) {
    for (FlatState::Row& row : part.rows) {
      for (View& view : row.views) visit(view);
    }
  }
}

}  // namespace

absl::Status Snapshot::Begin(FlatState& state) {
  host_copies_.clear();
  uint64_t total = 0;
  ForEachView(state, [&](const View& view) {
    total = std::min<uint64_t>(total + RoomFor(view), kMaxTensorBytes);
  });
  SK_RETURN_IF_ERROR(
      memory_.Reserve(total, state.streams.empty() ? nullptr : state.streams[0].device));
  SK_RETURN_IF_ERROR(queues_.Follow(state.streams));

  absl::Status status;
  char* next = memory_.data();
  ForEachView(state, [&](View& view) {
    View from = view;
    view = PackLike(from, std::exchange(next, next + RoomFor(from)));
    View to = view;
    // Along a stride of 0 there is one element to copy.
    for (size_t d = 0; d < to.sizes.size(); ++d) {
      if (to.strides[d] == 0) to.sizes[d] = from.sizes[d] = 1;
    }
    if (from.device != nullptr) {
      if (status.ok()) status = queues_.Copy(to, from);
      return;
    }
    const int64_t count = Volume(to.sizes);
    const int64_t step = kTaskBytes / to.element_bytes;
    for (int64_t begin = 0; begin < count; begin += step) {
      SplitRange(to.sizes, begin, std::min(begin + step, count), [&](const Box& box, int64_t) {
        host_copies_.push_back({to.Slice(box), from.Slice(box)});
      });
    }
  });
  status.Update(queues_.Precede(std::exchange(state.streams, {})));
  return status;
}

absl::Status Snapshot::CopyFromHost(Pipeline& pipeline, Progress& progress) {
  const auto bytes_of = [](const Copy& copy) {
    return Volume(copy.to.sizes) * copy.to.element_bytes;
  };
  uint64_t total = 0;
  for (const Copy& copy : host_copies_) total += bytes_of(copy);
  progress.Restart(total);
  size_t next = 0;
  return pipeline.Run(progress, [&]() -> Pipeline::Task {
    const size_t first = next;
    int64_t bytes = 0;
    while (next < host_copies_.size() && bytes < kTaskBytes)
      bytes += bytes_of(host_copies_[next++]);
    if (first == next) return nullptr;
    return [this, &progress, first, end = next, bytes](Lane&) {
      for (size_t i = first; i < end; ++i) HostCopy(host_copies_[i].to, host_copies_[i].from);
      progress.done_bytes += bytes;
      return absl::OkStatus();
    };
  });
}

}  // namespace shardkeep
