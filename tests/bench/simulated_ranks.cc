// Ranks that speak the real protocol with the client's own code, and move no tensor data.
// Prints a line of JSON for the saves and one for the load, and after each waits for a line.
#include <CLI/CLI.hpp>
#include <malloc.h>
#include <nlohmann/json.hpp>

#include <cmath>
#include <deque>
#include <fstream>
#include <iostream>

#include "absl/synchronization/mutex.h"
#include "client/protocol/exchange.h"
#include "client/protocol/task.h"
#include "common/base/random_id.h"
#include "common/format/boxes.h"
#include "common/format/checksum.h"
#include "common/format/names.h"
#include "common/plan/binding.h"
#include "common/storage/storage.h"
#include "shardkeep/mesh.h"
#include "tests/bench/swarm.h"

namespace shardkeep {
namespace {

using Json = nlohmann::ordered_json;
using Plans = std::vector<std::shared_ptr<const EncodedPlan>>;
using Next = Exchange::Next;

using Cutter = Box (*)(const Dims& shape, int shards, int rank);

Box RowsOf(const Dims& shape, int shards, int rank) {
  return CutForMesh(shape, {shards}, {Placement::Cut(0)}, rank % shards).value();
}

// Bands of rows, each cut into columns at places of its own, and differently for each shape.
Box PatchOf(const Dims& shape, int shards, int rank) {
  const auto piece = [&](int64_t extent, int64_t index, int64_t count, int64_t seed) {
    const auto edge = [&](int64_t i) -> int64_t {
      const uint64_t noise = Hash64(absl::StrCat(shape[0], " ", seed, " ", i));
      return i * extent / count + (i % count == 0 ? 0 : noise % (extent / count));
    };
    return std::pair(edge(index), edge(index + 1) - edge(index));
  };
  const auto bands = static_cast<int>(std::sqrt(shards));
  const int band = rank % shards % bands;
  const auto [top, height] = piece(shape[0], band, bands, -1);
  const auto [left, width] =
      piece(shape[1], rank % shards / bands, (shards - band + bands - 1) / bands, band);
  return {{top, left}, {height, width}};
}

FlatState FlattenRank(const Json& workload, Cutter cut, int shards, int rank) {
  static char unread = 0;
  State state;
  for (const auto& [name, sizes] : workload.items()) {
    const Dims shape(sizes.begin(), sizes.end());
    state[name] = Tensor::View(DType::kFloat32, shape, cut(shape, shards, rank), &unread);
  }
  return FlattenForSave(state).value();
}

// Flattening every rank's state here would take minutes and gigabytes, for equal tables.
Plans MakePlans(const Json& workload, Cutter cut, int shards, int ranks) {
  FlatState flat = FlattenRank(workload, cut, shards, 0);
  const auto tables = EncodePlan(flat)->tables;
  Plans plans;
  for (int rank = 0; rank < ranks; ++rank) {
    for (FlatState::Part& part : flat.parts) {
      for (int slot = 0; slot < part.table.slots_size(); ++slot) {
        const Box box = cut(ToDims(part.table.slots(slot).shape()), shards, rank);
        part.boxes[slot].assign(Volume(box.sizes) > 0 ? 1 : 0, box);
      }
    }
    plans.push_back(EncodePlan(flat, tables));
  }
  if (plans.back()->bytes != EncodePlan(FlattenRank(workload, cut, shards, ranks - 1))->bytes) {
    throw std::runtime_error("the simulated plans are not the client's");
  }
  return plans;
}

class SimulatedJob {
 public:
  SimulatedJob(Swarm& swarm, Plans plans)
      : swarm_(swarm), plans_(std::move(plans)), memories_(plans_.size()) {}

  // The clock stops between the two rounds, where real ranks would write or read.
  Json Run(const std::string& path, bool save) {
    ClientOptions options{
        .world_size = static_cast<int>(plans_.size()), .launch = launch_, .job = launch_};
    options.lease = options.timeout;  // These ranks send no heartbeats.
    v1::Task task = save ? MakeTask(options, SaveOptions()) : MakeTask(options, LoadOptions());
    task.set_path(path);
    ++attempts_;
    exchanges_.clear();
    for (; options.rank < options.world_size; ++options.rank) {
      exchanges_
          .emplace_back(MakeCaller(options, attempts_, 1), task,
                        absl::StrCat("node-", options.rank / 8),
                        save ? &memories_[options.rank] : nullptr)
          .Offer(plans_[options.rank]);
    }
    const Swarm::Cost plan = TalkUntil(Next::kCarryOut);
    std::vector<uint64_t> written(plans_.size());
    for (size_t rank = 0; rank < plans_.size(); ++rank) {
      std::vector<v1::ShardFile> files;
      for (const uint64_t bytes : save ? BytesByFile(rank) : std::vector<uint64_t>()) {
        files.push_back(PretendToWrite(path, rank, files.size(), bytes));
        written[rank] += bytes;
      }
      exchanges_[rank].Report(files);
    }
    // Real ranks have synced their files by now.
    if (save) LocalStorage().SyncFolder(ShardsPath(path)).IgnoreError();
    const Swarm::Cost report = TalkUntil(Next::kDone);
    return {{"seconds", plan.seconds + report.seconds},
            {"plan_seconds", plan.seconds},
            {"wire_bytes", plan.bytes + report.bytes},
            {"busiest_bytes", *std::max_element(written.begin(), written.end())},
            {"mean_bytes",
             std::accumulate(written.begin(), written.end(), uint64_t{0}) / written.size()}};
  }

 private:
  struct Group {
    Dims shape;
    uint64_t entries = 0;
  };

  Swarm::Cost TalkUntil(Next wanted) {
    return swarm_.Round(
        static_cast<int>(plans_.size()),
        [&](int rank) -> const v1::StepRequest& { return exchanges_[rank].request(); },
        [&](int rank, v1::StepReply reply) {
          const Next next = exchanges_[rank].OnReply(std::move(reply));
          if (next == Next::kDone && !exchanges_[rank].result().ok()) {
            throw std::runtime_error(exchanges_[rank].result().status().ToString());
          }
          return next != wanted;
        });
  }

  std::vector<uint64_t> BytesByFile(size_t rank) {
    v1::SavePlan plan;
    plan.ParseFromString(exchanges_[rank].finished_plan());
    // The workload is one table, whose binding is the same for all ranks.
    if (rank == 0) {
      v1::Table table;
      table.ParseFromString(plans_[0]->tables.at(0)->bytes);
      groups_.clear();
      const std::vector<BoundRow> rows = UnpackBinding(plan.bindings(0), table.rows_size()).value();
      for (int r = 0; r < table.rows_size(); ++r) {
        Group& group = groups_[rows[r].group.value()];
        group.shape = ToDims(table.slots(static_cast<int>(table.rows(r).slot())).shape());
        ++group.entries;
      }
    }
    std::vector<uint64_t> bytes;
    for (const v1::SavePlan::Write& write : plan.writes()) {
      const Group& group = groups_[write.group()];
      const std::vector<Box> boxes = DecodeBoxes(write.boxes(), group.shape).value();
      bytes.resize(std::max(bytes.size(), boxes.size()));
      for (size_t i = 0; i < boxes.size(); ++i)
        bytes[i] += group.entries * Volume(boxes[i].sizes) * sizeof(float);
    }
    return bytes;
  }

  std::string ShardsPath(const std::string& path) const {
    return absl::StrCat(path, "/", ShardsFolderName(exchanges_[0].ticket()));
  }

  // The coordinator commits only files that it can see, so an empty one stands in.
  v1::ShardFile PretendToWrite(const std::string& path, size_t rank, size_t index, uint64_t bytes) {
    const std::ofstream empty(absl::StrCat(ShardsPath(path), "/", ShardFileName(rank, index)));
    v1::ShardFile file;
    file.set_rank(rank);
    file.set_index(index);
    file.set_header_bytes(128 * kIoAlignment);
    file.set_tensor_bytes(bytes);
    file.set_checksum(RandomNumber());
    return file;
  }

  Swarm& swarm_;
  const Plans plans_;
  const std::string launch_ = RandomId();
  std::vector<PlanMemory> memories_;
  uint64_t attempts_ = 0;
  std::deque<Exchange> exchanges_;
  std::map<uint32_t, Group> groups_;
};

double FloorSeconds(const std::string& address, int connections, int ranks) {
  Swarm swarm(address, connections);
  const v1::StepRequest empty;
  const auto round = [&] {
    return swarm
        .Round(
            ranks, [&](int) -> const v1::StepRequest& { return empty; },
            [](int, const v1::StepReply&) { return false; })
        .seconds;
  };
  round();  // Warms up.
  return round() + round();
}

}  // namespace
}  // namespace shardkeep

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  using namespace shardkeep;       // NOLINT(google-build-using-namespace)
  std::string address, floor_address, load_floor_address, workload_path, root;
  int shards = 1, replicas = 1, connections = 1;
  CLI::App app("Run it through scripts/bench.");
  app.add_option("--address", address)->required();
  app.add_option("--floor", floor_address)->required();
  app.add_option("--load-floor", load_floor_address)->required();
  app.add_option("--workload", workload_path)->required();
  app.add_option("--root", root)->required();
  app.add_option("--shards", shards);
  app.add_option("--replicas", replicas);
  app.add_option("--connections", connections);
  bool uneven = false;
  app.add_option("--uneven", uneven);
  CLI11_PARSE(app, argc, argv);
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  // One process has the calls of all ranks, and would fault their memory in again for each round.
  mallopt(M_TRIM_THRESHOLD, INT_MAX);

  const Json workload = Json::parse(std::ifstream(workload_path));
  const Cutter cut = uneven ? PatchOf : RowsOf;
  const int ranks = shards * replicas;
  const int loaders = std::max(ranks * 3 / 4, 1);
  Json saves = {{"floor", {{"seconds", FloorSeconds(floor_address, connections, ranks)}}}};
  Json load = {
      {"load_floor", {{"seconds", FloorSeconds(load_floor_address, connections, loaders)}}}};
  Swarm swarm(address, connections);
  SimulatedJob job(swarm, MakePlans(workload, cut, shards, ranks));
  saves["first"] = job.Run(root + "/step-1", /*save=*/true);
  saves["unchanged"] = job.Run(root + "/step-2", /*save=*/true);
  std::cout << saves << std::endl;
  std::cin.ignore(INT_MAX, '\n');
  load["load"] = SimulatedJob(swarm, MakePlans(workload, cut, loaders, loaders))
                     .Run(root + "/step-2", /*save=*/false);
  std::cout << load << std::endl;
  std::cin.ignore(INT_MAX, '\n');
}
