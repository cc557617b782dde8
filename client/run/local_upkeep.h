// The care of runs in this process, with no coordinator.
#ifndef SHARDKEEP_CLIENT_RUN_LOCAL_UPKEEP_H_
#define SHARDKEEP_CLIENT_RUN_LOCAL_UPKEEP_H_

#include <memory>
#include <string>
#include <vector>

#include "common/run/upkeep.h"
#include "shardkeep/retention.h"

namespace shardkeep {

v1::Retention ToMessage(const Retention& retention);

// One thread at a time may use it. It reads a manifest again only if that has changed.
class LocalUpkeep {
 public:
  LocalUpkeep();

  const Upkeep& upkeep() const { return upkeep_; }
  // Keeps the folder `path` from being removed through this object.
  void Spare(const std::string& path);

 private:
  const std::unique_ptr<RootedStorage> storage_;
  Usage usage_;
  std::vector<Usage::Hold> spared_;
  ListingMemory memory_;
  const Upkeep upkeep_;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_RUN_LOCAL_UPKEEP_H_
