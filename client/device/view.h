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

// A strided array that does not own its memory. It has at least one element.
struct View {
  char* data = nullptr;
  Dims sizes;
  // The strides in bytes. None is negative.
  Dims strides;
  int64_t element_bytes = 1;
  // The device that holds the memory, or null for host memory.
  Device* device = nullptr;

  static View Dense(char* data, const Dims& sizes, int64_t element_bytes);

  // Returns the view of `box`, whose offsets are relative to this view's first element.
  View Slice(const Box& box) const;
};

// Returns true if the strides may map two elements to one address, as those of an expanded tensor
// do.
bool RepeatsMemory(const View& view);

// Returns a host view at `data` that has no gaps, and whose dimensions lie in memory in the same
// order as those of `like`. A copy between the two views then has long contiguous runs. Dimensions
// with stride 0 take no room.
View PackLike(const View& like, char* data);

// Returns the number of bytes from a view's first element to the end of its last element.
int64_t Extent(const View& view);

// A copy, described as nested loops around a *run* of elements that is contiguous in both the
// source and the destination.
struct StridedCopy {
  struct Axis {
    int64_t count, to_stride, from_stride;
  };

  char* to;
  const char* from;
  // The length of a run, in elements.
  int64_t run;
  // The size of one element of the destination.
  int64_t element_bytes;
  // The loops, outermost first.
  absl::InlinedVector<Axis, 4> axes;

  int64_t run_bytes() const { return run * element_bytes; }

  // Removes one axis and returns it, for a caller that loops over that axis itself.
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

// Returns the fewest loops that copy `from` to `to`. The two views must have equal sizes.
StridedCopy PlanCopy(const View& to, const View& from);

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_DEVICE_VIEW_H_
