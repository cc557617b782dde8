#include "client/run/resume.h"

#include <algorithm>
#include <set>

#include "common/base/status.h"
#include "common/base/text.h"
#include "common/format/leaf.h"
#include "common/format/manifest_file.h"
#include "common/run/listing.h"
#include "common/storage/path.h"

namespace shardkeep {
namespace {

constexpr size_t kMaxCandidates = 1000;

}  // namespace

absl::StatusOr<std::vector<std::string>> AgreeOnCandidates(
    Collectives ranks, Storage& storage, absl::string_view run,
    const std::function<absl::Status()>& settle) {
  const auto list = [&]() -> absl::StatusOr<State> {
    SK_RETURN_IF_ERROR(settle());
    SK_ASSIGN_OR_RETURN(const std::string clean, CleanPath(run));
    const absl::StatusOr<std::vector<Listed>> listing = ListRunToResume(storage, clean);
    if (absl::IsNotFound(listing.status())) return List();
    SK_RETURN_IF_ERROR(listing.status());
    // Starting afresh would be the worst answer to this mistake.
    if (listing->empty() && Examine(storage, clean)) {
      return Invalid(Printable(clean), " is itself a checkpoint; its run is the folder above it");
    }
    SK_ASSIGN_OR_RETURN(std::vector<Listed> order, ResumeOrder(*listing));
    order.resize(std::min(order.size(), kMaxCandidates));
    List paths;
    for (const Listed& listed : order) paths.items.emplace_back(Bytes{listed.path});
    return paths;
  };
  SK_ASSIGN_OR_RETURN(const State agreed, ranks.BroadcastFrom(list));
  std::vector<std::string> paths;
  for (const State& path : agreed.as<List>().items) paths.push_back(path.as<Bytes>().data);
  return paths;
}

absl::Status CheckNoneOverwritten(Collectives ranks, Storage& storage,
                                  const std::vector<std::string>& damaged,
                                  const std::vector<std::string>& missing) {
  if (damaged.empty()) return absl::OkStatus();
  const auto check = [&]() -> absl::StatusOr<State> {
    const std::set<std::string> left(missing.begin(), missing.end());
    for (size_t i = 0; !left.empty() && i < damaged.size(); ++i) {
      const absl::StatusOr<v1::Manifest> manifest = FindManifest(storage, damaged[i]);
      // Nothing was read from one whose manifest is damaged or lost.
      if (absl::IsDataLoss(manifest.status())) continue;
      SK_RETURN_IF_ERROR(manifest.status());
      for (const v1::Entry& entry : manifest->structure().entries()) {
        if (!left.contains(FlatKey(entry.leaf()))) continue;
        return Damaged(Quoted(FlatKey(entry.leaf())),
                       " may have been overwritten from the damaged ", Printable(damaged[i]),
                       ", and the checkpoint before lacks it. Remove the ",
                       "damaged one with `shardkeep rm`, and start again");
      }
    }
    return State();
  };
  return ranks.GatherFrom(check).status();
}

}  // namespace shardkeep
