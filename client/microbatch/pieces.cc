#include "client/microbatch/pieces.h"

#include "client/device/host_buffer.h"
#include "client/device/host_copy.h"
#include "client/device/queue_set.h"
#include "client/state/shard_view.h"
#include "common/base/status.h"
#include "common/geometry/box.h"

namespace shardkeep {

absl::StatusOr<Tensor> ViewPiece(const Tensor& tensor, const Box& box) {
  Shard shard = tensor.shards[0];
  if (Volume(box.sizes) > 0) {
    SK_ASSIGN_OR_RETURN(const View view, ViewOf(shard, ElementBytes(tensor.dtype)));
    shard.data = view.Slice(box).data;
    if (shard.strides.empty()) shard.strides = RowMajorStrides(shard.box.sizes, 1);
  }
  shard.box = Box::Whole(box.sizes);
  return Tensor{tensor.dtype, box.sizes, {std::move(shard)}};
}

absl::StatusOr<Tensor> AssemblePieces(const Dims& shape, const std::vector<PlacedPiece>& pieces) {
  const DType dtype = pieces[0].tensor.dtype;
  std::vector<std::pair<View, Box>> sources;
  std::vector<DeviceStream> streams;
  for (const auto& [tensor, box] : pieces) {
    if (Volume(box.sizes) == 0) continue;
    SK_ASSIGN_OR_RETURN(const View view, ViewOf(tensor.shards[0], ElementBytes(dtype)));
    if (sources.emplace_back(view, box).first.device != sources[0].first.device)
      return Invalid("its chunks are on different devices");
    const DeviceStream stream{view.device, tensor.shards[0].stream};
    if (view.device != nullptr && (streams.empty() || streams.back() != stream))
      streams.push_back(stream);
  }
  std::optional<GpuStream> gpu;
  if (!streams.empty()) gpu = {streams[0].device->ordinal(), streams[0].stream};
  SK_ASSIGN_OR_RETURN(Tensor whole, Tensor::Allocate(dtype, shape, Box::Whole(shape), gpu));
  if (sources.empty()) return whole;

  SK_ASSIGN_OR_RETURN(const View to, ViewOf(whole.shards[0], ElementBytes(dtype)));
  QueueSet queues;
  absl::Status status = queues.Follow(streams);
  for (const auto& [from, box] : sources) {
    if (!gpu) HostCopy(to.Slice(box), from);
    if (gpu && status.ok()) status = queues.Copy(to.Slice(box), from);
  }
  if (status.ok()) status = queues.Precede(streams);
  if (status.ok()) return whole;
  // Wait for the queued copies, because their destination is about to be freed.
  queues.Wait().IgnoreError();
  return status;
}

absl::StatusOr<std::string> BytesOfPiece(const Tensor& tensor) {
  const Shard& shard = tensor.shards[0];
  const int64_t element_bytes = ElementBytes(tensor.dtype);
  std::string bytes(Volume(shard.box.sizes) * element_bytes, '\0');
  if (bytes.empty()) return bytes;
  SK_ASSIGN_OR_RETURN(View from, ViewOf(shard, element_bytes));
  HostBuffer pinned;
  if (from.device != nullptr) {
    SK_RETURN_IF_ERROR(pinned.Reserve(bytes.size(), from.device));
    const View staged = View::Dense(pinned.data(), from.sizes, element_bytes);
    QueueSet queues;
    SK_RETURN_IF_ERROR(queues.Follow({{from.device, shard.stream}}));
    absl::Status status = queues.Copy(staged, from);
    status.Update(queues.Wait());
    SK_RETURN_IF_ERROR(status);
    from = staged;
  }
  HostCopy(View::Dense(bytes.data(), from.sizes, element_bytes), from);
  return bytes;
}

}  // namespace shardkeep
