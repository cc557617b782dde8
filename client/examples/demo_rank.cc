// One rank of scripts/demo.
//   demo_rank make FILE               writes a small model
//   demo_rank save FILE CHECKPOINT    saves its rows, as one of 2 shards x N replicas
//   demo_rank load FILE CHECKPOINT    loads its columns, and compares them with FILE
#include <iostream>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "demo_source.h"

namespace demo {
namespace {

using shardkeep::Placement;

template <typename T>
T OrThrow(absl::StatusOr<T> result) {
  if (!result.ok()) throw std::runtime_error(std::string(result.status().message()));
  return *std::move(result);
}

// A tensor with no dimensions cannot be cut, so it is replicated on every rank.
Placement CutIfPossible(const SourceTensor& tensor, int dimension) {
  return tensor.shape.empty() ? Placement::Replicate() : Placement::Cut(dimension);
}

double Megabytes(uint64_t bytes) { return static_cast<double>(bytes) / 1e6; }
double SecondsSince(absl::Time start) { return absl::ToDoubleSeconds(absl::Now() - start); }

void SaveRows(const shardkeep::ClientOptions& options, const std::vector<SourceTensor>& source,
              const std::string& path) {
  shardkeep::State state;
  uint64_t held = 0;
  for (const SourceTensor& tensor : source) {
    const shardkeep::Box box = OrThrow(
        shardkeep::CutForMesh(tensor.shape, {options.world_size / 2, 2},
                              {Placement::Replicate(), CutIfPossible(tensor, 0)}, options.rank));
    const int64_t element_bytes = ElementBytes(tensor.dtype);
    const int64_t count = shardkeep::Volume(box.sizes);
    const int64_t skipped =
        box.sizes.empty() || count == 0 ? 0 : box.offsets[0] * (count / box.sizes[0]);
    state["model"][tensor.name] = shardkeep::Tensor::View(tensor.dtype, tensor.shape, box,
                                                          tensor.data + skipped * element_bytes);
    held += count * element_bytes;
  }
  shardkeep::Client client = OrThrow(shardkeep::Client::Connect(options));
  const absl::Time start = absl::Now();
  const shardkeep::SaveResult result = OrThrow(client.Save(path, state));
  std::cout << absl::StrFormat(
      "  rank %d holds %.1f MB and wrote %.1f MB; committed after %.2f s\n", options.rank,
      Megabytes(held), Megabytes(result.bytes_written), SecondsSince(start));
  if (options.rank > 0 || result.checkpoint.reused_bytes == 0) return;
  std::cout << absl::StrFormat("  %.1f MB of %.1f MB had not changed, and were not written\n",
                               Megabytes(result.checkpoint.reused_bytes),
                               Megabytes(result.total_bytes));
}

void LoadColumns(const shardkeep::ClientOptions& options, const std::vector<SourceTensor>& source,
                 const std::string& path) {
  shardkeep::State target;
  for (const SourceTensor& tensor : source) {
    const shardkeep::Box box = OrThrow(shardkeep::CutForMesh(
        tensor.shape, {options.world_size}, {CutIfPossible(tensor, -1)}, options.rank));
    target["model"][tensor.name] =
        OrThrow(shardkeep::Tensor::Allocate(tensor.dtype, tensor.shape, box));
  }
  shardkeep::Client client = OrThrow(shardkeep::Client::Connect(options));
  const absl::Time start = absl::Now();
  OrThrow(client.Load(path, target));
  const double seconds = SecondsSince(start);

  uint64_t compared = 0;
  for (const SourceTensor& tensor : source) {
    const shardkeep::Shard& shard = target["model"][tensor.name].as<shardkeep::Tensor>().shards[0];
    if (!Matches(tensor, shard.box, shard.data)) throw std::runtime_error(tensor.name + " differs");
    compared += shardkeep::Volume(shard.box.sizes) * ElementBytes(tensor.dtype);
  }
  std::cout << absl::StrFormat("  rank %d loaded %.1f MB in %.2f s; every byte equals the source\n",
                               options.rank, Megabytes(compared), seconds);
}

void Run(const std::vector<std::string>& words) {
  if (words.size() == 2 && words[0] == "make") return WriteSmallModel(words[1]);
  if (words.size() != 3 || (words[0] != "save" && words[0] != "load")) {
    throw std::runtime_error("run it through scripts/demo");
  }
  const shardkeep::ClientOptions options = OrThrow(shardkeep::ClientOptions::FromEnvironment());
  (words[0] == "save" ? SaveRows : LoadColumns)(options, MapSource(words[1]), words[2]);
}

}  // namespace
}  // namespace demo

int main(int argc, char** argv) {
  try {
    demo::Run({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::cerr << "demo_rank: " << error.what() << "\n";
    return 1;
  }
}
