// Formats names, sizes and times for messages.
#ifndef SHARDKEEP_COMMON_BASE_TEXT_H_
#define SHARDKEEP_COMMON_BASE_TEXT_H_

#include <cstdint>
#include <string>

#include "absl/strings/string_view.h"
#include "absl/time/time.h"

namespace shardkeep {

// Escapes control characters and, unless `text` is UTF-8, all bytes beyond ASCII.
std::string Printable(absl::string_view text);

// Returns Printable(text) in single quotes.
std::string Quoted(absl::string_view text);

bool IsUtf8(absl::string_view text);

// Formats a size in decimal units, such as "512 B" or "1.5 GB".
std::string FormatBytes(uint64_t bytes);

// Truncates `text` to at most `most_bytes` without splitting a UTF-8 character, and appends how
// many bytes were left out. Text that fits is returned unchanged.
std::string Shorten(absl::string_view text, size_t most_bytes);

// Formats a duration in seconds, such as "0.25s" or "281s".
std::string FormatSeconds(absl::Duration duration);

// Formats a count with its noun, such as "1 tensor" or "2 tensors".
std::string Counted(uint64_t count, absl::string_view noun);

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_BASE_TEXT_H_
