// Serves the Coordinator and Operator services over gRPC, with health checks and reflection.
#ifndef SHARDKEEP_SERVER_RPC_RPC_SERVER_H_
#define SHARDKEEP_SERVER_RPC_RPC_SERVER_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"

namespace shardkeep {

class Access;
class Coordinator;
class Operations;
class Schedule;

class RpcServer {
 public:
  // All of these objects must outlive the server.
  struct Backends {
    Access& access;
    Coordinator& coordinator;
    Schedule& schedule;
    Operations& operations;
  };

  // Starts serving on `address`, which is HOST:PORT, where port 0 takes any free port. Returns
  // Unavailable if the address cannot be bound.
  static absl::StatusOr<std::unique_ptr<RpcServer>> Start(const std::string& address,
                                                          Backends backends);

  // Call Coordinator::Stop before destroying the server, so that no call is left waiting for a
  // reply.
  virtual ~RpcServer() = default;

  virtual int port() const = 0;
  // Makes the health checks say NOT_SERVING.
  virtual void TurnUnhealthy() = 0;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_SERVER_RPC_RPC_SERVER_H_
