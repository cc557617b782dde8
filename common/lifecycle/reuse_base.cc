#include "common/lifecycle/reuse_base.h"

#include <map>

#include "absl/algorithm/container.h"
#include "common/format/manifest_file.h"
#include "common/format/names.h"
#include "common/format/shard_file.h"
#include "shardkeep/v1/plan.pb.h"

namespace shardkeep {
namespace {

constexpr uint32_t kReusesPerCheck = 16;
constexpr absl::Duration kLongestUnchecked = absl::Hours(24);
// The latest folders may be those of saves that failed.
constexpr size_t kFoldersTried = 4;

}  // namespace

ReuseBase::ReuseBase(std::string path, const v1::Manifest& manifest, uint64_t min_reused_bytes)
    : path(std::move(path)),
      id(manifest.commit().id()),
      may_be_non_finite(!manifest.non_finite().empty() || !manifest.commit().has_clean()),
      steadiness(manifest) {
  for (const v1::ShardFile& file : manifest.files()) {
    if (file.sample() == 0 || !HasValidSizes(file) || DataBytes(file) < min_reused_bytes) continue;
    v1::ShardFile& kept = files.emplace_back(file);
    if (file.origin().empty()) kept.set_checked_at_s(manifest.commit().time_us() / 1'000'000);
  }
}

bool ReuseBase::Serves(const std::string& other) const {
  return ParentPath(other) == ParentPath(path);
}

std::shared_ptr<const ReuseBase> FindReuseBase(CheckpointStore& store, const std::string& path,
                                               uint64_t min_reused_bytes) {
  std::vector<std::pair<int64_t, std::string>> candidates;
  if (const std::optional<int64_t> own = StepInName(path)) {
    for (const RunEntry& entry : store.List(ParentPath(path)).value_or(std::vector<RunEntry>())) {
      if (entry.is_link || NamePattern(entry.path) != NamePattern(path)) continue;
      const std::optional<int64_t> step = StepInName(entry.path);
      if (step && *step <= *own) candidates.emplace_back(*step, entry.path);
    }
  } else {
    candidates.emplace_back(0, path);
  }
  absl::c_sort(candidates, std::greater());
  candidates.resize(std::min(candidates.size(), kFoldersTried));
  for (const auto& [step, folder] : candidates) {
    const absl::StatusOr<v1::Manifest> manifest = ReadManifest(store.blobs(), folder);
    if (manifest.ok()) return std::make_shared<ReuseBase>(folder, *manifest, min_reused_bytes);
  }
  return nullptr;
}

ReuseOffers OfferReuse(BlobStore& blobs, const ReuseBase& base, uint32_t world_size,
                       absl::Time now) {
  const auto may_exist = [&](const std::string& path) {
    return !absl::IsNotFound(blobs.Stat(path).status());
  };
  ReuseOffers offers;
  std::map<std::string, bool> is_suspect;
  std::map<uint32_t, v1::ReuseOffer> of_rank;
  for (const v1::ShardFile& file : base.files) {
    if (file.rank() >= world_size) continue;
    // A file with no hash is read back in any case, to compute one.
    const std::string origin(file.content_hash().empty() ? "" : OriginOf(base.id, file));
    const auto [suspect, is_new] = is_suspect.try_emplace(origin);
    if (is_new && !origin.empty()) {
      const std::string record = JoinPath(ParentPath(base.path), DamagedOriginName(origin));
      suspect->second = may_exist(record);
      if (suspect->second) offers.damage_records.push_back(record);
    }
    v1::ReuseOffer& offer = of_rank[file.rank()];
    *offer.add_files() = file;
    if (suspect->second || file.unchecked_reuses() + 1 >= kReusesPerCheck ||
        now - absl::FromUnixSeconds(file.checked_at_s()) >= kLongestUnchecked) {
      offer.add_to_check(file.index());
    }
  }
  if (!of_rank.empty()) offers.by_rank.resize(world_size);
  for (auto& [rank, offer] : of_rank) {
    offer.set_path(base.path);
    offer.set_id(base.id);
    offer.set_may_be_non_finite(base.may_be_non_finite);
    offers.by_rank[rank] = offer.SerializeAsString();
  }
  return offers;
}

}  // namespace shardkeep
