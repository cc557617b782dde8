// The back ends that the conformance suite and the fault simulation run against. To test a new back
// end, implement one of these two classes for it and add it to the lists in back_end.cc.
#ifndef SHARDKEEP_TESTS_STORE_BACK_END_H_
#define SHARDKEEP_TESTS_STORE_BACK_END_H_

#include <functional>
#include <memory>
#include <ostream>
#include <string>
#include <vector>

#include "common/store/open_store.h"
#include "tests/support/faulty_file_system.h"

namespace shardkeep {

// One empty medium, such as a disk or a bucket, to which any number of processes connect.
class BackEnd {
 public:
  // Runs before each request to the medium. If it returns an error, the request fails with it.
  using Hook = FaultyFileSystem::Hook;
  enum class Access { kConfinedToRoot, kAnywhere };

  virtual ~BackEnd() = default;

  // Returns the folder in which tests may work.
  virtual std::string root() const { return "/ckpt"; }
  // Returns one process's view of the medium, which must not outlive the back end.
  virtual std::unique_ptr<Stores> Connect(Access access, Hook hook) = 0;
  // Returns the path of everything that is stored under `folder`, sorted.
  virtual std::vector<std::string> Walk(const std::string& folder) = 0;
};

// A medium in memory that reports its changes and can lose power. Only one thread at a time may use
// it.
class SimulatedBackEnd : public BackEnd {
 public:
  struct Change {
    enum Kind { kBegun, kCommitted, kShardRemoved, kOther };
    Kind kind;
    // Says what happened, for the log.
    std::string text;
    // The checkpoint's path and, except for a commit, the id of the shard files.
    std::string path = {};
    std::string id = {};
  };
  using Observer = std::function<void(const Change&)>;
  // Tells whether the change that has this index, among those that are not durable yet, survives.
  using Luck = std::function<bool(size_t)>;

  virtual void SetObserver(Observer observer) = 0;
  // Lets the requests arrive that were reported as failed and are still on their way.
  virtual void DeliverDelayedRequests() {}
  virtual size_t unsynced_changes() const = 0;
  // Returns a copy of the medium as a power loss would leave it.
  virtual std::unique_ptr<BackEnd> AfterPowerLoss(const Luck& luck) const = 0;
  virtual void LosePower(const Luck& luck) = 0;
};

template <typename Kind>
struct BackEndMaker {
  std::string name;
  std::function<std::unique_ptr<Kind>()> make;

  friend std::ostream& operator<<(std::ostream& out, const BackEndMaker& maker) {
    return out << maker.name;
  }
};
using SimulatedMaker = BackEndMaker<SimulatedBackEnd>;

std::vector<BackEndMaker<BackEnd>> AllBackEnds();
// The first element is the POSIX back end.
std::vector<SimulatedMaker> SimulatedBackEnds();

}  // namespace shardkeep

#endif  // SHARDKEEP_TESTS_STORE_BACK_END_H_
