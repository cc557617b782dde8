// Keeps the catalog's runs and checkpoints in step with the storage, which outranks it.
#ifndef SHARDKEEP_SERVER_CATALOG_RUN_INDEX_H_
#define SHARDKEEP_SERVER_CATALOG_RUN_INDEX_H_

#include <functional>
#include <string>
#include <vector>

#include "common/lifecycle/listing.h"
#include "common/store/open_store.h"
#include "server/catalog/catalog.h"

namespace shardkeep {

// Thread-safe. Each call looks at the storage, and reads only the manifests that have changed.
class RunIndex {
 public:
  RunIndex(Stores& stores, Catalog& catalog) : stores_(stores), catalog_(catalog) {}

  // As ListRun. `run` has no symbolic links.
  absl::StatusOr<std::vector<Listed>> List(const std::string& run) const;

  // For a checkpoint that is known to be gone.
  void Forget(const std::string& path) const;

  absl::StatusOr<v1::RunsReply> ListRuns(const v1::RunsRequest& request) const;

  // Follows no symbolic link. ResourceExhausted past kMaxScannedFolders.
  absl::StatusOr<v1::ScanReply> Scan(const v1::ScanRequest& request,
                                     const std::function<bool()>& cancelled) const;

 private:
  // Empty if it holds no checkpoint.
  std::optional<v1::RunSummary> Summarize(const std::string& run) const;

  Stores& stores_;
  Catalog& catalog_;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_SERVER_CATALOG_RUN_INDEX_H_
