// Runs the coordinator's blocking work: planning, and access to the storage and the catalog.
#ifndef SHARDKEEP_SERVER_BASE_EXECUTOR_H_
#define SHARDKEEP_SERVER_BASE_EXECUTOR_H_

#include <deque>
#include <functional>
#include <thread>
#include <vector>

#include "absl/synchronization/mutex.h"

namespace shardkeep {

class Executor {
 public:
  virtual ~Executor() = default;
  // Runs `task` later, never inside this call.
  virtual void Post(std::function<void()> task) = 0;
  // Runs `task` and waits for it. Returns false if the task has not finished after `patience`; the
  // task then continues in the background.
  virtual bool RunFor(absl::Duration patience, std::function<void()> task) = 0;
};

// A thread pool that starts another thread, up to `max_threads`, when all its threads are busy, so
// that one job's hung mount does not hold up other jobs.
class ThreadPool : public Executor {
 public:
  explicit ThreadPool(size_t max_threads) : max_threads_(max_threads) {}
  ~ThreadPool() override { Stop(); }

  void Post(std::function<void()> task) override;
  bool RunFor(absl::Duration patience, std::function<void()> task) override;

  // Waits until there is nothing left to run. Tasks posted after that are dropped.
  void Stop();

 private:
  void Work();

  const size_t max_threads_;
  absl::Mutex mu_;
  std::deque<std::function<void()>> tasks_ ABSL_GUARDED_BY(mu_);
  std::vector<std::thread> threads_ ABSL_GUARDED_BY(mu_);
  // The number of tasks that are queued or running.
  size_t unfinished_ ABSL_GUARDED_BY(mu_) = 0;
  bool stopped_ ABSL_GUARDED_BY(mu_) = false;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_SERVER_BASE_EXECUTOR_H_
