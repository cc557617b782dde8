// How one rank moves its bytes.
#ifndef SHARDKEEP_IO_OPTIONS_H_
#define SHARDKEEP_IO_OPTIONS_H_

#include <cstddef>
#include <functional>

namespace shardkeep {

struct IoOptions {
  // How many reads or writes are in flight at once, each on its own thread. Must be from 1 to 256.
  int threads = 16;
  // The total memory for the threads' buffers, which must be at least 1 MiB for each thread. The
  // memory is kept between calls, and is pinned once a tensor is on a GPU.
  size_t buffer_bytes = size_t{256} << 20;
  // An optional check for interruption. While a call works or waits, it polls this function about
  // every 50 ms, and only on the caller's thread. If the function returns true, the call ends with
  // Cancelled and the other ranks are told.
  std::function<bool()> interrupted = nullptr;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_IO_OPTIONS_H_
