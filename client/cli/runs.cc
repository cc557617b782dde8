#include "client/cli/runs.h"

#include "common/base/status.h"
#include "common/protocol/operator_text.h"

namespace shardkeep::cli {

absl::StatusOr<Runs> Runs::Open(const Arguments& arguments) {
  Runs runs;
  if (arguments.address.empty()) {
    runs.local_ = std::make_unique<LocalUpkeep>();
  } else {
    SK_ASSIGN_OR_RETURN(runs.remote_, Remote::Named(arguments));
  }
  return runs;
}

absl::StatusOr<v1::CheckpointsReply> Runs::List(const std::string& run) const {
  v1::CheckpointsRequest request;
  SK_ASSIGN_OR_RETURN(*request.mutable_run(), PathArgument(run));
  request.mutable_page()->set_size(UINT32_MAX);
  v1::CheckpointsReply all;
  do {
    SK_ASSIGN_OR_RETURN(const v1::CheckpointsReply page,
                        Call(&Stub::ListCheckpoints, &Upkeep::ListCheckpoints, request));
    *all.mutable_run() = page.run();
    all.mutable_checkpoints()->MergeFrom(page.checkpoints());
    request.mutable_page()->set_token(page.next_page_token());
  } while (!request.page().token().empty());
  return all;
}

void Runs::SpareWhatIsInUse(const std::string& run) {
  if (!local_) return;
  for (const Remote& coordinator : Remote::Private(run, SIZE_MAX)) {
    const v1::StatusReply status =
        coordinator.Call(&Stub::GetStatus, v1::StatusRequest(), kQuick).value_or(v1::StatusReply());
    for (const v1::JobStatus& job : status.jobs()) {
      for (const v1::AttemptStatus& open : job.in_flight()) {
        if (const auto path = PathFromText(open.attempt().path()); path.ok()) local_->Spare(*path);
      }
    }
  }
}

}  // namespace shardkeep::cli
