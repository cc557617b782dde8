// Many ranks' calls to one server, all in flight at once, from one thread.
#ifndef SHARDKEEP_TESTS_BENCH_SWARM_H_
#define SHARDKEEP_TESTS_BENCH_SWARM_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "shardkeep/v1/coordinator.grpc.pb.h"

namespace shardkeep {

class Swarm {
 public:
  // Returns once all connections are open. The ranks take them in turn.
  Swarm(const std::string& address, int connections);

  struct Cost {
    double seconds = 0;
    // Of the messages, both ways.
    uint64_t bytes = 0;
  };

  // Sends each rank's request. `on_reply` returns true if that rank has another to send.
  Cost Round(int ranks, absl::FunctionRef<const v1::StepRequest&(int)> request_of,
             absl::FunctionRef<bool(int, v1::StepReply)> on_reply);

 private:
  std::vector<std::unique_ptr<v1::Coordinator::Stub>> stubs_;
  grpc::CompletionQueue queue_;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_TESTS_BENCH_SWARM_H_
