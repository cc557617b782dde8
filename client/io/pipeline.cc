#include "client/io/pipeline.h"

#include <thread>

#include "absl/synchronization/mutex.h"
#include "common/base/status.h"
#include "common/base/stop_scope.h"
#include "common/format/shard_file.h"

namespace shardkeep {
namespace {

constexpr int kMaxThreads = 256;
constexpr size_t kMinBytesPerThread = 1 << 20;
constexpr size_t kMaxChunkBytes = 64 << 20;

}  // namespace

absl::Status Guarded(absl::FunctionRef<absl::Status()> work) {
  try {
    return work();
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("out of memory");
  } catch (const std::exception& error) {
    return absl::InternalError(error.what());
  }
}

absl::StatusOr<std::unique_ptr<Pipeline>> Pipeline::Create(const IoOptions& options) {
  if (options.threads < 1 || options.threads > kMaxThreads) {
    return Invalid("io.threads is ", options.threads, ", and must be from 1 to ", kMaxThreads);
  }
  const size_t share = options.buffer_bytes / options.threads;
  if (share < kMinBytesPerThread) {
    return Invalid("io.buffer_bytes is ", options.buffer_bytes, ", and ", options.threads,
                   " threads need ", options.threads * kMinBytesPerThread);
  }
  std::unique_ptr<Pipeline> pipeline(new Pipeline);
  const size_t half = std::min(share / 2 / kBlockBytes * kBlockBytes, kMaxChunkBytes);
  pipeline->interrupted_ = options.interrupted;
  pipeline->chunk_bytes_ = half - kBlockBytes;
  SK_RETURN_IF_ERROR(pipeline->memory_.Reserve(2 * half * options.threads, nullptr));
  pipeline->lanes_.reserve(options.threads);
  // The scratch spaces come after all the buffers, so that their pages are never touched if all
  // tensors are in host memory.
  for (int i = 0; i < options.threads; ++i) {
    char* buffer = pipeline->memory_.data() + i * half;
    pipeline->lanes_.emplace_back(buffer, buffer + options.threads * half, pipeline->chunk_bytes_);
  }
  return pipeline;
}

absl::Status Pipeline::Follow(const std::vector<DeviceStream>& streams) {
  if (streams.empty()) return absl::OkStatus();
  SK_RETURN_IF_ERROR(memory_.Reserve(0, streams[0].device));
  for (Lane& lane : lanes_) SK_RETURN_IF_ERROR(lane.queues().Follow(streams));
  return absl::OkStatus();
}

absl::Status Pipeline::Run(Progress& progress, absl::FunctionRef<Task()> next, Threads threads) {
  const size_t most_lanes =
      threads == Threads::kAll
          ? lanes_.size()
          : std::min<size_t>(lanes_.size(), std::thread::hardware_concurrency());
  absl::Mutex mu;
  absl::Status first_error;
  std::vector<std::thread> helpers;
  helpers.reserve(lanes_.size());
  size_t lanes_used = 1;
  bool exhausted = false;

  std::function<void(Lane&)> work;
  // Each task that is taken starts one more thread, so that a small job starts few.
  const auto take = [&]() -> Task {
    const absl::MutexLock lock(&mu);
    if (progress.cancelled) first_error.Update(absl::CancelledError("the attempt has failed"));
    Task task = first_error.ok() && !exhausted ? next() : nullptr;
    exhausted = !task;
    if (task && lanes_used < most_lanes) helpers.emplace_back(work, std::ref(lanes_[lanes_used++]));
    return task;
  };
  const auto check_not_stopped = [&] {
    if (progress.interruption.Fired()) return Interruption::Error();
    const absl::MutexLock lock(&mu);
    return progress.cancelled ? absl::CancelledError("the attempt has failed") : first_error;
  };
  work = [&](Lane& lane) {
    absl::Status status = Guarded([&] {
      const StopScope scope(check_not_stopped);
      while (const Task task = take()) {
        if (progress.interruption.Fired()) return Interruption::Error();
        SK_RETURN_IF_ERROR(task(lane));
        SK_RETURN_IF_ERROR(lane.Wait());
      }
      return absl::OkStatus();
    });
    status.Update(lane.Wait());
    const absl::MutexLock lock(&mu);
    first_error.Update(status);
  };
  work(lanes_[0]);
  // Once one thread has ended, no task is given out and no helper is added.
  for (std::thread& helper : helpers) helper.join();
  return first_error;
}

}  // namespace shardkeep
