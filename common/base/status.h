// Propagating and annotating absl::Status.
#ifndef SHARDKEEP_COMMON_BASE_STATUS_H_
#define SHARDKEEP_COMMON_BASE_STATUS_H_

#include <cstdio>
#include <cstdlib>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

#define SK_RETURN_IF_ERROR(expression)                                            \
  do {                                                                            \
    if (absl::Status sk_status = (expression); !sk_status.ok()) return sk_status; \
  } while (false)

#define SK_JOIN_INNER(a, b) a##b
#define SK_JOIN(a, b) SK_JOIN_INNER(a, b)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define SK_ASSIGN_OR_RETURN(target, expression)                                         \
  auto SK_JOIN(sk_result, __LINE__) = (expression);                                     \
  if (!SK_JOIN(sk_result, __LINE__).ok()) return SK_JOIN(sk_result, __LINE__).status(); \
  target = *std::move(SK_JOIN(sk_result, __LINE__))
// NOLINTEND(bugprone-macro-parentheses)

// Aborts the process if `condition` is false. Use it only for bugs in Shardkeep, never for bad
// input.
#define SK_CHECK(condition)                                                              \
  do {                                                                                   \
    if (!(condition)) {                                                                  \
      std::fprintf(stderr, "%s:%d: check failed: %s\n", __FILE__, __LINE__, #condition); \
      std::abort();                                                                      \
    }                                                                                    \
  } while (false)

namespace shardkeep {

// Puts "<context>: " before an error's message. OK stays OK.
inline absl::Status Annotate(const absl::Status& status, absl::string_view context) {
  if (status.ok()) return status;
  absl::Status annotated(status.code(), absl::StrCat(context, ": ", status.message()));
  status.ForEachPayload(
      [&](absl::string_view name, const absl::Cord& value) { annotated.SetPayload(name, value); });
  return annotated;
}

template <typename... Pieces>
absl::Status Invalid(const Pieces&... pieces) {
  return absl::InvalidArgumentError(absl::StrCat(pieces...));
}

// Returns a DataLoss error. Use it only when stored bytes are proven to be wrong or missing.
template <typename... Pieces>
absl::Status Damaged(const Pieces&... pieces) {
  return absl::DataLossError(absl::StrCat(pieces...));
}

// Returns ResourceExhausted if `count` exceeds `limit`. `what` names the things that were counted,
// as a plural noun such as "dimensions".
inline absl::Status CheckLimit(uint64_t count, uint64_t limit, absl::string_view what) {
  if (count <= limit) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrCat(count, " ", what, " exceed the limit of ", limit));
}

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_BASE_STATUS_H_
