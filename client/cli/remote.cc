#include "client/cli/remote.h"

#include <grpc/support/log.h>
#include <grpcpp/grpcpp.h>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "client/protocol/link.h"
#include "common/base/address.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/base/token.h"
#include "common/lifecycle/run_files.h"
#include "common/protocol/operator_text.h"
#include "common/store/location.h"
#include "common/store/open_store.h"

namespace shardkeep::cli {
namespace {

constexpr absl::string_view kUnansweredPayload = "shardkeep.unanswered";
constexpr absl::Duration kContactPatience = absl::Seconds(3);

}  // namespace

absl::StatusOr<std::string> PathArgument(const std::string& path) {
  SK_ASSIGN_OR_RETURN(const std::string clean, CleanPath(path));
  return PathToText(clean);
}

bool IsUnanswered(const absl::Status& error) {
  return error.GetPayload(kUnansweredPayload).has_value();
}

absl::StatusOr<Remote> Remote::At(const std::string& address, std::string token,
                                  const TlsOptions& tls) {
  gpr_set_log_function([](gpr_log_func_args*) {});  // gRPC's log only repeats the status.
  SK_ASSIGN_OR_RETURN(const Address parsed, ParseAddress(address));
  SK_ASSIGN_OR_RETURN(const auto channel, MakeChannel(parsed.ToString(), tls));
  Remote remote;
  remote.stub_ = std::make_shared<Stub>(channel);
  remote.address_ = parsed.ToString();
  remote.token_ = std::move(token);
  remote.handshake_advice_ = ConnectionAdvice(tls);
  return remote;
}

absl::StatusOr<Remote> Remote::Named(const Arguments& arguments) {
  std::string token;
  if (!arguments.token_file.empty()) {
    SK_ASSIGN_OR_RETURN(token, ReadToken(arguments.token_file));
  }
  const bool named = !arguments.address.empty();
  SK_ASSIGN_OR_RETURN(Remote remote,
                      At(named ? arguments.address : kDefaultAddress, token, arguments.tls));
  if (!named) {
    remote.advice_ =
        "set SHARDKEEP_ADDRESS. A job that starts its own coordinator can only be looked at, with "
        "`shardkeep status RUN`";
  }
  return remote;
}

std::vector<Remote> Remote::Private(const std::string& run, size_t most) {
  const v1::Contacts contacts = ReadContacts(StoreFor(run).blobs(), run).value_or(v1::Contacts());
  v1::HistoryRequest probe;
  probe.mutable_page()->set_size(1);
  std::vector<Remote> found;
  for (const v1::Contact& contact : contacts.coordinators()) {
    if (found.size() == most || !CheckToken(contact.token()).ok()) continue;
    for (const std::string& address : contact.addresses()) {
      const absl::StatusOr<Remote> remote = At(address, contact.token(), {});
      if (!remote.ok() || !remote->Call(&Stub::ListHistory, probe, kContactPatience).ok()) continue;
      found.push_back(*remote);
      break;
    }
  }
  return found;
}

absl::StatusOr<Remote> Remote::For(const Arguments& arguments) {
  if (arguments.path.empty()) return Named(arguments);
  SK_ASSIGN_OR_RETURN(const std::string run, CleanPath(arguments.path));
  if (const std::vector<Remote> found = Private(run, 1); !found.empty()) return found[0];
  SK_ASSIGN_OR_RETURN(Remote remote, Named(arguments));
  if (!arguments.address.empty()) return remote;
  const absl::StatusOr<v1::Contacts> contacts = ReadContacts(StoreFor(run).blobs(), run);
  remote.advice_ =
      "the run's job has ended or has not saved yet. If the job uses a deployed coordinator, set "
      "SHARDKEEP_ADDRESS";
  if (!contacts.ok()) {
    remote.advice_ =
        absl::StrCat("the run's private one cannot be found: ", contacts.status().message());
  } else if (!contacts->coordinators().empty()) {
    remote.advice_ =
        absl::StrCat("nor did the run's private one at ",
                     Printable(absl::StrJoin(contacts->coordinators(0).addresses(), " or ")),
                     ": its job has died or is frozen, or runs on another host");
  }
  return remote;
}

std::unique_ptr<grpc::ClientContext> Remote::NewContext(absl::Duration timeout) const {
  auto context = std::make_unique<grpc::ClientContext>();
  if (!token_.empty()) context->AddMetadata(kTokenHeader, TokenHeaderValue(token_));
  context->set_deadline(absl::ToChronoTime(absl::Now() + timeout));
  return context;
}

absl::Status Remote::Explain(const grpc::Status& status) const {
  const std::string message = Printable(status.error_message());
  const grpc::StatusCode code = status.error_code();
  if (code != grpc::UNAVAILABLE && code != grpc::DEADLINE_EXCEEDED && code != grpc::CANCELLED) {
    return {static_cast<absl::StatusCode>(code), message};
  }
  const size_t cause = message.rfind(": ");
  std::string advice = advice_.empty() ? handshake_advice_ : advice_;
  if (advice_.empty() && absl::StrContains(message, "Connection refused"))
    advice = "is shardkeepd running?";
  absl::Status error = absl::UnavailableError(absl::StrCat(
      "no coordinator answered at ", Printable(address_), " (",
      cause == std::string::npos ? message : message.substr(cause + 2), "); ", advice));
  error.SetPayload(kUnansweredPayload, absl::Cord());
  return error;
}

absl::Status Remote::Watch(const v1::WatchRequest& request,
                           const std::function<void(const v1::StatusReply&)>& on_status) const {
  const std::unique_ptr<grpc::ClientContext> context = NewContext(absl::InfiniteDuration());
  const auto reader = stub_->Watch(context.get(), request);
  for (v1::StatusReply status; reader->Read(&status);) on_status(status);
  const grpc::Status ended = reader->Finish();
  return Explain(ended.ok() ? grpc::Status::CANCELLED : ended);
}

}  // namespace shardkeep::cli
