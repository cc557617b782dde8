// Decides which tensors of a checkpoint an export takes, and what it calls them.
#ifndef SHARDKEEP_CLIENT_LOAD_EXPORT_NAMES_H_
#define SHARDKEEP_CLIENT_LOAD_EXPORT_NAMES_H_

#include <array>
#include <string>
#include <vector>

#include "shardkeep/export.h"
#include "shardkeep/metadata.h"

namespace shardkeep {

// The attributes in which torch.compile, activation checkpointing and FSDP1 keep a wrapped module.
inline constexpr std::array kWrapperParts = {"_orig_mod", "_checkpoint_wrapped_module",
                                             "_fsdp_wrapped_module"};
// The attribute that DistributedDataParallel uses. Some models also have a submodule of this name.
inline constexpr absl::string_view kModulePart = "module";

struct ExportedName {
  const Entry* entry;
  std::string name;
};

// Returns the tensors to export, in the order of `metadata`. Fills `skipped`, `excluded` and
// `stripped` in `report`, and adds to its warnings. Returns InvalidArgument if an option matches
// nothing, or if two tensors would get the same name.
absl::StatusOr<std::vector<ExportedName>> NameExports(const Metadata& metadata,
                                                      const ExportOptions& options,
                                                      ExportReport& report);

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_LOAD_EXPORT_NAMES_H_
