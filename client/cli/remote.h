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

// For calls that the coordinator answers from memory.
inline constexpr absl::Duration kQuick = absl::Seconds(10);

// A path from the command line, as the Operator service takes it.
absl::StatusOr<std::string> PathArgument(const std::string& path);

// True if the error is that no coordinator answered.
bool IsUnanswered(const absl::Status& error);

class Remote {
 public:
  // The one that the arguments name, or else the default. It connects at the first call.
  static absl::StatusOr<Remote> Named(const Arguments& arguments);
  // Up to `most` private coordinators of the run that answer, the one that saves first.
  static std::vector<Remote> Private(const std::string& run, size_t most);
  // For `arguments.path`, which may be empty: the private one, or else the named one.
  static absl::StatusOr<Remote> For(const Arguments& arguments);

  template <typename Request, typename Reply>
  absl::StatusOr<Reply> Call(grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&,
                                                          Reply*),
                             const Request& request,
                             absl::Duration timeout = absl::InfiniteDuration()) const {
    Reply reply;
    const absl::Status status =
        Explain((*stub_.*method)(NewContext(timeout).get(), request, &reply));
    if (!status.ok()) return status;
    return reply;
  }

  // Returns only with the error that ended the stream.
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
  // For when nobody answers. The first is empty if the address was named.
  std::string advice_;
  std::string handshake_advice_;
};

}  // namespace shardkeep::cli

#endif  // SHARDKEEP_CLIENT_CLI_REMOTE_H_
