#include "shardkeep/retention.h"

#include "client/retention_message.h"
#include "common/base/status.h"
#include "common/lifecycle/local_run_manager.h"
#include "common/lifecycle/run_files.h"
#include "common/protocol/operator_text.h"
#include "common/store/location.h"
#include "common/store/open_store.h"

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

v1::Retention ToMessage(const Retention& retention) {
  v1::Retention rules;
  rules.set_keep_last(retention.keep_last);
  rules.set_keep_every(retention.keep_every);
  rules.set_keep_best(retention.keep_best);
  rules.set_metric(retention.metric);
  rules.set_maximize(retention.maximize);
  return rules;
}

absl::Status SetRetention(absl::string_view run, const Retention& retention) {
  SK_ASSIGN_OR_RETURN(const std::string clean, CleanPath(run));
  return WriteRetention(StoreFor(clean).blobs(), clean, ToMessage(retention));
}

absl::StatusOr<Retention> GetRetention(absl::string_view run) {
  SK_ASSIGN_OR_RETURN(const std::string clean, CleanPath(run));
  SK_ASSIGN_OR_RETURN(const v1::Retention rules, ReadRetention(StoreFor(clean).blobs(), clean));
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
  return WriteScore(StoreFor(clean).blobs(), clean, std::string(id), score);
}

}  // namespace shardkeep
