// gRPC's standard health checks.
#ifndef SHARDKEEP_SERVER_RPC_HEALTH_SERVICE_H_
#define SHARDKEEP_SERVER_RPC_HEALTH_SERVICE_H_

#include <grpcpp/impl/service_type.h>

#include <atomic>
#include <memory>

#include "absl/synchronization/notification.h"

namespace shardkeep {

// In place of gRPC's own, which starts the threads of the callback API. Those poll the ranks'
// connections too, and every call that they pick up costs a hand-over to another thread.
// Watches end once `stopping` is notified.
std::unique_ptr<grpc::Service> MakeHealthService(const std::atomic<bool>& healthy,
                                                 const absl::Notification& stopping);

}  // namespace shardkeep

#endif  // SHARDKEEP_SERVER_RPC_HEALTH_SERVICE_H_
