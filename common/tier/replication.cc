#include "common/tier/replication.h"

#include "absl/container/flat_hash_map.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/format/shard_file.h"
#include "common/plan/peer_directory.h"
#include "common/protocol/operator_text.h"
#include "common/tier/copy_files.h"

namespace shardkeep {
namespace {

using ReplicationOffers = std::vector<v1::ReplicationOffer>;

struct TierNode {
  std::string name;
  std::vector<uint32_t> ranks = {};
  uint64_t budget_bytes = UINT64_MAX;
  // The sizes of the files that the node's ranks have written, and of all that it holds.
  uint64_t own_bytes = 0;
  uint64_t generation_bytes = 0;

  uint64_t needed_bytes() const { return 2 * generation_bytes + kNoteRoomBytes; }
  double fill() const {
    return static_cast<double>(needed_bytes()) / static_cast<double>(budget_bytes);
  }
};

uint64_t OfferedBytes(const v1::ReplicationOffer& offer) {
  uint64_t bytes = offer.manifest_bytes();
  for (const v1::ShardFile& file : offer.files()) bytes += FileBytes(file);
  return bytes;
}

// Returns the nodes in the order of their lowest ranks.
absl::StatusOr<std::vector<TierNode>> GroupByNode(const ReplicationOffers& offers) {
  std::vector<TierNode> nodes;
  absl::flat_hash_map<absl::string_view, size_t> by_name, by_folder;
  for (uint32_t rank = 0; rank < offers.size(); ++rank) {
    const v1::ReplicationOffer& offer = offers[rank];
    const size_t index = by_name.try_emplace(offer.node(), nodes.size()).first->second;
    if (index == nodes.size()) nodes.push_back({offer.node()});
    if (const size_t user = by_folder.try_emplace(offer.folder(), index).first->second;
        user != index) {
      return Invalid(
          "the nodes ", Quoted(nodes[user].name), " and ", Quoted(offer.node()),
          " see the same local folder, so losing it would lose both copies. Give `local` ",
          "a folder that each node has to itself, such as /dev/shm");
    }
    TierNode& node = nodes[index];
    node.ranks.push_back(rank);
    node.budget_bytes = std::min(node.budget_bytes, offer.budget_bytes());
    node.own_bytes += OfferedBytes(offer);
  }
  return nodes;
}

// Nodes with close ranks often share a rack, so a node's peer is half of the job away. A job that
// restarts on the first half of an even number of nodes then also finds every file.
size_t PeerNodeOf(size_t node, size_t count) { return (node + count / 2) % count; }

// A flush that is queued keeps a node's own files, beside the two generations.
bool HasRoomToFlush(const std::vector<TierNode>& nodes, uint32_t open_flushes) {
  return open_flushes == 0 ||
         (open_flushes < kMaxOpenFlushes &&
          std::all_of(nodes.begin(), nodes.end(), [&](const TierNode& node) {
            return node.needed_bytes() + (open_flushes + 1) * node.own_bytes <= node.budget_bytes;
          }));
}

// Returns the part of the plan that is the same for all ranks.
v1::ReplicationPlan PlanForAll(const ReplicationOffers& offers,
                               const std::vector<TierNode>& nodes) {
  const v1::ReplicationOffer& first = offers[0];
  v1::ReplicationPlan plan;
  *plan.mutable_commit() = first.commit();
  *plan.mutable_warnings() = first.warnings();
  *plan.mutable_flushed() = first.flushed();
  if (first.has_durable()) *plan.mutable_durable() = first.durable();
  plan.set_level(nodes.size() > 1 ? v1::LEVEL_REPLICATED : v1::LEVEL_LOCAL);
  if (first.has_last_clean()) *plan.add_flushes() = first.last_clean();
  uint32_t open_flushes = 0;
  for (const v1::ReplicationOffer& offer : offers)
    open_flushes = std::max(open_flushes, offer.open_flushes());
  if (first.must_flush() ||
      (first.is_flush_due() && HasRoomToFlush(nodes, open_flushes + plan.flushes_size()))) {
    *plan.add_flushes() = first.commit();
  }
  return plan;
}

v1::TierStatus StatusAfter(const v1::ReplicationOffer& first, const v1::ReplicationPlan& plan,
                           const TierNode& fullest) {
  v1::TierStatus status;
  v1::TierStatus::Checkpoint& newest = *status.add_checkpoints() =
      DescribeForStatus(plan.commit(), plan.level());
  newest.set_flushing(!plan.flushes().empty() &&
                      plan.flushes().rbegin()->id() == plan.commit().id());
  status.MergeFrom(first.status());
  status.set_generation_bytes(fullest.generation_bytes);
  status.set_budget_bytes(fullest.budget_bytes);
  return status;
}

}  // namespace

absl::StatusOr<Replication> PlanReplication(const ReplicationOffers& offers,
                                            const std::string& key) {
  SK_ASSIGN_OR_RETURN(std::vector<TierNode> nodes, GroupByNode(offers));
  // For each rank, the ranks whose files it fetches.
  std::vector<std::vector<uint32_t>> sources(offers.size());
  for (size_t n = 0; n < nodes.size(); ++n) {
    nodes[n].generation_bytes += nodes[n].own_bytes;
    if (nodes.size() == 1) break;
    TierNode& peer = nodes[PeerNodeOf(n, nodes.size())];
    peer.generation_bytes += nodes[n].own_bytes;
    for (size_t i = 0; i < nodes[n].ranks.size(); ++i) {
      sources[peer.ranks[i % peer.ranks.size()]].push_back(nodes[n].ranks[i]);
    }
  }
  const TierNode& fullest = *std::max_element(
      nodes.begin(), nodes.end(), [](const auto& a, const auto& b) { return a.fill() < b.fill(); });
  if (fullest.needed_bytes() > fullest.budget_bytes) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "the node ", Quoted(fullest.name), " has a budget of ", FormatBytes(fullest.budget_bytes),
        ", and needs ", FormatBytes(fullest.needed_bytes()), " (", fullest.needed_bytes(),
        " bytes) for two generations of its own files", nodes.size() > 1 ? " and its peer's" : "",
        ". Raise local_budget, or use a larger folder"));
  }

  const v1::ReplicationPlan common = PlanForAll(offers, nodes);
  Replication replication{.status = StatusAfter(offers[0], common, fullest)};
  std::vector<const v1::Peer*> peers;
  peers.reserve(offers.size());
  for (const v1::ReplicationOffer& offer : offers) peers.push_back(&offer.peer());
  const PeerDirectory directory(std::move(peers), key);
  for (uint32_t rank = 0; rank < offers.size(); ++rank) {
    v1::ReplicationPlan plan = common;
    directory.Grant(*plan.mutable_access());
    if (nodes.size() > 1) directory.Listen(rank, *plan.mutable_access());
    uint64_t& bytes = replication.bytes.emplace_back();
    for (const uint32_t source : sources[rank]) {
      directory.AddPeer(source, *plan.mutable_access());
      v1::ReplicationPlan::Fetch& fetch = *plan.add_fetches();
      *fetch.mutable_files() = offers[source].files();
      fetch.set_manifest_bytes(offers[source].manifest_bytes());
      bytes += OfferedBytes(offers[source]);
    }
    replication.plans.push_back(plan.SerializeAsString());
  }
  return replication;
}

v1::TierStatus::Checkpoint DescribeForStatus(const v1::Commit& commit, v1::Level level) {
  v1::TierStatus::Checkpoint checkpoint;
  checkpoint.set_name(Printable(commit.fast().name()));
  checkpoint.set_step(commit.step());
  checkpoint.set_level(level);
  *checkpoint.mutable_saved_at() = ToTimestamp(absl::FromUnixMicros(commit.fast().saved_at_us()));
  return checkpoint;
}

}  // namespace shardkeep
