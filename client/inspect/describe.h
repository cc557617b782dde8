// Manifests in the public API's types.
#ifndef SHARDKEEP_CLIENT_INSPECT_DESCRIBE_H_
#define SHARDKEEP_CLIENT_INSPECT_DESCRIBE_H_

#include <string>

#include "common/lifecycle/listing.h"
#include "shardkeep/metadata.h"
#include "shardkeep/v1/manifest.pb.h"

namespace shardkeep {

// True for the stand-in that describes plain safetensors files.
inline bool IsPlain(const v1::Commit& commit) { return !commit.has_attempt(); }

CheckpointInfo DescribeCommit(const std::string& path, const v1::Commit& commit,
                              uint32_t world_size);

// `manifest` is a Checkpoint's, or a tree that has passed CheckTree and has no boxes.
Metadata Describe(const std::string& path, const v1::Manifest& manifest);

Divergence FromMessage(const v1::Divergence& message);
v1::Divergence ToMessage(const Divergence& divergence);

ListedCheckpoint DescribeListed(const Listed& listed);

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_INSPECT_DESCRIBE_H_
