// Tells ranks where to listen, and how to reach each other.
#ifndef SHARDKEEP_COMMON_PLAN_PEER_DIRECTORY_H_
#define SHARDKEEP_COMMON_PLAN_PEER_DIRECTORY_H_

#include <string>
#include <vector>

#include "shardkeep/v1/plan.pb.h"

namespace shardkeep {

class PeerDirectory {
 public:
  // `peers` has each rank's entry, or null for a rank that takes no part. The entries must outlive
  // the directory. `key` is the attempt's secret.
  PeerDirectory(std::vector<const v1::Peer*> peers, std::string key);

  // Sets the secret and the use of TLS in a rank's plan.
  void Grant(v1::ReadSharing& access) const;
  // Adds `rank` to the peers that a plan names.
  void AddPeer(uint32_t rank, v1::ReadSharing& access) const;
  // Makes `rank`, whose plan this is, listen for the others.
  void Listen(uint32_t rank, v1::ReadSharing& access) const;

 private:
  const std::vector<const v1::Peer*> peers_;
  const std::string key_;
  // A rank on the coordinator's host does not know by which address the others reach that host.
  std::string any_host_ = "127.0.0.1";
  bool uses_tls_ = false;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_PLAN_PEER_DIRECTORY_H_
