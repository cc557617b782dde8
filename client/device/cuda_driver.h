// The part of the CUDA driver API that Shardkeep uses, at CUDA 12.0's entry points.
//
// It is declared here and found with dlopen, so that one build needs no CUDA Toolkit and serves
// hosts with no GPU and programs built for CUDA 12 or 13. Where the toolkit is installed,
// tests/client/cuda_abi_test.cc checks these declarations against it.
#ifndef SHARDKEEP_CLIENT_DEVICE_CUDA_DRIVER_H_
#define SHARDKEEP_CLIENT_DEVICE_CUDA_DRIVER_H_

#include <cstddef>
#include <cstdint>

#include "absl/status/statusor.h"

namespace shardkeep::cuda {

using Result = int;
using Address = uint64_t;
using Context = struct OpaqueContext*;
using Stream = struct OpaqueStream*;
using Event = struct OpaqueEvent*;

inline constexpr Result kSuccess = 0;
inline constexpr Result kInvalidValue = 1;
inline constexpr Result kOutOfMemory = 2;
inline constexpr unsigned kStreamNonBlocking = 1;
inline constexpr unsigned kEventBlockingSync = 1;
inline constexpr unsigned kEventDisableTiming = 2;
inline constexpr unsigned kHostRegisterPortable = 1;
inline constexpr int kCaptureRelaxed = 2;
inline constexpr int kPointerMemoryType = 2;
inline constexpr int kPointerDeviceOrdinal = 9;
inline constexpr int kDeviceMaxPitch = 11;
inline constexpr int kMemoryHost = 1;
inline constexpr int kMemoryDevice = 2;

// Has the same layout as CUDA_MEMCPY2D in cuda.h.
struct Copy2D {
  struct Side {
    size_t x_bytes;
    size_t y;
    int memory_type;
    void* host;
    Address device;
    void* array;
    size_t pitch;
  };
  Side from;
  Side to;
  size_t width_bytes;
  size_t height;
};

// Lists each driver function as X(its name in cuda.h, its symbol in the driver, its parameter
// types).
#define SHARDKEEP_CUDA_FUNCTIONS(X)                                                \
  X(cuInit, cuInit, unsigned)                                                      \
  X(cuDriverGetVersion, cuDriverGetVersion, int*)                                  \
  X(cuGetErrorString, cuGetErrorString, Result, const char**)                      \
  X(cuPointerGetAttribute, cuPointerGetAttribute, void*, int, Address)             \
  X(cuDeviceGet, cuDeviceGet, int*, int)                                           \
  X(cuDeviceGetAttribute, cuDeviceGetAttribute, int*, int, int)                    \
  X(cuDevicePrimaryCtxGetState, cuDevicePrimaryCtxGetState, int, unsigned*, int*)  \
  X(cuDevicePrimaryCtxRetain, cuDevicePrimaryCtxRetain, Context*, int)             \
  X(cuCtxPushCurrent, cuCtxPushCurrent_v2, Context)                                \
  X(cuCtxPopCurrent, cuCtxPopCurrent_v2, Context*)                                 \
  X(cuThreadExchangeStreamCaptureMode, cuThreadExchangeStreamCaptureMode, int*)    \
  X(cuMemHostRegister, cuMemHostRegister_v2, void*, size_t, unsigned)              \
  X(cuMemHostUnregister, cuMemHostUnregister, void*)                               \
  X(cuStreamCreate, cuStreamCreate, Stream*, unsigned)                             \
  X(cuStreamDestroy, cuStreamDestroy_v2, Stream)                                   \
  X(cuStreamWaitEvent, cuStreamWaitEvent, Stream, Event, unsigned)                 \
  X(cuEventCreate, cuEventCreate, Event*, unsigned)                                \
  X(cuEventDestroy, cuEventDestroy_v2, Event)                                      \
  X(cuEventRecord, cuEventRecord, Event, Stream)                                   \
  X(cuEventSynchronize, cuEventSynchronize, Event)                                 \
  X(cuMemcpyDtoH, cuMemcpyDtoH_v2, void*, Address, size_t)                         \
  X(cuMemcpyHtoD, cuMemcpyHtoD_v2, Address, const void*, size_t)                   \
  X(cuMemAlloc, cuMemAlloc_v2, Address*, size_t)                                   \
  X(cuMemFree, cuMemFree_v2, Address)                                              \
  X(cuMemcpyDtoHAsync, cuMemcpyDtoHAsync_v2, void*, Address, size_t, Stream)       \
  X(cuMemcpyHtoDAsync, cuMemcpyHtoDAsync_v2, Address, const void*, size_t, Stream) \
  X(cuMemcpyDtoDAsync, cuMemcpyDtoDAsync_v2, Address, Address, size_t, Stream)     \
  X(cuMemAllocAsync, cuMemAllocAsync, Address*, size_t, Stream)                    \
  X(cuMemFreeAsync, cuMemFreeAsync, Address, Stream)                               \
  X(cuMemsetD8Async, cuMemsetD8Async, Address, unsigned char, size_t, Stream)      \
  X(cuMemcpy2DAsync, cuMemcpy2DAsync_v2, const Copy2D*, Stream)

struct Driver {
#define SHARDKEEP_CUDA_MEMBER(name, symbol, ...) Result (*name)(__VA_ARGS__);  // NOLINT
  SHARDKEEP_CUDA_FUNCTIONS(SHARDKEEP_CUDA_MEMBER)
#undef SHARDKEEP_CUDA_MEMBER

  // Converts `result` to a status: ResourceExhausted if the GPU is out of memory, and Internal for
  // any other error. The message starts with "cannot <action>".
  absl::Status Check(Result result, absl::string_view action) const;
};

// Returns the driver's functions, and loads libcuda.so.1 on first use. Returns FailedPrecondition
// if this machine has no usable driver.
absl::StatusOr<const Driver*> LoadDriver();

}  // namespace shardkeep::cuda

#endif  // SHARDKEEP_CLIENT_DEVICE_CUDA_DRIVER_H_
