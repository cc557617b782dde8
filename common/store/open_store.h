// Turns a location into the store that holds it. This is the only place that names a back end.
#ifndef SHARDKEEP_COMMON_STORE_OPEN_STORE_H_
#define SHARDKEEP_COMMON_STORE_OPEN_STORE_H_

#include <memory>
#include <string>
#include <vector>

#include "common/store/checkpoint_store.h"

namespace shardkeep {

// The stores that one process works with. Thread-safe.
class Stores {
 public:
  // Uses `objects`, if it is given, for the URLs of object stores, and `files` for the rest.
  explicit Stores(std::unique_ptr<CheckpointStore> files,
                  std::unique_ptr<CheckpointStore> objects = nullptr);

  // Returns the store for a checkpoint or a run. A run and its checkpoints share a store.
  CheckpointStore& For(absl::string_view location);

  absl::StatusOr<std::string> Resolve(const std::string& location) {
    return For(location).Resolve(location);
  }
  const std::vector<std::string>& roots() const { return roots_; }

 private:
  const std::unique_ptr<CheckpointStore> files_;
  const std::unique_ptr<CheckpointStore> objects_;
  std::vector<std::string> roots_;
};

// Returns stores that refuse every location outside `roots`. A coordinator uses such stores.
absl::StatusOr<std::unique_ptr<Stores>> OpenConfinedStores(const std::vector<std::string>& roots);

// Does the same, except that it allows every bucket if a root is "/". A job's private coordinator
// uses such stores, because it acts for the job's own user.
absl::StatusOr<std::unique_ptr<Stores>> OpenStoresOfAJob(const std::vector<std::string>& roots);

// Returns the stores of a client, which may touch whatever its user may.
Stores& DefaultStores();

// Makes the next request to a bucket read its settings from the environment again.
void ForgetStorageSettings();

// Returns Unauthenticated if the bucket of `url` needs credentials that Shardkeep cannot use.
absl::Status CheckBucketSupport(const std::string& url);

inline CheckpointStore& StoreFor(absl::string_view location) {
  return DefaultStores().For(location);
}

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_STORE_OPEN_STORE_H_
