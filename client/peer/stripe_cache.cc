#include "client/peer/stripe_cache.h"

#include <bitset>

#include "absl/time/clock.h"
#include "client/device/host_buffer.h"
#include "common/base/status.h"
#include "common/format/shard_file.h"

namespace shardkeep {

struct StripeCache::File {
  const StoredFile stored;
  const uint64_t owner_count;
  const uint64_t turn;
  const bool is_dense;
  std::mutex mu = {};
  // A file of several stripes stays open for as long as one of them is kept.
  std::weak_ptr<CheckedFile> opened = {};
};

struct StripeCache::Stripe {
  // This is held while the stripe is read, so that a second request waits for the first.
  std::mutex mu;
  std::shared_ptr<CheckedFile> file;
  uint64_t size_bytes = 0;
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

std::shared_ptr<StripeCache::Stripe> StripeCache::Find(const Key& key, uint64_t size_bytes) {
  const std::lock_guard lock(mu_);
  if (const auto found = places_.find(key); found != places_.end()) {
    stripes_.splice(stripes_.end(), stripes_, found->second);
    return found->second->second;
  }
  for (kept_bytes_ += size_bytes; !stripes_.empty() && kept_bytes_ > budget_bytes_;
       stripes_.pop_front()) {
    kept_bytes_ -= stripes_.front().second->size_bytes;
    places_.erase(stripes_.front().first);
  }
  places_[key] = stripes_.emplace(stripes_.end(), key, std::make_shared<Stripe>());
  stripes_.back().second->size_bytes = size_bytes;
  return stripes_.back().second;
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
  const std::shared_ptr<Stripe> stripe = Find({range.file, number}, blocks * kBlockBytes);
  const std::lock_guard lock(stripe->mu);
  SK_RETURN_IF_ERROR(stripe->memory.Reserve(stripe->size_bytes, nullptr));
  const uint64_t end = file.is_dense ? blocks : first + range.count;
  for (uint64_t block = file.is_dense ? 0 : first; block < end; ++block) {
    uint64_t count = 0;
    while (block + count < end && !stripe->is_present[block + count]) ++count;
    if (count == 0) continue;
    SK_ASSIGN_OR_RETURN(const std::shared_ptr<CheckedFile> opened, Open(file));
    if (file_blocks > kStripeBlocks) stripe->file = opened;
    const absl::Time began_at = absl::Now();
    // A reader that gets no bytes reads them itself, and then names the damaged tensors.
    const auto no_name = [](uint64_t, uint64_t) { return std::string(); };
    SK_ASSIGN_OR_RETURN(
        const uint64_t bytes,
        opened->ReadBlocks(start + block, count, stripe->memory.data() + block * kBlockBytes,
                           Caching::kBypass, no_name));
    from_storage_.Add(bytes, absl::Now() - began_at);
    for (uint64_t i = 0; i < count; ++i) stripe->is_present.set(block + i);
  }
  const uint64_t size = std::min(range.count * kBlockBytes,
                                 DataBytes(*file.stored.record) - range.first * kBlockBytes);
  return HeldBytes{stripe, {stripe->memory.data() + first * kBlockBytes, size}};
}

}  // namespace shardkeep
