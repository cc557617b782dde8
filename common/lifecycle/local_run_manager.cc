#include "common/lifecycle/local_run_manager.h"

namespace shardkeep {

v1::Retention ToMessage(const Retention& retention) {
  v1::Retention rules;
  rules.set_keep_last(retention.keep_last);
  rules.set_keep_every(retention.keep_every);
  rules.set_keep_best(retention.keep_best);
  rules.set_metric(retention.metric);
  rules.set_maximize(retention.maximize);
  return rules;
}

LocalRunManager::LocalRunManager()
    : storage_(RootedFileSystem::Create(LocalFileSystem(), {"/"}).value()),
      manager_(*storage_, locks_,
               [this](const std::string& run) { return ListRun(*storage_, run, memory_); }) {
  memory_.on_read = [this](const Listed& listed, const v1::Manifest& /*manifest*/) {
    v1::SummaryRecord& record = memory_.known[listed.path];
    *record.mutable_summary() = listed.summary;
    record.set_stamp(listed.stamp);
  };
}

void LocalRunManager::Spare(const std::string& path) {
  spared_.push_back(locks_.LockShared(storage_->Resolve(path).value_or(path), /*retry=*/[] {}));
}

}  // namespace shardkeep
