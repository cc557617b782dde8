// Adds a warning to the report of a partial load that has found less than its caller can have
// intended.
#ifndef SHARDKEEP_CLIENT_LOAD_PARTIAL_LOAD_H_
#define SHARDKEEP_CLIENT_LOAD_PARTIAL_LOAD_H_

#include "common/plan/key_mismatch.h"
#include "shardkeep/load.h"

namespace shardkeep {

inline void WarnOfPartialLoad(LoadReport& report) {
  std::string warning = PartialLoadWarning(report.missing, report.unused, !report.loaded.empty());
  if (!warning.empty()) report.warnings.push_back(std::move(warning));
}

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_LOAD_PARTIAL_LOAD_H_
