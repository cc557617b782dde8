#include "tests/support/cluster.h"

#include "absl/time/clock.h"
#include "common/base/random_id.h"

namespace shardkeep {

Cluster::Cluster(uint64_t job_memory_bytes) : job_memory_bytes_(job_memory_bytes) {
  Restart(/*keep_catalog=*/false);
}

void Cluster::Restart(bool keep_catalog) {
  Stop();
  if (!keep_catalog) catalog_ = std::make_unique<TempFolder>();
  DaemonOptions options{address_, catalog_->path(), {root_.path()}};
  options.job_memory_bytes = job_memory_bytes_;
  options.open_stores = [this](const std::vector<std::string>& roots) {
    return std::make_unique<Stores>(Must(OpenPosixStore(storage_, roots)));
  };
  daemon_ = Must(Daemon::Start(options));
  address_ = daemon_->address();
}

Job::Job(Cluster& cluster, int world_size, const Tweak& tweak) {
  const std::string launch = RandomId();
  for (int r = 0; r < world_size; ++r) {
    ClientOptions options{cluster.address(), r, world_size, launch};
    // Use the smallest buffers, so that tensors of modest size span several of them.
    options.io = {.threads = 3, .buffer_bytes = 3 << 20};
    if (tweak) tweak(options);
    ranks_.push_back(Must(Rank::Create(options, storages_.emplace_back().stores())));
  }
}

Job::Saves Job::Save(const std::string& path, const std::vector<State>& states,
                     const SaveOptions& options) {
  return OnAll([&](int r) { return rank(r).Save(path, states.at(r), options); });
}

Job::Loads Job::Load(const std::string& path, std::vector<State>& targets,
                     const LoadOptions& options) {
  return OnAll([&](int r) { return rank(r).Load(path, targets.at(r), options); });
}

SaveResult SaveAlone(Cluster& cluster, const std::string& path, const State& state) {
  return Must(Job(cluster, 1).rank(0).Save(path, state, {}));
}

std::vector<State> Halves(float number) {
  return {Mapping{{"w", Floats(4, 0, {number, number})}},
          Mapping{{"w", Floats(4, 2, {number, number})}}};
}

std::vector<float> StoredW(const std::string& path) { return FloatsOf(Must(Read(path))["w"]); }

bool Eventually(const std::function<bool()>& condition) {
  for (int tries = 0; tries < 6000; ++tries) {
    if (condition()) return true;
    absl::SleepFor(absl::Milliseconds(10));
  }
  return false;
}

}  // namespace shardkeep
