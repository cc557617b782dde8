// Formats attempts and jobs as text and tables.
#ifndef SHARDKEEP_CLIENT_CLI_ATTEMPT_TEXT_H_
#define SHARDKEEP_CLIENT_CLI_ATTEMPT_TEXT_H_

#include <string>
#include <vector>

#include "shardkeep/v1/operator.pb.h"

namespace shardkeep::cli {

// Returns a text such as "save of /ckpt/step-100" or "all_gather".
std::string SubjectOf(const v1::AttemptSummary& attempt);

// `runs` gives the checkpoints that the jobs would resume from.
void PrintStatusText(const v1::StatusReply& status, const std::vector<v1::RunSummary>& runs,
                     bool filtered);
void PrintHistoryText(const v1::HistoryReply& history);

}  // namespace shardkeep::cli

#endif  // SHARDKEEP_CLIENT_CLI_ATTEMPT_TEXT_H_
