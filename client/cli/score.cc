#include <iostream>

#include "client/cli/output.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace shardkeep::cli {

ExitCode RunScore(const Arguments& arguments) {
  const absl::StatusOr<Metadata> metadata = ReadMetadata(arguments.path);
  if (!metadata.ok()) return PrintError(metadata.status());
  const CheckpointInfo& info = metadata->info;
  if (info.plain) {
    return PrintError(Invalid(Printable(info.path), " is plain safetensors, which take no scores"));
  }
  for (const auto& [name, value] : arguments.scores) {
    const absl::Status status =
        SetScore(info.path, arguments.id.empty() ? info.id : arguments.id, name, value);
    if (!status.ok()) return PrintError(status);
  }
  if (arguments.json) {
    PrintJson({{"path", info.path}, {"id", info.id}, {"scores", arguments.scores}});
  } else {
    std::cout << "attached " << Counted(arguments.scores.size(), "score") << " to "
              << Printable(info.path) << "\n";
  }
  return kSuccess;
}

}  // namespace shardkeep::cli
