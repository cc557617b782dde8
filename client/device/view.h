// Strided arrays in host or device memory, and the loops that copy between two of them.
#ifndef SHARDKEEP_CLIENT_DEVICE_VIEW_H_
#define SHARDKEEP_CLIENT_DEVICE_VIEW_H_

#include <cstdint>

#include "absl/container/inlined_vector.h"
#include "shardkeep/box.h"

namespace shardkeep {

class Device;

// One of the caller's streams.
struct DeviceStream {
  Device* device;
  void* stream;
  friend bool operator==(const DeviceStream&, const DeviceStream&) = default;
};

// Has at least one element.
struct View {
  char* data = nullptr;
  Dims sizes;
  // In bytes, and none negative.
  Dims strides;
  int64_t element_bytes = 1;
  // Null for host memory.
  Device* device = nullptr;

  static View Dense(char* data, const Dims& sizes, int64_t element_bytes);

  // `box` is counted from this view's corner.
  View Slice(const Box& box) const;
};

// True if the strides may map two elements to one address, as an expanded tensor's do.
bool RepeatsMemory(const View& view);

// A host view at `data` with no gaps, whose dimensions lie in memory in the same order as those of
// `like`. A copy between the two then has long runs. Dimensions of stride 0 take no room.
View PackLike(const View& like, char* data);

// The bytes from a view's first element to the end of its last.
int64_t Extent(const View& view);

// Nested loops around a run of elements that is contiguous on both sides.
struct StridedCopy {
  struct Axis {
    int64_t count, to_stride, from_stride;
  };

  char* to;
  const char* from;
  // In elements.
  int64_t run;
  // Of the destination.
  int64_t element_bytes;
  // Outermost first.
  absl::InlinedVector<Axis, 4> axes;

  int64_t run_bytes() const { return run * element_bytes; }

  // Takes one axis out, for a caller that handles it by itself.
  Axis RemoveAxis(size_t axis);

  // Calls `visit(to, from)` for each run.
  template <typename Visit>
  void ForEachRun(const Visit& visit) const {
    Loop(0, to, from, visit);
  }

 private:
  template <typename Visit>
  void Loop(size_t axis, char* out, const char* in, const Visit& visit) const {
    if (axis == axes.size()) return visit(out, in);
    const auto [count, to_stride, from_stride] = axes[axis];
    if (axis + 1 == axes.size()) {
      for (int64_t i = 0; i < count; ++i) visit(out + i * to_stride, in + i * from_stride);
    } else {
      for (int64_t i = 0; i < count; ++i)
        Loop(axis + 1, out + i * to_stride, in + i * from_stride, visit);
    }
  }
};

// The fewest loops that copy `from` to `to`, which have equal sizes.
StridedCopy PlanCopy(const View& to, const View& from);

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_DEVICE_VIEW_H_
