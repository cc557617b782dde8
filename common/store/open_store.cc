#include "common/store/open_store.h"

#include "common/base/status.h"
#include "common/store/posix/posix_store.h"

namespace shardkeep {

absl::StatusOr<std::unique_ptr<Stores>> OpenConfinedStores(const std::vector<std::string>& roots) {
  SK_ASSIGN_OR_RETURN(auto store, OpenPosixStore(LocalFileSystem(), roots));
  return std::make_unique<Stores>(std::move(store));
}

Stores& DefaultStores() {
  // The stores are never destroyed, because other threads may still use them while the process
  // exits.
  static auto* const stores = new Stores(OpenPosixStore(LocalFileSystem()));
  return *stores;
}

}  // namespace shardkeep
