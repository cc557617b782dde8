#include "tests/simulation/ledger.h"

#include <stdexcept>

#include "absl/strings/str_join.h"
#include "client/load/local_load.h"
#include "common/base/status.h"
#include "common/format/manifest_file.h"
#include "common/format/names.h"
#include "common/store/location.h"
#include "tests/support/arrays.h"

namespace shardkeep {
namespace {

constexpr int kElements = 12;
// A smaller tensor would not be worth a file of its own.
constexpr int kFrozenElements = 3000;
constexpr int kAttemptsPerLaunch = 100;

template <typename... Pieces>
void Promise(bool kept, const Pieces&... breach) {
  if (!kept) throw std::runtime_error(absl::StrCat(breach...));
}

}  // namespace

int64_t VersionOf(int launch, uint64_t attempt) {
  return int64_t{launch} * kAttemptsPerLaunch + static_cast<int64_t>(attempt);
}

State StateOf(int64_t version, int rank, int world_size) {
  const auto numbered = [](int64_t seed, int size, int first, int count) {
    std::vector<float> numbers(count);
    for (int i = 0; i < count; ++i) numbers[i] = static_cast<float>(seed * kElements + first + i);
    return Floats(size, first, numbers);
  };
  const int count = kElements / world_size;
  // The frozen tensor is replicated. It outlasts a launch, but changes at a launch's fifth attempt.
  const int64_t era =
      version < 0 ? -1 : version / kAttemptsPerLaunch / 2 + version % kAttemptsPerLaunch / 5;
  return Mapping{{"w", numbered(version, kElements, rank * count, count)},
                 {"frozen", numbered(era, kFrozenElements, 0, kFrozenElements)},
                 {"version", version}};
}

int64_t VersionIn(const State& state, int rank, int world_size) {
  const int64_t version = state.Find("version")->as<int64_t>();
  for (const char* key : {"w", "frozen"}) {
    const std::vector<float> numbers = FloatsOf(*state.Find(key));
    Promise(numbers == FloatsOf(*StateOf(version, rank, world_size).Find(key)),
            "a load of version ", version, " gave wrong numbers for ", key);
  }
  return version;
}

absl::StatusOr<int64_t> ReadVersion(CheckpointStore& from, const std::string& path) {
  SK_ASSIGN_OR_RETURN(LocalLoader loader,
                      LocalLoader::Open(from, path, {1, 1 << 20}, /*protect=*/false));
  State state = StateOf(-1, 0, 1);
  SK_RETURN_IF_ERROR(loader.Load(state, {}, 0).status());
  return VersionIn(state, 0, 1);
}

void Ledger::Launched(int launch, const std::string& job) { launches_[launch] = {job, ++now_}; }

void Ledger::Began(int64_t version, const Order& order) {
  attempts_.try_emplace(version,
                        Attempt{order, ++now_, folders_[order.step].acknowledged_commit_at});
}

void Ledger::Ended(int64_t version, const absl::Status& status, int64_t loaded) {
  ++results_[status.code()];
  Promise(!absl::IsDataLoss(status), "nothing was damaged, but: ", status.ToString());
  Promise(!absl::IsInternal(status), status.ToString());
  if (absl::IsUnknown(status)) return;
  Attempt& attempt = attempts_.at(version);
  attempt.succeeded |= status.ok();
  attempt.failure.Update(status);
  Promise(!attempt.succeeded || attempt.failure.ok(), "attempt ", version,
          " succeeded on one rank, and gave another ", attempt.failure.ToString());
  if (!status.ok()) return;
  if (attempt.order.kind == Order::kSave) {
    Promise(attempt.committed_at > 0, "save ", version, " was acknowledged, and never committed");
    Folder& folder = folders_[attempt.order.step];
    if (attempt.committed_at < folder.deleted_at) return;
    folder.acknowledged_commit_at = std::max(folder.acknowledged_commit_at, attempt.committed_at);
    folder.acknowledged_began_at = std::max(folder.acknowledged_began_at, attempt.began_at);
  } else if (attempt.order.kind == Order::kLoad) {
    Promise(attempt.loaded.value_or(loaded) == loaded, "load ", version, " mixed two versions");
    attempt.loaded = loaded;
    const Attempt& source = attempts_.at(loaded);
    Promise(source.order.step == attempt.order.step && source.committed_at >= attempt.floor,
            "load ", version, " gave ", loaded, ", which had been replaced before it began");
  }
}

void Ledger::Changed(const SimulatedBackEnd::Change& change, int catalog) {
  if (change.kind == SimulatedBackEnd::Change::kBegun) {
    planned_at_[change.id] = ++now_;
  } else if (change.kind == SimulatedBackEnd::Change::kCommitted) {
    Committed(ReadManifest(store().blobs(), change.path).value().commit(), catalog);
  } else if (change.kind == SimulatedBackEnd::Change::kShardRemoved) {
    const absl::StatusOr<v1::Manifest> current = ReadManifest(store().blobs(), change.path);
    Promise(!current.ok() || current->commit().id() != change.id, "a process ", change.text,
            " from under its manifest");
  }
}

void Ledger::Committed(const v1::Commit& commit, int catalog) {
  const int launch = std::stoi(commit.attempt().launch());
  const int64_t version = VersionOf(launch, commit.attempt().number());
  Attempt& attempt = attempts_.at(version);
  Promise(attempt.failure.ok(), "save ", version, " was committed after a rank was told ",
          attempt.failure.ToString());
  Promise(!attempt.succeeded, "save ", version, " was committed again after its success");
  Promise(planned_at_.at(commit.id()) > folders_[attempt.order.step].acknowledged_began_at, "save ",
          version, " replaced one that began after it, and had been acknowledged");
  CheckNotSuperseded(version, catalog);
  attempt.committed_at = ++now_;
  if (commit.reused_bytes() > 0) ++reusing_saves_;
  launches_.at(launch).first_commit_at.try_emplace(catalog, now_);
}

void Ledger::CheckNotSuperseded(int64_t version, int catalog) const {
  const Launch& own = launches_.at(static_cast<int>(version / kAttemptsPerLaunch));
  if (!own.first_commit_at.contains(catalog)) return;
  for (const auto& [number, other] : launches_) {
    Promise(other.job != own.job || other.began_at < own.first_commit_at.at(catalog) ||
                !other.first_commit_at.contains(catalog) ||
                other.first_commit_at.at(catalog) > attempts_.at(version).began_at,
            "save ", version, " was committed though launch ", number, " had superseded its own");
  }
}

void Ledger::Pinned(const Order& order) {
  const absl::StatusOr<int64_t> version = ReadVersion(store(), order.path());
  Promise(version.ok(), "a pin succeeded, but ", version.status().ToString());
  std::optional<int64_t>& pinned = folders_[order.step].pinned;
  pinned = pinned.value_or(*version);
  ++pins_;
}

void Ledger::CheckSurvivors(CheckpointStore& from) const {
  int higher = 0;
  for (auto it = folders_.rbegin(); it != folders_.rend(); ++it) {
    const auto& [step, folder] = *it;
    const absl::StatusOr<int64_t> found = ReadVersion(from, Order{Order::kLoad, step}.path());
    if (absl::IsNotFound(found.status())) {
      Promise(!folder.pinned, "step ", step, " was pinned, and is gone");
      Promise(folder.acknowledged_commit_at == 0 || higher >= keep_last_, "step ", step,
              " was acknowledged, and is gone");
      continue;
    }
    Promise(found.ok(), found.status().ToString());
    Promise(attempts_.at(*found).committed_at >= folder.acknowledged_commit_at, "step ", step,
            " has gone back to version ", *found);
    Promise(folder.pinned.value_or(*found) == *found, "step ", step, " was pinned, and replaced");
    ++higher;
  }
}

std::vector<int> Ledger::steps() const {
  std::vector<int> steps;
  steps.reserve(folders_.size());
  for (const auto& [step, folder] : folders_) steps.push_back(step);
  return steps;
}

void Ledger::CheckNoStrays() const {
  std::set<std::string> wanted = {JoinPath(kSimulatedRun, kRetentionName)};
  for (const auto& [step, folder] : folders_) {
    const std::string path = Order{Order::kLoad, step}.path();
    const absl::StatusOr<v1::Manifest> manifest = ReadManifest(store().blobs(), path);
    if (!manifest.ok()) continue;
    const std::string shards = JoinPath(path, ShardsFolderName(manifest->commit().id()));
    wanted.insert({path, JoinPath(path, kManifestName), JoinPath(path, kPinName), shards});
    for (const v1::ShardFile& file : manifest->files()) {
      wanted.insert(JoinPath(shards, ShardFileName(file.rank(), file.index())));
    }
  }
  std::vector<std::string> strays = medium_.Walk(kSimulatedRun);
  std::erase_if(strays, [&](const std::string& path) { return wanted.contains(path); });
  Promise(strays.empty(), "gc left ", absl::StrJoin(strays, " "));
}

}  // namespace shardkeep
