// The state that a rank's I/O threads share with its heartbeat.
#ifndef SHARDKEEP_CLIENT_IO_PROGRESS_H_
#define SHARDKEEP_CLIENT_IO_PROGRESS_H_

#include <atomic>
#include <cstdint>

#include "client/io/interruption.h"

namespace shardkeep {

struct Progress {
  Interruption interruption{};
  std::atomic<uint64_t> done_bytes = 0;
  std::atomic<uint64_t> total_bytes = 0;
  // True if the attempt has failed elsewhere, so that further work is useless.
  std::atomic<bool> cancelled = false;

  void Restart(uint64_t total) {
    done_bytes = 0;
    total_bytes = total;
  }
};

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_IO_PROGRESS_H_
