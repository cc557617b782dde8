// One rank's part in a load that reads each byte from storage once. The rank serves the stripes
// that it owns, and asks the owners for the others. No owner is trusted or needed: whatever fails
// its checksum or does not come is read from storage.
#ifndef SHARDKEEP_CLIENT_PEER_SHARED_READS_H_
#define SHARDKEEP_CLIENT_PEER_SHARED_READS_H_

#include <deque>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "client/io/box_reader.h"
#include "client/peer/peer_network.h"
#include "client/peer/stripe_cache.h"
#include "shardkeep/v1/plan.pb.h"

namespace shardkeep {

// It must exist until all ranks have read.
class SharedReads {
 public:
  // `own` is what the rank has put in its local plan.
  SharedReads(PeerNetwork& network, BlobStore& blobs, v1::Peer own);
  ~SharedReads();

  // Starts to serve, and gives each shared one of `files` its source. Call it once.
  absl::Status Begin(const v1::ReadSharing& sharing, const std::string& id,
                     std::vector<StoredFile>& files);

  // Returns the bytes that the rank has read as an owner, for itself or for others.
  uint64_t bytes_read() const { return cache_ ? cache_->from_storage().bytes.load() : 0; }
  uint64_t bytes_from_peers() const { return from_peers_.bytes; }
  // Names the owners that have failed, or returns nothing.
  std::vector<std::string> Warnings() const;

 private:
  class Source;

  // Returns true if `out` now has the blocks, which lie within one stripe, with the right
  // checksums.
  bool TryOwner(const v1::ReadSharing::File& shared, const CheckedFile& file,
                const BlockRange& range, absl::Span<char> out);
  bool IsNetworkTooSlow() const;

  PeerNetwork& network_;
  BlobStore& blobs_;
  const v1::Peer own_;
  v1::ReadSharing sharing_;
  std::deque<v1::ShardFile> records_;
  std::vector<std::unique_ptr<Source>> sources_;
  // The indexes are those of `sharing_.peers`.
  std::vector<std::atomic<bool>> has_failed_;
  ReadTally from_peers_;
  std::unique_ptr<StripeCache> cache_;
  std::shared_ptr<void> server_;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_PEER_SHARED_READS_H_
