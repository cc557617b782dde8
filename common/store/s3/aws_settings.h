// Reads the settings that the AWS tools share, from the environment and from the profile.
#ifndef SHARDKEEP_COMMON_STORE_S3_AWS_SETTINGS_H_
#define SHARDKEEP_COMMON_STORE_S3_AWS_SETTINGS_H_

#include <optional>
#include <string>

#include "common/store/s3/http_client.h"

namespace shardkeep {

// Returns true if `text` can be a part of a host's name, as a region is.
bool IsRegionName(absl::string_view text);

struct AwsSettings {
  static absl::StatusOr<AwsSettings> Read();

  std::string profile;
  // Unset for AWS itself.
  std::optional<Endpoint> endpoint;
  // The start of AWS's own host, such as "s3." or "s3-fips.dualstack.".
  std::string host_prefix;
  std::string region;
  // "path", "virtual", or anything else to choose by the endpoint.
  std::string addressing_style;
  std::string ca_file;
  // Unauthenticated if the profile needs a kind of credentials that the runtime lacks. The chain
  // would silently go on to another identity, such as the machine's.
  absl::Status credentials_problem;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_STORE_S3_AWS_SETTINGS_H_
