// Simulated ranks that make the same calls as Python ranks, using the client's own code, but move
// no tensor data. The program reads one order from each line of standard input, and answers it with
// a line of JSON:
//
//   floor ADDRESS          Connects and makes two rounds of empty calls, and then two more.
//   launch ADDRESS [ID]    Begins a job. If a launch id is given, another process is rank 0.
//   save PATH, load PATH   Makes the job's next call.
#include <CLI/CLI.hpp>
#include <malloc.h>
#include <nlohmann/json.hpp>

#include <fstream>
#include <iostream>

#include "absl/strings/str_split.h"
#include "absl/synchronization/mutex.h"
#include "client/protocol/exchange.h"
#include "client/protocol/task.h"
#include "common/base/random_id.h"
#include "common/base/status.h"
#include "common/format/checksum.h"
#include "common/format/names.h"
#include "common/format/packed.h"
#include "common/store/posix/file_system.h"
#include "tests/bench/simulated_state.h"
#include "tests/bench/swarm.h"

namespace shardkeep {
namespace {

using Json = nlohmann::ordered_json;
using Next = Exchange::Next;

class SimulatedJob {
 public:
  SimulatedJob(SimulatedStates& states, const std::string& address, int connections,
               const std::string& launch)
      : states_(states),
        swarm_(address, connections),
        first_rank_(launch.empty() ? 0 : 1),
        options_{.world_size = states.ranks(), .launch = launch.empty() ? RandomId() : launch},
        caches_(states.ranks()),
        exchanges_(states.ranks()),
        reports_(states.ranks()) {
    // No heartbeat is sent while the measurement is paused, so the lease is made long. The interval
    // between heartbeats does not change.
    options_.lease = options_.timeout;
    SK_CHECK(CompleteOptions(options_).ok());
  }

  // The measurement pauses between the two rounds of calls, where real ranks would write their
  // files.
  Json Save(const std::string& path) {
    v1::Task task = MakeTask(options_, SaveOptions());
    task.set_path(path);
    ++attempts_;
    for (int rank = first_rank_; rank < states_.ranks(); ++rank) {
      Begin(rank, task, attempts_).Offer(states_.plan(rank));
    }
    const Swarm::Cost plan = Talk([](int, Next next) { return next != Next::kCarryOut; });
    const std::string shards = path + "/" + ShardsFolderName(exchanges_.back()->plan_id());
    std::vector<uint64_t> written;
    for (int rank = first_rank_; rank < states_.ranks(); ++rank) {
      written.push_back(PretendToWrite(rank, shards));
    }
    // Real ranks have synced their files by now.
    LocalFileSystem().SyncFolder(shards).IgnoreError();
    const Swarm::Cost report = Talk([](int, Next next) { return next != Next::kDone; });
    Json figures = Figures({plan, report});
    figures["busiest_bytes"] = *std::max_element(written.begin(), written.end());
    figures["mean_bytes"] =
        std::accumulate(written.begin(), written.end(), uint64_t{0}) / written.size();
    return figures;
  }

  // Makes the calls that Rank::Load makes for Python: the tree, the plan, the report, and then the
  // acceptance.
  Json Load(const std::string& path) {
    v1::Task task =
        MakeTask(options_, LoadOptions{.accept = [](State&) { return absl::OkStatus(); }});
    task.set_path(path);
    const uint64_t loading = ++attempts_;
    const uint64_t accepting = ++attempts_;
    v1::StepRequest::Open wanted;
    wanted.set_in_parts(true);
    for (int rank = first_rank_; rank < states_.ranks(); ++rank)
      Begin(rank, task, loading).Open(wanted);
    const std::string empty = NoContribution();
    const auto nothing = std::make_shared<EncodedPlan>(EncodedPlan{empty, Fingerprint(empty)});
    std::string version;
    return Figures({Talk([&](int rank, Next next) {
      Exchange& exchange = *exchanges_[rank];
      if (next == Next::kBuildTarget) {
        if (v1::Manifest head; version.empty() && Unpack(exchange.opened().tree(), head).ok()) {
          version = head.commit().id();
        }
        exchange.Offer(states_.load_plan(rank), version);
      } else if (next == Next::kCarryOut) {
        exchange.Report({});
      } else if (next == Next::kDone) {
        if (!exchange.request().task().has_load()) return false;
        Begin(rank, MakeTask(options_, AcceptanceTask()), accepting).Offer(nothing);
      }
      return true;
    })});
  }

 private:
  static std::string NoContribution() {
    v1::LocalPlan plan;
    plan.mutable_contribution();
    return plan.SerializeAsString();
  }

  Json Figures(const std::vector<Swarm::Cost>& costs) const {
    const double ranks = states_.ranks() - first_rank_;
    double seconds = 0, bytes = 0, steps = 0, heartbeats = 0;
    for (const Swarm::Cost& cost : costs) {
      seconds += cost.seconds;
      bytes += static_cast<double>(cost.bytes) / ranks;
      steps += static_cast<double>(cost.steps) / ranks;
      heartbeats += static_cast<double>(cost.heartbeats) / ranks;
    }
    return {
        {"seconds", seconds}, {"wire_bytes", bytes}, {"steps", steps}, {"heartbeats", heartbeats}};
  }

  Exchange& Begin(int rank, const v1::Task& task, uint64_t attempt) {
    options_.rank = rank;
    return exchanges_[rank].emplace(MakeCaller(options_, attempt, 1), task,
                                    absl::StrCat("node-", rank / 8),
                                    task.has_save() ? &caches_[rank] : nullptr);
  }

  // `go_on` is given what the rank is to do next, and returns true if it has a request to send.
  Swarm::Cost Talk(const std::function<bool(int, Next)>& go_on) {
    Swarm::Script script{first_rank_, states_.ranks()};
    script.request_of = [&](int rank) -> const v1::StepRequest& {
      return reports_[rank] ? *reports_[rank] : exchanges_[rank]->request();
    };
    script.on_reply = [&](int rank, v1::StepReply reply) {
      if (reply.has_compare()) throw std::runtime_error("the simulated replicas differ");
      Exchange& exchange = *exchanges_[rank];
      const Next next = exchange.OnReply(std::move(reply));
      if (next == Next::kDone) {
        if (!exchange.result().ok())
          throw std::runtime_error(exchange.result().status().ToString());
        reports_[rank].reset();
      }
      return go_on(rank, next);
    };
    if (!std::exchange(connected_, true))
      script.delay = [&] { return ConnectDelay(states_.ranks()); };
    script.heartbeat_interval = HeartbeatInterval(options_);
    return swarm_.Run(script);
  }

  // Creates the rank's files and report, and returns the number of tensor bytes that the files
  // would hold.
  uint64_t PretendToWrite(int rank, const std::string& shards) {
    v1::SavePlan plan;
    plan.ParseFromString(exchanges_[rank]->finished_plan());
    const std::vector<v1::ShardFile> files = states_.FilesOf(rank, plan);
    uint64_t bytes = 0;
    for (const v1::ShardFile& file : files) {
      // The coordinator commits only files that it can see, so an empty one stands in.
      const std::ofstream empty(absl::StrCat(shards, "/", ShardFileName(rank, file.index())));
      bytes += file.tensor_bytes();
    }
    exchanges_[rank]->Report(files, {}, 0, v1::NonFiniteReport());
    *reports_[rank].emplace(exchanges_[rank]->request()).mutable_report()->mutable_replicas() =
        states_.ReplicasOf(rank, plan);
    return bytes;
  }

  SimulatedStates& states_;
  Swarm swarm_;
  const int first_rank_;
  ClientOptions options_;
  bool connected_ = false;
  uint64_t attempts_ = 0;
  std::vector<PlanCache> caches_;
  std::vector<std::optional<Exchange>> exchanges_;
  // Each rank's report of a save, with the sums of its replicas. It is sent in place of the
  // exchange's request.
  std::vector<std::optional<v1::StepRequest>> reports_;
};

Json MeasureFloor(const std::string& address, int connections, int ranks) {
  Swarm swarm(address, connections);
  const v1::StepRequest empty;
  const auto two_rounds = [&] {
    std::vector<bool> called(ranks);
    const auto request_of = [&](int) -> const v1::StepRequest& { return empty; };
    const auto again = [&](int rank, const v1::StepReply&) {
      called[rank].flip();
      return static_cast<bool>(called[rank]);
    };
    return swarm.Run({0, ranks, request_of, again}).seconds;
  };
  const double cold = two_rounds();
  return {{"seconds", cold}, {"connected_seconds", two_rounds()}};
}

void TakeOrders(SimulatedStates& states, int connections) {
  std::optional<SimulatedJob> job;
  for (std::string line; std::getline(std::cin, line);) {
    const std::pair<std::string, std::string> order = absl::StrSplit(line, absl::MaxSplits(' ', 1));
    Json answer = Json::object();
    if (order.first == "floor") {
      answer = MeasureFloor(order.second, connections, states.ranks());
    } else if (order.first == "launch") {
      const std::pair<std::string, std::string> words = absl::StrSplit(order.second, ' ');
      job.emplace(states, words.first, connections, words.second);
    } else {
      answer =
          order.first == "save" ? job.value().Save(order.second) : job.value().Load(order.second);
    }
    std::cout << answer << std::endl;
  }
}

}  // namespace
}  // namespace shardkeep

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  using namespace shardkeep;       // NOLINT(google-build-using-namespace)
  std::string workload_path;
  Workload workload;
  int shards = 1, replicas = 1, connections = 1;
  CLI::App app("Run it through scripts/bench.");
  app.add_option("--workload", workload_path)->required();
  app.add_option("--shards", shards);
  app.add_option("--replicas", replicas);
  app.add_option("--connections", connections);
  app.add_option("--uneven", workload.uneven);
  CLI11_PARSE(app, argc, argv);
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  // Keep freed memory. This one process holds the calls of all ranks, and would otherwise fault
  // their memory in again in each round.
  mallopt(M_TRIM_THRESHOLD, INT_MAX);

  const Json shapes = Json::parse(std::ifstream(workload_path));
  for (const auto& [name, sizes] : shapes.items()) {
    workload.shapes.emplace_back(name, Dims(sizes.begin(), sizes.end()));
  }
  SimulatedStates states(std::move(workload), shards, shards * replicas);
  TakeOrders(states, connections);
}
