#include "tests/simulation/world.h"

#include <sys/prctl.h>

#include "absl/algorithm/container.h"
#include "common/format/names.h"
#include "common/lifecycle/run_files.h"
#include "common/store/location.h"
#include "server/base/log.h"
#include "tests/support/matchers.h"

namespace shardkeep {
namespace {

constexpr absl::Duration kSimulatedLease = absl::Seconds(20);
constexpr int kMaxEvents = 100'000;
// Every subset of this many of the newest unsynced changes is tried. Older changes survive at
// random.
constexpr size_t kChangesEnumerated = 5;
constexpr int kLastStep = 99;

Dice entropy(0);

template <typename Message>
const std::string& OneofName(const Message& message) {
  return message.GetReflection()
      ->GetOneofFieldDescriptor(message, message.GetDescriptor()->oneof_decl(0))
      ->name();
}

}  // namespace

World::World(const SimulatedMaker& back_end, uint64_t seed)
    : dice_(seed), stride_(int64_t{1} << dice_.Roll(0, 5)), medium_(back_end.make()) {
  entropy = Dice(~seed);
  MuteLog();
  // Disable huge pages. Each rank touches only a few bytes of its buffers, and would pay for
  // clearing a whole huge page.
  prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
  medium_->SetObserver(std::bind_front(&World::OnChange, this));
  Start(Records::kLost);
}

World::~World() {
  for (Process* process : Processes()) process->Kill();
}

void World::Play(const SimulatedMaker& back_end, uint64_t seed,
                 const std::function<void(World&)>& story) {
  World world(back_end, seed);
  try {
    story(world);
    world.Recover();
  } catch (const std::exception& error) {
    throw std::runtime_error(absl::StrCat(world.log(), "BROKEN: ", error.what()));
  }
}

std::vector<Process*> World::Processes() {
  std::vector<Process*> all;
  all.reserve(coordinators_.size() + ranks_.size() + adopted_.size());
  for (const auto& process : adopted_) all.push_back(process.get());
  for (Process& process : coordinators_) all.push_back(&process);
  for (Process& process : ranks_) all.push_back(&process);
  return all;
}

void World::Start(Records records) {
  const int number = static_cast<int>(coordinators_.size());
  std::shared_ptr<SimulatedCoordinator::Records> own;
  if (records == Records::kKept) {
    own = current().records();
  } else {
    own.reset(new SimulatedCoordinator::Records{number, Must(Catalog::OpenInMemory()), nullptr});
    own->history = Must(History::Open(*own->catalog, nullptr));
  }
  coordinators_.emplace_back(*this, absl::StrCat("coordinator ", number), own);
  Log(current().name(), " starts, with catalog ", own->number);
}

void World::Launch(const std::string& job, int world_size, const std::vector<Order>& orders) {
  ledger_.Launched(++launches_, job);
  Log("launch ", launches_, " of ", job, " starts");
  const bool is_incremental = !dice_.OneIn(4);
  for (int rank = 0; rank < world_size; ++rank) {
    ClientOptions options{"", rank, world_size, absl::StrCat(launches_), job};
    options.lease = kSimulatedLease;
    options.timeout = 2 * kSimulatedLease;
    options.min_reused_bytes = is_incremental ? 1 : 0;
    ranks_.emplace_back(*this, launches_, options, orders, current()).Next();
  }
}

void World::SetRetention(uint32_t keep_last) {
  ledger_.AllowPruning(static_cast<int>(keep_last));
  v1::Retention retention;
  retention.set_keep_last(keep_last);
  current().Spawn([this, retention, &blobs = current().blobs()] {
    Log("retention: ", WriteRetention(blobs, kSimulatedRun, retention).ToString());
  });
}

bool World::Step() {
  if (soon_) std::exchange(soon_, nullptr)();
  if (++events_ > kMaxEvents) throw std::runtime_error("it never ends");
  std::vector<std::list<Message>::iterator> messages;
  for (auto it = network_.begin(); it != network_.end(); ++it) {
    if (!(it->to != nullptr ? it->to->frozen : it->rank->frozen)) messages.push_back(it);
  }
  std::vector<std::pair<Process*, std::list<Fiber>::iterator>> fibers;
  for (Process* process : Processes()) {
    for (auto it = process->fibers().begin(); process->running() && it != process->fibers().end();
         ++it) {
      if (it->ready()) fibers.emplace_back(process, it);
    }
  }
  if (messages.empty() && fibers.empty()) return false;
  const int64_t choice = dice_.Roll(0, std::ssize(messages) + std::ssize(fibers) - 1);
  if (choice < std::ssize(messages)) {
    const Message message = std::move(*messages[choice]);
    network_.erase(messages[choice]);
    Deliver(message);
  } else {
    const auto [process, fiber] = fibers[choice - messages.size()];
    Run(*process, fiber);
  }
  return true;
}

void World::Run(Process& process, std::list<Fiber>::iterator fiber) {
  running_ = &process;
  fiber->Resume();
  running_ = nullptr;
  if (fiber->done()) process.fibers().erase(fiber);
}

void World::Send(SimulatedRank& rank, uint64_t call, const v1::StepRequest& request) {
  network_.push_back({&rank, call, rank.coordinator, request});
}

void World::Deliver(const Message& message) {
  if (message.to == nullptr) {
    if (!message.rank->alive()) return;
    Log(message.rank->name(), " gets ", OneofName(message.reply), " for call ", message.call);
    message.rank->Receive(message.call, message.reply);
  } else if (message.to->alive()) {
    Log(message.to->name(), " gets ", OneofName(message.request), " for attempt ",
        message.request.caller().attempt().number(), " from ", message.rank->name(), " in call ",
        message.call);
    message.to->coordinator().Step(
        message.request, [this, rank = message.rank, call = message.call](const auto& reply) {
          network_.push_back({rank, call, nullptr, {}, reply});
        });
  }
}

void World::Tick() {
  Log("time passes");
  for (SimulatedRank& rank : ranks_) {
    if (rank.running()) rank.Heartbeat();
  }
  for (SimulatedCoordinator& coordinator : coordinators_) {
    if (coordinator.running()) coordinator.Tick(kSimulatedLease / 4);
  }
}

void World::Settle() {
  const auto is_at_work = [](const SimulatedRank& rank) {
    return !rank.finished() && !rank.frozen && !rank.coordinator->frozen;
  };
  while (true) {
    if (Step()) continue;
    if (std::none_of(ranks_.begin(), ranks_.end(), is_at_work)) return;
    Tick();
  }
}

void World::Recover() {
  Log("the faults end");
  hook_ = nullptr;
  Thaw();
  Settle();
  // Let time pass until the attempts of the ranks that have died are over too.
  for (SimulatedCoordinator& coordinator : coordinators_) {
    while (coordinator.alive() && coordinator.coordinator().busy()) {
      Tick();
      Settle();
    }
  }
  medium_->DeliverDelayedRequests();
  ledger_.CheckSurvivors(store());
  // A save into a folder also cleans that folder up. So half of the time those saves are skipped,
  // and the clean-up is left to gc.
  std::vector<Order> orders;
  for (const int step : dice_.OneIn(2) ? ledger_.steps() : std::vector<int>()) {
    const Order again{Order::kSave, step};
    if (!store().IsPinned(again.path())) orders.push_back(again);
  }
  orders.insert(orders.end(), {{Order::kSave, kLastStep}, {Order::kLoad, kLastStep}});
  std::map<absl::StatusCode, int> expected = ledger_.results();
  expected[absl::StatusCode::kOk] += 2 * static_cast<int>(orders.size());
  Launch("job", 2, orders);
  Settle();
  if (ledger_.results() != expected) throw std::runtime_error("saving has not resumed");
  current().CollectGarbage();
  Settle();
  ledger_.CheckSurvivors(store());
  ledger_.CheckNoStrays();
}

void World::Restart(Records records) {
  Log(current().name(), " is killed");
  current().Kill();
  Start(records);
  for (SimulatedRank& rank : ranks_) {
    if (!rank.finished() && !rank.coordinator->alive()) rank.MoveTo(current());
  }
}

void World::Replace(bool ranks_move) {
  SimulatedCoordinator& old = current();
  Log(old.name(), " freezes");
  old.frozen = true;
  Start(Records::kLost);
  for (SimulatedRank& rank : ranks_) {
    if (ranks_move && !rank.finished() && rank.coordinator == &old) rank.MoveTo(current());
  }
}

void World::DeleteFolder(int step) {
  const std::string folder = Order{Order::kSave, step}.path();
  Log("a person deletes ", folder);
  ledger_.Deleted(step);
  BlobStore& blobs = store().blobs();
  blobs.RemoveFileDurably(JoinPath(folder, kManifestName)).IgnoreError();
  std::vector<std::string> paths = medium_->Walk(folder);
  paths.push_back(folder);
  absl::c_sort(paths, std::greater());
  for (const std::string& path : paths) {
    if (!blobs.RemoveFile(path).ok()) blobs.RemoveFolder(path).IgnoreError();
  }
}

void World::Thaw() {
  Log("all thaw");
  for (Process* process : Processes()) process->frozen = false;
}

void World::LoseMessage() {
  if (network_.empty()) return;
  const auto lost = std::next(network_.begin(), dice_.Roll(0, std::ssize(network_) - 1));
  SimulatedRank& rank = *lost->rank;
  network_.erase(lost);
  if (rank.alive()) rank.Retry();
}

void World::LosePower(Records records, const SimulatedBackEnd::Luck& luck) {
  Log("the power fails");
  for (Process* process : Processes()) process->Kill();
  network_.clear();
  medium_->LosePower(luck);
  ledger_.CheckSurvivors(store());
  Start(records);
}

absl::Status World::Before(Process& process, Op op, const std::string& path) {
  if (running_ == nullptr) return absl::OkStatus();
  if (dice_.OneIn(stride_)) Fiber::Yield();
  absl::Status status = hook_ ? hook_(process, op, path) : absl::OkStatus();
  if (!status.ok()) Log(process.name(), " fails on ", path);
  return status;
}

void World::Soon(std::function<void()> fault) {
  soon_ = std::move(fault);
  Fiber::Yield();
}

void World::OnChange(const SimulatedBackEnd::Change& change) {
  Log(running_ != nullptr ? running_->name() : "a delayed request", " ", change.text);
  const auto* coordinator = dynamic_cast<SimulatedCoordinator*>(running_);
  ledger_.Changed(change, coordinator != nullptr ? coordinator->records()->number : -1);
  if (checks_power_) CheckPowerLosses();
}

void World::CheckPowerLosses() {
  const size_t changes = medium_->unsynced_changes();
  const size_t subsets = size_t{1} << std::min(changes, kChangesEnumerated);
  for (size_t subset = 0; subset < subsets; ++subset) {
    // Enumerate the newest changes, because the previous check did not cover them.
    const std::unique_ptr<BackEnd> after = medium_->AfterPowerLoss([&](size_t index) {
      const size_t age = changes - 1 - index;
      return age < kChangesEnumerated ? (subset >> age & 1) != 0 : dice_.OneIn(2);
    });
    ledger_.CheckSurvivors(after->Connect(BackEnd::Access::kAnywhere, nullptr)->For(kSimulatedRun));
    ++power_losses_checked_;
  }
}

}  // namespace shardkeep

// The linker substitutes this function for the source of Shardkeep's random ids. The ids must
// follow from the seed, because their order shows in listings.
extern "C" int __wrap_getentropy(void* out, size_t size) {
  shardkeep::entropy.Bytes(size).copy(static_cast<char*>(out), size);
  return 0;
}
