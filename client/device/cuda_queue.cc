#include "client/device/cuda_queue.h"

#include <bit>
#include <vector>

namespace shardkeep::cuda {
namespace {

// A CUDA event. A wait refers to the event's most recent recording at the time of the call, so one
// event can be recorded again and again.
class CudaEvent final : public CopyMark {
 public:
  explicit CudaEvent(const Gpu& gpu) : gpu_(gpu), api_(gpu.api) {}

  ~CudaEvent() override {
    // Errors are ignored: the call fails once the driver has shut down at exit, and then there is
    // nothing to free.
    if (event_ == nullptr) return;
    gpu_.Run("destroy an event", [&] { return api_.cuEventDestroy(event_); }).IgnoreError();
  }

  absl::Status Record(void* stream) {
    return gpu_.Run("record an event", [&] {
      // A blocking wait does not spin, which leaves the CPU core to the training.
      constexpr unsigned kFlags = kEventBlockingSync | kEventDisableTiming;
      const Result result = event_ != nullptr ? kSuccess : api_.cuEventCreate(&event_, kFlags);
      if (result != kSuccess) return result;
      return api_.cuEventRecord(event_, static_cast<Stream>(stream));
    });
  }

  absl::Status Precede(void* stream) const override {
    return gpu_.Run("order copies with the caller's stream",
                    [&] { return api_.cuStreamWaitEvent(static_cast<Stream>(stream), event_, 0); });
  }

  absl::Status Wait() const override {
    return gpu_.Run("finish a copy", [&] { return api_.cuEventSynchronize(event_); });
  }

  // Waits for the work that is now on `stream`.
  absl::Status Await(void* stream) {
    SK_RETURN_IF_ERROR(Record(stream));
    return Wait();
  }

 private:
  const Gpu& gpu_;
  const Driver& api_;
  Event event_ = nullptr;
};

class CudaQueue : public CopyQueue {
 public:
  CudaQueue(const Gpu& gpu, const std::atomic<Paths>& paths)
      : gpu_(gpu), api_(gpu.api), paths_(paths), event_(gpu) {}

  ~CudaQueue() override {
    if (stream_ == nullptr) return;
    gpu_.Run("destroy a stream", [&] { return api_.cuStreamDestroy(stream_); }).IgnoreError();
  }

  absl::Status Create() {
    // The stream must be non-blocking, or it would also wait for later work on the default stream.
    return gpu_.Run("create a stream",
                    [&] { return api_.cuStreamCreate(&stream_, kStreamNonBlocking); });
  }

  absl::Status Follow(void* stream) override { return Order(stream, stream_); }
  absl::Status Precede(void* stream) override { return Order(stream_, stream); }

  absl::StatusOr<std::shared_ptr<const CopyMark>> Mark() override {
    auto mark = std::make_shared<CudaEvent>(gpu_);
    SK_RETURN_IF_ERROR(mark->Record(stream_));
    return mark;
  }

  absl::StatusOr<std::shared_ptr<void>> Allocate(size_t size_bytes) override {
    return AllocateOn(gpu_, paths_, size_bytes, stream_);
  }

  absl::Status Copy(const View& to, const View& from) override {
    const bool to_host = to.device == nullptr;
    const bool from_host = from.device == nullptr;
    StridedCopy copy = PlanCopy(to, from);
    const Paths paths = paths_;
    const bool within = !to_host && !from_host;
    if (!(within ? paths.within : paths.asynchronous)) {
      return CopyNow(copy, to_host, from_host);
    }
    const std::optional<StridedCopy::Axis> rows = paths.pitched ? TakeRows(copy) : std::nullopt;
    const size_t bytes = copy.run_bytes();
    return ForEachRun(copy, to_host, [&](char* out, const char* in) {
      if (rows) {
        const Copy2D both{Side(in, rows->from_stride, from_host),
                          Side(out, rows->to_stride, to_host), bytes,
                          static_cast<size_t>(rows->count)};
        Result result = api_.cuMemcpy2DAsync(&both, stream_);
        if (!within || result != kInvalidValue) return result;
        // Within a GPU, the driver may refuse any pitch that cuMemAllocPitch did not choose.
        result = kSuccess;
        for (int64_t row = 0; row < rows->count && result == kSuccess; ++row) {
          result = api_.cuMemcpyDtoDAsync(AddressOf(out + row * rows->to_stride),
                                          AddressOf(in + row * rows->from_stride), bytes, stream_);
        }
        return result;
      }
      if (to_host) return api_.cuMemcpyDtoHAsync(out, AddressOf(in), bytes, stream_);
      if (from_host) return api_.cuMemcpyHtoDAsync(AddressOf(out), in, bytes, stream_);
      return api_.cuMemcpyDtoDAsync(AddressOf(out), AddressOf(in), bytes, stream_);
    });
  }

  absl::Status Wait() override { return event_.Await(stream_); }

 private:
  // Copies by the plain path. The copies run on the default stream, and have finished when this
  // function returns.
  absl::Status CopyNow(const StridedCopy& copy, bool to_host, bool from_host) {
    SK_RETURN_IF_ERROR(Wait());
    const size_t bytes = copy.run_bytes();
    std::vector<char> bounce(to_host || from_host ? 0 : bytes);
    SK_RETURN_IF_ERROR(ForEachRun(copy, to_host, [&](char* out, const char* in) {
      const Result fetched =
          from_host ? kSuccess
                    : api_.cuMemcpyDtoH(to_host ? out : bounce.data(), AddressOf(in), bytes);
      if (fetched != kSuccess || to_host) return fetched;
      return api_.cuMemcpyHtoD(AddressOf(out), from_host ? in : bounce.data(), bytes);
    }));
    // A synchronous copy to the GPU may return before its last bytes arrive, so wait for the
    // default stream.
    return event_.Await(nullptr);
  }

  // Calls `copy_run` for each contiguous run of `copy`, and stops calling it after its first
  // failure.
  template <typename CopyRun>
  absl::Status ForEachRun(const StridedCopy& copy, bool to_host, const CopyRun& copy_run) const {
    return gpu_.Run(to_host ? "copy from the GPU" : "copy to the GPU", [&] {
      Result result = kSuccess;
      copy.ForEachRun([&](char* out, const char* in) {
        if (result == kSuccess) result = copy_run(out, in);
      });
      return result;
    });
  }

  absl::Status Order(void* first, void* second) {
    SK_RETURN_IF_ERROR(event_.Record(first));
    return event_.Precede(second);
  }

  // Removes from `copy` and returns the longest axis that a single two-dimensional copy can cover.
  // Returns nullopt if no axis qualifies.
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

  static Copy2D::Side Side(const char* data, size_t pitch, bool on_host) {
    if (on_host)
      return {.memory_type = kMemoryHost, .host = const_cast<char*>(data), .pitch = pitch};
    return {.memory_type = kMemoryDevice, .device = AddressOf(data), .pitch = pitch};
  }

  const Gpu& gpu_;
  const Driver& api_;
  const std::atomic<Paths>& paths_;
  Stream stream_ = nullptr;
  CudaEvent event_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<CopyQueue>> NewQueue(const Gpu& gpu,
                                                    const std::atomic<Paths>& paths) {
  auto queue = std::make_unique<CudaQueue>(gpu, paths);
  SK_RETURN_IF_ERROR(queue->Create());
  return queue;
}

absl::StatusOr<std::shared_ptr<void>> AllocateOn(const Gpu& gpu, Paths paths, size_t size_bytes,
                                                 Stream order) {
  const bool ordered = paths.ordered_memory;
  Address address = 0;
  SK_RETURN_IF_ERROR(gpu.Run("allocate GPU memory", [&] {
    return ordered ? gpu.api.cuMemAllocAsync(&address, size_bytes, order)
                   : gpu.api.cuMemAlloc(&address, size_bytes);
  }));
  return std::shared_ptr<void>(std::bit_cast<void*>(address), [&gpu, ordered, order](void* data) {
    if (!ordered) CudaEvent(gpu).Await(order).IgnoreError();
    const auto release = [&] {
      return ordered ? gpu.api.cuMemFreeAsync(AddressOf(data), order)
                     : gpu.api.cuMemFree(AddressOf(data));
    };
    gpu.Run("free", release).IgnoreError();
  });
}

}  // namespace shardkeep::cuda
