// Network addresses as users write them.
#ifndef SHARDKEEP_COMMON_BASE_ADDRESS_H_
#define SHARDKEEP_COMMON_BASE_ADDRESS_H_

#include <string>

#include "absl/status/statusor.h"

namespace shardkeep {

struct Address {
  // Without the brackets of an IPv6 address.
  std::string host;
  int port = 0;

  // HOST:PORT
  std::string ToString() const;
};

// InvalidArgument unless `text` is HOST:PORT or [IPV6]:PORT, apart from blanks around it.
absl::StatusOr<Address> ParseAddress(absl::string_view text);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_BASE_ADDRESS_H_
