// Reads PEM files of certificates and keys. Error messages never quote the files' contents.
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

// Reads a certificate chain and its private key. Returns InvalidArgument unless both files are PEM
// and the key is the unencrypted key of the first certificate. If a file cannot be opened, the
// status code follows errno.
absl::StatusOr<TlsIdentity> ReadIdentity(const std::string& cert_file, const std::string& key_file);

// Returns the contents of `file`, which holds the certificates of one or more certificate
// authorities. Returns InvalidArgument if the file has no PEM certificate.
absl::StatusOr<std::string> ReadAuthorities(const std::string& file);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_BASE_PEM_H_
