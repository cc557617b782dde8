// One rank's part in a load from the memory tier. It reads each range from the nearest place that
// has the right bytes: its own node, another node, and then the store.
#ifndef SHARDKEEP_CLIENT_TIER_COPY_READS_H_
#define SHARDKEEP_CLIENT_TIER_COPY_READS_H_

#include <atomic>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "client/io/box_reader.h"
#include "client/tier/peer_copies.h"
#include "shardkeep/load.h"

namespace shardkeep {

// It serves the other ranks for as long as it exists.
class CopyReads {
 public:
  // `path` is the checkpoint's place in its run, and `durable` that run's store.
  CopyReads(PeerNetwork* network, const NodeFolder& folder, BlobStore& durable, std::string path,
            std::string id);
  ~CopyReads();

  const std::string& id() const { return id_; }

  // Starts to serve, and gives each of `files` its source. `keys` are those that the load will
  // fill.
  absl::Status Begin(const v1::CopySources& sources, std::vector<StoredFile>& files,
                     std::vector<std::string> keys);

  // Adds the bytes that came from the nodes, and a warning if a copy was damaged or out of reach.
  void AddTo(LoadReport& report);
  // Returns the keys that the load may have changed, even if it has failed.
  const std::vector<std::string>& keys() const { return keys_; }

 private:
  class Source;

  void RecordTrouble(const absl::Status& trouble);

  PeerNetwork* const network_;
  const NodeFolder& folder_;
  BlobStore& durable_;
  const std::string path_;
  const std::string id_;
  v1::CopySources plan_;
  std::vector<std::string> keys_;
  std::vector<std::unique_ptr<Source>> sources_;
  std::atomic<uint64_t> bytes_from_node_ = 0;
  std::atomic<uint64_t> bytes_from_peers_ = 0;
  std::once_flag trouble_once_;
  absl::Status trouble_;
  std::shared_ptr<void> server_;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_TIER_COPY_READS_H_
