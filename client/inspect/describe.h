// Converts manifests to the types of the public API.
#ifndef SHARDKEEP_CLIENT_INSPECT_DESCRIBE_H_
#define SHARDKEEP_CLIENT_INSPECT_DESCRIBE_H_

#include <string>

#include "common/lifecycle/listing.h"
#include "shardkeep/metadata.h"
#include "shardkeep/v1/manifest.pb.h"

namespace shardkeep {

// Returns true if the commit belongs to the made-up manifest that describes plain safetensors
// files.
inline bool IsPlain(const v1::Commit& commit) { return !commit.has_attempt(); }

CheckpointInfo DescribeCommit(const std::string& path, const v1::Commit& commit,
                              uint32_t world_size);

// `manifest` must come from a Checkpoint, or be a tree that has passed CheckTree and has no boxes.
Metadata Describe(const std::string& path, const v1::Manifest& manifest);

Divergence FromMessage(const v1::Divergence& message);
v1::Divergence ToMessage(const Divergence& divergence);

ListedCheckpoint DescribeListed(const Listed& listed);

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_INSPECT_DESCRIBE_H_
