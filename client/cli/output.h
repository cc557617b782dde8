// How the commands print: tables for people, JSON for scripts, and errors on standard error.
#ifndef SHARDKEEP_CLIENT_CLI_OUTPUT_H_
#define SHARDKEEP_CLIENT_CLI_OUTPUT_H_

#include <nlohmann/json.hpp>

#include <string>
#include <vector>

#include "client/cli/commands.h"
#include "common/protocol/json.h"
#include "shardkeep/metadata.h"
#include "shardkeep/v1/operator.pb.h"

namespace shardkeep::cli {

using Json = nlohmann::ordered_json;

// Prints the rows with their cells aligned in columns. Unprintable characters are escaped.
void PrintTable(const std::vector<std::vector<std::string>>& rows, const std::string& indent = "");
void PrintJson(const Json& json);
ExitCode PrintError(const absl::Status& error);
// Prints the warnings on standard error.
void PrintWarnings(const google::protobuf::RepeatedPtrField<std::string>& warnings);

// Returns a text such as "2026-03-01 12:00:00 UTC".
std::string FormatUtc(absl::Time time);

// Returns a text such as "0.25s", "59s", "12m 5s", "3h 20m" or "4d 2h".
std::string FormatSpan(double seconds);
// Returns a text such as "last 3, every 1000, best 2 by loss (lowest)".
std::string FormatRetention(const v1::Retention& retention);

// Returns a text such as "since step-4, 'w' on rank 1 holds NaNs or infinities".
std::string FormatDivergence(const Divergence& divergence);

using shardkeep::ToJson;
// Returns the fields that every command gives for a checkpoint.
Json ToJson(const CheckpointInfo& info);

}  // namespace shardkeep::cli

#endif  // SHARDKEEP_CLIENT_CLI_OUTPUT_H_
