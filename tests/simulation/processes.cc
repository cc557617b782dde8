#include "tests/simulation/processes.h"

#include "client/load/load_executor.h"
#include "client/protocol/task.h"
#include "client/save/save_executor.h"
#include "common/base/status.h"
#include "common/format/checksum.h"
#include "common/format/packed.h"
#include "common/store/location.h"
#include "tests/simulation/world.h"
#include "tests/support/matchers.h"

namespace shardkeep {

Process::Process(World& world, std::string name, BackEnd::Access access)
    : world_(world),
      name_(std::move(name)),
      stores_(world.medium().Connect(access, std::bind_front(&Process::BeforeRequest, this))) {}

absl::Status Process::BeforeRequest(Op op, const std::string& path) {
  return world_.Before(*this, op, path);
}

void Process::Spawn(std::function<void()> body) {
  if (alive_) fibers_.emplace_back(std::move(body));
}

void Process::Kill() {
  alive_ = false;
  fibers_.clear();
}

SimulatedCoordinator::SimulatedCoordinator(World& world, std::string name,
                                           std::shared_ptr<Records> records)
    : Process(world, std::move(name), BackEnd::Access::kConfinedToRoot),
      records_(std::move(records)),
      runs_(stores(), *records_->catalog, *this),
      coordinator_({*this, stores(), *records_->catalog, runs_, *records_->history}, *this) {}

void SimulatedCoordinator::Tick(absl::Duration time) {
  Advance(time);
  coordinator_.ExpireOverdue();
}

void SimulatedCoordinator::CollectGarbage() {
  // All simulated files look old, so the collection also treats another coordinator's save in
  // flight as garbage.
  Spawn([this] {
    v1::GarbageRequest request;
    request.set_run(kSimulatedRun);
    runs_.manager().CollectGarbage(request).IgnoreError();
  });
}

void SimulatedCoordinator::Pin(const Order& order) {
  Spawn([this, order] {
    v1::PinRequest request;
    request.set_path(order.path());
    request.set_pinned(true);
    if (runs_.manager().SetPin(request).ok()) world_.ledger().Pinned(order);
  });
}

bool SimulatedCoordinator::RunFor(absl::Duration /*patience*/, std::function<void()> task) {
  const bool in_time = world_.dice().OneIn(2);
  in_time ? task() : Spawn(std::move(task));
  return in_time;
}

absl::Time SimulatedCoordinator::WallTime() const { return absl::FromUnixSeconds(world_.events()); }

SimulatedRank::SimulatedRank(World& world, int launch, ClientOptions options,
                             std::vector<Order> orders, SimulatedCoordinator& coordinator)
    : Process(world, absl::StrCat("rank ", options.rank, " of launch ", launch),
              BackEnd::Access::kAnywhere),
      coordinator(&coordinator),
      launch_(launch),
      options_(std::move(options)),
      orders_(std::move(orders)),
      pipeline_(Must(Pipeline::Create({1, 1 << 20}))) {
  peer_.set_rank(options_.rank);
  peer_.set_port(world.ranks().size());
  peer_.set_always(true);
}

absl::Status SimulatedRank::BeforeRequest(Op op, const std::string& path) {
  absl::Status status = Process::BeforeRequest(op, path);
  // Cancel the work, or the rank would wait some seconds of real time for a folder that it cannot
  // see.
  if (op == Op::kStat && !world_.store().blobs().KindOf(path).ok()) progress_->cancelled = true;
  return status;
}

void SimulatedRank::Next() {
  exchange_.reset();
  failure_.reset();
  shared_.reset();
  if (attempts_ == orders_.size()) return;
  const int64_t version = VersionOf(launch_, ++attempts_);
  world_.ledger().Began(version, order());
  const bool saves = order().kind == Order::kSave;
  v1::Task task = saves ? MakeTask(options_, SaveOptions()) : MakeTask(options_, LoadOptions());
  task.set_path(order().path());
  if (order().kind == Order::kBarrier) task = MakeTask(options_, v1::CollectiveTask());
  exchange_.emplace(MakeCaller(options_, attempts_, /*process=*/1), task, "host",
                    saves ? &cache_ : nullptr);
  state_ = StateOf(saves ? version : -1, options_.rank, options_.world_size);
  flat_ = Must(saves ? FlattenForSave(state_) : FlattenForLoad(state_));
  if (order().kind == Order::kBarrier) {
    exchange_->Offer(std::make_shared<EncodedPlan>(EncodedPlan{"", Fingerprint("")}));
  } else if (!saves && version % 2 == 0) {
    exchange_->Open();
  } else {
    exchange_->Offer(EncodePlan(flat_, {}, saves ? nullptr : &peer_));
  }
  Send();
}

void SimulatedRank::Send() {
  waiting_ = true;
  ++calls_;
  if (failure_) return Receive(calls_, v1::StepReply(*failure_));
  world_.Send(*this, calls_, exchange_->request());
}

void SimulatedRank::Retry() {
  if (waiting_) Send();
}

void SimulatedRank::MoveTo(SimulatedCoordinator& other) {
  coordinator = &other;
  // Retry later and not at once, so that an answer that is on its way from the old coordinator may
  // still arrive.
  Spawn([this] { Retry(); });
}

void SimulatedRank::Receive(uint64_t call, const v1::StepReply& reply) {
  if (call == calls_ && waiting_) Follow(exchange_->OnReply(reply));
}

void SimulatedRank::Follow(Exchange::Next next) {
  waiting_ = false;
  if (next == Exchange::Next::kDone) {
    const absl::Status status = exchange_->result().status();
    const bool loaded = status.ok() && order().kind == Order::kLoad;
    world_.Log(name(), " ends attempt ", attempts_, ": ",
               status.ToString(absl::StatusToStringMode::kWithNoExtraData));
    world_.ledger().Ended(VersionOf(launch_, attempts_), status,
                          loaded ? VersionIn(state_, options_.rank, options_.world_size) : 0);
    Next();
  } else if (next == Exchange::Next::kCarryOut) {
    Spawn([this] {
      if (absl::Status status = CarryOut(); !status.ok())
        exchange_->Fail(status, v1::PHASE_WRITING);
      Send();
    });
  } else {
    if (next == Exchange::Next::kBuildTarget) {
      v1::Manifest tree;
      Must(Unpack(exchange_->opened().tree(), tree));
      exchange_->Offer(EncodePlan(flat_, {}, &peer_), tree.commit().id());
    }
    Send();
  }
}

absl::Status SimulatedRank::CarryOut() {
  Progress& progress = progress_.emplace();
  Written written;
  if (order().kind == Order::kSave) {
    SK_ASSIGN_OR_RETURN(
        written, ExecuteSave(*pipeline_, blobs(), flat_,
                             {order().path(), exchange_->plan_id(),
                              static_cast<uint32_t>(options_.rank), exchange_->finished_plan(),
                              /*strict_replicas=*/false, exchange_->reuse_offer(), &memory_},
                             progress));
  } else if (order().kind == Order::kLoad) {
    // An owner reads under a lock, so its fiber must not pause, as it would in the rank's own
    // store.
    shared_.emplace(static_cast<PeerNetwork&>(*this), world_.store().blobs(), peer_);
    SK_RETURN_IF_ERROR(ExecuteLoad(*pipeline_, blobs(), order().path(), flat_,
                                   exchange_->finished_plan(), options_.world_size, progress,
                                   OnDamage::kOnlyFail, &*shared_)
                           .status());
  }
  exchange_->Report(written.files, written.replicas, 0,
                    ReportNonFinite(written.non_finite, options_.world_size), written.changes);
  return absl::OkStatus();
}

std::shared_ptr<void> SimulatedRank::Serve(const v1::ReadSharing& sharing,
                                           PeerServer::Serve serve) {
  auto server = std::make_shared<Server>(Server{sharing.key(), std::move(serve)});
  server_ = server;
  return server;
}

absl::StatusOr<absl::Duration> SimulatedRank::Fetch(const v1::ReadSharing& sharing,
                                                    const v1::Peer& peer, const BlockRange& range,
                                                    absl::Span<char> out) {
  Fiber::Yield();
  const SimulatedRank& owner = world_.ranks().at(peer.port());
  const std::shared_ptr<Server> server = owner.server_.lock();
  if (!owner.running() || !server || server->key != sharing.key() || world_.dice().OneIn(8)) {
    return absl::UnavailableError("the peer does not answer");
  }
  SK_ASSIGN_OR_RETURN(const HeldBytes held, server->serve(range));
  held.bytes.copy(out.data(), out.size());
  if (world_.dice().OneIn(8)) out[0] ^= 1;
  ++world_.peer_transfers;
  return absl::ZeroDuration();
}

void SimulatedRank::Heartbeat() {
  if (finished() || !coordinator->running()) return;
  v1::HeartbeatRequest request;
  *request.mutable_caller() = exchange_->request().caller();
  request.set_phase(v1::PHASE_WRITING);
  const v1::HeartbeatReply reply = coordinator->coordinator().Heartbeat(request);
  if (!reply.has_failure()) return;
  *failure_.emplace().mutable_outcome() = reply.failure();
  if (progress_) progress_->cancelled = true;
  Retry();
}

void SimulatedRank::GiveUp() {
  if (!waiting_) return;
  exchange_->GiveUp(absl::UnavailableError("the coordinator has not answered"));
  Follow(Exchange::Next::kDone);
}

void SimulatedRank::Interrupt() {
  if (!waiting_) return;
  if (exchange_->request().has_report() || exchange_->request().has_failure()) return GiveUp();
  exchange_->Fail(absl::CancelledError("interrupted"), v1::PHASE_PLANNING);
  Send();
}

}  // namespace shardkeep
