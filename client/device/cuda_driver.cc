#include "client/device/cuda_driver.h"

#include <dlfcn.h>

#include "common/base/status.h"

namespace shardkeep::cuda {
namespace {

absl::Status NoDriver(absl::string_view cause) {
  return absl::FailedPreconditionError(
      absl::StrCat("it is marked as CUDA memory, but the CUDA driver is not usable: ", cause));
}

absl::StatusOr<Driver> Load() {
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return NoDriver(dlerror());
  Driver driver{};
#define SHARDKEEP_CUDA_FIND(name, symbol, ...)                                    \
  driver.name = reinterpret_cast<decltype(driver.name)>(dlsym(library, #symbol)); \
  if (driver.name == nullptr) return NoDriver("it lacks " #symbol);
  SHARDKEEP_CUDA_FUNCTIONS(SHARDKEEP_CUDA_FIND)
#undef SHARDKEEP_CUDA_FIND
  const absl::Status started = driver.Check(driver.cuInit(0), "start it");
  if (!started.ok()) return NoDriver(started.message());
  return driver;
}

}  // namespace

absl::Status Driver::Check(Result result, absl::string_view action) const {
  if (result == kSuccess) return absl::OkStatus();
  const char* text = nullptr;
  cuGetErrorString(result, &text);
  return {
      result == kOutOfMemory ? absl::StatusCode::kResourceExhausted : absl::StatusCode::kInternal,
      absl::StrCat("cannot ", action, ": CUDA error ", result, " (",
                   text != nullptr ? text : "unknown", ")")};
}

absl::StatusOr<const Driver*> LoadDriver() {
  static const auto* const driver = new absl::StatusOr<Driver>(Load());
  SK_RETURN_IF_ERROR(driver->status());
  return &**driver;
}

}  // namespace shardkeep::cuda
