// Shows the progress of a command that reads a whole checkpoint.
#ifndef SHARDKEEP_CLIENT_CLI_PROGRESS_BAR_H_
#define SHARDKEEP_CLIENT_CLI_PROGRESS_BAR_H_

#include <unistd.h>

#include <algorithm>
#include <functional>
#include <iostream>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "common/base/text.h"
#include "shardkeep/verify.h"

namespace shardkeep::cli {

// A progress bar on standard error, which erases itself when it is destroyed.
class ProgressBar {
 public:
  ~ProgressBar() {
    if (drawn_at_ != absl::InfinitePast()) std::cerr << "\r\033[K";
  }

  // Returns options that draw the bar, if standard error is a terminal.
  VerifyOptions Options() {
    VerifyOptions options;
    if (isatty(STDERR_FILENO) != 0) options.on_progress = std::bind_front(&ProgressBar::Draw, this);
    return options;
  }

 private:
  void Draw(uint64_t done, uint64_t total) {
    const absl::Time now = absl::Now();
    if (now - drawn_at_ < absl::Milliseconds(100) && done < total) return;
    drawn_at_ = now;
    const double part = static_cast<double>(done) / static_cast<double>(total);
    const double seconds = std::max(absl::ToDoubleSeconds(now - started_at_), 1e-3);
    std::cerr << absl::StrFormat(
        "\r[%-30s] %3.0f%%  %s of %s  %s/s\033[K", std::string(static_cast<size_t>(30 * part), '#'),
        100 * part, FormatBytes(done), FormatBytes(total),
        FormatBytes(static_cast<uint64_t>(static_cast<double>(done) / seconds)));
  }

  absl::Time started_at_ = absl::Now();
  absl::Time drawn_at_ = absl::InfinitePast();
};

}  // namespace shardkeep::cli

#endif  // SHARDKEEP_CLIENT_CLI_PROGRESS_BAR_H_
