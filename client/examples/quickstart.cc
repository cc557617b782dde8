// Each rank saves its rows of a matrix, then loads its columns. It needs no set-up, because rank 0
// starts a coordinator unless SHARDKEEP_ADDRESS names one. Run it alone:
//   quickstart /ckpt/step-100
// or as two ranks on this host:
//   torchrun --standalone --nproc-per-node 2 --no-python quickstart /ckpt/step-100
#include <iostream>

#include "shardkeep/shardkeep.h"

namespace sk = shardkeep;

namespace {

template <typename T>
T OrExit(absl::StatusOr<T> result) {
  if (result.ok()) return *std::move(result);
  std::cerr << result.status().message() << "\n";
  std::exit(1);
}

}  // namespace

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  const std::string path = argc > 1 ? argv[1] : "step-100";
  const sk::ClientOptions options = OrExit(sk::ClientOptions::FromEnvironment());
  sk::Client client = OrExit(sk::Client::Connect(options));
  const sk::Dims shape = {4, 6};
  const auto cut = [&](int dimension) {
    return OrExit(
        sk::CutForMesh(shape, {options.world_size}, {sk::Placement::Cut(dimension)}, options.rank));
  };

  const sk::Box rows = cut(0);
  std::vector<float> held(sk::Volume(rows.sizes), static_cast<float>(options.rank));
  sk::State state;
  state["model"]["weight"] = sk::Tensor::View(sk::DType::kFloat32, shape, rows, held.data());
  state["step"] = 100;
  OrExit(client.Save(path, state));

  const sk::Box columns = cut(1);
  std::vector<float> wanted(sk::Volume(columns.sizes));
  sk::State target;
  target["model"]["weight"] = sk::Tensor::View(sk::DType::kFloat32, shape, columns, wanted.data());
  target["step"] = sk::None();
  OrExit(client.Load(path, target));

  std::cout << "step " << target["step"].as<int64_t>() << ", " << sk::ToString(columns) << ":";
  for (float number : wanted) std::cout << " " << number;
  std::cout << "\n";
}
