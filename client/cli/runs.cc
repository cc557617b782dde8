#include "client/cli/runs.h"

#include "common/base/status.h"
#include "common/protocol/operator_text.h"

namespace shardkeep::cli {

absl::StatusOr<Runs> Runs::Open(const Arguments& arguments) {
  Runs runs;
  if (arguments.address.empty()) {
    runs.local_ = std::make_unique<LocalRunManager>();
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
                        Call(&Stub::ListCheckpoints, &RunManager::ListCheckpoints, request));
    *all.mutable_run() = page.run();
    all.mutable_checkpoints()->MergeFrom(page.checkpoints());
    request.mutable_page()->set_token(page.next_page_token());
  } while (!request.page().token().empty());
  return all;
}

absl::StatusOr<v1::RunSummary> Runs::Latest(const std::string& run, bool clean) const {
  v1::CheckpointsRequest request;
  SK_ASSIGN_OR_RETURN(*request.mutable_run(), PathArgument(run));
  request.set_latest_only(true);
  request.set_clean(clean);
  SK_ASSIGN_OR_RETURN(const v1::CheckpointsReply reply,
                      Call(&Stub::ListCheckpoints, &RunManager::ListCheckpoints, request));
  // A coordinator of the first release ignores both `latest_only` and `clean`, and lists the
  // checkpoints.
  if (clean && !reply.checkpoints().empty()) {
    return absl::UnimplementedError(
        "the coordinator is too old to know which checkpoints are clean");
  }
  return reply.run();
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
