#include "shardkeep/export.h"

#include <iostream>

#include "client/cli/commands.h"
#include "client/cli/output.h"
#include "client/io/box_reader.h"
#include "common/base/text.h"

namespace shardkeep::cli {

ExitCode RunExport(const Arguments& arguments) {
  const absl::StatusOr<ExportReport> report =
      Average(arguments.paths.empty() ? std::vector{arguments.path} : arguments.paths,
              arguments.other_path, arguments.export_options);
  if (!report.ok()) return PrintError(report.status());
  for (const std::string& warning : report->warnings) std::cerr << "shardkeep: " << warning << "\n";
  if (arguments.json) {
    PrintJson({{"files", report->files},
               {"tensor_count", report->tensor_count},
               {"tensor_bytes", report->tensor_bytes},
               {"skipped", report->skipped},
               {"warnings", report->warnings},
               {"excluded", report->excluded},
               {"stripped", report->stripped},
               {"side_files", report->side_files}});
    return kSuccess;
  }
  std::cout << Printable(arguments.other_path) << ": " << Counted(report->tensor_count, "tensor")
            << ", " << FormatBytes(report->tensor_bytes) << " in "
            << Counted(std::max<size_t>(report->files.size() - 1, 1), "file") << "\n";
  if (!report->side_files.empty())
    std::cout << "side files copied: " << ListNames(report->side_files) << "\n";
  if (!report->skipped.empty())
    std::cout << "left out, as values or per-rank parts: " << ListNames(report->skipped) << "\n";
  if (!report->excluded.empty()) {
    std::cout << "left out, by --exclude or as training state: " << ListNames(report->excluded)
              << "\n";
  }
  if (!report->stripped.empty())
    std::cout << "taken out of the names: " << ListNames(report->stripped) << "\n";
  return kSuccess;
}

}  // namespace shardkeep::cli
