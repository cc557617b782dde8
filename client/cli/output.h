// How the commands print: tables for people, JSON for scripts, errors on standard error.
#ifndef SHARDKEEP_CLIENT_CLI_OUTPUT_H_
#define SHARDKEEP_CLIENT_CLI_OUTPUT_H_

#include <nlohmann/json.hpp>

#include <string>
#include <vector>

#include "client/cli/commands.h"
#include "shardkeep/metadata.h"

namespace shardkeep::cli {

using Json = nlohmann::ordered_json;

// Aligns the cells in columns. Cells are made printable.
void PrintTable(const std::vector<std::vector<std::string>>& rows);
void PrintJson(const Json& json);
ExitCode PrintError(const absl::Status& error);

// "2026-03-01 12:00:00 UTC"
std::string FormatUtc(absl::Time time);

// The fields that every command gives for a checkpoint.
Json ToJson(const CheckpointInfo& info);

}  // namespace shardkeep::cli

#endif  // SHARDKEEP_CLIENT_CLI_OUTPUT_H_
