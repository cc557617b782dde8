#include "server/rpc/health_service.h"

#include "absl/cleanup/cleanup.h"
#include "grpc/health/v1/health.grpc.pb.h"

namespace shardkeep {
namespace {

using grpc::health::v1::HealthCheckRequest;
using grpc::health::v1::HealthCheckResponse;

// Watch streams are limited because each takes a thread and needs no token.
constexpr int kMaxHealthWatches = 64;
constexpr absl::Duration kHealthWatchInterval = absl::Milliseconds(100);

class HealthService final : public grpc::health::v1::Health::Service {
 public:
  HealthService(const std::atomic<bool>& healthy, const absl::Notification& stopping)
      : healthy_(healthy), stopping_(stopping) {}

  grpc::Status Check(grpc::ServerContext* /*context*/, const HealthCheckRequest* request,
                     HealthCheckResponse* response) override {
    response->set_status(StatusOf(*request));
    if (request->service().empty()) return grpc::Status::OK;
    return {grpc::NOT_FOUND, "only the server as a whole, named \"\", has a health"};
  }

  grpc::Status Watch(grpc::ServerContext* context, const HealthCheckRequest* request,
                     grpc::ServerWriter<HealthCheckResponse>* writer) override {
    const absl::Cleanup leave = [this] { --watches_; };
    if (++watches_ > kMaxHealthWatches) return {grpc::RESOURCE_EXHAUSTED, "too many watches"};
    HealthCheckResponse sent;
    for (bool last = false; !last && !context->IsCancelled();) {
      last = stopping_.HasBeenNotified();
      if (const auto status = StatusOf(*request); status != sent.status()) {
        sent.set_status(status);
        writer->Write(sent);
      }
      stopping_.WaitForNotificationWithTimeout(kHealthWatchInterval);
    }
    return {grpc::UNAVAILABLE, "the coordinator is stopping"};
  }

 private:
  HealthCheckResponse::ServingStatus StatusOf(const HealthCheckRequest& request) const {
    if (!request.service().empty()) return HealthCheckResponse::SERVICE_UNKNOWN;
    return healthy_ ? HealthCheckResponse::SERVING : HealthCheckResponse::NOT_SERVING;
  }

  const std::atomic<bool>& healthy_;
  const absl::Notification& stopping_;
  std::atomic<int> watches_ = 0;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeHealthService(const std::atomic<bool>& healthy,
                                                 const absl::Notification& stopping) {
  return std::make_unique<HealthService>(healthy, stopping);
}

}  // namespace shardkeep
