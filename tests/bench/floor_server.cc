// A server that does the least that any coordinator must do: it gives each call an empty answer
// once all ranks have called.
//
//   floor_server RANKS
#include <grpcpp/grpcpp.h>

#include <iostream>

#include "absl/synchronization/mutex.h"
#include "shardkeep/v1/coordinator.grpc.pb.h"

namespace v1 = shardkeep::v1;

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  const size_t ranks = std::strtoul(argv[1], nullptr, 10);
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);

  v1::Coordinator::AsyncService service;
  grpc::ServerBuilder builder;
  int port = 0;
  builder.AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port);
  builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
  builder.RegisterService(&service);
  const auto queue = builder.AddCompletionQueue();
  const auto server = builder.BuildAndStart();
  std::cout << "listening on 127.0.0.1:" << port << std::endl;

  struct Call {
    grpc::ServerContext context;
    v1::StepRequest request;
    grpc::ServerAsyncResponseWriter<v1::StepReply> writer{&context};
    bool arrived = false;
  };
  const auto await = [&] {
    auto* call = new Call;
    service.RequestStep(&call->context, &call->request, &call->writer, queue.get(), queue.get(),
                        call);
  };
  for (int i = 0; i < 128; ++i) await();

  std::vector<Call*> waiting;
  void* tag = nullptr;
  for (bool ok = false; queue->Next(&tag, &ok);) {
    auto* call = static_cast<Call*>(tag);
    if (!ok || std::exchange(call->arrived, true)) {
      delete call;
      continue;
    }
    await();
    waiting.push_back(call);
    if (waiting.size() < ranks) continue;
    for (Call* each : waiting) each->writer.Finish({}, grpc::Status::OK, each);
    waiting.clear();
  }
}
