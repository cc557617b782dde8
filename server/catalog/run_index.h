// Keeps the catalog's runs and checkpoints up to date with the store. Where the two disagree, the
// store is right.
#ifndef SHARDKEEP_SERVER_CATALOG_RUN_INDEX_H_
#define SHARDKEEP_SERVER_CATALOG_RUN_INDEX_H_

#include <functional>
#include <string>
#include <vector>

#include "common/lifecycle/listing.h"
#include "common/store/open_store.h"
#include "server/catalog/catalog.h"

namespace shardkeep {

// Thread-safe. Each listing looks at the store, and reads only the manifests that have changed.
class RunIndex {
 public:
  RunIndex(Stores& stores, Catalog& catalog) : stores_(stores), catalog_(catalog) {}

  // Does what ListRun does, and updates the catalog. `run` must have no symbolic links.
  absl::StatusOr<std::vector<Listed>> List(const std::string& run) const;

  // Removes from the catalog a checkpoint that is known to be gone.
  void Forget(const std::string& path) const;

  absl::StatusOr<v1::RunsReply> ListRuns(const v1::RunsRequest& request) const;

  // Searches the folders for runs and updates the catalog, without following symbolic links.
  // Returns ResourceExhausted if there are more than kMaxScannedFolders folders.
  absl::StatusOr<v1::ScanReply> Scan(const v1::ScanRequest& request,
                                     const std::function<bool()>& cancelled) const;

 private:
  // Returns nothing if the run holds no checkpoint.
  std::optional<v1::RunSummary> Summarize(const std::string& run) const;

  Stores& stores_;
  Catalog& catalog_;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_SERVER_CATALOG_RUN_INDEX_H_
