#include "client/peer/shared_reads.h"

#include "absl/algorithm/container.h"
#include "common/base/status.h"
#include "common/base/stop_scope.h"
#include "common/base/text.h"
#include "common/format/shard_file.h"
#include "common/plan/binding.h"

namespace shardkeep {
namespace {

// The way to the coordinator may be a slow management network, beside a fast one to storage. A rank
// leaves its peers alone while a byte from them takes this many times as long as one from storage.
constexpr double kSlowNetworkFactor = 8;
constexpr uint64_t kBytesToJudgeBy = 64 << 20;

}  // namespace

class SharedReads::Source : public BlockSource {
 public:
  Source(SharedReads& reads, const v1::ReadSharing::File& shared)
      : reads_(reads), shared_(shared) {}

  absl::StatusOr<uint64_t> ReadBlocks(OpenStored open, uint64_t first, uint64_t count, char* out,
                                      Caching caching, CheckedFile::Namer name) override {
    SK_ASSIGN_OR_RETURN(const CheckedFile* stored, open());
    const CheckedFile& file = *stored;
    uint64_t from_storage = 0;
    for (const uint64_t end = first + count; first < end;
         first += count, out += count * kBlockBytes) {
      count = std::min(end - first, kStripeBlocks - first % kStripeBlocks);
      if (reads_.TryOwner(shared_, file, {shared_.number(), first, count},
                          {out, file.BytesOfBlocks(first, count)}))
        continue;
      SK_RETURN_IF_ERROR(CheckNotStopped());
      SK_ASSIGN_OR_RETURN(const uint64_t bytes, file.ReadBlocks(first, count, out, caching, name));
      from_storage += bytes;
    }
    return from_storage;
  }

 private:
  SharedReads& reads_;
  const v1::ReadSharing::File& shared_;
};

SharedReads::SharedReads(PeerNetwork& network, BlobStore& blobs, v1::Peer own)
    : network_(network), blobs_(blobs), own_(std::move(own)) {}

SharedReads::~SharedReads() = default;

absl::Status SharedReads::Begin(const v1::ReadSharing& sharing, const std::string& id,
                                std::vector<StoredFile>& files) {
  sharing_ = sharing;
  has_failed_ = std::vector<std::atomic<bool>>(sharing_.peers_size());
  cache_ = std::make_unique<StripeCache>(blobs_, id);
  for (const v1::ReadSharing::File& shared : sharing_.files()) {
    const auto is_known = [&](uint32_t owner) { return owner < has_failed_.size(); };
    if (shared.file() >= files.size() || shared.owners().empty() ||
        !absl::c_all_of(shared.owners(), is_known))
      return PlanMisfit();
    StoredFile& file = files[shared.file()];
    file.source = sources_.emplace_back(std::make_unique<Source>(*this, shared)).get();
    for (int turn = 0; turn < shared.owners_size(); ++turn) {
      if (sharing_.peers(static_cast<int>(shared.owners(turn))).rank() != own_.rank()) continue;
      cache_->Own(shared, turn, {file.path, &records_.emplace_back(*file.record), file.patience});
    }
  }
  if (!records_.empty())
    server_ = network_.Serve(sharing_, std::bind_front(&StripeCache::Get, cache_.get()));
  return absl::OkStatus();
}

bool SharedReads::IsNetworkTooSlow() const {
  const ReadTally& from_storage = cache_->from_storage();
  return !own_.always() && from_peers_.bytes >= kBytesToJudgeBy &&
         from_storage.bytes >= kBytesToJudgeBy &&
         from_peers_.TimePerByte() > kSlowNetworkFactor * from_storage.TimePerByte();
}

bool SharedReads::TryOwner(const v1::ReadSharing::File& shared, const CheckedFile& file,
                           const BlockRange& range, absl::Span<char> out) {
  const uint32_t index =
      shared.owners(static_cast<int>(range.first / kStripeBlocks % shared.owners_size()));
  const v1::Peer& owner = sharing_.peers(static_cast<int>(index));
  if (owner.rank() == own_.rank()) {
    const absl::StatusOr<HeldBytes> held = cache_->Get(range);
    return held.ok() && held->bytes.copy(out.data(), out.size()) == out.size();
  }
  if (has_failed_[index] || IsNetworkTooSlow()) return false;
  const absl::StatusOr<absl::Duration> time = network_.Fetch(sharing_, owner, range, out);
  if (time.ok() && !file.FindWrongBlock(range.first, {out.data(), out.size()})) {
    from_peers_.Add(out.size(), *time);
    return true;
  }
  if (!absl::IsNotFound(time.status())) has_failed_[index] = true;
  return false;
}

std::vector<std::string> SharedReads::Warnings() const {
  const auto first = absl::c_find(has_failed_, true);
  if (first == has_failed_.end()) return {};
  const v1::Peer& peer = sharing_.peers(static_cast<int>(first - has_failed_.begin()));
  return {absl::StrCat(
      "this rank read from storage what ", Counted(absl::c_count(has_failed_, true), "other rank"),
      " did not deliver, such as rank ", peer.rank(), " at port ", peer.port(),
      "; if ranks cannot reach each other, SHARDKEEP_READ_ONCE=never spares the wait")};
}

}  // namespace shardkeep
