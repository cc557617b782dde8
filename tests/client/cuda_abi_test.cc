// Checks Shardkeep's declarations of the CUDA driver against the toolkit's. This test is built only
// where the toolkit is installed.
#include <cuda.h>
#include <gtest/gtest.h>

#include <type_traits>
#include <vector>

#include "client/device/cuda_driver.h"

namespace shardkeep {
namespace {

// Returns what the calling convention sees of a parameter: its size, and the size of what it points
// to.
template <typename T>
std::pair<size_t, size_t> Passed() {
  using Target = std::remove_pointer_t<T>;
  if constexpr (!std::is_pointer_v<T>) {
    return {sizeof(T), SIZE_MAX};
  } else if constexpr (std::is_pointer_v<Target>) {
    return {sizeof(void*), sizeof(void*)};
  } else if constexpr (requires { sizeof(*std::declval<T>()); }) {
    return {sizeof(void*), sizeof(Target)};
  } else {
    return {sizeof(void*), 0};
  }
}

template <typename Result, typename... Parameters>
std::vector<std::pair<size_t, size_t>> Signature(Result (*)(Parameters...)) {
  return {Passed<Result>(), Passed<Parameters>()...};
}

#define SHARDKEEP_TEXT(expanded) #expanded

TEST(CudaAbi, FunctionsHaveTheToolkitsSymbolsAndParameters) {
  // cuda.h has a macro that maps each function to its current symbol, and `name` is expanded by
  // that macro.
#define SHARDKEEP_CHECK_FUNCTION(name, symbol, ...)                                       \
  EXPECT_STREQ(SHARDKEEP_TEXT(name), #symbol);                                            \
  EXPECT_EQ(Signature(decltype (&::symbol)()), Signature(decltype(cuda::Driver::name)())) \
      << #symbol;
  SHARDKEEP_CUDA_FUNCTIONS(SHARDKEEP_CHECK_FUNCTION)
}

TEST(CudaAbi, ConstantsMatch) {
  EXPECT_EQ(cuda::kSuccess, CUDA_SUCCESS);
  EXPECT_EQ(cuda::kInvalidValue, CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuda::kOutOfMemory, CUDA_ERROR_OUT_OF_MEMORY);
  EXPECT_EQ(cuda::kStreamNonBlocking, CU_STREAM_NON_BLOCKING);
  EXPECT_EQ(cuda::kEventBlockingSync, CU_EVENT_BLOCKING_SYNC);
  EXPECT_EQ(cuda::kEventDisableTiming, CU_EVENT_DISABLE_TIMING);
  EXPECT_EQ(cuda::kHostRegisterPortable, CU_MEMHOSTREGISTER_PORTABLE);
  EXPECT_EQ(cuda::kCaptureRelaxed, CU_STREAM_CAPTURE_MODE_RELAXED);
  EXPECT_EQ(cuda::kPointerMemoryType, CU_POINTER_ATTRIBUTE_MEMORY_TYPE);
  EXPECT_EQ(cuda::kPointerDeviceOrdinal, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL);
  EXPECT_EQ(cuda::kDeviceMaxPitch, CU_DEVICE_ATTRIBUTE_MAX_PITCH);
  EXPECT_EQ(cuda::kMemoryHost, CU_MEMORYTYPE_HOST);
  EXPECT_EQ(cuda::kMemoryDevice, CU_MEMORYTYPE_DEVICE);
}

TEST(CudaAbi, TheTwoDimensionalCopyHasTheSameLayout) {
#define SHARDKEEP_CHECK_FIELD(ours, theirs) \
  EXPECT_EQ(offsetof(cuda::Copy2D, ours), offsetof(CUDA_MEMCPY2D, theirs))
  SHARDKEEP_CHECK_FIELD(from.memory_type, srcMemoryType);
  SHARDKEEP_CHECK_FIELD(from.host, srcHost);
  SHARDKEEP_CHECK_FIELD(from.device, srcDevice);
  SHARDKEEP_CHECK_FIELD(from.pitch, srcPitch);
  SHARDKEEP_CHECK_FIELD(to.memory_type, dstMemoryType);
  SHARDKEEP_CHECK_FIELD(to.host, dstHost);
  SHARDKEEP_CHECK_FIELD(to.device, dstDevice);
  SHARDKEEP_CHECK_FIELD(to.pitch, dstPitch);
  SHARDKEEP_CHECK_FIELD(width_bytes, WidthInBytes);
  SHARDKEEP_CHECK_FIELD(height, Height);
}

}  // namespace
}  // namespace shardkeep
