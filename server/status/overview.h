// Puts together what is known of each job: its history, its attempts in flight and its steps.
#ifndef SHARDKEEP_SERVER_STATUS_OVERVIEW_H_
#define SHARDKEEP_SERVER_STATUS_OVERVIEW_H_

#include <map>
#include <string>
#include <vector>

#include "server/rendezvous/attempt_progress.h"
#include "server/rendezvous/schedule.h"
#include "server/status/history.h"

namespace shardkeep {

// Returns the status of every job, in the order that StatusReply.jobs documents. `now` is the
// wall-clock time.
std::vector<v1::JobStatus> Overview(std::map<std::string, History::Job> jobs,
                                    const std::vector<AttemptProgress>& in_flight,
                                    const std::vector<Schedule::Pacing>& pacing,
                                    bool with_rank_maps, absl::Time now);

}  // namespace shardkeep

#endif  // SHARDKEEP_SERVER_STATUS_OVERVIEW_H_
