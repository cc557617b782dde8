// Finds a coordinator, and calls its Operator service.
#ifndef SHARDKEEP_CLIENT_CLI_REMOTE_H_
#define SHARDKEEP_CLIENT_CLI_REMOTE_H_

#include <functional>
#include <memory>
#include <string>

#include "client/cli/commands.h"
#include "shardkeep/v1/operator.grpc.pb.h"

namespace shardkeep::cli {

using Stub = v1::Operator::Stub;

// The timeout for calls that the coordinator answers from memory.
inline constexpr absl::Duration kQuick = absl::Seconds(10);

// Converts a path from the command line to the form that the Operator service takes.
absl::StatusOr<std::string> PathArgument(const std::string& path);

// Returns true if the error means that no coordinator answered.
bool IsUnanswered(const absl::Status& error);

class Remote {
 public:
  // Returns the coordinator at the address in the arguments, or else at the default address. The
  // connection is made by the first call.
  static absl::StatusOr<Remote> Named(const Arguments& arguments);
  // Returns up to `most` of the run's private coordinators that answer. The coordinator of the job
  // that saves comes first.
  static std::vector<Remote> Private(const std::string& run, size_t most);
  // Returns the private coordinator of the run `arguments.path` if the path is set and that
  // coordinator answers. Otherwise returns what Named does.
  static absl::StatusOr<Remote> For(const Arguments& arguments);

  template <typename Request, typename Reply>
  absl::StatusOr<Reply> Call(grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&,
                                                          Reply*),
                             const Request& request,
                             absl::Duration timeout = absl::InfiniteDuration()) const {
    Reply reply;
    absl::Status status = Explain((*stub_.*method)(NewContext(timeout).get(), request, &reply));
    if (!status.ok()) return status;
    return reply;
  }

  // Calls `on_status` for each update until the stream ends, and returns the error that ended it.
  absl::Status Watch(const v1::WatchRequest& request,
                     const std::function<void(const v1::StatusReply&)>& on_status) const;

 private:
  Remote() = default;
  static absl::StatusOr<Remote> At(const std::string& address, std::string token,
                                   const TlsOptions& tls);

  std::unique_ptr<grpc::ClientContext> NewContext(absl::Duration timeout) const;
  absl::Status Explain(const grpc::Status& status) const;

  std::shared_ptr<Stub> stub_;
  std::string address_;
  std::string token_;
  // Advice for the error when no coordinator answers. `advice_` is empty if the address was given
  // explicitly.
  std::string advice_;
  std::string handshake_advice_;
};

}  // namespace shardkeep::cli

#endif  // SHARDKEEP_CLIENT_CLI_REMOTE_H_
