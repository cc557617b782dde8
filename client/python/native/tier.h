// The objects of the memory tier, as Python holds them.
#ifndef SHARDKEEP_CLIENT_PYTHON_NATIVE_TIER_H_
#define SHARDKEEP_CLIENT_PYTHON_NATIVE_TIER_H_

#include "client/python/native/bindings.h"
#include "client/tier/tier_runner.h"

namespace shardkeep::python {

// Python knows this as _native.Tier. The client outlives it.
struct Tier {
  Tier(Connection& connection, std::shared_ptr<TierRunner> runner)
      : connection(connection), runner(std::move(runner)) {}
  Tier(const Tier&) = delete;
  ~Tier();

  Connection& connection;
  std::shared_ptr<TierRunner> runner;
  // This is set while a resume loads a checkpoint from the nodes.
  CopyReads* reads = nullptr;
};

// Python knows this as _native.FastSaveJob.
struct FastSave {
  // The save's result must not keep the tier's threads alive.
  std::weak_ptr<TierRunner> runner;
  FastSaveJob job;
};

}  // namespace shardkeep::python

#endif  // SHARDKEEP_CLIENT_PYTHON_NATIVE_TIER_H_
