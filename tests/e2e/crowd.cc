// Simulates a large job in the middle of a save that never ends.
//
//   crowd PATH RANKS SILENT SLOW
//
// The ranks make real plans and then only send heartbeats. The rank SILENT sends none, and the rank
// SLOW reports a tenth of the others' progress.
#include <iostream>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "client/protocol/exchange.h"
#include "client/protocol/link.h"
#include "client/protocol/task.h"
#include "tests/bench/swarm.h"
#include "tests/support/matchers.h"

namespace shardkeep {
namespace {

constexpr int64_t kRankBytes = 300'000'000;

void Run(const std::string& path, int ranks, int silent, int slow) {
  ClientOptions options = Must(ClientOptions::FromEnvironment());
  options.world_size = ranks;
  options.lease = absl::Minutes(10);
  Must(CompleteOptions(options));
  v1::Task task = MakeTask(options, SaveOptions());
  task.set_path(path);
  std::vector<Exchange> exchanges;
  char never_read = 0;
  for (options.rank = 0; options.rank < ranks; ++options.rank) {
    const Box box{{options.rank * kRankBytes}, {kRankBytes}};
    const State state =
        Mapping{{"w", Tensor::View(DType::kUInt8, {ranks * kRankBytes}, box, &never_read)}};
    exchanges
        .emplace_back(MakeCaller(options, 1, 1), task,
                      absl::StrFormat("node-%04d", options.rank / 8), nullptr)
        .Offer(EncodePlan(Must(FlattenForSave(state))));
  }
  Swarm(options.address, 8)
      .Run({0, ranks, [&](int r) -> const v1::StepRequest& { return exchanges[r].request(); },
            [&](int r, v1::StepReply reply) {
              return exchanges[r].OnReply(std::move(reply)) == Exchange::Next::kSend;
            }});
  std::cout << "planned" << std::endl;

  const std::unique_ptr<Link> link = Must(ConnectLink(options.address, options, Interruption()));
  for (const absl::Time start = absl::Now();; absl::SleepFor(absl::Seconds(2))) {
    for (int r = 0; r < ranks; ++r) {
      const double pace = r == slow ? 0.001 : 0.01 + 0.001 * (r / 8 * 2654435761U % 97 % 7);
      const double part = std::min(pace * absl::ToDoubleSeconds(absl::Now() - start), 0.9);
      v1::HeartbeatRequest beat;
      *beat.mutable_caller() = exchanges[r].request().caller();
      beat.set_phase(v1::PHASE_WRITING);
      beat.set_done_bytes(static_cast<uint64_t>(part * kRankBytes));
      beat.set_total_bytes(kRankBytes);
      if (r != silent) Must(link->Heartbeat(beat, [] { return false; }));
    }
  }
}

}  // namespace
}  // namespace shardkeep

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  if (argc != 5) return 2;
  shardkeep::Run(argv[1], std::stoi(argv[2]), std::stoi(argv[3]), std::stoi(argv[4]));
}
