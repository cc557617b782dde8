// Implements Device with the CUDA driver API. It only copies memory: it launches no kernel of its
// own, never synchronises the whole device, and creates no context that the caller has not already
// created.
#include <atomic>
#include <map>

#include "absl/synchronization/mutex.h"
#include "client/device/cuda_queue.h"
#include "client/device/cuda_self_test.h"

namespace shardkeep {
namespace {

using cuda::AddressOf;
using cuda::Gpu;

struct UnreportedWarnings {
  absl::Mutex mu;
  std::vector<std::string> warnings ABSL_GUARDED_BY(mu);
};

UnreportedWarnings& Unreported() {
  static auto* const unreported = new UnreportedWarnings;
  return *unreported;
}

void WarnOfFallback(std::string warning) {
  UnreportedWarnings& unreported = Unreported();
  const absl::MutexLock lock(&unreported.mu);
  unreported.warnings.push_back(std::move(warning));
}

class CudaDevice final : public Device {
 public:
  explicit CudaDevice(Gpu gpu) : gpu_(gpu) {}

  absl::Status SelfTest() override {
    const absl::MutexLock lock(&mu_);
    if (tested_) return absl::OkStatus();
    SK_ASSIGN_OR_RETURN(cuda::SelfTestResult result, cuda::SelfTest(gpu_, *this));
    paths_ = result.paths;
    // An incomplete test is not an error, because a job that has filled its GPU must still be able
    // to save. The next call tests again.
    tested_ = result.complete;
    if (!tested_) return absl::OkStatus();
    for (std::string& warning : result.warnings) WarnOfFallback(std::move(warning));
    return absl::OkStatus();
  }

  absl::StatusOr<std::unique_ptr<CopyQueue>> NewQueue() override {
    SK_RETURN_IF_ERROR(SelfTest());
    return cuda::NewQueue(gpu_, paths_);
  }

  int ordinal() const override { return gpu_.ordinal; }

  bool CopiesWithin() const override { return paths_.load().within; }

  absl::StatusOr<std::shared_ptr<void>> Allocate(size_t size_bytes, void* stream) override {
    auto* const order = static_cast<cuda::Stream>(stream);
    SK_RETURN_IF_ERROR(SelfTest());
    SK_ASSIGN_OR_RETURN(std::shared_ptr<void> memory, AllocateOn(gpu_, paths_, size_bytes, order));
    SK_RETURN_IF_ERROR(gpu_.Run("zero GPU memory", [&] {
      return gpu_.api.cuMemsetD8Async(AddressOf(memory.get()), 0, size_bytes, order);
    }));
    return memory;
  }

  std::shared_ptr<void> Pin(char* data, size_t size_bytes) override {
    const absl::Status status = gpu_.Run("pin host memory", [&] {
      return gpu_.api.cuMemHostRegister(data, size_bytes, cuda::kHostRegisterPortable);
    });
    if (!status.ok() && !pin_refused_.exchange(true)) {
      WarnOfFallback(
          absl::StrCat("on GPU ", gpu_.ordinal, ", the driver ", status.message(),
                       ", so Shardkeep copies through pageable memory, which is slower"));
    }
    return {data, [this, pinned = status.ok()](void* memory) {
              if (!pinned) return;
              gpu_.Run("unpin", [&] { return gpu_.api.cuMemHostUnregister(memory); }).IgnoreError();
            }};
  }

 private:
  const Gpu gpu_;
  std::atomic<bool> pin_refused_ = false;
  std::atomic<cuda::Paths> paths_{cuda::Paths()};
  absl::Mutex mu_;
  bool tested_ ABSL_GUARDED_BY(mu_) = false;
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
    devices->try_emplace(ordinal, gpu);
  }
  return &devices->at(ordinal);
}

std::vector<std::string> TakeDeviceWarnings() {
  UnreportedWarnings& unreported = Unreported();
  const absl::MutexLock lock(&unreported.mu);
  return std::exchange(unreported.warnings, {});
}

}  // namespace shardkeep
