#include "tests/simulation/tier_rank.h"

#include "client/load/load_executor.h"
#include "client/protocol/task.h"
#include "common/base/status.h"
#include "common/lifecycle/latest.h"
#include "shardkeep/failure.h"
#include "tests/support/matchers.h"

namespace shardkeep {

class TierRank::Driver : public ExchangeDriver {
 public:
  Driver(TierRank& rank, uint64_t number, v1::Task task, PlanCache* cache = nullptr)
      : rank_(rank),
        exchange_(MakeCaller(rank.options_, number, /*process=*/1), std::move(task), "host",
                  cache) {
    rank.drivers_.push_back(this);
  }
  ~Driver() override { std::erase(rank_.drivers_, this); }

  Exchange& exchange() override { return exchange_; }
  Progress& progress() override { return progress_; }
  void SetPhase(v1::Phase /*phase*/) override {}
  void Fail(const absl::Status& cause) override { exchange_.Fail(cause, v1::PHASE_WRITING); }

  Exchange::Next Talk() override {
    while (true) {
      if (!rank_.coordinator->alive()) rank_.coordinator = &rank_.world_.current();
      SimulatedCoordinator& coordinator = *rank_.coordinator;
      Fiber::Await([&] { return !coordinator.frozen; });
      if (!coordinator.alive()) continue;
      const auto reply = std::make_shared<std::optional<v1::StepReply>>();
      coordinator.coordinator().Step(exchange_.request(),
                                     [reply](const v1::StepReply& given) { *reply = given; });
      if (rank_.IsUnlucky()) continue;
      Fiber::Await([&] { return reply->has_value() || !coordinator.alive(); });
      if (!reply->has_value()) continue;
      const Exchange::Next next = exchange_.OnReply(**reply);
      if (next == Exchange::Next::kDone) {
        rank_.world_.Log(
            rank_.name(), " ends ", Subject(exchange_.request().task()), ": ",
            exchange_.result().status().ToString(absl::StatusToStringMode::kWithNoExtraData));
      }
      if (next != Exchange::Next::kSend && next != Exchange::Next::kPauseAndSend) return next;
    }
  }

  void Heartbeat() {
    v1::HeartbeatRequest request;
    *request.mutable_caller() = exchange_.request().caller();
    if (rank_.coordinator->coordinator().Heartbeat(request).has_failure())
      progress_.cancelled = true;
  }

 private:
  TierRank& rank_;
  Exchange exchange_;
  Progress progress_;
};

TierRank::TierRank(World& world, ClientOptions options, const TierOptions& tier,
                   const std::vector<TierRank*>& launch)
    : Process(
          world,
          absl::StrCat("rank ", options.rank, " of launch ", options.launch, " on ", options.node),
          BackEnd::Access::kAnywhere),
      coordinator(&world.current()),
      options_(std::move(options)),
      launch_(launch),
      pipeline_(Must(Pipeline::Create({1, 1 << 20}))),
      flush_pipeline_(Must(Pipeline::Create({1, 1 << 20}))),
      tier_(Must(MemoryTier::Open(tier, options_, stores(), this, v1::Peer(), *this))) {}

TierRank::~TierRank() = default;

void TierRank::Crash() {
  Kill();
  tier_.reset();
}

absl::Status TierRank::Load(const std::string& path, CopyReads* copies, State& target,
                            LoadReport& report) {
  v1::Task task = MakeTask(options_, LoadOptions());
  task.set_path(path);
  if (copies != nullptr) task.mutable_load()->set_copy_id(copies->id());
  Driver driver(*this, ++calls_, task);
  const FlatState flat = Must(FlattenForLoad(target));
  absl::Status status = RunAttempt(
      driver, [&] { return EncodePlan(flat); }, v1::PHASE_READING,
      [&] {
        SK_ASSIGN_OR_RETURN(
            report, ExecuteLoad(*pipeline_, blobs(), path, flat, driver.exchange().finished_plan(),
                                options_.world_size, driver.progress(), OnDamage::kOnlyFail,
                                nullptr, copies));
        driver.exchange().Report({});
        return absl::OkStatus();
      });
  last_failed_for_all_ = !absl::IsUnknown(status) && !FailuresOf(status).empty();
  return status;
}

absl::StatusOr<std::optional<LoadReport>> TierRank::Restore(bool clean, State& target) {
  LoadReport report;
  const auto drive = [&](v1::Task task, CopySteps::Drive run) {
    Driver driver(*this, ++calls_, std::move(task));
    run(driver, absl::OkStatus());
    return driver.exchange().result().status();
  };
  const auto load = [&](const std::string& path, CopyReads& reads) {
    return Load(path, &reads, target, report);
  };
  SK_ASSIGN_OR_RETURN(
      const CopyResume copies,
      tier_->ResumeFromCopies(clean, {drive, load, [&] { return last_failed_for_all_; }}));
  report.warnings = copies.warnings;
  if (copies.level != v1::LEVEL_UNSPECIFIED) return report;

  // Each rank lists the run by itself, in a view of the store that no fault strikes.
  const RunView view = Must(LookAtRun(world_.store(), kSimulatedRun));
  const auto order =
      ResumeOrder(view.listing, {.clean = clean}).value_or(std::vector<const Listed*>());
  if (order.empty()) return std::nullopt;
  SK_RETURN_IF_ERROR(Load(order[0]->path, nullptr, target, report));
  tier_->RecordResumeFromStore(report.checkpoint.step);
  report.warnings = copies.warnings;
  return report;
}

absl::Status TierRank::Save(int64_t step, const State& state, const FastSaveJob& job) {
  v1::Task task = MakeTask(options_, SaveOptions{.step = step});
  task.set_path(absl::StrCat(kSimulatedRun, "/step-", step));
  tier_->Amend(task);
  Driver driver(*this, ++calls_, task, &cache_);
  return tier_->Save(driver, *pipeline_, Must(FlattenForSave(state)), absl::OkStatus(), job)
      .status();
}

std::unique_ptr<ExchangeDriver> TierRank::Begin(uint64_t number, v1::Task task,
                                                std::function<bool()> /*is_unwanted*/) {
  return std::make_unique<Driver>(*this, number, std::move(task));
}

void TierRank::OnFlushQueued() {
  if (std::exchange(is_flushing_, true)) return;
  Spawn([this] {
    while (tier_->FlushNext(*flush_pipeline_)) Fiber::Yield();
    is_flushing_ = false;
  });
}

void TierRank::Pause() {
  Fiber::Await([this, until = world_.events() + 16] { return world_.events() > until; });
}

void TierRank::Heartbeat() {
  if (!running() || !coordinator->running()) return;
  for (Driver* driver : drivers_) driver->Heartbeat();
}

absl::Status TierRank::BeforeRequest(Op op, const std::string& path) {
  absl::Status status = Process::BeforeRequest(op, path);
  // Cancel a flush whose folder is gone, or the rank would wait some seconds of real time for it.
  for (Driver* driver : drivers_) {
    const Exchange& exchange = driver->exchange();
    if (op == Op::kStat && IsFlush(exchange.request().task()) &&
        BaseName(path) == "shards-" + exchange.plan_id() &&
        !world_.store().blobs().KindOf(path).ok()) {
      driver->progress().cancelled = true;
    }
  }
  return status;
}

std::shared_ptr<void> TierRank::Serve(const v1::ReadSharing& sharing, PeerServer::Serve serve) {
  auto server = std::make_shared<Server>(Server{sharing.key(), std::move(serve)});
  server_ = server;
  return server;
}

absl::StatusOr<absl::Duration> TierRank::Fetch(const v1::ReadSharing& sharing, const v1::Peer& peer,
                                               const BlockRange& range, absl::Span<char> out) {
  const TierRank& holder = *launch_.at(peer.rank());
  const auto is_listening = [&] {
    return !holder.server_.expired() && holder.server_.lock()->key == sharing.key();
  };
  // A real rank also waits a while for a holder that has not got its plan yet.
  Fiber::Await([&, until = world_.events() + 200] {
    return is_listening() || !holder.alive() || world_.events() > until;
  });
  if (!holder.running() || !is_listening() || IsUnlucky())
    return absl::UnavailableError("the peer does not answer");
  SK_ASSIGN_OR_RETURN(const HeldBytes held, holder.server_.lock()->serve(range));
  held.bytes.copy(out.data(), out.size());
  if (IsUnlucky()) out[0] ^= 1;
  ++world_.peer_transfers;
  return absl::ZeroDuration();
}

}  // namespace shardkeep
