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
  // On any GPU of this process, in that GPU's primary context: the one that the CUDA runtime and
  // PyTorch use.
  kCuda,
};

// Where to make GPU memory: a device ordinal, and a stream of that device.
struct GpuStream {
  int device = 0;
  void* stream = nullptr;
};

// A box, with the memory that holds it. Copying a Shard does not copy its elements.
struct Shard {
  Box box;
  // The box's first element. May be null if the box is empty. A save only reads it.
  void* data = nullptr;
  // In elements, one for each dimension and none negative. Empty means dense and row-major.
  Dims strides = {};
  Memory memory = Memory::kHost;
  // For kCuda: the cudaStream_t or CUstream whose work uses the memory. Null is the default stream.
  void* stream = nullptr;
  // Optional: keeps the memory alive for as long as Shardkeep needs it.
  std::shared_ptr<void> owner = nullptr;
};

struct Tensor {
  DType dtype = DType::kFloat32;
  // The global shape.
  Dims shape = {};
  // What this rank holds or wants: none, one or many.
  std::vector<Shard> shards = {};
  // AsyncSave only: the program will not change it until it has called the PendingSave's `fence`,
  // so it is copied while the program goes on. Parameters and optimizer state are like that.
  // A change too soon that reaches a shard's first or last bytes fails the save.
  bool steady = false;

  // Views dense, row-major host memory as the whole tensor, or as one box of it.
  static Tensor View(DType dtype, Dims shape, void* data);
  static Tensor View(DType dtype, Dims shape, Box box, void* data);

  // A tensor whose one shard owns zeroed memory for the whole tensor, or for one box of it. GPU
  // memory is made, zeroed and freed in the order of its stream, which must outlive it.
  //   InvalidArgument:   a negative size, or a box out of bounds.
  //   ResourceExhausted: no memory.
  static absl::StatusOr<Tensor> Allocate(DType dtype, const Dims& shape);
  static absl::StatusOr<Tensor> Allocate(DType dtype, const Dims& shape, const Box& box,
                                         const std::optional<GpuStream>& gpu = std::nullopt);
};

}  // namespace shardkeep

#endif  // SHARDKEEP_TENSOR_H_
