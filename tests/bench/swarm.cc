#include "tests/bench/swarm.h"

#include <grpcpp/grpcpp.h>

#include "absl/time/clock.h"
#include "client/protocol/link.h"

namespace shardkeep {

Swarm::Swarm(const std::string& address, int connections) {
  for (int i = 0; i < connections; ++i) {
    const std::shared_ptr<grpc::Channel> channel = MakeChannel(address).value();
    if (!channel->WaitForConnected(absl::ToChronoTime(absl::Now() + absl::Minutes(1)))) {
      throw std::runtime_error("cannot connect to " + address);
    }
    stubs_.push_back(v1::Coordinator::NewStub(channel));
  }
}

Swarm::Cost Swarm::Round(int ranks, absl::FunctionRef<const v1::StepRequest&(int)> request_of,
                         absl::FunctionRef<bool(int, v1::StepReply)> on_reply) {
  struct Call {
    int rank = 0;
    grpc::ClientContext context;
    v1::StepReply reply;
    grpc::Status status;
  };
  Cost cost;
  const auto send = [&](int rank) {
    auto* call = new Call;
    call->rank = rank;
    const v1::StepRequest& request = request_of(rank);
    stubs_[rank % stubs_.size()]
        ->AsyncStep(&call->context, request, &queue_)
        ->Finish(&call->reply, &call->status, call);
    cost.bytes += request.GetCachedSize();
  };
  const absl::Time start = absl::Now();
  for (int rank = 0; rank < ranks; ++rank) send(rank);
  void* tag = nullptr;
  for (bool ok = false; ranks > 0 && queue_.Next(&tag, &ok);) {
    const std::unique_ptr<Call> call(static_cast<Call*>(tag));
    if (!call->status.ok()) throw std::runtime_error(call->status.error_message());
    cost.bytes += call->reply.ByteSizeLong();
    if (on_reply(call->rank, std::move(call->reply))) {
      send(call->rank);
    } else {
      --ranks;
    }
  }
  cost.seconds = absl::ToDoubleSeconds(absl::Now() - start);
  return cost;
}

}  // namespace shardkeep
