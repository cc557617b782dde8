// A rank that does what each line of its standard input says, and answers each with one line.
//   save PATH     Saves, with the step's last digit as the metric "digit".
//   freeze PATH   Saves likewise, but stops itself with SIGSTOP in the middle of its writes.
//   async PATH    Saves asynchronously, and waits for the commit.
//   load PATH     Loads, and checks the contents.
//   read PATH     Loads, and answers with the number that fills the state.
//   number N      From now on, fills the state with N and not with the step. Gives no answer.
//   frozen N      From now on, the state also has a tensor full of N, on all ranks. Gives no
//   answer. step N        Answers with the result of ShouldSave(N).
#include <csignal>
#include <iostream>

#include "client/rank.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/format/names.h"
#include "common/store/object/object_store.h"
#include "common/store/s3/s3_objects.h"
#include "tests/support/arrays.h"
#include "tests/support/faulty_file_system.h"
#include "tests/support/matchers.h"

namespace shardkeep {
namespace {

constexpr int64_t kElements = 1 << 20;

std::optional<float> frozen;

State Part(const ClientOptions& options, float number) {
  State state = Mapping{{"w", Floats(options.world_size * kElements, options.rank * kElements,
                                     std::vector<float>(kElements, number))}};
  if (frozen)
    state["frozen"] = Floats(std::vector<float>(kElements, number < 0 ? number : *frozen));
  return state;
}

absl::StatusOr<std::string> Obey(Rank& rank, FaultyFileSystem& storage, const std::string& verb,
                                 const std::string& path, std::optional<int64_t> number) {
  const int64_t step = StepInName(path).value_or(0);
  if (verb == "step") {
    SK_ASSIGN_OR_RETURN(const bool due, rank.ShouldSave(step));
    return due ? "save" : "go on";
  }
  if (verb == "load" || verb == "read") {
    State target = Part(rank.options(), -1);
    SK_RETURN_IF_ERROR(rank.Load(path, target, {}).status());
    const std::vector<float> found = FloatsOf(target["w"]);
    if (std::count(found.begin(), found.end(), found[0]) != kElements) return "wrong";
    if (frozen && FloatsOf(target["frozen"]) != std::vector<float>(kElements, *frozen))
      return "wrong";
    if (verb == "read") return absl::StrCat(static_cast<int64_t>(found[0]));
    return found[0] == static_cast<float>(step) ? "loaded" : "wrong";
  }
  const State state = Part(rank.options(), static_cast<float>(number.value_or(step)));
  std::atomic<int> writes = 0;
  storage.SetHook([&](Op op, const std::string& /*file*/) {
    if (verb == "freeze" && op == Op::kWrite && ++writes == 3) raise(SIGSTOP);
    return absl::OkStatus();
  });
  const SaveOptions options{.metrics = {{"digit", static_cast<double>(step % 10)}}};
  const auto saved = verb == "async" ? rank.AsyncSave(path, state, options).committed.get()
                                     : rank.Save(path, state, options);
  storage.SetHook(nullptr);
  SK_RETURN_IF_ERROR(saved.status());
  return "saved";
}

}  // namespace
}  // namespace shardkeep

int main() {  // NOLINT(bugprone-exception-escape)
  shardkeep::ClientOptions options = shardkeep::Must(shardkeep::ClientOptions::FromEnvironment());
  options.io = {.threads = 1, .buffer_bytes = 1 << 20};
  shardkeep::FaultyFileSystem storage;
  shardkeep::Stores stores(shardkeep::OpenPosixStore(storage),
                           shardkeep::OpenObjectStore(shardkeep::NewS3Objects(), std::nullopt));
  const auto rank = shardkeep::Must(shardkeep::Rank::Create(options, stores));
  std::optional<int64_t> number;
  for (std::string verb, path; std::cin >> verb >> std::ws && std::getline(std::cin, path);) {
    if (verb == "number") {
      number = std::stoll(path);
      continue;
    }
    if (verb == "frozen") {
      shardkeep::frozen = std::stof(path);
      continue;
    }
    const auto answer = shardkeep::Obey(*rank, storage, verb, path, number);
    std::cout << shardkeep::Printable(answer.value_or(answer.status().ToString())) << std::endl;
  }
}
