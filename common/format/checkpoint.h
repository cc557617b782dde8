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

// Immutable. Every index in its manifest is in range, every layout tiles its shape, and every
// file has the size that the offset rule gives, or for plain safetensors that its header gives.
class Checkpoint {
 public:
  // `folder` is as in LoadSummary. DataLoss if the manifest breaks the rules above.
  static absl::StatusOr<Checkpoint> Create(v1::Manifest manifest, std::string folder);

  // Opens a checkpoint's folder, a safetensors file or index, or a Hugging Face folder.
  // NotFound if `path` is none of these; otherwise the errors are DecodeManifest's.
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

  // The manifest without its files and boxes: what a rank needs to build a target.
  v1::Manifest Tree() const;

 private:
  Checkpoint() = default;
  absl::Status Index();

  v1::Manifest manifest_;
  std::string folder_;
  std::vector<BoxIndex> boxes_;
  FileMap file_map_;
};

// Checks all of `structure` but its boxes, so it also takes a Tree's.
absl::Status CheckTree(const v1::Structure& structure);

// InvalidArgument unless `files` are exactly those of `map`, with its sizes.
absl::Status CheckFiles(const google::protobuf::RepeatedPtrField<v1::ShardFile>& files,
                        const FileMap& map);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_FORMAT_CHECKPOINT_H_
