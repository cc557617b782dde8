#include "client/peer/stripe_cache.h"

#include <bitset>

#include "absl/time/clock.h"
#include "client/device/host_buffer.h"
#include "common/base/status.h"
#include "common/format/shard_file.h"

namespace shardkeep {
namespace {

constexpr uint64_t kStripeBytes = kStripeBlocks * kBlockBytes;

}  // namespace

struct StripeCache::File {
  const StoredFile stored;
  const uint64_t owner_count;
  const uint64_t turn;
  const bool is_dense;
  std::mutex mu = {};
  // The file stays open for as long as one of its stripes is kept.
  std::weak_ptr<CheckedFile> opened = {};
};

struct StripeCache::Stripe {
  // This is held while the stripe is read, so that a second request waits for the first.
  std::mutex mu;
  std::shared_ptr<CheckedFile> file;
  HostBuffer memory;
  std::bitset<kStripeBlocks> is_present;
};

StripeCache::StripeCache(BlobStore& blobs, std::string id, uint64_t budget_bytes)
    : blobs_(blobs), id_(std::move(id)), budget_bytes_(budget_bytes) {}

StripeCache::~StripeCache() = default;

void StripeCache::Own(const v1::ReadSharing::File& file, int turn, const StoredFile& stored) {
  files_[file.number()].reset(new File{stored, static_cast<uint64_t>(file.owners_size()),
                                       static_cast<uint64_t>(turn), file.is_dense()});
}

std::shared_ptr<StripeCache::Stripe> StripeCache::Find(const Key& key) {
  const std::lock_guard lock(mu_);
  if (const auto found = places_.find(key); found != places_.end()) {
    stripes_.splice(stripes_.end(), stripes_, found->second);
    return found->second->second;
  }
  std::shared_ptr<Stripe> stripe = std::make_shared<Stripe>();
  if (!stripes_.empty() && (stripes_.size() + 1) * kStripeBytes > budget_bytes_) {
    places_.erase(stripes_.front().first);
    stripes_.pop_front();
  }
  places_[key] = stripes_.emplace(stripes_.end(), key, stripe);
  return stripe;
}

absl::StatusOr<std::shared_ptr<CheckedFile>> StripeCache::Open(File& file) {
  const std::lock_guard lock(file.mu);
  std::shared_ptr<CheckedFile> opened = file.opened.lock();
  if (opened) return opened;
  SK_ASSIGN_OR_RETURN(opened, CheckedFile::Open(blobs_, file.stored.path, id_, *file.stored.record,
                                                file.stored.patience));
  file.opened = opened;
  return opened;
}

absl::StatusOr<HeldBytes> StripeCache::Get(const BlockRange& range) {
  const auto found = files_.find(range.file);
  if (found == files_.end()) return absl::PermissionDeniedError("the file is not this rank's");
  File& file = *found->second;
  const uint64_t number = range.first / kStripeBlocks;
  const uint64_t start = number * kStripeBlocks;
  const uint64_t file_blocks = DivideUp(DataBytes(*file.stored.record), kBlockBytes);
  const uint64_t blocks = std::min(kStripeBlocks, file_blocks - std::min(start, file_blocks));
  const uint64_t first = range.first - start;
  if (number % file.owner_count != file.turn || first >= blocks || range.count == 0 ||
      range.count > blocks - first) {
    return absl::PermissionDeniedError("the range is not this rank's");
  }
  const std::shared_ptr<Stripe> stripe = Find({range.file, number});
  const std::lock_guard lock(stripe->mu);
  if (!stripe->file) {
    SK_RETURN_IF_ERROR(stripe->memory.Reserve(blocks * kBlockBytes, nullptr));
    SK_ASSIGN_OR_RETURN(stripe->file, Open(file));
  }
  const uint64_t end = file.is_dense ? blocks : first + range.count;
  for (uint64_t block = file.is_dense ? 0 : first; block < end; ++block) {
    uint64_t count = 0;
    while (block + count < end && !stripe->is_present[block + count]) ++count;
    if (count == 0) continue;
    const absl::Time began_at = absl::Now();
    // A reader that gets no bytes reads them itself, and then names the damaged tensors.
    const auto no_name = [](uint64_t, uint64_t) { return std::string(); };
    SK_ASSIGN_OR_RETURN(
        const uint64_t bytes,
        stripe->file->ReadBlocks(start + block, count, stripe->memory.data() + block * kBlockBytes,
                                 Caching::kBypass, no_name));
    from_storage_.Add(bytes, absl::Now() - began_at);
    for (uint64_t i = 0; i < count; ++i) stripe->is_present.set(block + i);
  }
  return HeldBytes{stripe,
                   {stripe->memory.data() + first * kBlockBytes,
                    stripe->file->BytesOfBlocks(range.first, range.count)}};
}

}  // namespace shardkeep
