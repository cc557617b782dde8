// gRPC helpers that the Coordinator service and the Operator service share.
#ifndef SHARDKEEP_SERVER_RPC_GRPC_GLUE_H_
#define SHARDKEEP_SERVER_RPC_GRPC_GLUE_H_

#include <grpcpp/server_context.h>

#include "common/base/text.h"
#include "common/base/token.h"
#include "server/access.h"

namespace shardkeep {

// Converts `status` to a gRPC status. Unavailable becomes INTERNAL, because clients take
// UNAVAILABLE to mean that the coordinator cannot be reached.
inline grpc::Status ToGrpc(const absl::Status& status) {
  const auto code =
      absl::IsUnavailable(status) ? grpc::INTERNAL : static_cast<grpc::StatusCode>(status.code());
  // The message travels in a header, which clients cut off at 8 kB.
  return {code, Shorten(status.message(), 2000)};
}

inline absl::Status Admit(Access& access, const grpc::ServerContext& context, Right right) {
  const auto header = context.client_metadata().find(kTokenHeader);
  if (header == context.client_metadata().end()) return access.Check("", right);
  return access.Check({header->second.data(), header->second.size()}, right);
}

}  // namespace shardkeep

#endif  // SHARDKEEP_SERVER_RPC_GRPC_GLUE_H_
