// Addresses and authorizes requests for gs:// URLs, with Google's application default credentials.
#include <nlohmann/json.hpp>
#include <openssl/pem.h>

#include <fstream>

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/time/clock.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/store/s3/aws_runtime.h"
#include "common/store/s3/service.h"

namespace shardkeep {
namespace {

using Json = nlohmann::json;

constexpr const char* kUsualTokenUrl = "https://oauth2.googleapis.com/token";
constexpr const char* kStorageScope = "https://www.googleapis.com/auth/devstorage.read_write";
constexpr int kAssertionSeconds = 3600;

std::string TextOf(const Json& object, const char* name, const char* usual = "") {
  const auto found = object.find(name);
  return found != object.end() && found->is_string() ? found->get<std::string>() : usual;
}

// Returns a JSON web token by which a service account asks `audience` for access.
absl::StatusOr<std::string> NewAssertion(const Json& account, const std::string& audience) {
  const int64_t now = absl::ToUnixSeconds(absl::Now());
  const Json claims = {{"iss", TextOf(account, "client_email")},
                       {"scope", kStorageScope},
                       {"aud", audience},
                       {"iat", now},
                       {"exp", now + kAssertionSeconds}};
  const std::string text = absl::WebSafeBase64Escape(R"({"alg":"RS256","typ":"JWT"})") + "." +
                           absl::WebSafeBase64Escape(claims.dump());
  const std::string pem = TextOf(account, "private_key");
  const AwsPointer<BIO, BIO_free> input(BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())));
  std::string no_password;
  const AwsPointer<EVP_PKEY, EVP_PKEY_free> key(
      PEM_read_bio_PrivateKey(input.get(), nullptr, nullptr, no_password.data()));
  const AwsPointer<EVP_MD_CTX, EVP_MD_CTX_free> signer(EVP_MD_CTX_new());
  std::string signature(key ? EVP_PKEY_get_size(key.get()) : 0, '\0');
  size_t size = signature.size();
  if (!key || EVP_DigestSignInit(signer.get(), nullptr, EVP_sha256(), nullptr, key.get()) != 1 ||
      EVP_DigestSign(signer.get(), reinterpret_cast<unsigned char*>(signature.data()), &size,
                     reinterpret_cast<const unsigned char*>(text.data()), text.size()) != 1) {
    return absl::UnauthenticatedError("the service account's private_key cannot be used");
  }
  return text + "." + absl::WebSafeBase64Escape(signature.substr(0, size));
}

// Returns the form that asks for a token with the credentials of a file.
absl::StatusOr<std::string> TokenForm(const Json& file, const std::string& url) {
  const std::string type = TextOf(file, "type");
  if (type == "service_account") {
    SK_ASSIGN_OR_RETURN(const std::string assertion, NewAssertion(file, url));
    return absl::StrCat(
        "grant_type=", EscapeUrlValue("urn:ietf:params:oauth:grant-type:jwt-bearer"),
        "&assertion=", assertion);
  }
  if (type != "authorized_user") {
    return absl::UnauthenticatedError(
        absl::StrCat("Google credentials of the type ", Quoted(type), " are not supported"));
  }
  std::string form = "grant_type=refresh_token";
  for (const char* name : {"client_id", "client_secret", "refresh_token"}) {
    absl::StrAppend(&form, "&", name, "=", EscapeUrlValue(TextOf(file, name)));
  }
  return form;
}

std::string FindCredentialsFile() {
  if (std::string named = Setting("GOOGLE_APPLICATION_CREDENTIALS"); !named.empty()) return named;
  std::string folder = Setting("CLOUDSDK_CONFIG");
  if (folder.empty()) folder = Setting("HOME") + "/.config/gcloud";
  const std::string path = folder + "/application_default_credentials.json";
  return std::ifstream(path) ? path : "";
}

// The metadata server is asked only on Google's machines, or if the environment names it.
std::string FindMetadataHost() {
  if (std::string named = Setting("GCE_METADATA_HOST"); !named.empty()) return named;
  std::string maker;
  std::ifstream("/sys/class/dmi/id/product_name") >> maker;
  return maker == "Google" ? "metadata.google.internal" : "";
}

class GoogleService : public Service {
 public:
  explicit GoogleService(Endpoint endpoint) : endpoint_(std::move(endpoint)) {}

  HttpClient& http() override { return http_; }

  Endpoint AddressOf(const std::string& bucket) override {
    Endpoint address = endpoint_;
    address.path += "/" + bucket;
    return address;
  }

  absl::Status CheckSupport(const std::string& /*bucket*/) override {
    if (file_.empty()) return metadata_host_.empty() ? AskForToken().status() : absl::OkStatus();
    const Json file = Json::parse(std::ifstream(file_), nullptr, /*allow_exceptions=*/false);
    return TokenForm(file, kUsualTokenUrl).status();
  }

  absl::Status Authorize(const std::string& /*bucket*/, HttpRequest& request) override {
    const std::lock_guard lock(mu_);
    if (absl::Now() > renew_at_) SK_RETURN_IF_ERROR(Fetch());
    request.headers["authorization"] = authorization_;
    return absl::OkStatus();
  }

  bool RenewCredentials(const HttpRequest& refused) override {
    const std::lock_guard lock(mu_);
    const std::string& old = refused.headers.at("authorization");
    return authorization_ != old || (Fetch().ok() && authorization_ != old);
  }

 private:
  absl::StatusOr<HttpReply> AskForToken() {
    if (!file_.empty()) {
      const Json file = Json::parse(std::ifstream(file_), nullptr, /*allow_exceptions=*/false);
      if (!file.is_object()) {
        return absl::UnauthenticatedError(Printable(file_) + " is not a JSON file of credentials");
      }
      const std::string url = TextOf(file, "token_uri", kUsualTokenUrl);
      SK_ASSIGN_OR_RETURN(Endpoint to, Endpoint::Parse(url));
      SK_ASSIGN_OR_RETURN(const std::string form, TokenForm(file, url));
      return http_.Send(
          {"POST", std::move(to), {{"content-type", "application/x-www-form-urlencoded"}}, form});
    }
    if (metadata_host_.empty()) {
      return absl::UnauthenticatedError(
          "no Google credentials were found; set GOOGLE_APPLICATION_CREDENTIALS, or run `gcloud "
          "auth application-default login`");
    }
    SK_ASSIGN_OR_RETURN(
        Endpoint to,
        Endpoint::Parse("http://" + metadata_host_ +
                        "/computeMetadata/v1/instance/service-accounts/default/token"));
    return http_.Send({"GET", std::move(to), {{"metadata-flavor", "Google"}}});
  }

  absl::Status Fetch() {
    const absl::StatusOr<HttpReply> reply = AskForToken();
    SK_RETURN_IF_ERROR(Annotate(reply.status(), "no access token"));
    const Json answer = Json::parse(reply->body, nullptr, /*allow_exceptions=*/false);
    const std::string token = TextOf(answer, "access_token");
    if (reply->status != 200 || token.empty()) {
      const bool may_pass = reply->status >= 500 || reply->status == 429;
      return {may_pass ? absl::StatusCode::kUnavailable : absl::StatusCode::kUnauthenticated,
              absl::StrCat("Google gives no access token: HTTP ", reply->status, " ",
                           Printable(Shorten(TextOf(answer, "error"), 200)))};
    }
    const auto life = answer.find("expires_in");
    const double seconds = life != answer.end() && life->is_number() ? life->get<double>() : 60;
    renew_at_ = absl::Now() + absl::Seconds(seconds / 2);
    authorization_ = "Bearer " + token;
    return absl::OkStatus();
  }

  const Endpoint endpoint_;
  const std::string file_ = FindCredentialsFile();
  const std::string metadata_host_ = FindMetadataHost();
  HttpClient http_{Setting("SSL_CERT_FILE")};
  std::mutex mu_;
  std::string authorization_;
  absl::Time renew_at_ = absl::InfinitePast();
};

}  // namespace

absl::StatusOr<std::unique_ptr<Service>> NewGoogleService() {
  const std::string emulator = Setting("STORAGE_EMULATOR_HOST");
  const absl::StatusOr<Endpoint> endpoint = Endpoint::Parse(
      emulator.empty() ? "storage.googleapis.com"
                       : (absl::StrContains(emulator, "://") ? "" : "http://") + emulator);
  SK_RETURN_IF_ERROR(Annotate(endpoint.status(), "STORAGE_EMULATOR_HOST"));
  return std::make_unique<GoogleService>(*endpoint);
}

}  // namespace shardkeep
