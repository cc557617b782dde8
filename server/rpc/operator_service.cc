#include "server/rpc/operator_service.h"

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "common/base/status.h"
#include "server/rpc/grpc_glue.h"
#include "server/status/operations.h"
#include "shardkeep/v1/operator.grpc.pb.h"

namespace shardkeep {
namespace {

constexpr int kMaxWatchers = 64;
constexpr absl::Duration kCancelCheck = absl::Milliseconds(100);

class OperatorService : public v1::Operator::Service {
  using Context = grpc::ServerContext;

 public:
  OperatorService(Operations& operations, Access& access, const absl::Notification& stopping)
      : operations_(operations), access_(access), stopping_(stopping) {}

  grpc::Status GetStatus(Context* context, const v1::StatusRequest* request,
                         v1::StatusReply* reply) override {
    return Serve(*context, Right::kRead, reply, [&] { return operations_.GetStatus(*request); });
  }
  grpc::Status ListRanks(Context* context, const v1::RanksRequest* request,
                         v1::RanksReply* reply) override {
    return Serve(*context, Right::kRead, reply, [&] { return operations_.ListRanks(*request); });
  }
  grpc::Status ListHistory(Context* context, const v1::HistoryRequest* request,
                           v1::HistoryReply* reply) override {
    return Serve(*context, Right::kRead, reply, [&] { return operations_.ListHistory(*request); });
  }
  grpc::Status ListRuns(Context* context, const v1::RunsRequest* request,
                        v1::RunsReply* reply) override {
    return Serve(*context, Right::kRead, reply, [&] { return operations_.ListRuns(*request); });
  }
  grpc::Status ListCheckpoints(Context* context, const v1::CheckpointsRequest* request,
                               v1::CheckpointsReply* reply) override {
    return Serve(*context, Right::kRead, reply,
                 [&] { return operations_.ListCheckpoints(*request); });
  }
  grpc::Status Abort(Context* context, const v1::AbortRequest* request,
                     v1::AbortReply* reply) override {
    return Serve(*context, Right::kWrite, reply, [&] { return operations_.Abort(*request); });
  }
  grpc::Status RequestSave(Context* context, const v1::SaveRequest* request,
                           v1::SaveReply* reply) override {
    return Serve(*context, Right::kWrite, reply, [&] { return operations_.RequestSave(*request); });
  }
  grpc::Status SetPin(Context* context, const v1::PinRequest* request,
                      v1::CheckpointSummary* reply) override {
    return Serve(*context, Right::kWrite, reply, [&] { return operations_.SetPin(*request); });
  }
  grpc::Status SetRetention(Context* context, const v1::RetentionRequest* request,
                            v1::Retention* reply) override {
    return Serve(*context, Right::kWrite, reply,
                 [&] { return operations_.SetRetention(*request); });
  }
  grpc::Status Remove(Context* context, const v1::RemoveRequest* request,
                      v1::CleanupReply* reply) override {
    return Serve(*context, request->dry_run() ? Right::kRead : Right::kWrite, reply,
                 [&] { return operations_.Remove(*request); });
  }
  grpc::Status CollectGarbage(Context* context, const v1::GarbageRequest* request,
                              v1::CleanupReply* reply) override {
    return Serve(*context, request->dry_run() ? Right::kRead : Right::kWrite, reply,
                 [&] { return operations_.CollectGarbage(*request); });
  }
  grpc::Status Scan(Context* context, const v1::ScanRequest* request,
                    v1::ScanReply* reply) override {
    const auto cancelled = [&] { return context->IsCancelled() || stopping_.HasBeenNotified(); };
    return Serve(*context, Right::kWrite, reply,
                 [&] { return operations_.Scan(*request, cancelled); });
  }

  grpc::Status Watch(Context* context, const v1::WatchRequest* request,
                     grpc::ServerWriter<v1::StatusReply>* writer) override {
    const absl::Cleanup leave = [this] { --watchers_; };
    const int watchers = ++watchers_;
    absl::Status admitted = Admit(access_, *context, Right::kRead);
    admitted.Update(CheckLimit(watchers, kMaxWatchers, "watchers"));
    if (!admitted.ok()) return ToGrpc(admitted);
    const double seconds = request->interval_seconds();
    const absl::Duration interval =
        absl::Seconds(seconds > 0 ? std::clamp(seconds, 0.1, 3600.) : 1);
    while (true) {
      const absl::StatusOr<v1::StatusReply> status = operations_.GetStatus(request->status());
      if (!status.ok()) return ToGrpc(status.status());
      if (!writer->Write(*status)) return grpc::Status::CANCELLED;
      for (absl::Duration left = interval; left > absl::ZeroDuration(); left -= kCancelCheck) {
        if (context->IsCancelled()) return grpc::Status::CANCELLED;
        if (stopping_.WaitForNotificationWithTimeout(std::min(left, kCancelCheck))) {
          return {grpc::UNAVAILABLE, "the coordinator has stopped"};
        }
      }
    }
  }

 private:
  template <typename Reply, typename Operation>
  grpc::Status Serve(const Context& context, Right right, Reply* reply,
                     const Operation& operation) {
    if (const absl::Status status = Admit(access_, context, right); !status.ok())
      return ToGrpc(status);
    absl::StatusOr<Reply> result = operation();
    if (!result.ok()) return ToGrpc(result.status());
    *reply = *std::move(result);
    return grpc::Status::OK;
  }

  Operations& operations_;
  Access& access_;
  const absl::Notification& stopping_;
  std::atomic<int> watchers_ = 0;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeOperatorService(Operations& operations, Access& access,
                                                   const absl::Notification& stopping) {
  return std::make_unique<OperatorService>(operations, access, stopping);
}

}  // namespace shardkeep
