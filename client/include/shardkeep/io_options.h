// How one rank moves its bytes.
#ifndef SHARDKEEP_IO_OPTIONS_H_
#define SHARDKEEP_IO_OPTIONS_H_

#include <cstddef>
#include <functional>

namespace shardkeep {

struct IoOptions {
  // How many reads or writes are in flight, each on its own thread. 1 to 256.
  int threads = 16;
  // The memory for their buffers: at least 1 MiB for each thread. It is kept between calls, and is
  // pinned once a tensor is on a GPU.
  size_t buffer_bytes = size_t{256} << 20;
  // Optional. Polled every 50 ms or so while a call works or waits, on the caller's thread alone.
  // If it returns true, the call ends with Cancelled, and the other ranks are told.
  std::function<bool()> interrupted = nullptr;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_IO_OPTIONS_H_
