#include "common/lifecycle/local_run_manager.h"

namespace shardkeep {

LocalRunManager::LocalRunManager()
    : manager_(DefaultStores(), locks_,
               [this](const std::string& run) { return ListRun(StoreFor(run), run, cache_); }) {
  cache_.on_read = [this](const Listed& listed, const v1::Manifest& /*manifest*/) {
    v1::SummaryRecord& record = cache_.known[listed.path];
    *record.mutable_summary() = listed.summary;
    record.set_stamp(listed.stamp);
  };
}

void LocalRunManager::Spare(const std::string& path) {
  spared_.push_back(
      locks_.LockShared(DefaultStores().Resolve(path).value_or(path), /*retry=*/[] {}));
}

}  // namespace shardkeep
