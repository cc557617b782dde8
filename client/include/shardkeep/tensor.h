// One rank's view of a global tensor.
#ifndef SHARDKEEP_TENSOR_H_
#define SHARDKEEP_TENSOR_H_

#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "shardkeep/box.h"
#include "shardkeep/dtype.h"

namespace shardkeep {

enum class Memory {
  kHost,
  // Memory on any GPU of this process. It must belong to that GPU's primary context, which is the
  // context that the CUDA runtime and PyTorch use.
  kCuda,
};

// Names a GPU by its device ordinal, and a stream of that GPU.
struct GpuStream {
  int device = 0;
  void* stream = nullptr;
};

// A box, with the memory that holds it. Copying a Shard does not copy its elements.
struct Shard {
  Box box;
  // Points to the box's first element, and may be null if the box is empty. A save only reads the
  // memory.
  void* data = nullptr;
  // The stride of each dimension, in elements. No stride may be negative. An empty list means dense
  // and row-major.
  Dims strides = {};
  Memory memory = Memory::kHost;
  // For kCuda memory, the cudaStream_t or CUstream on which the program uses the memory. Null means
  // the default stream.
  void* stream = nullptr;
  // An optional owner of the memory. Shardkeep keeps a copy of it for as long as it needs the
  // memory.
  std::shared_ptr<void> owner = nullptr;
};

struct Tensor {
  DType dtype = DType::kFloat32;
  // The global shape.
  Dims shape = {};
  // The shards that this rank holds (for a save) or wants (for a load). There may be any number of
  // them, including none.
  std::vector<Shard> shards = {};
  // For AsyncSave only. Set this to promise that the program will not change the tensor until it
  // has called PendingSave::fence, so that the tensor can be copied while the program goes on. That
  // usually holds for parameters and optimizer state. If the tensor changes too early, the save
  // fails, but only if the change reaches a shard's first or last bytes.
  bool steady = false;

  // These functions return a tensor whose one shard is a view of `data`, which is dense, row-major
  // host memory. The shard is either the whole tensor or `box`.
  static Tensor View(DType dtype, Dims shape, void* data);
  static Tensor View(DType dtype, Dims shape, Box box, void* data);

  // These functions return a tensor whose one shard owns zeroed memory, for either the whole tensor
  // or `box`. GPU memory is allocated, zeroed and freed in the order of the stream in `gpu`, which
  // must outlive the memory.
  //   InvalidArgument:   a size is negative, or the box is out of bounds.
  //   ResourceExhausted: there is not enough memory.
  static absl::StatusOr<Tensor> Allocate(DType dtype, const Dims& shape);
  static absl::StatusOr<Tensor> Allocate(DType dtype, const Dims& shape, const Box& box,
                                         const std::optional<GpuStream>& gpu = std::nullopt);
};

}  // namespace shardkeep

#endif  // SHARDKEEP_TENSOR_H_
