#include "common/base/parallel.h"

#include <algorithm>
#include <future>
#include <mutex>
#include <vector>

namespace shardkeep {

absl::Status ParallelFor(int threads, size_t count, absl::FunctionRef<absl::Status(size_t)> work) {
  std::mutex mu;
  size_t next = 0;
  absl::Status first_error;
  const auto run = [&] {
    for (absl::Status status;;) {
      std::unique_lock lock(mu);
      first_error.Update(status);
      if (!first_error.ok() || next == count) return;
      const size_t index = next++;
      lock.unlock();
      status = work(index);
    }
  };
  std::vector<std::future<void>> helpers;
  for (size_t i = 1; i < std::min<size_t>(threads, count); ++i) {
    // A helper is deferred if no thread can be started for it.
    helpers.push_back(std::async(std::launch::async | std::launch::deferred, run));
  }
  run();
  for (std::future<void>& helper : helpers) helper.get();
  return first_error;
}

}  // namespace shardkeep
