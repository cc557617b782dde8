// Files of certificates and keys. No error quotes their contents.
#ifndef SHARDKEEP_COMMON_BASE_PEM_H_
#define SHARDKEEP_COMMON_BASE_PEM_H_

#include <string>

#include "absl/status/statusor.h"

namespace shardkeep {

// A certificate chain and its key.
struct TlsIdentity {
  std::string chain;
  std::string key;
};

// InvalidArgument unless both are PEM, and the key is the first certificate's and is not encrypted.
absl::StatusOr<TlsIdentity> ReadIdentity(const std::string& cert_file, const std::string& key_file);

// The certificates of one or more authorities.
absl::StatusOr<std::string> ReadAuthorities(const std::string& file);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_BASE_PEM_H_
