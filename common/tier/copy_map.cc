#include "common/tier/copy_map.h"

#include "common/base/interner.h"
#include "common/base/status.h"
#include "common/plan/peer_directory.h"
#include "common/tier/copy_files.h"

namespace shardkeep {

absl::Status CopyMap::AddSources(const std::string& key, const ChargeMemory& charge,
                                 std::vector<std::string>& plans) const {
  if (plans.size() != folders.peers.size())
    return Invalid("the survey was made by another number of ranks");
  std::vector<const v1::Peer*> peers;
  peers.reserve(plans.size());
  for (const v1::Peer& peer : folders.peers) peers.push_back(&peer);
  const PeerDirectory directory(std::move(peers), key);
  v1::LoadPlan plan;
  for (uint32_t rank = 0; rank < plans.size(); ++rank) {
    SK_CHECK(plan.ParseFromString(plans[rank]));
    v1::LoadPlan addition;
    v1::CopySources& sources = *addition.mutable_copies();
    sources.set_durable_folder(durable_folder);
    directory.Grant(*sources.mutable_access());
    if (folders.ranks_of_folder.size() > 1) directory.Listen(rank, *sources.mutable_access());
    Interner<uint32_t> named;
    for (const v1::ShardFile& file : plan.files()) {
      v1::CopySources::File& source = *sources.add_files();
      const auto found = holders.find(NumberOf(file));
      if (found == holders.end()) continue;
      // The readers of a file start at different holders, and ask different ranks of each.
      const std::vector<uint32_t>& holding = found->second;
      for (size_t i = 0; i < holding.size(); ++i) {
        const uint32_t folder = holding[(rank + i) % holding.size()];
        if (folder == folders.folder_of_rank[rank]) continue;
        const std::vector<uint32_t>& ranks = folders.ranks_of_folder[folder];
        const uint32_t holder = ranks[rank % ranks.size()];
        const auto [index, is_new] = named.Intern(holder);
        if (is_new) directory.AddPeer(holder, *sources.mutable_access());
        source.add_holders(index);
      }
    }
    SK_RETURN_IF_ERROR(charge(addition.ByteSizeLong()));
    addition.AppendToString(&plans[rank]);
  }
  return absl::OkStatus();
}

}  // namespace shardkeep
