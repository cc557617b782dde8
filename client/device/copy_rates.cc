#include "client/device/copy_rates.h"

#include <algorithm>
#include <chrono>

#include "client/device/host_buffer.h"
#include "common/base/status.h"

namespace shardkeep {
namespace {

// Each copy is timed this many times and the best rate counts, because the first copy has to wake
// up the link to the GPU.
constexpr int kRateTries = 4;

absl::StatusOr<double> RateOf(CopyQueue& queue, const View& to, const View& from) {
  double best = 0;
  for (int i = 0; i < kRateTries; ++i) {
    const auto start = std::chrono::steady_clock::now();
    absl::Status status = queue.Copy(to, from);
    status.Update(queue.Wait());
    SK_RETURN_IF_ERROR(status);
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    best = std::max(best, static_cast<double>(Extent(from)) / taken.count());
  }
  return best;
}

}  // namespace

absl::StatusOr<CopyRates> MeasureCopyRates(Device& device, int64_t size_bytes) {
  SK_ASSIGN_OR_RETURN(const std::unique_ptr<CopyQueue> queue, device.NewQueue());
  SK_ASSIGN_OR_RETURN(const std::shared_ptr<void> memory, queue->Allocate(2 * size_bytes));
  HostBuffer buffer;
  SK_RETURN_IF_ERROR(buffer.Reserve(size_bytes, &device));
  const View host = View::Dense(buffer.data(), {size_bytes}, 1);
  const View first{static_cast<char*>(memory.get()), {size_bytes}, {1}, 1, &device};
  const View second{first.data + size_bytes, {size_bytes}, {1}, 1, &device};
  CopyRates rates;
  SK_ASSIGN_OR_RETURN(rates.to_device, RateOf(*queue, first, host));
  SK_ASSIGN_OR_RETURN(rates.to_host, RateOf(*queue, host, first));
  SK_ASSIGN_OR_RETURN(rates.within, RateOf(*queue, second, first));
  return rates;
}

}  // namespace shardkeep
