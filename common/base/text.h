// Putting names and sizes into messages.
#ifndef SHARDKEEP_COMMON_BASE_TEXT_H_
#define SHARDKEEP_COMMON_BASE_TEXT_H_

#include <cstdint>
#include <string>

#include "absl/strings/string_view.h"
#include "absl/time/time.h"

namespace shardkeep {

// Escapes control characters and, unless `text` is UTF-8, all bytes beyond ASCII.
std::string Printable(absl::string_view text);

// Printable, in single quotes.
std::string Quoted(absl::string_view text);

bool IsUtf8(absl::string_view text);

// "512 B", "1.5 GB"
std::string FormatBytes(uint64_t bytes);

// Cuts between characters, and says how much is left out.
std::string Shorten(absl::string_view text, size_t most_bytes);

// "0.25s", "281s"
std::string FormatSeconds(absl::Duration duration);

// "1 tensor", "2 tensors"
std::string Counted(uint64_t count, absl::string_view noun);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_BASE_TEXT_H_
