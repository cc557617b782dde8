// The commands of `shardkeep`. Each prints its result and returns the exit code.
#ifndef SHARDKEEP_CLIENT_CLI_COMMANDS_H_
#define SHARDKEEP_CLIENT_CLI_COMMANDS_H_

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "shardkeep/client.h"
#include "shardkeep/compare.h"
#include "shardkeep/export.h"
#include "shardkeep/retention.h"

namespace shardkeep::cli {

enum ExitCode {
  kSuccess = 0,
  kError = 1,
  kUsage = 2,
  // Stored bytes are proven to be wrong or missing.
  kDamaged = 3,
  kNoCoordinator = 4,
  // Access was denied because of a token, the coordinator's roots or a file's permissions.
  kRefused = 5,
  // `latest` found no checkpoint, or `wait` found none in time.
  kNoCheckpoint = 6,
  kDifferent = 7,
};

struct Arguments {
  // Empty if the command's path is optional and was left out.
  std::string path;
  std::vector<std::string> paths;
  bool json = false;
  // Empty unless a coordinator was named.
  std::string address;
  std::string token_file;
  TlsOptions tls;

  // Used by `show` and `diff`.
  std::vector<std::string> prefixes;
  // Used by `show`.
  bool boxes = false;
  // Used by `cp`.
  bool overwrite = false;
  // Used by `cp`, `export`, `average` and `diff`.
  std::string other_path;
  ExportOptions export_options;
  CompareOptions compare_options;
  // Used by `status`, `history`, `abort` and `request-save`.
  std::string job;
  bool watch = false;
  double interval_seconds = 1;
  uint32_t limit = 20;
  std::string reason;
  // Used by `latest`.
  bool clean = false;
  // Used by `score`: the checkpoint's id, if it was given, and the scores by name.
  std::string id;
  std::map<std::string, double> scores;
  // Used by `wait`.
  std::optional<int64_t> after;
  std::optional<double> timeout_seconds;
  // Used by `retention`. If it is unset, the command only shows the rules.
  std::optional<Retention> retention;
  // Used by `rm`, `gc` and `sweep`.
  bool dry_run = false;
  std::optional<double> min_age_seconds;
};

ExitCode RunCp(const Arguments& arguments);
ExitCode RunDiff(const Arguments& arguments);
// Runs `export` and `average`.
ExitCode RunExport(const Arguments& arguments);
ExitCode RunLs(const Arguments& arguments);
ExitCode RunScore(const Arguments& arguments);
ExitCode RunShow(const Arguments& arguments);
ExitCode RunVerify(const Arguments& arguments);

ExitCode RunLatest(const Arguments& arguments);
ExitCode RunWait(const Arguments& arguments);
ExitCode RunPin(const Arguments& arguments);
ExitCode RunUnpin(const Arguments& arguments);
ExitCode RunRetention(const Arguments& arguments);
ExitCode RunRm(const Arguments& arguments);
ExitCode RunGc(const Arguments& arguments);

ExitCode RunCopies(const Arguments& arguments);
ExitCode RunSweep(const Arguments& arguments);

ExitCode RunStatus(const Arguments& arguments);
ExitCode RunHistory(const Arguments& arguments);
ExitCode RunAbort(const Arguments& arguments);
ExitCode RunRequestSave(const Arguments& arguments);
ExitCode RunScan(const Arguments& arguments);

}  // namespace shardkeep::cli

#endif  // SHARDKEEP_CLIENT_CLI_COMMANDS_H_
