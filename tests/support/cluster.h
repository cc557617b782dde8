// A real coordinator on loopback, and jobs whose ranks are threads.
#ifndef SHARDKEEP_TESTS_SUPPORT_CLUSTER_H_
#define SHARDKEEP_TESTS_SUPPORT_CLUSTER_H_

#include <deque>
#include <future>

#include "client/rank.h"
#include "server/daemon.h"
#include "shardkeep/shardkeep.h"
#include "tests/support/arrays.h"
#include "tests/support/faulty_file_system.h"
#include "tests/support/files.h"
#include "tests/support/matchers.h"

namespace shardkeep {

class Cluster {
 public:
  explicit Cluster(uint64_t job_memory_bytes = kDefaultJobMemoryBytes);

  // Returns a path under the coordinator's root.
  std::string Path(const std::string& name) const { return root_ / name; }
  const std::string& root() const { return root_.path(); }
  const std::string& address() const { return address_; }
  // Returns the file system that the coordinator uses.
  FaultyFileSystem& storage() { return storage_; }

  void Stop() { daemon_.reset(); }
  // Stops the coordinator if it is running, and starts another at the same address.
  void Restart(bool keep_catalog = true);

 private:
  const uint64_t job_memory_bytes_;
  TempFolder root_;
  std::unique_ptr<TempFolder> catalog_;
  FaultyFileSystem storage_;
  std::string address_ = "127.0.0.1:0";
  std::unique_ptr<Daemon> daemon_;
};

// One launch of a job.
class Job {
 public:
  using Tweak = std::function<void(ClientOptions&)>;
  using Saves = std::vector<absl::StatusOr<SaveResult>>;
  using Loads = std::vector<absl::StatusOr<LoadReport>>;

  Job(Cluster& cluster, int world_size, const Tweak& tweak = nullptr);

  Rank& rank(int rank) { return *ranks_[rank]; }
  FaultyFileSystem& storage(int rank) { return storages_[rank]; }

  // Runs `work(rank)` for all ranks at once, and returns the results by rank.
  template <typename Work>
  auto OnAll(const Work& work) {
    using Result = decltype(work(0));
    std::vector<std::future<Result>> running;
    running.reserve(ranks_.size());
    for (int r = 0; r < std::ssize(ranks_); ++r)
      running.push_back(std::async(std::launch::async, work, r));
    std::vector<Result> results;
    results.reserve(running.size());
    for (auto& future : running) results.push_back(future.get());
    return results;
  }

  // `states` and `targets` have one element for each rank.
  Saves Save(const std::string& path, const std::vector<State>& states,
             const SaveOptions& options = {});
  Loads Load(const std::string& path, std::vector<State>& targets, const LoadOptions& options = {});

 private:
  std::deque<FaultyFileSystem> storages_;
  std::vector<std::unique_ptr<Rank>> ranks_;
};

// Saves from a job of one rank. An error ends the test.
SaveResult SaveAlone(Cluster& cluster, const std::string& path, const State& state);

// Returns the states of two ranks. "w" has four elements equal to `number`, and each rank holds
// half of them.
std::vector<State> Halves(float number);

// Returns all of "w" from the checkpoint at `path`. An error ends the test.
std::vector<float> StoredW(const std::string& path);

// Polls until `condition` holds, for things that happen after the coordinator's answer, such as a
// clean-up. Returns false after a minute.
bool Eventually(const std::function<bool()>& condition);

}  // namespace shardkeep

#endif  // SHARDKEEP_TESTS_SUPPORT_CLUSTER_H_
