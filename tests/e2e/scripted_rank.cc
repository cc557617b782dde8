// A rank that does what each line of its standard input says, and answers each with one line.
//   save PATH     saves, with the step's last digit as the metric "digit"
//   freeze PATH   the same, but stops itself with SIGSTOP in the middle of its writes
//   load PATH     loads, and checks the contents
//   step N        should_save
#include <csignal>
#include <iostream>

#include "client/rank.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/format/names.h"
#include "tests/support/arrays.h"
#include "tests/support/faulty_storage.h"
#include "tests/support/matchers.h"

namespace shardkeep {
namespace {

constexpr int64_t kElements = 1 << 20;

State Part(const ClientOptions& options, float number) {
  return Mapping{{"w", Floats(options.world_size * kElements, options.rank * kElements,
                              std::vector<float>(kElements, number))}};
}

absl::StatusOr<std::string> Obey(Rank& rank, FaultyStorage& storage, const std::string& verb,
                                 const std::string& path) {
  const int64_t step = StepInName(path).value_or(0);
  if (verb == "step") {
    SK_ASSIGN_OR_RETURN(const bool due, rank.ShouldSave(step));
    return due ? "save" : "go on";
  }
  const State state = Part(rank.options(), static_cast<float>(step));
  if (verb == "load") {
    State target = Part(rank.options(), -1);
    SK_RETURN_IF_ERROR(rank.Load(path, target, {}).status());
    return FloatsOf(target["w"]) == FloatsOf(*state.Find("w")) ? "loaded" : "wrong";
  }
  std::atomic<int> writes = 0;
  storage.SetHook([&](Op op, const std::string& /*file*/) {
    if (verb == "freeze" && op == Op::kWrite && ++writes == 3) raise(SIGSTOP);
    return absl::OkStatus();
  });
  const auto saved =
      rank.Save(path, state, {.metrics = {{"digit", static_cast<double>(step % 10)}}});
  storage.SetHook(nullptr);
  SK_RETURN_IF_ERROR(saved.status());
  return "saved";
}

}  // namespace
}  // namespace shardkeep

int main() {  // NOLINT(bugprone-exception-escape)
  shardkeep::ClientOptions options = shardkeep::Must(shardkeep::ClientOptions::FromEnvironment());
  options.io = {.threads = 1, .buffer_bytes = 1 << 20};
  shardkeep::FaultyStorage storage;
  const auto rank = shardkeep::Must(shardkeep::Rank::Create(options, storage));
  for (std::string verb, path; std::cin >> verb >> std::ws && std::getline(std::cin, path);) {
    const absl::StatusOr<std::string> answer = shardkeep::Obey(*rank, storage, verb, path);
    std::cout << shardkeep::Printable(answer.value_or(answer.status().ToString())) << std::endl;
  }
}
