// Carries out one rank's finished load plan.
#ifndef SHARDKEEP_CLIENT_LOAD_LOAD_EXECUTOR_H_
#define SHARDKEEP_CLIENT_LOAD_LOAD_EXECUTOR_H_

#include <string>

#include "client/io/pipeline.h"
#include "client/load/load_extras.h"
#include "client/peer/shared_reads.h"
#include "client/state/flat_state.h"
#include "common/store/blob_store.h"
#include "shardkeep/load.h"

namespace shardkeep {

// Fills `target` from the checkpoint at `path`. `world_size` is that of the loading job, or 0 for a
// load that names the rank whose parts it wants. If the plan shares reads, it begins `shared`,
// whose bytes the report leaves out. A load from the memory tier needs `copies`.
absl::StatusOr<LoadReport> ExecuteLoad(Pipeline& pipeline, BlobStore& blobs,
                                       const std::string& path, const FlatState& target,
                                       const std::string& finished_plan, int world_size,
                                       Progress& progress, OnDamage on_damage = OnDamage::kOnlyFail,
                                       SharedReads* shared = nullptr, CopyReads* copies = nullptr);

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_LOAD_LOAD_EXECUTOR_H_
