#include "common/plan/read_sharing.h"

#include "absl/algorithm/container.h"
#include "common/base/interner.h"
#include "common/base/status.h"
#include "common/format/leaf.h"
#include "common/format/shard_file.h"
#include "common/geometry/box.h"

namespace shardkeep {
namespace {

// A file is shared if the ranks would read it this many times over.
constexpr double kLeastAmplification = 1.05;
// Sharing has a fixed cost, which a smaller saving does not repay.
constexpr double kLeastSavedBytes = 64 << 20;
constexpr double kDenseFraction = 0.95;
// Each owner's address is in the plan of each reader of the file, so a load of many files gives
// each file fewer owners.
constexpr size_t kMostOwners = 16;
constexpr size_t kOwnersInAll = 256;

bool SomeInsist(const PlanInputs& inputs) {
  return absl::c_any_of(inputs.plans, [](const LocalPlanPtr& plan) {
    return plan->message.peer && plan->message.peer->always();
  });
}

// Estimates the bytes that a rank reads for a part of a stored box. It reads whole blocks, and the
// short gaps between its runs.
double BytesToRead(const Dims& stored, const Dims& part, double element_bytes, uint64_t gap_bytes) {
  double stride = element_bytes;
  double span = element_bytes;
  double run = element_bytes;
  double runs = 1;
  bool is_whole = true;
  for (size_t d = stored.size(); d-- > 0;) {
    const auto size = static_cast<double>(part[d]);
    (is_whole ? run : runs) *= size;
    is_whole &= part[d] == stored[d];
    span += (size - 1) * stride;
    stride *= static_cast<double>(stored[d]);
  }
  const double margins = runs * kBlockBytes + (runs - 1) * static_cast<double>(gap_bytes);
  return std::min({stride, span + kBlockBytes, runs * run + margins});
}

}  // namespace

bool ReadSharer::MayHelp(const Checkpoint& checkpoint, const PlanInputs& inputs,
                         const SharingOptions& options) {
  // Without checksums, a peer would have to be trusted.
  if (options.key.empty() || !checkpoint.manifest().commit().has_attempt()) return false;
  const bool any_pair_gains = !options.has_page_cache || SomeInsist(inputs);
  const v1::Peer* first = nullptr;
  for (const LocalPlanPtr& plan : inputs.plans) {
    const std::optional<v1::Peer>& peer = plan->message.peer;
    if (!peer) continue;
    if (first != nullptr && (any_pair_gains || peer->node() != first->node())) return true;
    first = &*peer;
  }
  return false;
}

ReadSharer::ReadSharer(const Checkpoint& checkpoint, const PlanInputs& inputs,
                       SharingOptions options, std::vector<uint64_t> wanted_rows)
    : checkpoint_(checkpoint),
      inputs_(inputs),
      options_(std::move(options)),
      wanted_rows_(std::move(wanted_rows)),
      files_(checkpoint.manifest().files_size()),
      files_of_rank_(inputs.plans.size()),
      is_wanted_(wanted_rows_.size()) {}

uint64_t ReadSharer::BytesOf(uint32_t file) const {
  return DataBytes(checkpoint_.manifest().files(static_cast<int>(file)));
}

void ReadSharer::AddFile(uint32_t rank, uint32_t file) {
  if (!TakesPart(rank)) return;
  files_of_rank_[rank].push_back(file);
  files_[file].readers.push_back(rank);
}

void ReadSharer::AddPiece(uint32_t rank, uint32_t group, uint32_t box, const Dims& part,
                          uint32_t rows) {
  if (!TakesPart(rank)) return;
  const FileMap& map = checkpoint_.file_map();
  const uint32_t number = map.places[group][box].file;
  const Dims& stored = checkpoint_.boxes_of(group).boxes()[box].sizes;
  const v1::Group& type = checkpoint_.group(group);
  double element_bytes = 0;
  if (type.kind() == v1::LEAF_KIND_TENSOR) {
    element_bytes = static_cast<double>(LeafElementBytes(type.dtype()));
  } else {
    const FileMap::File& sizes = map.files[number];
    element_bytes = static_cast<double>(BytesOf(number) - sizes.tensor_bytes) /
                    static_cast<double>(std::max<uint64_t>(sizes.value_count, 1));
  }
  File& file = files_[number];
  file.asked += rows * BytesToRead(stored, part, element_bytes, options_.bytes_worth_a_request);
  is_wanted_[group].resize(map.places[group].size());
  if (is_wanted_[group][box]) return;
  is_wanted_[group][box] = true;
  const uint64_t entries = std::min<uint64_t>(wanted_rows_[group], map.entry_counts[group]);
  file.distinct += static_cast<double>(entries * Volume(stored)) * element_bytes;
}

std::vector<uint32_t> ReadSharer::ChooseFiles() const {
  const bool always = SomeInsist(inputs_);
  std::vector<uint32_t> shared;
  double saved_bytes = 0;
  for (uint32_t number = 0; number < files_.size(); ++number) {
    const File& file = files_[number];
    // Each reader takes at least one block, however little it wants.
    const double asked =
        std::max(file.asked,
                 static_cast<double>(file.readers.size() * std::min(kBlockBytes, BytesOf(number))));
    if (file.readers.size() < 2 || asked < kLeastAmplification * file.distinct) continue;
    const auto is_elsewhere = [&](uint32_t rank) {
      return PeerOf(rank).node() != PeerOf(file.readers[0]).node();
    };
    if (!always && options_.has_page_cache && absl::c_none_of(file.readers, is_elsewhere)) continue;
    // One owner would answer all the readers of a small file, and storage is better at that.
    if (!always && BytesOf(number) <= kBlockBytes) continue;
    shared.push_back(number);
    saved_bytes += asked - file.distinct;
  }
  if (!always && saved_bytes < kLeastSavedBytes) shared.clear();
  return shared;
}

double ReadSharer::ChooseOwners(const std::vector<uint32_t>& shared, size_t most_owners) {
  std::vector<double> owned(inputs_.plans.size());
  for (const uint32_t number : shared) {
    File& file = files_[number];
    const size_t stripes = DivideUp(BytesOf(number), kStripeBlocks * kBlockBytes);
    file.owners.resize(std::clamp<size_t>(std::min(stripes, most_owners), 1, file.readers.size()));
    absl::c_partial_sort_copy(file.readers, file.owners, [&](uint32_t a, uint32_t b) {
      return std::pair(owned[a], a) < std::pair(owned[b], b);
    });
    for (const uint32_t rank : file.owners)
      owned[rank] += file.distinct / static_cast<double>(file.owners.size());
  }
  return *absl::c_max_element(owned);
}

v1::ReadSharing ReadSharer::SharingOf(uint32_t rank, const PeerDirectory& directory,
                                      bool staggers) const {
  v1::ReadSharing sharing;
  Interner<uint32_t> peers;
  const std::vector<uint32_t>& numbers = files_of_rank_[rank];
  for (uint32_t own = 0; own < numbers.size(); ++own) {
    const File& file = files_[numbers[own]];
    if (file.owners.empty()) continue;
    v1::ReadSharing::File& shared = *sharing.add_files();
    shared.set_file(own);
    shared.set_number(numbers[own]);
    shared.set_is_dense(file.distinct >=
                        kDenseFraction * static_cast<double>(BytesOf(numbers[own])));
    for (const uint32_t owner : file.owners) {
      const auto [index, is_new] = peers.Intern(owner);
      shared.add_owners(index);
      if (!is_new) continue;
      directory.AddPeer(owner, sharing);
      if (owner == rank) directory.Listen(rank, sharing);
    }
  }
  if (staggers && !numbers.empty()) sharing.set_first_file(rank % numbers.size());
  return sharing;
}

absl::StatusOr<std::vector<std::string>> ReadSharer::Finish(const ChargeMemory& charge) {
  const std::vector<uint32_t> shared = ChooseFiles();
  std::vector<std::string> additions;
  if (shared.empty()) return additions;
  // If the owners can keep all that they own, the ranks start at different files, and so keep all
  // owners busy. Otherwise they go through the files together, and each file needs many owners.
  const size_t few_owners = std::min(kOwnersInAll / shared.size(), kMostOwners);
  const bool staggers = ChooseOwners(shared, few_owners) <= kStripeCacheBytes / 2.0;
  if (!staggers) ChooseOwners(shared, kMostOwners);

  std::vector<const v1::Peer*> peers(inputs_.plans.size());
  for (uint32_t rank = 0; rank < peers.size(); ++rank)
    peers[rank] = TakesPart(rank) ? &PeerOf(rank) : nullptr;
  const PeerDirectory directory(std::move(peers), options_.key);
  for (uint32_t rank = 0; rank < inputs_.plans.size(); ++rank) {
    v1::LoadPlan plan;
    if (v1::ReadSharing own = SharingOf(rank, directory, staggers); !own.files().empty()) {
      directory.Grant(own);
      *plan.mutable_sharing() = std::move(own);
    }
    SK_RETURN_IF_ERROR(charge(additions.emplace_back(plan.SerializeAsString()).size()));
  }
  return additions;
}

}  // namespace shardkeep
