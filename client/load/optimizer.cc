#include "shardkeep/optimizer.h"

#include "client/load/allocate_target.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/geometry/box.h"
#include "shardkeep/mesh.h"

namespace shardkeep {

absl::StatusOr<OptimizerPart> CutOptimizerTensor(const OptimizerCut& cut,
                                                 const std::string& parameter, const Dims& shape) {
  SK_RETURN_IF_ERROR(CheckShape(shape, 1));
  Box slice = Box::Whole(shape);
  if (Volume(shape) <= 1) return OptimizerPart{slice, slice, true};
  if (const auto found = cut.slices.find(parameter);
      found != cut.slices.end() && found->second.shape == shape) {
    slice = found->second.box;
    SK_RETURN_IF_ERROR(Annotate(CheckInBounds(slice, shape), "the slice of " + Quoted(parameter)));
  }
  SK_ASSIGN_OR_RETURN(
      Box box, CutForMesh(slice.sizes, {cut.group_size}, {Placement::Cut(0)}, cut.group_rank));
  for (size_t d = 0; d < shape.size(); ++d) box.offsets[d] += slice.offsets[d];
  return OptimizerPart{slice, box, false};
}

absl::StatusOr<State> LoadShardedOptimizer(Client& client, absl::string_view path,
                                           const std::string& key, const OptimizerCut& cut,
                                           const std::optional<GpuStream>& gpu) {
  const auto allocate = [&](const Entry& entry) -> absl::StatusOr<Tensor> {
    if (entry.per_rank)
      return Tensor::Allocate(entry.dtype, entry.shape, Box::Whole(entry.shape), gpu);
    const auto* name =
        entry.path.size() > 2 ? std::get_if<std::string>(&entry.path[2].key) : nullptr;
    SK_ASSIGN_OR_RETURN(const OptimizerPart part,
                        CutOptimizerTensor(cut, name != nullptr ? *name : "", entry.shape));
    return Tensor::Allocate(entry.dtype, entry.shape, part.box, gpu);
  };
  LoadOptions options;
  options.build_target = [&](const Metadata& metadata, State& target) {
    std::vector<bool> selected;
    selected.reserve(metadata.entries.size());
    for (const Entry& entry : metadata.entries) selected.push_back(entry.path[0].key == Key(key));
    SK_ASSIGN_OR_RETURN(target, BuildTree(metadata, selected, client.rank(), allocate));
    return absl::OkStatus();
  };
  State state;
  SK_RETURN_IF_ERROR(client.Load(path, state, options).status());
  return state;
}

}  // namespace shardkeep
