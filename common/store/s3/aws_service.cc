// Addresses and signs requests for s3:// URLs, as the AWS tools do.
#include <aws/auth/credentials.h>
#include <aws/auth/signable.h>
#include <aws/auth/signing.h>
#include <aws/auth/signing_result.h>
#include <aws/http/proxy.h>
#include <aws/http/request_response.h>
#include <openssl/sha.h>

#include <array>
#include <future>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/time/clock.h"
#include "common/base/random_id.h"
#include "common/base/status.h"
#include "common/store/s3/aws_runtime.h"
#include "common/store/s3/aws_settings.h"
#include "common/store/s3/service.h"

namespace shardkeep {
namespace {

using Credentials = std::shared_ptr<const aws_credentials>;

// Credentials are fetched again this long before they expire, and at least this often, because a
// file of credentials does not say when they expire.
constexpr absl::Duration kRenewalMargin = absl::Minutes(5);
constexpr absl::Duration kLongestUse = absl::Minutes(15);
constexpr absl::Duration kShortestUse = absl::Seconds(10);
constexpr int kFirstFetches = 3;

// Unless TLS or a checksum protects the body, the server checks it against this hash.
std::string BodySignature(const HttpRequest& request) {
  if (request.to.uses_tls || request.headers.contains(kCrcHeader)) return "UNSIGNED-PAYLOAD";
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  SHA256(reinterpret_cast<const unsigned char*>(request.body.data()), request.body.size(),
         digest.data());
  return absl::BytesToHexString({reinterpret_cast<const char*>(digest.data()), digest.size()});
}

absl::Status Sign(const aws_credentials& credentials, const std::string& region,
                  HttpRequest& request) {
  const std::string body = BodySignature(request);
  aws_signing_config_aws config = {.config_type = AWS_SIGNING_CONFIG_AWS,
                                   .algorithm = AWS_SIGNING_ALGORITHM_V4,
                                   .signature_type = AWS_ST_HTTP_REQUEST_HEADERS,
                                   .region = ToCursor(region),
                                   .service = ToCursor("s3"),
                                   .signed_body_value = ToCursor(body),
                                   .signed_body_header = AWS_SBHT_X_AMZ_CONTENT_SHA256,
                                   .credentials = &credentials};
  aws_date_time_init_now(&config.date);
  const AwsPointer<aws_http_message, aws_http_message_release> message(ToAwsMessage(request));
  const AwsPointer<aws_signable, aws_signable_destroy> signable(
      aws_signable_new_http_request(AwsAllocator(), message.get()));
  // Given the credentials themselves, the signer calls back before it returns.
  const auto apply = [](aws_signing_result* result, int error, void* data) {
    if (error != 0) return;
    aws_apply_signing_result_to_http_request(static_cast<aws_http_message*>(data), AwsAllocator(),
                                             result);
  };
  aws_sign_request_aws(AwsAllocator(), signable.get(),
                       reinterpret_cast<const aws_signing_config_base*>(&config), apply,
                       message.get());
  for (size_t i = 0; i < aws_http_message_get_header_count(message.get()); ++i) {
    aws_http_header header;
    aws_http_message_get_header(message.get(), &header, i);
    request.headers[absl::AsciiStrToLower(FromCursor(header.name))] =
        std::string(FromCursor(header.value));
  }
  if (request.headers.contains("authorization")) return absl::OkStatus();
  return Invalid("the request cannot be signed: ", aws_error_str(aws_last_error()));
}

// Settings files often leave a carriage return or a blank at the end of a value.
Credentials Stripped(const aws_credentials* given) {
  const auto strip = [](aws_byte_cursor part) {
    return ToCursor(absl::StripAsciiWhitespace(FromCursor(part)));
  };
  return {aws_credentials_new(AwsAllocator(), strip(aws_credentials_get_access_key_id(given)),
                              strip(aws_credentials_get_secret_access_key(given)),
                              strip(aws_credentials_get_session_token(given)),
                              aws_credentials_get_expiration_timepoint_seconds(given)),
          aws_credentials_release};
}

class AwsService : public Service {
 public:
  explicit AwsService(AwsSettings settings)
      : settings_(std::move(settings)), http_(settings_.ca_file) {}

  HttpClient& http() override { return http_; }

  Endpoint AddressOf(const std::string& bucket) override {
    const std::string region = RegionOf(bucket);
    const char* domain = absl::StartsWith(region, "cn-") ? ".amazonaws.com.cn" : ".amazonaws.com";
    Endpoint address =
        settings_.endpoint.value_or(Endpoint{.host = settings_.host_prefix + region + domain});
    // A certificate's wildcard does not cover a name with a dot in it.
    const bool fits_in_host = absl::c_all_of(bucket, [](char c) {
      return absl::ascii_islower(c) || absl::ascii_isdigit(c) || c == '-';
    });
    const std::string& style = settings_.addressing_style;
    if (style == "virtual" || (style != "path" && !settings_.endpoint && fits_in_host)) {
      address.host = bucket + "." + address.host;
    } else {
      address.path += "/" + bucket;
    }
    return address;
  }

  absl::Status CheckSupport(const std::string& bucket) override {
    if (!absl::EndsWith(bucket, "--x-s3")) return settings_.credentials_problem;
    return absl::UnauthenticatedError("the sessions of S3 Express buckets are not supported");
  }

  absl::Status Authorize(const std::string& bucket, HttpRequest& request) override {
    SK_RETURN_IF_ERROR(CheckSupport(bucket));
    std::unique_lock lock(credentials_mu_);
    if (!credentials_ || absl::Now() > renew_at_) {
      // If the source fails, the credentials in hand may still be good.
      absl::Status fetched = Fetch();
      // The chain does not say whether a source is absent or has only failed this time.
      for (int tries = 1; !credentials_ && tries < kFirstFetches; ++tries) {
        absl::SleepFor(absl::Milliseconds(tries * (100 + RandomNumber() % 200)));
        fetched = Fetch();
      }
      if (!credentials_) return fetched;
    }
    const Credentials credentials = credentials_;
    lock.unlock();
    return Sign(*credentials, RegionOf(bucket), request);
  }

  bool RenewCredentials(const HttpRequest& refused) override {
    const std::lock_guard lock(credentials_mu_);
    const auto has_changed = [&] {
      const auto token = refused.headers.find("x-amz-security-token");
      const absl::string_view key =
          FromCursor(aws_credentials_get_access_key_id(credentials_.get()));
      return !absl::StrContains(refused.headers.at("authorization"), absl::StrCat("=", key, "/")) ||
             (token != refused.headers.end() &&
              token->second != FromCursor(aws_credentials_get_session_token(credentials_.get())));
    };
    return has_changed() || (Fetch().ok() && has_changed());
  }

  void SetRegion(const std::string& bucket, const std::string& region) override {
    const std::lock_guard lock(regions_mu_);
    if (IsRegionName(region)) regions_[bucket] = region;
  }

 private:
  std::string RegionOf(const std::string& bucket) {
    const std::lock_guard lock(regions_mu_);
    return regions_.try_emplace(bucket, settings_.region).first->second;
  }

  // Makes a new chain each time, because a chain reads its files only once.
  absl::Status Fetch() {
    SK_ASSIGN_OR_RETURN(aws_tls_ctx* const tls, http_.TlsContext());
    static constexpr proxy_env_var_settings kProxies = {.env_var_type = AWS_HPEV_ENABLE};
    const aws_credentials_provider_chain_default_options options = {
        .bootstrap = AwsBootstrap(),
        .tls_ctx = tls,
        .profile_name_override = ToCursor(settings_.profile),
        .proxy_ev_settings = &kProxies};
    if (options.bootstrap == nullptr) return absl::ResourceExhaustedError("cannot start a thread");
    const AwsPointer<aws_credentials_provider, aws_credentials_provider_release> chain(
        aws_credentials_provider_new_chain_default(AwsAllocator(), &options));
    std::promise<Credentials> promise;
    std::future<Credentials> result = promise.get_future();
    const auto deliver = [](aws_credentials* found, int /*error*/, void* data) {
      std::promise<Credentials>(std::move(*static_cast<std::promise<Credentials>*>(data)))
          .set_value(found != nullptr && !aws_credentials_is_anonymous(found) ? Stripped(found)
                                                                              : nullptr);
    };
    const bool is_asked =
        chain && aws_credentials_provider_get_credentials(chain.get(), deliver, &promise) == 0;
    Credentials found = is_asked ? result.get() : nullptr;
    renew_at_ = absl::Now() + kShortestUse;
    if (!found) {
      return absl::UnauthenticatedError(
          "no AWS credentials were found: not in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, the "
          "profile, a web identity, the container or the instance");
    }
    const uint64_t expiry = aws_credentials_get_expiration_timepoint_seconds(found.get());
    const absl::Time wanted =
        absl::FromUnixSeconds(static_cast<int64_t>(std::min<uint64_t>(expiry, INT64_MAX)));
    renew_at_ = std::clamp(wanted - kRenewalMargin, renew_at_, absl::Now() + kLongestUse);
    credentials_ = std::move(found);
    return absl::OkStatus();
  }

  const AwsSettings settings_;
  HttpClient http_;
  std::mutex credentials_mu_;
  Credentials credentials_;
  absl::Time renew_at_;
  std::mutex regions_mu_;
  std::map<std::string, std::string> regions_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Service>> NewAwsService() {
  SK_ASSIGN_OR_RETURN(AwsSettings settings, AwsSettings::Read());
  return std::make_unique<AwsService>(std::move(settings));
}

}  // namespace shardkeep
