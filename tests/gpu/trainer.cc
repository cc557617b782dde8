#include "tests/gpu/trainer.h"

namespace shardkeep {
namespace {

template <typename... Arguments>
void CallDriver(const char* symbol, Arguments... arguments) {
  const auto function = reinterpret_cast<cuda::Result (*)(Arguments...)>(Trainer::Find(symbol));
  Must(Must(cuda::LoadDriver())->Check(function(arguments...), symbol));
}

}  // namespace

Trainer::Trainer(int ordinal) {
  CallDriver("cuDeviceGet", &device_, ordinal);
  CallDriver("cuDevicePrimaryCtxRetain", &context_, device_);
  CallDriver("cuCtxPushCurrent_v2", context_);
  CallDriver("cuStreamCreate", &stream_, cuda::kStreamNonBlocking);
}

Trainer::~Trainer() {
  api_.cuStreamDestroy(stream_);
  cuda::Context popped = nullptr;
  api_.cuCtxPopCurrent(&popped);
  EXPECT_EQ(popped, context_) << "another context was left current";
}

std::string Trainer::Name() const {
  std::array<char, 256> name{};
  CallDriver("cuDeviceGetName", name.data(), static_cast<int>(name.size()), device_);
  return name.data();
}

Tensor Trainer::Upload(Tensor tensor, void* stream) const {
  for (Shard& shard : tensor.shards) {
    const size_t size = SpanBytes(shard, tensor.dtype);
    void* memory = nullptr;
    CallDriver("cuMemAlloc_v2", &memory, size);
    CallDriver("cuMemcpyHtoD_v2", memory, shard.data, size);
    // cuMemcpyHtoD may return while its last bytes are still on their way.
    Synchronize(nullptr);
    shard.data = memory;
    shard.memory = Memory::kCuda;
    shard.stream = stream;
    shard.owner.reset(memory, [context = context_](void* allocation) {
      cuda::Context popped = nullptr;
      CallDriver("cuCtxPushCurrent_v2", context);
      CallDriver("cuMemFree_v2", allocation);
      CallDriver("cuCtxPopCurrent_v2", &popped);
    });
  }
  return tensor;
}

Tensor Trainer::Download(Tensor tensor) {
  for (Shard& shard : tensor.shards) {
    const auto memory = std::make_shared<std::vector<char>>(SpanBytes(shard, tensor.dtype));
    CallDriver("cuMemcpyDtoH_v2", memory->data(), shard.data, memory->size());
    shard = {shard.box, memory->data(), shard.strides, Memory::kHost, nullptr, memory};
  }
  return tensor;
}

void Trainer::Fill(const Tensor& tensor, char byte, void* stream) {
  for (const Shard& shard : tensor.shards) {
    CallDriver("cuMemsetD8Async", shard.data, static_cast<unsigned char>(byte),
               SpanBytes(shard, tensor.dtype), stream);
  }
}

void Trainer::Launch(std::function<void()>& function, void* stream) {
  CallDriver(
      "cuLaunchHostFunc", stream, +[](void* f) { (*static_cast<std::function<void()>*>(f))(); },
      &function);
}

void Trainer::Synchronize(void* stream) { CallDriver("cuStreamSynchronize", stream); }

void Trainer::CaptureGraph(const std::function<void()>& meanwhile) const {
  CallDriver("cuStreamBeginCapture_v2", stream_, 0);
  meanwhile();
  void* graph = nullptr;
  CallDriver("cuStreamEndCapture", stream_, &graph);
  CallDriver("cuGraphDestroy", graph);
}

}  // namespace shardkeep
