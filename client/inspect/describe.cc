#include "client/inspect/describe.h"

#include <algorithm>

#include "common/format/boxes.h"
#include "common/format/leaf.h"
#include "common/format/shard_file.h"
#include "common/format/step_in_name.h"

namespace shardkeep {
namespace {

PathStep DescribeStep(const v1::PathStep& step) {
  PathStep described{step.name(), PathStep::Container::kMapping, step.container_tag(),
                     step.per_rank()};
  if (!step.has_name()) described.key = StepNumber(step);
  if (step.has_list_index()) described.container = PathStep::Container::kList;
  if (step.has_tuple_index()) described.container = PathStep::Container::kTuple;
  return described;
}

Entry DescribeEntry(const v1::Structure& structure, const v1::Entry& stored) {
  const v1::Group& group = structure.groups(static_cast<int>(stored.group()));
  Entry entry;
  entry.name = EntryName(stored);
  for (const v1::PathStep& step : stored.leaf().path()) entry.path.push_back(DescribeStep(step));
  if (group.kind() == v1::LEAF_KIND_VALUE) entry.kind = Entry::Kind::kValue;
  if (group.kind() == v1::LEAF_KIND_EMPTY_MAPPING) entry.kind = Entry::Kind::kEmptyMapping;
  entry.dtype = DTypeFromName(group.dtype()).value_or(entry.dtype);
  entry.shape = ToDims(structure.layouts(static_cast<int>(group.layout())).shape());
  entry.tag = stored.leaf().tag();
  entry.per_rank = IsPerRank(stored.leaf());
  entry.layout = group.layout();
  entry.holders = stored.holders();
  return entry;
}

}  // namespace

CheckpointInfo DescribeCommit(const std::string& path, const v1::Commit& commit,
                              uint32_t world_size) {
  CheckpointInfo info;
  info.path = path;
  info.id = commit.id();
  info.plain = IsPlain(commit);
  if (info.plain) return info;
  info.step = StepOf(commit, path);
  info.committed_at = absl::FromUnixMicros(commit.time_us());
  info.world_size = static_cast<int>(world_size);
  info.reused_bytes = commit.reused_bytes();
  info.job = commit.attempt().job();
  info.launch = commit.attempt().launch();
  info.attempt = commit.attempt().number();
  for (const v1::Metric& metric : commit.metrics()) info.metrics[metric.name()] = metric.value();
  if (commit.has_clean()) info.clean = commit.clean();
  if (commit.has_divergence()) info.divergence = FromMessage(commit.divergence());
  return info;
}

Divergence FromMessage(const v1::Divergence& message) {
  Divergence divergence{message.tensor_count(), message.tensor(), static_cast<int>(message.rank()),
                        message.first_name()};
  if (message.has_first_step()) divergence.first_step = message.first_step();
  return divergence;
}

v1::Divergence ToMessage(const Divergence& divergence) {
  v1::Divergence message;
  message.set_tensor_count(divergence.tensor_count);
  message.set_tensor(divergence.tensor);
  message.set_rank(divergence.rank);
  message.set_first_name(divergence.first_name);
  if (divergence.first_step) message.set_first_step(*divergence.first_step);
  return message;
}

Metadata Describe(const std::string& path, const v1::Manifest& manifest) {
  const v1::Structure& structure = manifest.structure();
  Metadata metadata;
  metadata.info = DescribeCommit(path, manifest.commit(), structure.world_size());
  for (const v1::Entry& entry : structure.entries()) {
    metadata.entries.push_back(DescribeEntry(structure, entry));
  }
  for (const v1::Layout& layout : structure.layouts()) {
    std::vector<StoredBox>& boxes = metadata.layouts.emplace_back();
    for (int box = 0; box < layout.ranks_size(); ++box) {
      boxes.push_back({BoxOf(layout, box), static_cast<int>(layout.ranks(box))});
    }
  }
  for (const v1::RankRanges& holders : structure.holders()) {
    std::vector<RankRange>& ranges = metadata.holders.emplace_back();
    for (int i = 0; i < holders.bounds_size(); i += 2) {
      ranges.push_back(
          {static_cast<int>(holders.bounds(i)), static_cast<int>(holders.bounds(i + 1))});
    }
  }
  for (const v1::NonFiniteTensor& tensor : manifest.non_finite()) {
    metadata.non_finite.push_back({tensor.entry(), tensor.nans(), tensor.infinities(),
                                   static_cast<int>(tensor.rank()),
                                   static_cast<int>(tensor.rank_count()), tensor.diverged()});
  }
  for (const v1::SideFile& file : manifest.side_files()) {
    metadata.side_files[file.name()] = file.size_bytes();
  }
  metadata.file_count = manifest.files_size();
  metadata.total_bytes = TotalFileBytes(manifest);
  return metadata;
}

bool Metadata::HeldBy(const Entry& entry, int rank) const {
  const std::vector<RankRange>& ranges = holders.at(entry.holders);
  const auto range = std::partition_point(ranges.begin(), ranges.end(),
                                          [&](const RankRange& r) { return r.last < rank; });
  return range != ranges.end() && range->first <= rank;
}

}  // namespace shardkeep
