#include "server/base/executor.h"

#include "absl/synchronization/notification.h"

namespace shardkeep {

void ThreadPool::Post(std::function<void()> task) {
  const absl::MutexLock lock(&mu_);
  if (stopped_) return;
  tasks_.push_back(std::move(task));
  if (++unfinished_ > threads_.size() && threads_.size() < max_threads_) {
    threads_.emplace_back([this] { Work(); });
  }
}

bool ThreadPool::RunFor(absl::Duration patience, std::function<void()> task) {
  const auto done = std::make_shared<absl::Notification>();
  Post([done, task = std::move(task)] {
    task();
    done->Notify();
  });
  return done->WaitForNotificationWithTimeout(patience);
}

void ThreadPool::Stop() {
  std::vector<std::thread> threads;
  {
    const auto idle = [this]() ABSL_SHARED_LOCKS_REQUIRED(mu_) { return unfinished_ == 0; };
    const absl::MutexLock lock(&mu_, absl::Condition(&idle));
    stopped_ = true;
    threads.swap(threads_);
  }
  for (std::thread& thread : threads) thread.join();
}

void ThreadPool::Work() {
  const auto woken = [this]()
                         ABSL_SHARED_LOCKS_REQUIRED(mu_) { return stopped_ || !tasks_.empty(); };
  while (true) {
    std::function<void()> task;
    {
      const absl::MutexLock lock(&mu_, absl::Condition(&woken));
      if (tasks_.empty()) return;
      task = std::move(tasks_.front());
      tasks_.pop_front();
    }
    std::exchange(task, nullptr)();
    const absl::MutexLock lock(&mu_);
    --unfinished_;
  }
}

}  // namespace shardkeep
