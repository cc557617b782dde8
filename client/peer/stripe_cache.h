// Reads the stripes that one rank owns from storage, once, and keeps them for their other readers.
#ifndef SHARDKEEP_CLIENT_PEER_STRIPE_CACHE_H_
#define SHARDKEEP_CLIENT_PEER_STRIPE_CACHE_H_

#include <atomic>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "client/io/box_reader.h"
#include "client/peer/transport.h"
#include "common/lifecycle/checked_file.h"
#include "common/plan/read_sharing.h"

namespace shardkeep {

// Adds up the bytes and the time of some reads. Thread-safe.
struct ReadTally {
  std::atomic<uint64_t> bytes = 0;
  std::atomic<int64_t> microseconds = 0;

  void Add(uint64_t more_bytes, absl::Duration time) {
    microseconds += absl::ToInt64Microseconds(time);
    bytes += more_bytes;
  }
  double TimePerByte() const {
    return static_cast<double>(microseconds) / static_cast<double>(bytes);
  }
};

// Thread-safe, once all files have been added.
class StripeCache {
 public:
  // `id` is the checkpoint's. Past `budget_bytes`, the stripe that was used longest ago is dropped.
  StripeCache(BlobStore& blobs, std::string id, uint64_t budget_bytes = kStripeCacheBytes);
  ~StripeCache();

  // Makes this rank the owner at the place `turn` of `file.owners`.
  void Own(const v1::ReadSharing::File& file, int turn, const StoredFile& stored);

  // Returns PermissionDenied unless the range lies within one stripe that this rank owns.
  absl::StatusOr<HeldBytes> Get(const BlockRange& range);

  const ReadTally& from_storage() const { return from_storage_; }

 private:
  struct File;
  struct Stripe;
  // The file's number and the stripe's.
  using Key = std::pair<uint64_t, uint64_t>;

  std::shared_ptr<Stripe> Find(const Key& key, uint64_t size_bytes);
  absl::StatusOr<std::shared_ptr<CheckedFile>> Open(File& file);

  BlobStore& blobs_;
  const std::string id_;
  const uint64_t budget_bytes_;
  std::map<uint64_t, std::unique_ptr<File>> files_;
  ReadTally from_storage_;

  std::mutex mu_;
  uint64_t kept_bytes_ = 0;
  // The stripe that was used last is at the back.
  std::list<std::pair<Key, std::shared_ptr<Stripe>>> stripes_;
  std::map<Key, decltype(stripes_)::iterator> places_;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_PEER_STRIPE_CACHE_H_
