#include <iostream>

#include "client/cli/output.h"
#include "client/cli/progress_bar.h"
#include "client/copy.h"
#include "common/base/text.h"

namespace shardkeep::cli {

ExitCode RunCp(const Arguments& arguments) {
  const absl::StatusOr<CopyReport> report = [&] {
    ProgressBar bar;
    return CopyCheckpoint(arguments.path, arguments.other_path,
                          {arguments.overwrite, bar.Options()});
  }();
  if (!report.ok()) return PrintError(report.status());
  if (arguments.json) {
    Json json = ToJson(report->checkpoint);
    json["total_bytes"] = report->total_bytes;
    json["bytes_copied"] = report->bytes_copied;
    PrintJson(json);
    return kSuccess;
  }
  const uint64_t present = report->total_bytes - report->bytes_copied;
  std::cout << Printable(report->checkpoint.path) << ": copied "
            << FormatBytes(report->bytes_copied)
            << (present > 0 ? ", found " + FormatBytes(present) + " there already," : "")
            << " and verified every byte\n";
  return kSuccess;
}

}  // namespace shardkeep::cli
