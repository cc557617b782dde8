// gRPC's standard health checks.
#ifndef SHARDKEEP_SERVER_RPC_HEALTH_SERVICE_H_
#define SHARDKEEP_SERVER_RPC_HEALTH_SERVICE_H_

#include <grpcpp/impl/service_type.h>

#include <atomic>
#include <memory>

#include "absl/synchronization/notification.h"

namespace shardkeep {

// Returns a replacement for gRPC's own health service, which would start the threads of the
// callback API. Those threads also poll the ranks' connections, and every call that they pick up
// costs a hand-over to another thread. Watch streams end once `stopping` is notified.
std::unique_ptr<grpc::Service> MakeHealthService(const std::atomic<bool>& healthy,
                                                 const absl::Notification& stopping);

}  // namespace shardkeep

#endif  // SHARDKEEP_SERVER_RPC_HEALTH_SERVICE_H_
