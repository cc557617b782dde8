#include "common/base/random_id.h"

#include <unistd.h>

#include "absl/strings/str_format.h"
#include "common/base/status.h"

namespace shardkeep {

uint64_t RandomNumber() {
  uint64_t number = 0;
  SK_CHECK(getentropy(&number, sizeof number) == 0);
  return number;
}

std::string RandomId() { return absl::StrFormat("%016x%016x", RandomNumber(), RandomNumber()); }

bool IsId(absl::string_view text) {
  return text.size() == 32 && text.find_first_not_of("0123456789abcdef") == absl::string_view::npos;
}

}  // namespace shardkeep
