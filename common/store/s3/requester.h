// Sends the requests of the S3 protocol: signs them, retries them, and explains their errors.
#ifndef SHARDKEEP_COMMON_STORE_S3_REQUESTER_H_
#define SHARDKEEP_COMMON_STORE_S3_REQUESTER_H_

#include <array>
#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "common/store/s3/service.h"

namespace shardkeep {

struct S3Request {
  // Says what the request does, for an error such as "cannot read PATH".
  const char* action;
  const char* method;
  // The URL of the object. If `to_bucket` is true, the request goes to its bucket instead.
  std::string path;
  bool to_bucket = false;
  std::map<std::string, std::string> query = {};
  HttpHeaders headers = {};
  absl::string_view body = {};
  absl::Span<char> out = {};
  // The root element that a successful reply must have, if any. S3 can send the status 200 and then
  // fail.
  const char* result = nullptr;
};

// Thread-safe. A request is tried until it has failed for `patience`. If the server has been away
// for that long, or has never answered, requests fail sooner.
class Requester {
 public:
  Requester(std::unique_ptr<Service> service, absl::Duration patience)
      : service_(std::move(service)), patience_(patience) {}

  Service& service() { return *service_; }

  // Returns a successful reply, or an error that names the cause and never a secret.
  //   NotFound:           there is no such object. A missing bucket gives InvalidArgument.
  //   FailedPrecondition: the request's condition does not hold.
  //   OutOfRange:         the range starts past the object's end.
  //   Aborted:            there is no such upload.
  absl::StatusOr<HttpReply> Send(const S3Request& request);

  // Does the same for a part of an upload. Without TLS, a CRC protects the part if the server
  // checks CRCs, because the signature's hash would cost both sides as much time as all their other
  // work.
  absl::StatusOr<HttpReply> SendPart(const S3Request& request);

 private:
  struct Health {
    bool has_answered = false;
    bool has_accepted = false;
    // The first and the last of the tries that have failed to connect since the last reply.
    absl::Time away_since = absl::InfiniteFuture();
    absl::Time last_missed_at = absl::InfinitePast();
    // Moving averages of the time that a large request takes for each byte: down, then up.
    std::array<double, 2> seconds_per_byte = {};
  };

  HttpRequest Address(const S3Request& request, const std::string& bucket, int slow_tries);
  // Records the result of one try, and returns what is now known of the server.
  Health Record(const HttpRequest& sent, const absl::StatusOr<HttpReply>& reply,
                absl::Duration time);

  const std::unique_ptr<Service> service_;
  const absl::Duration patience_;
  std::atomic<bool> checks_crcs_ = true;
  std::atomic<bool> needs_md5_ = false;
  std::mutex mu_;
  std::map<std::string, Health> health_;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_STORE_S3_REQUESTER_H_
