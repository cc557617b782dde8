// What differs between the providers of the S3 protocol: addresses and credentials.
#ifndef SHARDKEEP_COMMON_STORE_S3_SERVICE_H_
#define SHARDKEEP_COMMON_STORE_S3_SERVICE_H_

#include <memory>
#include <string>

#include "common/store/s3/http_client.h"

namespace shardkeep {

// A server that checks a body against this header repeats the header in its reply.
inline constexpr const char* kCrcHeader = "x-amz-checksum-crc32c";

// Thread-safe.
class Service {
 public:
  virtual ~Service() = default;

  virtual HttpClient& http() = 0;
  // Returns the address under which the bucket's keys lie.
  virtual Endpoint AddressOf(const std::string& bucket) = 0;

  // Returns Unauthenticated if the settings or the bucket need a kind of credentials that is not
  // supported. It contacts nothing, so that all ranks with the same settings get the same answer.
  virtual absl::Status CheckSupport(const std::string& bucket) = 0;

  // Adds the headers that prove who sends the request. It fetches credentials when it needs them.
  //   Unauthenticated: no credentials were found, or they are of a kind that is not supported.
  //   Unavailable:     their source has failed, and may recover.
  virtual absl::Status Authorize(const std::string& bucket, HttpRequest& request) = 0;
  // Fetches the credentials anew, after the server has refused those in `refused`. Returns true if
  // other credentials are now in use.
  virtual bool RenewCredentials(const HttpRequest& refused) = 0;
  // Records the region that a server has named for a bucket.
  virtual void SetRegion(const std::string& /*bucket*/, const std::string& /*region*/) {}
};

// Both read the environment and the provider's files now, and contact nothing yet.
absl::StatusOr<std::unique_ptr<Service>> NewAwsService();
absl::StatusOr<std::unique_ptr<Service>> NewGoogleService();

// Returns the value of an environment variable without the blanks around it, or an empty string.
std::string Setting(const char* name);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_STORE_S3_SERVICE_H_
