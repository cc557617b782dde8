// A test double of libcuda.so.1 that is as hostile as the driver's contract allows. It has two
// sound GPUs, and one for each of the defects in defects.h.
//
// Queued work runs only once something waits for it, and only as far as the wait requires, so a
// missing wait or a missing event gives wrong bytes on every run. Device addresses fault when the
// host touches them. An asynchronous copy whose host side is not pinned is an error, and so is a
// wait while a graph is being captured, unless the waiting thread has opted out of that rule.
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <bit>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "client/device/cuda_driver.h"
#include "tests/gpu/defects.h"

using shardkeep::cuda::Address;
using shardkeep::cuda::Context;
using shardkeep::cuda::Copy2D;
using shardkeep::cuda::Event;
using shardkeep::cuda::kInvalidValue;
using shardkeep::cuda::Result;
using shardkeep::cuda::Stream;

namespace {

constexpr Result kInvalidContext = 201;
constexpr Result kInvalidHandle = 400;
constexpr Result kIllegalAddress = 700;
constexpr Result kNotSupported = 801;
constexpr Result kCaptureUnsupported = 900;
constexpr Result kCaptureInvalidated = 901;
constexpr int kCaptureGlobal = 0;
// The limit is small, so that tests reach the copies whose rows are too far apart for one call.
constexpr size_t kMaxPitch = 4096;

std::recursive_mutex& mu = *new std::recursive_mutex;

// Runs `work` without the lock, so that other threads can use the driver meanwhile.
void Unlocked(const std::function<void()>& work) {
  mu.unlock();
  work();
  mu.lock();
}

}  // namespace

namespace shardkeep::cuda {

struct Queue {
  std::deque<std::function<Result()>> work;
  uint64_t done = 0;
  Result error = 0;
  bool running = false;

  uint64_t end() const { return done + work.size(); }

  Result RunUntil(uint64_t position) {
    while (done < position) {
      if (std::exchange(running, true)) {
        Unlocked([] { usleep(1000); });
        continue;
      }
      if (const Result result = work.front()(); error == 0) error = result;
      work.pop_front();
      ++done;
      running = false;
    }
    return error;
  }
};

struct OpaqueStream {
  Context context;
  std::shared_ptr<Queue> queue = std::make_shared<Queue>();
};

struct OpaqueContext {
  bool active = false;
  OpaqueStream default_stream{this};
};

struct OpaqueEvent {
  Context context;
  std::shared_ptr<Queue> queue = std::make_shared<Queue>();
  uint64_t position = 0;
};

}  // namespace shardkeep::cuda

namespace {

struct Range {
  size_t size;
  // Only a range of device memory has contents here.
  std::vector<char> contents;
  int ordinal;
};

struct Machine {
  std::array<shardkeep::cuda::OpaqueContext, shardkeep::kFakeGpuCount> gpus;
  std::map<Address, Range> device_memory;
  std::map<Address, Range> pinned_memory;
  bool fail_next_copy = false;
  std::atomic<size_t> free_bytes = SIZE_MAX;
  // While a graph is being captured, this holds the result with which the capture will end.
  std::optional<Result> capture;
};

Machine& machine = *new Machine;
thread_local std::vector<Context> contexts;
// The size of the copies that this thread's waits have had to run.
thread_local size_t awaited_bytes = 0;
thread_local int capture_mode = kCaptureGlobal;

Address AddressOf(const void* data) { return reinterpret_cast<Address>(data); }

std::pair<const Address, Range>* Find(std::map<Address, Range>& ranges, Address address,
                                      size_t size) {
  auto range = ranges.upper_bound(address);
  if (range == ranges.begin()) return nullptr;
  --range;
  return address + size <= range->first + range->second.size ? &*range : nullptr;
}

// Returns true if the GPU of the current context has the defect.
bool Has(shardkeep::Defect defect) {
  return !contexts.empty() && contexts.back() == &machine.gpus[defect];
}

// Returns the bytes behind a device address, or null unless the whole range is in one allocation.
char* Contents(Address address, size_t size) {
  auto* range = Find(machine.device_memory, address, size);
  return range != nullptr ? range->second.contents.data() + (address - range->first) : nullptr;
}

char* Resolve(const Copy2D::Side& side, const Copy2D& copy, bool pageable) {
  const size_t size = (copy.height - 1) * side.pitch + copy.width_bytes;
  if (side.memory_type == shardkeep::cuda::kMemoryDevice) return Contents(side.device, size);
  return pageable || Find(machine.pinned_memory, AddressOf(side.host), size) != nullptr
             ? static_cast<char*>(side.host)
             : nullptr;
}

template <typename Call>
Result InContext(const Call& call) {
  const std::lock_guard lock(mu);
  return contexts.empty() ? kInvalidContext : call();
}

Stream OrDefault(Stream stream) {
  return stream != nullptr ? stream : &contexts.back()->default_stream;
}

Result Enqueue(Stream stream, std::function<Result()> work) {
  return InContext([&] {
    OrDefault(stream)->queue->work.push_back(std::move(work));
    return 0;
  });
}

Result EnqueueCopy(const Copy2D& copy, Stream stream) {
  using namespace shardkeep;  // NOLINT(google-build-using-namespace)
  const bool within = copy.from.memory_type == copy.to.memory_type;
  const bool pitched = copy.height > 1;
  if (Has(within ? kRefusesCopiesWithin : kRefusesAsynchronousCopies) ||
      (pitched && (Has(kRefusesPitchedCopies) || Has(kFullAtFirst)))) {
    return kNotSupported;
  }
  // The driver's manual allows this failure for a pitch that cuMemAllocPitch did not choose.
  if (within && pitched && copy.from.pitch % 3 == 1) return kInvalidValue;
  const bool spoils = Has(within ? kSpoilsCopiesWithin : kSpoilsAsynchronousCopies) ||
                      (pitched && Has(kSpoilsPitchedCopies)) || Has(kSpoilsAllCopies);
  return Enqueue(stream, [copy, spoils, pageable = Has(kRefusesPinning)] {
    char* to = Resolve(copy.to, copy, pageable);
    const char* from = Resolve(copy.from, copy, pageable);
    if (to == nullptr || from == nullptr || std::exchange(machine.fail_next_copy, false))
      return kIllegalAddress;
    awaited_bytes += copy.height * copy.width_bytes;
    for (size_t row = 0; row < copy.height; ++row) {
      std::memcpy(to + row * copy.to.pitch, from + row * copy.from.pitch,
                  copy.width_bytes - (spoils ? 1 : 0));
    }
    return 0;
  });
}

Copy2D::Side OnHost(const void* data) {
  return {.memory_type = shardkeep::cuda::kMemoryHost, .host = const_cast<void*>(data)};
}
Copy2D::Side OnDevice(Address address) {
  return {.memory_type = shardkeep::cuda::kMemoryDevice, .device = address};
}

}  // namespace

extern "C" {

// The compiler checks the definitions below against Shardkeep's declarations.
#define SHARDKEEP_DECLARE(name, symbol, ...) Result symbol(__VA_ARGS__);
SHARDKEEP_CUDA_FUNCTIONS(SHARDKEEP_DECLARE)

Result cuInit(unsigned) { return 0; }

Result cuDriverGetVersion(int* version) {
  *version = 12000;
  return 0;
}

Result cuGetErrorString(Result, const char** text) {
  *text = "from the test double";
  return 0;
}

Result cuPointerGetAttribute(void* out, int attribute, Address address) {
  const std::lock_guard lock(mu);
  const auto* range = Find(machine.device_memory, address, 1);
  if (range == nullptr) return kInvalidValue;
  *static_cast<int*>(out) = attribute == shardkeep::cuda::kPointerMemoryType
                                ? shardkeep::cuda::kMemoryDevice
                                : range->second.ordinal;
  return 0;
}

Result cuDeviceGet(int* device, int ordinal) {
  *device = ordinal;
  return ordinal < std::ssize(machine.gpus) ? 0 : kInvalidValue;
}

Result cuDeviceGetAttribute(int* value, int attribute, int) {
  *value = kMaxPitch;
  return attribute == shardkeep::cuda::kDeviceMaxPitch ? 0 : kInvalidValue;
}

Result cuDevicePrimaryCtxGetState(int device, unsigned* flags, int* active) {
  const std::lock_guard lock(mu);
  *flags = 0;
  *active = machine.gpus.at(device).active ? 1 : 0;
  return 0;
}

Result cuDevicePrimaryCtxRetain(Context* context, int device) {
  const std::lock_guard lock(mu);
  *context = &machine.gpus.at(device);
  (*context)->active = true;
  return 0;
}

Result cuCtxPushCurrent_v2(Context context) {
  contexts.push_back(context);
  return 0;
}

Result cuCtxPopCurrent_v2(Context* context) {
  return InContext([&] {
    *context = contexts.back();
    contexts.pop_back();
    return 0;
  });
}

Result cuThreadExchangeStreamCaptureMode(int* mode) {
  std::swap(*mode, capture_mode);
  return 0;
}

Result cuMemHostRegister_v2(void* data, size_t size, unsigned flags) {
  if (flags != shardkeep::cuda::kHostRegisterPortable) return kInvalidValue;
  if (Has(shardkeep::kRefusesPinning)) return kNotSupported;
  return InContext([&] {
    return machine.pinned_memory.emplace(AddressOf(data), Range{size}).second ? 0 : kInvalidValue;
  });
}

Result cuMemHostUnregister(void* data) {
  return InContext(
      [&] { return machine.pinned_memory.erase(AddressOf(data)) == 1 ? 0 : kInvalidValue; });
}

Result cuStreamCreate(Stream* stream, unsigned flags) {
  // A blocking stream would be tied to the default stream, which the test double does not model.
  if (flags != shardkeep::cuda::kStreamNonBlocking) return kInvalidValue;
  return InContext([&] {
    *stream = new shardkeep::cuda::OpaqueStream{contexts.back()};
    return 0;
  });
}

Result cuStreamDestroy_v2(Stream stream) {
  return InContext([&] {
    delete stream;
    return 0;
  });
}

Result cuStreamWaitEvent(Stream stream, Event event, unsigned) {
  return Enqueue(stream, [queue = event->queue, position = event->position] {
    return queue->RunUntil(position);
  });
}

Result cuEventCreate(Event* event, unsigned) {
  return InContext([&] {
    *event = new shardkeep::cuda::OpaqueEvent{contexts.back()};
    return 0;
  });
}

Result cuEventDestroy_v2(Event event) {
  return InContext([&] {
    delete event;
    return 0;
  });
}

Result cuEventRecord(Event event, Stream stream) {
  return InContext([&] {
    if (OrDefault(stream)->context != event->context) return kInvalidHandle;
    event->queue = OrDefault(stream)->queue;
    event->position = event->queue->end();
    return 0;
  });
}

Result cuEventSynchronize(Event event) {
  return InContext([&] {
    if (machine.capture && capture_mode != shardkeep::cuda::kCaptureRelaxed) {
      machine.capture = kCaptureInvalidated;
      return kCaptureUnsupported;
    }
    return std::shared_ptr(event->queue)->RunUntil(event->position);
  });
}

Result cuMemcpyDtoHAsync_v2(void* to, Address from, size_t size, Stream stream) {
  return EnqueueCopy({OnDevice(from), OnHost(to), size, 1}, stream);
}

Result cuMemcpyHtoDAsync_v2(Address to, const void* from, size_t size, Stream stream) {
  return EnqueueCopy({OnHost(from), OnDevice(to), size, 1}, stream);
}

Result cuMemcpy2DAsync_v2(const Copy2D* copy, Stream stream) {
  const auto [least, most] = std::minmax(copy->from.pitch, copy->to.pitch);
  return least < copy->width_bytes || most > kMaxPitch ? kInvalidValue : EnqueueCopy(*copy, stream);
}

Result cuMemcpyDtoDAsync_v2(Address to, Address from, size_t size, Stream stream) {
  return EnqueueCopy({OnDevice(from), OnDevice(to), size, 1}, stream);
}

Result cuMemsetD8Async(Address to, unsigned char byte, size_t size, Stream stream) {
  return Enqueue(stream, [=] {
    std::memset(Contents(to, size), byte, size);
    return 0;
  });
}

Result cuMemAllocAsync(Address* address, size_t size, Stream) {
  if (Has(shardkeep::kRefusesOrderedMemory) || Has(shardkeep::kFullAtFirst)) return kNotSupported;
  return cuMemAlloc_v2(address, size);
}

Result cuMemFreeAsync(Address address, Stream stream) {
  return Enqueue(stream, [=] { return cuMemFree_v2(address); });
}

Result cuMemAlloc_v2(Address* address, size_t size) {
  if (size > machine.free_bytes) return shardkeep::cuda::kOutOfMemory;
  return InContext([&] {
    *address = AddressOf(mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    machine.device_memory[*address] = {size, std::vector<char>(size, '?'),
                                       static_cast<int>(contexts.back() - machine.gpus.data())};
    return 0;
  });
}

Result cuMemFree_v2(Address address) {
  return InContext([&] {
    const auto range = machine.device_memory.extract(address);
    return munmap(std::bit_cast<void*>(address), range.mapped().size);
  });
}

Result cuMemcpyHtoD_v2(Address to, const void* from, size_t size) {
  return InContext([&] {
    std::memcpy(Contents(to, size), from, size);
    return 0;
  });
}

Result cuMemcpyDtoH_v2(void* to, Address from, size_t size) {
  return InContext([&] {
    std::memcpy(to, Contents(from, size), size - (Has(shardkeep::kSpoilsAllCopies) ? 1 : 0));
    return 0;
  });
}

// The remaining functions are for the tests, which play the part of the training program.

Result cuDeviceGetName(char* name, int size, int) {
  std::snprintf(name, size, "the test double");
  return 0;
}

Result cuLaunchHostFunc(Stream stream, void (*function)(void*), void* argument) {
  return Enqueue(stream, [=] {
    Unlocked([&] { function(argument); });
    return 0;
  });
}

Result cuStreamSynchronize(Stream stream) {
  return InContext(
      [&] { return OrDefault(stream)->queue->RunUntil(OrDefault(stream)->queue->end()); });
}

Result cuStreamBeginCapture_v2(Stream, int mode) {
  if (mode != kCaptureGlobal) return kInvalidValue;
  return InContext([&] { return machine.capture.emplace(0); });
}

Result cuStreamEndCapture(Stream, void** graph) {
  *graph = nullptr;
  return InContext([&] { return std::exchange(machine.capture, {}).value_or(kInvalidValue); });
}

Result cuGraphDestroy(void*) { return 0; }

size_t fakeTakeAwaitedBytes() { return std::exchange(awaited_bytes, 0); }

void fakeSetFreeBytes(size_t bytes) { machine.free_bytes = bytes; }

size_t fakeDeviceBytes() {
  const std::lock_guard lock(mu);
  size_t total = 0;
  for (const auto& [address, range] : machine.device_memory) total += range.size;
  return total;
}

void fakeFailNextCopy() {
  const std::lock_guard lock(mu);
  machine.fail_next_copy = true;
}

}  // extern "C"
