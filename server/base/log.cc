#include "server/base/log.h"

#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

#include "absl/strings/str_replace.h"
#include "common/base/text.h"

namespace shardkeep {
namespace {

spdlog::logger& Logger() {
  static auto* const logger =
      new spdlog::logger("shardkeepd", std::make_shared<spdlog::sinks::stderr_sink_mt>());
  return *logger;
}

void Log(spdlog::level::level_enum level, absl::string_view text) {
  const std::string line = Printable(absl::StrReplaceAll(text.substr(0, 4096), {{"\n", " "}}));
  Logger().log(level, spdlog::string_view_t(line));
}

}  // namespace

void LogInfo(absl::string_view text) { Log(spdlog::level::info, text); }

void LogWarning(absl::string_view text) { Log(spdlog::level::warn, text); }

void QuietLog() { Logger().set_level(spdlog::level::warn); }

}  // namespace shardkeep
