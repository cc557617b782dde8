// One version of a checkpoint, checked and indexed for loading.
#ifndef SHARDKEEP_COMMON_FORMAT_CHECKPOINT_H_
#define SHARDKEEP_COMMON_FORMAT_CHECKPOINT_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/format/file_map.h"
#include "common/geometry/box_index.h"
#include "common/store/checkpoint_store.h"
#include "shardkeep/v1/manifest.pb.h"

namespace shardkeep {

// A Checkpoint is immutable. Every index in its manifest is in range, and every layout tiles its
// shape. Every file has the size that the offset rule (see file_map.h) gives it or, for plain
// safetensors, the size that its header gives.
class Checkpoint {
 public:
  // `folder` has the same meaning as in LoadSummary. Returns DataLoss if the manifest breaks the
  // rules above.
  static absl::StatusOr<Checkpoint> Create(v1::Manifest manifest, std::string folder);

  // Opens a checkpoint's folder, a safetensors file or index, or a Hugging Face folder. Returns
  // NotFound if `path` is none of these. The other errors are those of DecodeManifest and, for
  // safetensors, of plain_safetensors.h.
  static absl::StatusOr<Checkpoint> Open(CheckpointStore& store, const std::string& path);

  const v1::Manifest& manifest() const { return manifest_; }
  const v1::Structure& structure() const { return manifest_.structure(); }
  const std::string& folder() const { return folder_; }
  const FileMap& file_map() const { return file_map_; }

  const v1::Group& group(uint32_t group) const {
    return structure().groups(static_cast<int>(group));
  }
  const v1::Layout& layout_of(uint32_t g) const {
    return structure().layouts(static_cast<int>(group(g).layout()));
  }
  const BoxIndex& boxes_of(uint32_t g) const { return boxes_[group(g).layout()]; }

  // Returns the manifest without its files and boxes, which is all that a rank needs to build a
  // target.
  v1::Manifest Tree() const;

 private:
  Checkpoint() = default;
  absl::Status Index();

  v1::Manifest manifest_;
  std::string folder_;
  std::vector<BoxIndex> boxes_;
  FileMap file_map_;
};

// Checks everything in `structure` except its boxes, so it also accepts the result of Tree().
absl::Status CheckTree(const v1::Structure& structure);

// Returns InvalidArgument unless `files` are exactly the files of `map` and have the sizes that it
// gives.
absl::Status CheckFiles(const google::protobuf::RepeatedPtrField<v1::ShardFile>& files,
                        const FileMap& map);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_FORMAT_CHECKPOINT_H_
