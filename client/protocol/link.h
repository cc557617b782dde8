// The connection to the coordinator.
#ifndef SHARDKEEP_CLIENT_PROTOCOL_LINK_H_
#define SHARDKEEP_CLIENT_PROTOCOL_LINK_H_

#include <memory>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "client/io/interruption.h"
#include "shardkeep/client.h"
#include "shardkeep/v1/coordinator.pb.h"

namespace grpc {
class Channel;
}

namespace shardkeep {

// Thread-safe. A call waits through reconnections until it is answered, or until `give_up`, which
// is polled, returns true. Unavailable means that trying again may help.
class Link {
 public:
  virtual ~Link() = default;
  virtual absl::StatusOr<v1::StepReply> Step(const v1::StepRequest& request,
                                             absl::FunctionRef<bool()> give_up) = 0;
  virtual absl::StatusOr<v1::HeartbeatReply> Heartbeat(const v1::HeartbeatRequest& request,
                                                       absl::FunctionRef<bool()> give_up) = 0;
  virtual absl::StatusOr<v1::PaceReply> Pace(const v1::PaceRequest& request,
                                             absl::FunctionRef<bool()> give_up) = 0;
  virtual absl::StatusOr<v1::LocateReply> Locate(const v1::LocateRequest& request,
                                                 absl::FunctionRef<bool()> give_up) = 0;
};

// Returns a gRPC channel with a connection of its own and the settings that a rank needs. `address`
// must have passed ParseAddress. Fails if the TLS options are inconsistent or their files cannot be
// read.
absl::StatusOr<std::shared_ptr<grpc::Channel>> MakeChannel(const std::string& address,
                                                           const TlsOptions& tls = {});

// Returns troubleshooting advice for the error message when no coordinator answers.
std::string ConnectionAdvice(const TlsOptions& tls);

// Connects to the coordinator at `address`. Returns Unavailable if there is no connection within
// `options.connect_timeout`, and Cancelled if the wait is interrupted.
absl::StatusOr<std::unique_ptr<Link>> ConnectLink(const std::string& address,
                                                  const ClientOptions& options,
                                                  Interruption interruption);

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_PROTOCOL_LINK_H_
