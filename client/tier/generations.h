// One rank's account of the checkpoints that the nodes hold for its job, and the rules for evicting
// them. It does no I/O.
#ifndef SHARDKEEP_CLIENT_TIER_GENERATIONS_H_
#define SHARDKEEP_CLIENT_TIER_GENERATIONS_H_

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "shardkeep/v1/tier.pb.h"

namespace shardkeep {

// The level of one save, which its result shows for as long as the program keeps that result.
using LevelCell = std::atomic<v1::Level>;

// One checkpoint of the memory tier.
struct Generation {
  // Only the id is set until all ranks have written their files.
  v1::Commit commit;
  // The checkpoint's place in the run. It is empty until all ranks have written their files.
  std::string path = {};
  std::shared_ptr<LevelCell> level = std::make_shared<LevelCell>();
  // The files that this rank flushes, and the numbers of those that it holds for another node.
  std::vector<v1::ShardFile> files = {};
  std::vector<uint64_t> fetched = {};
  // Only rank 0 has the manifest.
  std::shared_ptr<const v1::Manifest> manifest = nullptr;
  // True if no rank can have reported the checkpoint as replicated.
  bool is_expendable = true;
  int open_flushes = 0;
  // The number of the attempt that has saved the checkpoint, or has found it.
  uint64_t attempt = 0;

  const std::string& id() const { return commit.id(); }
  bool is_durable() const { return *level == v1::LEVEL_DURABLE; }
};
using GenerationPtr = std::shared_ptr<Generation>;

struct Eviction {
  GenerationPtr generation;
  // If this is not empty, only these files go, and a flush keeps the others.
  std::vector<uint64_t> only = {};
};

class Generations {
 public:
  // Returns all of them, the oldest first.
  const std::vector<GenerationPtr>& all() const { return all_; }
  void Add(GenerationPtr generation) { all_.push_back(std::move(generation)); }
  GenerationPtr Find(const std::string& id) const;

  // These return the newest checkpoint that all ranks have written, and the newest such checkpoint
  // that has not diverged. They may return null.
  GenerationPtr Newest() const;
  GenerationPtr LastClean() const;
  // Returns the checkpoints that must be flushed before the copies may be cleared, the oldest
  // first.
  std::vector<GenerationPtr> Unflushed() const;

  // Records that `generation` is replicated everywhere.
  void Settle(const GenerationPtr& generation);
  // Takes what is older than the settled checkpoint, except for what is being flushed, and for the
  // last clean checkpoint if that is not durable.
  std::vector<Eviction> TakeObsolete();
  // Takes the expendable checkpoints other than `wanted`, to make room for that one. As a last
  // resort it also takes those that are durable or have diverged.
  std::vector<Eviction> TakeForRoom(const Generation& wanted, bool is_last_resort);

 private:
  std::vector<GenerationPtr> all_;
  GenerationPtr settled_;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_TIER_GENERATIONS_H_
