// One Shardkeep rank of `scripts/bench io`. Usage: io_rank WORKLOAD.json
// Carries out each line of standard input, "ACTION PATH", and prints a line when it is done.
#include <nlohmann/json.hpp>

#include <fstream>
#include <iostream>
#include <random>

#include "shardkeep/shardkeep.h"

namespace sk = shardkeep;

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  if (argc != 2) return 2;
  const sk::ClientOptions options = sk::ClientOptions::FromEnvironment().value();
  sk::Client client = sk::Client::Connect(options).value();
  const auto workload = nlohmann::ordered_json::parse(std::ifstream(argv[1]));
  std::mt19937_64 random(options.rank);
  const auto make = [&](int dimension) {
    sk::State state;
    for (const auto& [name, sizes] : workload.items()) {
      const sk::Dims shape(sizes.begin(), sizes.end());
      const sk::Box box =
          sk::CutForMesh(shape, {options.world_size}, {sk::Placement::Cut(dimension)}, options.rank)
              .value();
      const sk::Tensor tensor = sk::Tensor::Allocate(sk::DType::kFloat32, shape, box).value();
      std::generate_n(static_cast<uint64_t*>(tensor.shards[0].data), sk::Volume(box.sizes) / 2,
                      std::ref(random));
      state[name] = tensor;
    }
    return state;
  };
  sk::State rows = make(0);
  sk::State columns = make(-1);
  std::cout << "ready" << std::endl;
  for (std::string action, path; std::cin >> action >> std::ws && std::getline(std::cin, path);) {
    if (action == "save") {
      client.Save(path, rows).value();
    } else {
      client.Load(path, action == "load" ? rows : columns).value();
    }
    std::cout << "done" << std::endl;
  }
}
