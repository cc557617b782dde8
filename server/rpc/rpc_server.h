// Serves the Coordinator service over gRPC.
#ifndef SHARDKEEP_SERVER_RPC_RPC_SERVER_H_
#define SHARDKEEP_SERVER_RPC_RPC_SERVER_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"

namespace shardkeep {

class Coordinator;

class RpcServer {
 public:
  // `address` is HOST:PORT, where port 0 takes any free one. Unavailable if it cannot be bound.
  // Unless `token` is empty, a call without it gets UNAUTHENTICATED.
  static absl::StatusOr<std::unique_ptr<RpcServer>> Start(const std::string& address,
                                                          const std::string& token,
                                                          Coordinator& coordinator);

  // The coordinator must have been stopped, so that it holds no call.
  virtual ~RpcServer() = default;

  virtual int port() const = 0;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_SERVER_RPC_RPC_SERVER_H_
