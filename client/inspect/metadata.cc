#include "shardkeep/metadata.h"

#include <algorithm>

#include "client/inspect/describe.h"
#include "common/base/status.h"
#include "common/format/checkpoint.h"
#include "common/lifecycle/listing.h"
#include "common/protocol/operator_text.h"
#include "common/store/location.h"
#include "common/store/open_store.h"

namespace shardkeep {

ListedCheckpoint DescribeListed(const Listed& listed) {
  const v1::CheckpointSummary& summary = listed.summary;
  ListedCheckpoint described{
      .status = listed.status(), .pinned = summary.pinned(), .link = summary.link()};
  CheckpointInfo& info = described.info;
  info.path = listed.path;
  if (!listed.committed()) return described;
  info.id = summary.id();
  if (summary.has_step()) info.step = summary.step();
  info.committed_at = FromTimestamp(summary.committed_at());
  info.world_size = static_cast<int>(summary.world_size());
  info.reused_bytes = summary.reused_bytes();
  info.job = summary.job();
  info.launch = summary.launch();
  info.attempt = summary.attempt();
  info.metrics.insert(summary.metrics().begin(), summary.metrics().end());
  described.tensor_count = summary.tensor_count();
  described.total_bytes = summary.total_bytes();
  if (summary.has_clean()) info.clean = summary.clean();
  if (summary.has_divergence()) info.divergence = FromMessage(summary.divergence());
  described.leased = summary.leased();
  described.scores.insert(summary.scores().begin(), summary.scores().end());
  return described;
}

absl::StatusOr<Metadata> ReadMetadata(absl::string_view path) {
  SK_ASSIGN_OR_RETURN(const std::string clean, CleanPath(path));
  SK_ASSIGN_OR_RETURN(const Checkpoint checkpoint, Checkpoint::Open(StoreFor(clean), clean));
  return Describe(clean, checkpoint.manifest());
}

absl::StatusOr<std::vector<ListedCheckpoint>> ListCheckpoints(absl::string_view run) {
  SK_ASSIGN_OR_RETURN(const std::string clean, CleanPath(run));
  SK_ASSIGN_OR_RETURN(std::vector<Listed> listing, ListRun(StoreFor(clean), clean));
  const auto sound =
      std::stable_partition(listing.begin(), listing.end(), std::not_fn(&Listed::committed));
  std::sort(listing.begin(), sound,
            [](const Listed& a, const Listed& b) { return a.path < b.path; });
  std::vector<ListedCheckpoint> checkpoints(listing.size());
  std::transform(listing.begin(), listing.end(), checkpoints.begin(), DescribeListed);
  return checkpoints;
}

}  // namespace shardkeep
