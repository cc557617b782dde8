// Devices and copy queues on the CUDA driver API. It only copies: no kernel of its own, no
// device-wide synchronisation, and no context that the caller has not already made.
#include <bit>
#include <map>

#include "absl/synchronization/mutex.h"
#include "client/device/cuda_driver.h"
#include "client/device/device.h"
#include "common/base/status.h"

namespace shardkeep {
namespace {

cuda::Address AddressOf(const void* data) { return reinterpret_cast<uintptr_t>(data); }

struct Gpu {
  const cuda::Driver& api;
  int ordinal;
  cuda::Context context;
  int64_t max_pitch;

  // Runs `calls`, which returns a cuda::Result, in this GPU's context, and restores the thread's.
  template <typename Calls>
  absl::Status Run(absl::string_view action, const Calls& calls) const {
    SK_RETURN_IF_ERROR(api.Check(api.cuCtxPushCurrent(context), action));
    // In the default mode, a wait is refused while any thread captures a graph, and ruins the
    // graph.
    int capture_mode = cuda::kCaptureRelaxed;
    cuda::Result result = api.cuThreadExchangeStreamCaptureMode(&capture_mode);
    if (result == cuda::kSuccess) {
      result = calls();
      api.cuThreadExchangeStreamCaptureMode(&capture_mode);
    }
    cuda::Context popped = nullptr;
    api.cuCtxPopCurrent(&popped);
    return api.Check(result, action);
  }

  absl::StatusOr<std::shared_ptr<void>> Allocate(size_t size_bytes, cuda::Stream order) const {
    cuda::Address address = 0;
    SK_RETURN_IF_ERROR(Run("allocate GPU memory",
                           [&] { return api.cuMemAllocAsync(&address, size_bytes, order); }));
    return std::shared_ptr<void>(std::bit_cast<void*>(address), [this, order](void* data) {
      Run("free", [&] { return api.cuMemFreeAsync(AddressOf(data), order); }).IgnoreError();
    });
  }
};

// A wait takes the event as it is at that moment, so one event can be recorded again and again.
class CudaEvent final : public CopyMark {
 public:
  explicit CudaEvent(const Gpu& gpu) : gpu_(gpu), api_(gpu.api) {}

  ~CudaEvent() override {
    // This fails once the driver has shut down at exit, and then there is nothing to free.
    if (event_ == nullptr) return;
    gpu_.Run("destroy an event", [&] { return api_.cuEventDestroy(event_); }).IgnoreError();
  }

  absl::Status Record(void* stream) {
    return gpu_.Run("record an event", [&] {
      // A blocking wait leaves the core to the training.
      constexpr unsigned kFlags = cuda::kEventBlockingSync | cuda::kEventDisableTiming;
      const cuda::Result result =
          event_ != nullptr ? cuda::kSuccess : api_.cuEventCreate(&event_, kFlags);
      if (result != cuda::kSuccess) return result;
      return api_.cuEventRecord(event_, static_cast<cuda::Stream>(stream));
    });
  }

  absl::Status Precede(void* stream) const override {
    return gpu_.Run("order copies with the caller's stream", [&] {
      return api_.cuStreamWaitEvent(static_cast<cuda::Stream>(stream), event_, 0);
    });
  }

  absl::Status Wait() const override {
    return gpu_.Run("finish a copy", [&] { return api_.cuEventSynchronize(event_); });
  }

 private:
  const Gpu& gpu_;
  const cuda::Driver& api_;
  cuda::Event event_ = nullptr;
};

class CudaQueue : public CopyQueue {
 public:
  explicit CudaQueue(const Gpu& gpu) : gpu_(gpu), api_(gpu.api), event_(gpu) {}

  ~CudaQueue() override {
    if (stream_ == nullptr) return;
    gpu_.Run("destroy a stream", [&] { return api_.cuStreamDestroy(stream_); }).IgnoreError();
  }

  absl::Status Create() {
    // Non-blocking, or it would wait for all of the default stream's later work too.
    return gpu_.Run("create a stream",
                    [&] { return api_.cuStreamCreate(&stream_, cuda::kStreamNonBlocking); });
  }

  absl::Status Follow(void* stream) override { return Order(stream, stream_); }
  absl::Status Precede(void* stream) override { return Order(stream_, stream); }

  absl::StatusOr<std::shared_ptr<const CopyMark>> Mark() override {
    const auto mark = std::make_shared<CudaEvent>(gpu_);
    SK_RETURN_IF_ERROR(mark->Record(stream_));
    return mark;
  }

  absl::StatusOr<std::shared_ptr<void>> Allocate(size_t size_bytes) override {
    return gpu_.Allocate(size_bytes, stream_);
  }

  absl::Status Copy(const View& to, const View& from) override {
    const bool to_host = to.device == nullptr;
    const bool from_host = from.device == nullptr;
    StridedCopy copy = PlanCopy(to, from);
    const std::optional<StridedCopy::Axis> rows = TakeRows(copy);
    return gpu_.Run(to_host ? "copy from the GPU" : "copy to the GPU", [&] {
      cuda::Result result = cuda::kSuccess;
      copy.ForEachRun([&](char* out, const char* in) {
        if (result != cuda::kSuccess) return;
        const size_t bytes = copy.run_bytes();
        if (rows) {
          const cuda::Copy2D both{Side(in, rows->from_stride, from_host),
                                  Side(out, rows->to_stride, to_host), bytes,
                                  static_cast<size_t>(rows->count)};
          result = api_.cuMemcpy2DAsync(&both, stream_);
        } else if (to_host) {
          result = api_.cuMemcpyDtoHAsync(out, AddressOf(in), bytes, stream_);
        } else if (from_host) {
          result = api_.cuMemcpyHtoDAsync(AddressOf(out), in, bytes, stream_);
        } else {
          result = api_.cuMemcpyDtoDAsync(AddressOf(out), AddressOf(in), bytes, stream_);
        }
      });
      return result;
    });
  }

  absl::Status Wait() override {
    SK_RETURN_IF_ERROR(event_.Record(stream_));
    return event_.Wait();
  }

 private:
  absl::Status Order(void* first, void* second) {
    SK_RETURN_IF_ERROR(event_.Record(first));
    return event_.Precede(second);
  }

  // Takes out the longest axis that one two-dimensional copy can cover.
  std::optional<StridedCopy::Axis> TakeRows(StridedCopy& copy) const {
    std::optional<size_t> best;
    for (size_t i = 0; i < copy.axes.size(); ++i) {
      const auto [least, most] = std::minmax(copy.axes[i].to_stride, copy.axes[i].from_stride);
      if (least >= copy.run_bytes() && most <= gpu_.max_pitch &&
          (!best || copy.axes[i].count > copy.axes[*best].count)) {
        best = i;
      }
    }
    if (!best) return std::nullopt;
    return copy.RemoveAxis(*best);
  }

  static cuda::Copy2D::Side Side(const char* data, size_t pitch, bool on_host) {
    if (on_host)
      return {.memory_type = cuda::kMemoryHost, .host = const_cast<char*>(data), .pitch = pitch};
    return {.memory_type = cuda::kMemoryDevice, .device = AddressOf(data), .pitch = pitch};
  }

  const Gpu& gpu_;
  const cuda::Driver& api_;
  cuda::Stream stream_ = nullptr;
  CudaEvent event_;
};

class CudaDevice final : public Device {
 public:
  explicit CudaDevice(Gpu gpu) : gpu_(gpu) {}

  absl::StatusOr<std::unique_ptr<CopyQueue>> NewQueue() override {
    auto queue = std::make_unique<CudaQueue>(gpu_);
    SK_RETURN_IF_ERROR(queue->Create());
    return queue;
  }

  int ordinal() const override { return gpu_.ordinal; }

  absl::StatusOr<std::shared_ptr<void>> Allocate(size_t size_bytes, void* stream) override {
    auto* const order = static_cast<cuda::Stream>(stream);
    SK_ASSIGN_OR_RETURN(std::shared_ptr<void> memory, gpu_.Allocate(size_bytes, order));
    SK_RETURN_IF_ERROR(gpu_.Run("zero GPU memory", [&] {
      return gpu_.api.cuMemsetD8Async(AddressOf(memory.get()), 0, size_bytes, order);
    }));
    return memory;
  }

  absl::StatusOr<std::shared_ptr<void>> Pin(char* data, size_t size_bytes) override {
    SK_RETURN_IF_ERROR(gpu_.Run("pin host memory", [&] {
      return gpu_.api.cuMemHostRegister(data, size_bytes, cuda::kHostRegisterPortable);
    }));
    return std::shared_ptr<void>(data, [this](void* pinned) {
      gpu_.Run("unpin", [&] { return gpu_.api.cuMemHostUnregister(pinned); }).IgnoreError();
    });
  }

 private:
  const Gpu gpu_;
};

absl::StatusOr<Gpu> OpenGpu(const cuda::Driver& api, int ordinal) {
  const std::string action = absl::StrCat("use GPU ", ordinal);
  int handle = 0;
  SK_RETURN_IF_ERROR(api.Check(api.cuDeviceGet(&handle, ordinal), action));
  unsigned flags = 0;
  int active = 0;
  SK_RETURN_IF_ERROR(api.Check(api.cuDevicePrimaryCtxGetState(handle, &flags, &active), action));
  if (active == 0) {
    return absl::FailedPreconditionError(
        absl::StrCat("the program does not use the primary context of GPU ", ordinal));
  }
  int max_pitch = 0;
  SK_RETURN_IF_ERROR(
      api.Check(api.cuDeviceGetAttribute(&max_pitch, cuda::kDeviceMaxPitch, handle), action));
  cuda::Context context = nullptr;
  SK_RETURN_IF_ERROR(api.Check(api.cuDevicePrimaryCtxRetain(&context, handle), action));
  return Gpu{api, ordinal, context, max_pitch};
}

}  // namespace

absl::StatusOr<Device*> FindDevice(Memory memory, const void* data) {
  if (memory == Memory::kHost) return nullptr;
  SK_ASSIGN_OR_RETURN(const cuda::Driver* api, cuda::LoadDriver());
  int type = 0;
  int ordinal = 0;
  if (api->cuPointerGetAttribute(&type, cuda::kPointerMemoryType, AddressOf(data)) !=
          cuda::kSuccess ||
      type != cuda::kMemoryDevice ||
      api->cuPointerGetAttribute(&ordinal, cuda::kPointerDeviceOrdinal, AddressOf(data)) !=
          cuda::kSuccess) {
    return Invalid("it is marked as CUDA memory, but its address is on no GPU");
  }
  return FindGpu(ordinal);
}

absl::StatusOr<Device*> FindGpu(int ordinal) {
  SK_ASSIGN_OR_RETURN(const cuda::Driver* api, cuda::LoadDriver());
  static auto* const mu = new absl::Mutex;
  static auto* const devices = new std::map<int, CudaDevice>;
  const absl::MutexLock lock(mu);
  if (!devices->contains(ordinal)) {
    SK_ASSIGN_OR_RETURN(const Gpu gpu, OpenGpu(*api, ordinal));
    devices->emplace(ordinal, gpu);
  }
  return &devices->at(ordinal);
}

}  // namespace shardkeep
