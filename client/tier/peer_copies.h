// Serves a node's copy of one checkpoint to other ranks, and reads the copies that they serve.
#ifndef SHARDKEEP_CLIENT_TIER_PEER_COPIES_H_
#define SHARDKEEP_CLIENT_TIER_PEER_COPIES_H_

#include <memory>
#include <string>

#include "client/peer/peer_network.h"
#include "client/tier/node_folder.h"

namespace shardkeep {

// Serves the files of the copy `id`, and no others, until the result is destroyed. It does nothing
// unless `access` says to listen, so `network` may be null in a job of one rank.
absl::StatusOr<std::shared_ptr<void>> ServeCopy(PeerNetwork* network, const v1::ReadSharing& access,
                                                const NodeFolder& folder, const std::string& id);

// A file of the copy that another rank serves. Its bytes are not checked. The network and `access`
// must outlive it.
class PeerFile : public ReadableFile {
 public:
  // `peer` is an index into `access.peers`.
  PeerFile(PeerNetwork& network, const v1::ReadSharing& access, int peer, uint64_t number,
           uint64_t size_bytes)
      : network_(network),
        access_(access),
        peer_(access.peers(peer)),
        number_(number),
        size_bytes_(size_bytes) {}

  uint64_t size() const override { return size_bytes_; }
  // Returns Unavailable if the peer does not answer, and DataLoss if it lacks the bytes.
  absl::Status ReadAt(uint64_t offset, absl::Span<char> out, Caching caching) override;

  // Names the file in messages.
  std::string Describe() const;

 private:
  PeerNetwork& network_;
  const v1::ReadSharing& access_;
  const v1::Peer& peer_;
  const uint64_t number_;
  const uint64_t size_bytes_;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_TIER_PEER_COPIES_H_
