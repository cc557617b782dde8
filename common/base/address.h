// Parses network addresses in the form in which users write them.
#ifndef SHARDKEEP_COMMON_BASE_ADDRESS_H_
#define SHARDKEEP_COMMON_BASE_ADDRESS_H_

#include <string>

#include "absl/status/statusor.h"

namespace shardkeep {

struct Address {
  // The host name or IP address. An IPv6 address is stored without its brackets.
  std::string host;
  int port = 0;

  // Returns "HOST:PORT", with brackets around an IPv6 host.
  std::string ToString() const;
};

// Parses HOST:PORT or [IPV6]:PORT, ignoring whitespace around it. Returns InvalidArgument for any
// other text.
absl::StatusOr<Address> ParseAddress(absl::string_view text);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_BASE_ADDRESS_H_
