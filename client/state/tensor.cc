#include "shardkeep/tensor.h"

#include <cstdlib>

#include "client/device/device.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/format/dtype.h"
#include "common/geometry/box.h"

namespace shardkeep {

Tensor Tensor::View(DType dtype, Dims shape, void* data) {
  Box whole = Box::Whole(shape);
  return View(dtype, std::move(shape), std::move(whole), data);
}

Tensor Tensor::View(DType dtype, Dims shape, Box box, void* data) {
  return {dtype, std::move(shape), {Shard{std::move(box), data}}};
}

absl::StatusOr<Tensor> Tensor::Allocate(DType dtype, const Dims& shape) {
  return Allocate(dtype, shape, Box::Whole(shape));
}

absl::StatusOr<Tensor> Tensor::Allocate(DType dtype, const Dims& shape, const Box& box,
                                        const std::optional<GpuStream>& gpu) {
  if (!IsKnown(dtype)) return Invalid("the dtype is unknown");
  SK_RETURN_IF_ERROR(CheckShape(shape, ElementBytes(dtype)));
  SK_RETURN_IF_ERROR(CheckInBounds(box, shape));
  const size_t bytes = Volume(box.sizes) * ElementBytes(dtype);
  if (gpu) {
    SK_ASSIGN_OR_RETURN(Device * device, FindGpu(gpu->device));
    SK_ASSIGN_OR_RETURN(const auto memory,
                        device->Allocate(std::max<size_t>(bytes, 1), gpu->stream));
    return Tensor{dtype, shape, {Shard{box, memory.get(), {}, Memory::kCuda, gpu->stream, memory}}};
  }
  std::shared_ptr<void> memory(std::calloc(std::max<size_t>(bytes, 1), 1), std::free);
  if (!memory) {
    return absl::ResourceExhaustedError(absl::StrCat("cannot allocate ", FormatBytes(bytes)));
  }
  Tensor tensor = View(dtype, shape, box, memory.get());
  tensor.shards[0].owner = std::move(memory);
  return tensor;
}

}  // namespace shardkeep
