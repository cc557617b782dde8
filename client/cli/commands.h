// The commands of `shardkeep`. Each prints its result and returns the exit code.
#ifndef SHARDKEEP_CLIENT_CLI_COMMANDS_H_
#define SHARDKEEP_CLIENT_CLI_COMMANDS_H_

#include <string>
#include <vector>

#include "shardkeep/export.h"

namespace shardkeep::cli {

enum ExitCode {
  kSuccess = 0,
  kError = 1,
  kUsage = 2,
  // Stored bytes are proven to be wrong or gone.
  kDamaged = 3,
};

struct Arguments {
  std::string path;
  bool json = false;
  // For `show`.
  std::vector<std::string> prefixes;
  bool boxes = false;
  // For `export`.
  std::string out;
  ExportOptions export_options;
};

ExitCode RunExport(const Arguments& arguments);
ExitCode RunLs(const Arguments& arguments);
ExitCode RunShow(const Arguments& arguments);
ExitCode RunVerify(const Arguments& arguments);

}  // namespace shardkeep::cli

#endif  // SHARDKEEP_CLIENT_CLI_COMMANDS_H_
