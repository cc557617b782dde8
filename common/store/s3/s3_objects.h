// The Objects of s3:// and gs:// URLs, through the S3 protocol and GCS's dialect of it.
#ifndef SHARDKEEP_COMMON_STORE_S3_S3_OBJECTS_H_
#define SHARDKEEP_COMMON_STORE_S3_S3_OBJECTS_H_

#include <memory>
#include <string>

#include "common/store/object/objects.h"

namespace shardkeep {

// The result starts no thread and reads no setting until its first request. All results share one
// process's connections and credentials.
std::unique_ptr<Objects> NewS3Objects();

// The settings are read once, because reading the environment is unsafe while another thread
// changes it. This makes the next request read them again.
void ForgetS3Settings();

// Returns Service::CheckSupport for the bucket of `url`.
absl::Status CheckS3Support(const std::string& url);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_STORE_S3_S3_OBJECTS_H_
