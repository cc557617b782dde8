#include "shardkeep/retention.h"

#include "common/base/status.h"
#include "common/lifecycle/local_run_manager.h"
#include "common/lifecycle/run_files.h"
#include "common/protocol/operator_text.h"
#include "common/store/location.h"

namespace shardkeep {
namespace {

absl::Status SetPin(absl::string_view path, bool pinned) {
  SK_ASSIGN_OR_RETURN(const std::string clean, CleanPath(path));
  v1::PinRequest request;
  request.set_path(PathToText(clean));
  request.set_pinned(pinned);
  return LocalRunManager().manager().SetPin(request).status();
}

}  // namespace

absl::Status SetRetention(absl::string_view run, const Retention& retention) {
  SK_ASSIGN_OR_RETURN(const std::string clean, CleanPath(run));
  return WriteRetention(LocalFileSystem(), clean, ToMessage(retention));
}

absl::StatusOr<Retention> GetRetention(absl::string_view run) {
  SK_ASSIGN_OR_RETURN(const std::string clean, CleanPath(run));
  SK_ASSIGN_OR_RETURN(const v1::Retention rules, ReadRetention(LocalFileSystem(), clean));
  return Retention{rules.keep_last(), rules.keep_every(), rules.keep_best(), rules.metric(),
                   rules.maximize()};
}

absl::Status Pin(absl::string_view path) { return SetPin(path, true); }

absl::Status Unpin(absl::string_view path) { return SetPin(path, false); }

absl::Status SetScore(absl::string_view path, absl::string_view id, absl::string_view name,
                      double value) {
  SK_ASSIGN_OR_RETURN(const std::string clean, CleanPath(path));
  v1::Metric score;
  score.set_name(std::string(name));
  score.set_value(value);
  return WriteScore(LocalFileSystem(), clean, std::string(id), score);
}

}  // namespace shardkeep
