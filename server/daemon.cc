#include "server/daemon.h"

#include <thread>

#include "absl/synchronization/notification.h"
#include "common/base/address.h"
#include "common/base/limits.h"
#include "common/base/status.h"
#include "common/store/location.h"
#include "common/store/object_url.h"
#include "server/http/http_server.h"
#include "server/rpc/rpc_server.h"
#include "server/status/metrics.h"
#include "server/status/operations.h"

namespace shardkeep {
namespace {

constexpr absl::Duration kTick = absl::Milliseconds(100);

absl::StatusOr<std::unique_ptr<Catalog>> OpenCatalog(const std::optional<std::string>& folder) {
  if (!folder) return Catalog::OpenInMemory();
  SK_ASSIGN_OR_RETURN(const std::string clean, CleanPath(*folder));
  if (IsObjectUrl(clean)) return Invalid("the catalog needs a folder on a local disk, not a URL");
  return Catalog::Open(clean);
}

absl::Status CatalogError(const absl::Status& status) {
  if (!absl::IsDataLoss(status)) return Annotate(status, "--catalog");
  return Damaged("--catalog: ", status.message(), ". No checkpoint depends on it: move the folder ",
                 "away, start again, and run `shardkeep scan`");
}

absl::Status CheckAddress(const Access& access, const std::string& text) {
  SK_ASSIGN_OR_RETURN(const Address address, ParseAddress(text));
  return access.CheckListening(address.host);
}

}  // namespace

// Each member may use the members that are declared before it.
struct Daemon::Parts {
  TickClock clock;
  std::optional<Access> access;
  std::unique_ptr<Stores> stores;
  std::unique_ptr<Catalog> catalog;
  Metrics metrics;
  Schedule schedule{clock};
  std::unique_ptr<History> history;
  // The pool has threads for each open attempt's work and for the pruning that the work may wait
  // for.
  ThreadPool pool{3 * kMaxOpenAttempts};
  std::optional<CoordinatorRuns> runs;
  std::optional<Coordinator> coordinator;
  std::optional<Operations> operations;
  std::unique_ptr<RpcServer> rpc;
  std::unique_ptr<HttpServer> http;
  absl::Notification stopping;
  std::thread ticker;
};

Daemon::Daemon() : parts_(std::make_unique<Parts>()) {}

absl::StatusOr<std::unique_ptr<Daemon>> Daemon::Start(const DaemonOptions& options) {
  std::unique_ptr<Daemon> daemon(new Daemon);
  SK_RETURN_IF_ERROR(daemon->Open(options));
  SK_RETURN_IF_ERROR(daemon->Listen(options));
  daemon->parts_->ticker = std::thread([&parts = *daemon->parts_] {
    while (!parts.stopping.WaitForNotificationWithTimeout(kTick)) {
      parts.clock.Advance(kTick);
      parts.coordinator->ExpireOverdue();
    }
  });
  return daemon;
}

absl::Status Daemon::Open(const DaemonOptions& options) {
  Parts& parts = *parts_;
  SK_RETURN_IF_ERROR(CheckAccessOptions(options.access));
  const Access& access = parts.access.emplace(options.access);
  SK_RETURN_IF_ERROR(Annotate(CheckAddress(access, options.listen), "--listen"));
  if (options.http) SK_RETURN_IF_ERROR(Annotate(CheckAddress(access, *options.http), "--http"));
  auto stores = options.open_stores(options.roots);
  SK_RETURN_IF_ERROR(Annotate(stores.status(), "--root"));
  parts.stores = *std::move(stores);
  auto catalog = OpenCatalog(options.catalog);
  SK_RETURN_IF_ERROR(CatalogError(catalog.status()));
  parts.catalog = *std::move(catalog);
  auto history = History::Open(*parts.catalog, [&parts](const v1::AttemptSummary& ended) {
    parts.metrics.Count(ended);
    if (ended.kind() == v1::AttemptSummary::KIND_SAVE)
      parts.schedule.RecordSave(ended.job(), ended.launch());
  });
  SK_RETURN_IF_ERROR(CatalogError(history.status()));
  parts.history = *std::move(history);

  parts.runs.emplace(*parts.stores, *parts.catalog, parts.pool);
  const Services services{parts.clock, *parts.stores, *parts.catalog, *parts.runs, *parts.history};
  parts.coordinator.emplace(services, parts.pool, options.job_memory_bytes);
  parts.operations.emplace(services, *parts.coordinator, parts.schedule);
  return absl::OkStatus();
}

absl::Status Daemon::Listen(const DaemonOptions& options) {
  Parts& parts = *parts_;
  Address address = *ParseAddress(options.listen);
  SK_ASSIGN_OR_RETURN(parts.rpc,
                      RpcServer::Start(address.ToString(), {*parts.access, *parts.coordinator,
                                                            parts.schedule, *parts.operations}));
  address.port = parts.rpc->port();
  address_ = address.ToString();
  v1::Contact contact;
  contact.set_token(options.access.read_token);
  for (const std::string& host : options.advertised_hosts) {
    contact.add_addresses(Address{host, address.port}.ToString());
  }
  if (!contact.addresses().empty()) parts.runs->SetContact(std::move(contact));
  if (!options.http) return absl::OkStatus();

  Address page = *ParseAddress(*options.http);
  auto http =
      HttpServer::Start(page, *parts.operations, *parts.access, [this] { return RenderMetrics(); });
  SK_RETURN_IF_ERROR(Annotate(http.status(), "--http"));
  parts.http = *std::move(http);
  page.port = parts.http->port();
  page_url_ = absl::StrCat(parts.access->has_tls() ? "https://" : "http://", page.ToString(), "/");
  return absl::OkStatus();
}

std::string Daemon::RenderMetrics() {
  v1::StatusRequest request;
  request.mutable_page()->set_size(Metrics::kJobsLabelled);
  return parts_->metrics.Render(
      *parts_->operations->GetStatus(request),
      {parts_->runs->pruned(), parts_->runs->prune_failures(), parts_->access->refusals()});
}

bool Daemon::Drain(absl::Duration patience) {
  parts_->coordinator->BeginDrain(
      [this](const v1::AttemptId& id) { return parts_->schedule.OwesSave(id); });
  parts_->rpc->TurnUnhealthy();
  const absl::Time deadline = absl::Now() + patience;
  // The job may have received the same signal and be about to save, so give it time to say so.
  absl::SleepFor(std::min(patience, parts_->schedule.TimeToHear()));
  while (parts_->schedule.OwesSave() || parts_->coordinator->busy()) {
    if (absl::Now() >= deadline) return false;
    absl::SleepFor(absl::Milliseconds(20));
  }
  return true;
}

Daemon::~Daemon() {
  parts_->stopping.Notify();
  if (parts_->ticker.joinable()) parts_->ticker.join();
  parts_->pool.Stop();
  if (parts_->coordinator) parts_->coordinator->Stop();
}

}  // namespace shardkeep
