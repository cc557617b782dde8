// Serves the Operator service over gRPC. Its calls are few and may block, so each call has a
// thread.
#ifndef SHARDKEEP_SERVER_RPC_OPERATOR_SERVICE_H_
#define SHARDKEEP_SERVER_RPC_OPERATOR_SERVICE_H_

#include <memory>

#include "absl/synchronization/notification.h"

namespace grpc {
class Service;
}

namespace shardkeep {

class Access;
class Operations;

// Streams and scans end once `stopping` is notified. All three arguments must outlive the service.
std::unique_ptr<grpc::Service> MakeOperatorService(Operations& operations, Access& access,
                                                   const absl::Notification& stopping);

}  // namespace shardkeep

#endif  // SHARDKEEP_SERVER_RPC_OPERATOR_SERVICE_H_
