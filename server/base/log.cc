#include "server/base/log.h"

#include <nlohmann/json.hpp>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

#include "absl/strings/str_replace.h"
#include "common/base/text.h"
#include "common/protocol/json.h"

namespace shardkeep {
namespace {

bool log_is_plain = false;

spdlog::logger& Logger() {
  static auto* const logger = [] {
    auto* made =
        new spdlog::logger("shardkeepd", std::make_shared<spdlog::sinks::stderr_sink_mt>());
    made->set_pattern(R"({"time":"%Y-%m-%dT%H:%M:%S.%fZ","level":"%l",%v)",
                      spdlog::pattern_time_type::utc);
    return made;
  }();
  return *logger;
}

void Log(spdlog::level::level_enum level, absl::string_view event, absl::string_view text,
         const google::protobuf::Message* details) {
  if (!Logger().should_log(level)) return;
  std::string line = Printable(absl::StrReplaceAll(Shorten(text, 4096), {{"\n", " "}}));
  if (!log_is_plain) {
    nlohmann::ordered_json record = {{"event", std::string(event)}, {"message", line}};
    if (details != nullptr) record["details"] = ToJson(*details);
    // Drop the opening brace, which the logger's pattern already writes.
    line = record.dump(-1, ' ', /*ensure_ascii=*/true, nlohmann::json::error_handler_t::replace)
               .substr(1);
  }
  Logger().log(level, spdlog::string_view_t(line));
}

}  // namespace

void LogInfo(absl::string_view event, absl::string_view text,
             const google::protobuf::Message* details) {
  Log(spdlog::level::info, event, text, details);
}

void LogWarning(absl::string_view event, absl::string_view text,
                const google::protobuf::Message* details) {
  Log(spdlog::level::warn, event, text, details);
}

void QuietLog() { Logger().set_level(spdlog::level::warn); }

void MuteLog() { Logger().set_level(spdlog::level::off); }

void PlainLog() {
  log_is_plain = true;
  Logger().set_pattern("%+");
}

}  // namespace shardkeep
