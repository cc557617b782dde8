#include "client/io/lane.h"

#include "client/device/host_copy.h"
#include "common/base/status.h"
#include "common/geometry/box.h"

namespace shardkeep {
namespace {

// A part of this size is placed without evicting the buffer from the cache.
constexpr int64_t kLeastUncachedBytes = 128 << 10;

// A GPU's copy engine is fast only for long contiguous runs. So a view whose dimensions are out of
// order in memory, as after a transposition, is copied in its own order and rearranged on the host.
bool NeedsRearranging(const View& view) {
  const View dense = View::Dense(nullptr, view.sizes, view.element_bytes);
  return !PlanCopy(dense, PackLike(view, nullptr)).axes.empty();
}

uint64_t Convert(const View& to, DType to_dtype, const View& from, DType from_dtype) {
  if (to_dtype != from_dtype) return HostCast(to, to_dtype, from, from_dtype);
  HostCopy(to, from);
  return 0;
}

}  // namespace

absl::Status Lane::Fetch(char* to, const View& from) {
  const View dense = View::Dense(to, from.sizes, from.element_bytes);
  if (from.device == nullptr) {
    HostCopy(dense, from);
    return absl::OkStatus();
  }
  if (!NeedsRearranging(from)) return queues_.Copy(dense, from);
  const View packed = PackLike(from, scratch_);
  SK_RETURN_IF_ERROR(queues_.Copy(packed, from));
  SK_RETURN_IF_ERROR(Wait());
  HostCopy(dense, packed);
  return absl::OkStatus();
}

absl::StatusOr<uint64_t> Lane::Place(const View& to, DType to_dtype, const View& from,
                                     DType from_dtype) {
  if (to.device == nullptr && to_dtype == from_dtype &&
      Volume(to.sizes) * to.element_bytes >= kLeastUncachedBytes) {
    HostCopyPastCache(to, from);
    return 0;
  }
  if (to.device == nullptr) return Convert(to, to_dtype, from, from_dtype);
  if (to_dtype == from_dtype && !NeedsRearranging(to)) {
    SK_RETURN_IF_ERROR(queues_.Copy(to, from));
    return 0;
  }
  // Convert in steps, because a cast can make the data four times as large as the scratch space.
  const int64_t step = static_cast<int64_t>(chunk_bytes_) / to.element_bytes;
  const int64_t count = Volume(to.sizes);
  uint64_t overflows = 0;
  absl::Status status;
  for (int64_t begin = 0; begin < count; begin += step) {
    SplitRange(to.sizes, begin, std::min(begin + step, count), [&](const Box& box, int64_t) {
      if (!status.ok()) return;
      const View part = to.Slice(box);
      const View packed = PackLike(part, scratch_);
      overflows += Convert(packed, to_dtype, from.Slice(box), from_dtype);
      status.Update(queues_.Copy(part, packed));
      status.Update(Wait());
    });
  }
  SK_RETURN_IF_ERROR(status);
  return overflows;
}

}  // namespace shardkeep
