// Matchers for absl::Status and absl::StatusOr.
#ifndef SHARDKEEP_TESTS_SUPPORT_MATCHERS_H_
#define SHARDKEEP_TESTS_SUPPORT_MATCHERS_H_

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <stdexcept>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"

namespace shardkeep {

using Code = absl::StatusCode;
using ::testing::AllOf;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::SizeIs;

inline const absl::Status& StatusOf(const absl::Status& status) { return status; }
template <typename T>
const absl::Status& StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

class StatusMatcher {
 public:
  using is_gtest_matcher = void;

  StatusMatcher(Code code, std::vector<std::string> phrases)
      : code_(code), phrases_(std::move(phrases)) {}

  template <typename Result>
  bool MatchAndExplain(const Result& result, std::ostream* out) const {
    const absl::Status& status = StatusOf(result);
    if (out != nullptr) *out << "which is " << status.code() << ": " << status.message();
    const auto said = [&](const std::string& p) { return absl::StrContains(status.message(), p); };
    return status.code() == code_ && std::all_of(phrases_.begin(), phrases_.end(), said);
  }
  void DescribeTo(std::ostream* out) const {
    *out << "is " << code_ << " and says {" << absl::StrJoin(phrases_, "} {") << "}";
  }
  void DescribeNegationTo(std::ostream* out) const { DescribeTo(&(*out << "not: ")); }

 private:
  Code code_;
  std::vector<std::string> phrases_;
};

inline StatusMatcher Ok() { return {Code::kOk, {}}; }

// Matches an error that has this code and whose message contains each of the phrases.
template <typename... Phrases>
StatusMatcher Fails(Code code, const Phrases&... phrases) {
  return {code, {std::string(phrases)...}};
}

// Unwraps the result of a step that the test needs but is not about. An error ends the test.
inline void Must(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}
template <typename T>
T Must(absl::StatusOr<T> result) {
  Must(result.status());
  return *std::move(result);
}

}  // namespace shardkeep

#endif  // SHARDKEEP_TESTS_SUPPORT_MATCHERS_H_
