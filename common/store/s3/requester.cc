#include "common/store/s3/requester.h"

#include <arpa/inet.h>
#include <openssl/evp.h>
#include <openssl/md5.h>
#include <pugixml.hpp>

#include "absl/algorithm/container.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/time/clock.h"
#include "common/base/random_id.h"
#include "common/base/status.h"
#include "common/base/stop_scope.h"
#include "common/base/text.h"
#include "common/format/checksum.h"
#include "common/store/object_url.h"
#include "common/store/retry.h"
#include "common/store/s3/aws_runtime.h"

namespace shardkeep {
namespace {

using Code = absl::StatusCode;

// A server that has never answered is more likely a typing error than an outage.
constexpr absl::Duration kFirstContactPatience = absl::Seconds(3);
// An outage counts as over, or as unknown, if nothing has been tried for this long.
constexpr absl::Duration kOutageMemory = absl::Seconds(10);
constexpr absl::Duration kFirstPause = absl::Milliseconds(50);
constexpr absl::Duration kLongestPause = absl::Seconds(4);
// A large request that takes this many times as long as the others is a straggler, and is sent
// again. Each further try may take twice as long, in case the whole network has become slow.
constexpr int kStragglerFactor = 5;
constexpr absl::Duration kShortestStraggler = absl::Seconds(2);
constexpr size_t kLargeRequestBytes = 1 << 20;
// New credentials or a new region are tried at once, at most this often in one request.
constexpr int kMaxCorrections = 3;

struct Refusal {
  absl::Status status;
  // The region that the server names for the bucket, if any.
  std::string region = {};
  bool has_expired = false;
};

Code CodeOf(int status, absl::string_view name, bool is_conditional) {
  const auto is = [&](std::initializer_list<absl::string_view> names) {
    return absl::c_linear_search(names, name);
  };
  if (is({"NoSuchKey"})) return is_conditional ? Code::kFailedPrecondition : Code::kNotFound;
  if (is({"NoSuchUpload"})) return Code::kAborted;
  if (status == 412) return Code::kFailedPrecondition;
  if (status == 416) return Code::kOutOfRange;
  if (status == 501) return Code::kUnimplemented;
  if (status == 507 || is({"QuotaExceeded", "XMinioAdminBucketQuotaExceeded"})) {
    return Code::kResourceExhausted;
  }
  if (status / 100 == 2 || status >= 500 || status == 408 || status == 409 || status == 429 ||
      is({"RequestTimeout", "IncompleteBody", "BadDigest", "XAmzContentSHA256Mismatch",
          "XAmzContentChecksumMismatch"})) {
    return Code::kUnavailable;
  }
  if (status == 401 || status == 403 ||
      is({"ExpiredToken", "InvalidToken", "TokenRefreshRequired"})) {
    return Code::kPermissionDenied;
  }
  return Code::kInvalidArgument;
}

// Only the error's code and message are shown. Its other fields can repeat the request's secrets.
Refusal Judge(const S3Request& request, const HttpReply& reply) {
  const bool is_success = reply.status / 100 == 2;
  if (is_success && !request.out.empty()) return {};
  pugi::xml_document document;
  const bool is_xml = document.load_buffer(reply.body.data(), reply.body.size());
  const pugi::xml_node error = document.child("Error");
  if (is_success && !error &&
      (request.result == nullptr || (is_xml && document.child(request.result)))) {
    return {};
  }
  const std::string name = error.child_value("Code");
  const bool is_conditional = request.headers.contains("if-match") ||
                              request.headers.contains("x-goog-if-generation-match");
  Code code = CodeOf(reply.status, name, is_conditional);
  std::string cause = Printable(Shorten(name + ": " + error.child_value("Message"), 400));
  if (!error) {
    cause = "its reply is not one of S3's; is the endpoint right?";
    if (is_success && absl::StrContains(reply.Header("content-type"), "html")) {
      code = Code::kInvalidArgument;
    }
  }
  std::string region = reply.Header("x-amz-bucket-region");
  if (region.empty()) region = error.child_value("Region");
  return {absl::Status(code, absl::StrCat("HTTP ", reply.status, ", ", cause)), std::move(region),
          name == "ExpiredToken" || name == "TokenRefreshRequired"};
}

// Sleeps for a random part of `longest`, so that ranks that were refused together part ways.
absl::Status Pause(absl::Duration longest) {
  const absl::Time end =
      absl::Now() + longest * (static_cast<double>(RandomNumber() % 1000) / 1000);
  do {
    SK_RETURN_IF_ERROR(CheckNotStopped());
    absl::SleepFor(std::min(end - absl::Now(), kStopPollInterval));
  } while (absl::Now() < end);
  return absl::OkStatus();
}

}  // namespace

HttpRequest Requester::Address(const S3Request& request, const std::string& bucket,
                               int slow_tries) {
  HttpRequest http{request.method, service_->AddressOf(bucket), request.headers, request.body,
                   request.out};
  std::string& path = http.to.path;
  if (!request.to_bucket) path += "/" + EscapeUrlPath(SplitObjectUrl(request.path).key);
  if (path.empty()) path = "/";
  const char* separator = "?";
  for (const auto& [name, value] : request.query) {
    absl::StrAppend(&path, std::exchange(separator, "&"), name, value.empty() ? "" : "=",
                    EscapeUrlValue(value));
  }
  if (needs_md5_ && http.method == absl::string_view("PUT")) {
    std::string digest(MD5_DIGEST_LENGTH, '\0');
    EVP_Digest(request.body.data(), request.body.size(),
               reinterpret_cast<unsigned char*>(digest.data()), nullptr, EVP_md5(), nullptr);
    http.headers["content-md5"] = absl::Base64Escape(digest);
  }
  const int factor = 1 << std::min(slow_tries, 16);
  http.stall = std::min(http.stall * factor, std::max(patience_, http.stall));
  const size_t bytes = request.body.size() + request.out.size();
  const std::lock_guard lock(mu_);
  const double usual = health_[http.to.Origin()].seconds_per_byte[request.body.empty() ? 0 : 1];
  if (bytes >= kLargeRequestBytes && usual > 0) {
    const absl::Duration expected = absl::Seconds(usual * static_cast<double>(bytes));
    http.limit = std::max(kShortestStraggler, kStragglerFactor * expected) * factor;
  }
  return http;
}

Requester::Health Requester::Record(const HttpRequest& sent, const absl::StatusOr<HttpReply>& reply,
                                    absl::Duration time) {
  const std::lock_guard lock(mu_);
  Health& health = health_[sent.to.Origin()];
  if (!reply.ok()) {
    const absl::Time began_at = absl::Now() - time;
    if (began_at - health.last_missed_at > kOutageMemory) health.away_since = began_at;
    health.last_missed_at = absl::Now();
    return health;
  }
  health.has_answered = true;
  health.away_since = absl::InfiniteFuture();
  health.last_missed_at = absl::InfinitePast();
  if (reply->status / 100 != 2) return health;
  health.has_accepted = true;
  if (const size_t bytes = sent.body.size() + reply->out_bytes; bytes >= kLargeRequestBytes) {
    double& usual = health.seconds_per_byte[sent.body.empty() ? 0 : 1];
    const double own = absl::ToDoubleSeconds(time) / static_cast<double>(bytes);
    usual = usual > 0 ? 0.9 * usual + 0.1 * own : own;
  }
  return health;
}

absl::StatusOr<HttpReply> Requester::SendPart(const S3Request& request) {
  const ObjectUrl url = SplitObjectUrl(request.path);
  if (!checks_crcs_ || url.scheme != "s3" ||
      service_->AddressOf(std::string(url.bucket)).uses_tls) {
    return Send(request);
  }
  const uint32_t crc = htonl(Crc32c(request.body));
  S3Request checked = request;
  checked.headers[kCrcHeader] =
      absl::Base64Escape({reinterpret_cast<const char*>(&crc), sizeof crc});
  absl::StatusOr<HttpReply> reply = Send(checked);
  const bool is_refused =
      absl::IsInvalidArgument(reply.status()) || absl::IsUnimplemented(reply.status());
  if (reply.ok() ? reply->headers.contains(kCrcHeader) : !is_refused) return reply;
  checks_crcs_ = false;
  return Send(request);
}

absl::StatusOr<HttpReply> Requester::Send(const S3Request& request) {
  const std::string bucket(SplitObjectUrl(request.path).bucket);
  const absl::Time began_at = absl::Now();
  absl::Duration pause = kFirstPause;
  std::string tried_region;
  for (int tries = 1, slow_tries = 0, corrections = 0;; ++tries) {
    HttpRequest http = Address(request, bucket, slow_tries);
    const absl::Status authorized = service_->Authorize(bucket, http);
    const absl::Time sent_at = absl::Now();
    absl::StatusOr<HttpReply> reply = authorized.ok() ? service_->http().Send(http) : authorized;
    const Health health = Record(http, reply, absl::Now() - sent_at);
    const Refusal refusal = reply.ok() ? Judge(request, *reply) : Refusal{reply.status()};
    if (refusal.status.ok()) return reply;

    Code code = refusal.status.code();
    // A bucket with Object Lock asks for this header.
    if (code == Code::kInvalidArgument &&
        absl::StrContains(refusal.status.message(), "Content-MD5") &&
        http.method == absl::string_view("PUT") && !http.headers.contains("content-md5")) {
      needs_md5_ = true;
      continue;
    }
    if (reply.ok() && corrections < kMaxCorrections) {
      const bool is_elsewhere = code == Code::kInvalidArgument && !refusal.region.empty() &&
                                refusal.region != std::exchange(tried_region, refusal.region);
      if (is_elsewhere) service_->SetRegion(bucket, refusal.region);
      if (is_elsewhere || (code == Code::kPermissionDenied && service_->RenewCredentials(http))) {
        corrections += refusal.has_expired ? 0 : 1;
        if (!refusal.has_expired) continue;
      }
    }
    if (code == Code::kDeadlineExceeded) {
      ++slow_tries;
      code = Code::kUnavailable;
    }
    // Another process may be about to write new credentials in the place of those that expired.
    const bool may_pass = code == Code::kUnavailable || refusal.has_expired;
    const bool is_known = refusal.has_expired ? health.has_accepted : health.has_answered;
    const absl::Duration patience =
        is_known ? patience_ : std::min(patience_, kFirstContactPatience);
    // One stall can use up the short patience, and among thousands of ranks one will stall.
    const bool deserves_a_second_try = !is_known && tries == 1 && patience < patience_;
    if (may_pass &&
        (deserves_a_second_try || absl::Now() - std::min(began_at, health.away_since) < patience)) {
      SK_RETURN_IF_ERROR(Pause(std::exchange(pause, std::min(2 * pause, kLongestPause))));
      continue;
    }
    if (code == Code::kNotFound)
      return absl::NotFoundError(Printable(request.path) + " does not exist");
    return AlreadyRetried(absl::Status(
        code,
        absl::StrCat("cannot ", request.action, " ", Printable(request.path), " at ",
                     http.to.Origin(), ": ", refusal.status.message(),
                     may_pass && tries > 1 ? absl::StrCat(" (tried ", tries, " times)") : "")));
  }
}

}  // namespace shardkeep
