// Makes the calls of many ranks to one server from one thread, with all of them in flight at once.
#ifndef SHARDKEEP_TESTS_BENCH_SWARM_H_
#define SHARDKEEP_TESTS_BENCH_SWARM_H_

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "shardkeep/v1/coordinator.grpc.pb.h"

namespace shardkeep {

class Swarm {
 public:
  // The ranks are assigned to the connections in turn. A connection is opened by its first call.
  Swarm(std::string address, int connections);

  struct Script {
    // The ranks from `first_rank` up to, but not including, `end_rank` take part.
    int first_rank = 0;
    int end_rank = 0;
    std::function<const v1::StepRequest&(int rank)> request_of;
    // Returns true if that rank has another request to send.
    std::function<bool(int rank, v1::StepReply)> on_reply;
    // If set, this returns how long a rank waits before its first request.
    std::function<absl::Duration()> delay = nullptr;
    // A rank sends heartbeats from its first request to its last reply, as an ExchangeRunner does.
    absl::Duration heartbeat_interval = absl::InfiniteDuration();
  };

  struct Cost {
    double seconds = 0;
    // The total size of the messages in both directions.
    uint64_t bytes = 0;
    uint64_t steps = 0;
    uint64_t heartbeats = 0;
  };

  // Returns once each rank has had its last reply.
  Cost Run(const Script& script);

 private:
  class Round;

  v1::Coordinator::Stub& StubOf(int rank);

  const std::string address_;
  std::vector<std::unique_ptr<v1::Coordinator::Stub>> stubs_;
  grpc::CompletionQueue queue_;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_TESTS_BENCH_SWARM_H_
