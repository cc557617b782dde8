// The entry points of the fuzzer, which is run as follows:
//
//   SHARDKEEP_FUZZ=manifest|safetensors|plans fuzz [LIBFUZZER_OPTION...] CORPUS_FOLDER|INPUT
#include <google/protobuf/descriptor.h>
#include <google/protobuf/stubs/logging.h>
#include <sys/prctl.h>

#include <filesystem>
#include <iostream>

#include "absl/strings/str_cat.h"
#include "server/base/log.h"
#include "tests/fuzz/target.h"
#include "tests/support/arrays.h"
#include "tests/support/files.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

namespace shardkeep {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

const FuzzTarget* target = nullptr;

// Returns a number that is near the old one, near a power of two, or near zero.
int64_t Nudge(uint64_t old, Dice& dice) {
  const std::array<uint64_t, 4> bases = {old, old, uint64_t{1} << dice.Roll(0, 63), 0};
  return static_cast<int64_t>(bases[dice.Roll(0, 3)] + dice.Roll(-2, 2));
}

std::string Garble(std::string text) {
  const size_t size = text.size();
  text.resize(size + 16);
  text.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(text.data()), size, text.size()));
  return text;
}

// Changes one field, at any depth. Changing raw bytes would rarely leave the enclosing lengths
// valid.
void MutateField(Message& message, Dice& dice) {
  const google::protobuf::Reflection& fields = *message.GetReflection();
  std::vector<const FieldDescriptor*> choices;
  fields.ListFields(message, &choices);
  if (const int count = message.GetDescriptor()->field_count();
      count > 0 && (choices.empty() || dice.OneIn(6))) {
    choices = {message.GetDescriptor()->field(static_cast<int>(dice.Roll(0, count - 1)))};
  }
  if (choices.empty()) return;
  const FieldDescriptor* field = choices[dice.Roll(0, std::ssize(choices) - 1)];
  const bool repeated = field->is_repeated();
  const int size = repeated ? fields.FieldSize(message, field) : 0;
  const int index = size > 0 ? static_cast<int>(dice.Roll(0, size - 1)) : 0;
  if (dice.OneIn(16)) {
    if (size == 0) return fields.ClearField(&message, field);
    fields.SwapElements(&message, field, index, size - 1);
    if (dice.OneIn(2)) fields.RemoveLast(&message, field);
    return;
  }
  const bool adds = repeated && (size == 0 || dice.OneIn(12));
#define SK_MUTATE(TYPE, Type, change)                                                     \
  case FieldDescriptor::CPPTYPE_##TYPE:                                                   \
    if (!repeated)                                                                        \
      return fields.Set##Type(&message, field, change(fields.Get##Type(message, field))); \
    if (adds) return fields.Add##Type(&message, field, change({}));                       \
    return fields.SetRepeated##Type(&message, field, index,                               \
                                    change(fields.GetRepeated##Type(message, field, index)));
  const auto nudge = [&](uint64_t old) { return Nudge(old, dice); };
  switch (field->cpp_type()) {
    SK_MUTATE(INT32, Int32, nudge)
    SK_MUTATE(INT64, Int64, nudge)
    SK_MUTATE(UINT32, UInt32, nudge)
    SK_MUTATE(UINT64, UInt64, nudge)
    SK_MUTATE(BOOL, Bool, nudge)
    SK_MUTATE(ENUM, EnumValue, nudge)
    SK_MUTATE(STRING, String, Garble)
    case FieldDescriptor::CPPTYPE_MESSAGE:
      if (!repeated) return MutateField(*fields.MutableMessage(&message, field), dice);
      if (!adds) return MutateField(*fields.MutableRepeatedMessage(&message, field, index), dice);
      if (Message* added = fields.AddMessage(&message, field); size > 0) {
        added->CopyFrom(fields.GetRepeatedMessage(message, field, index));
      }
      return;
    default:
      return;
  }
}

}  // namespace
}  // namespace shardkeep

extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
  using shardkeep::FuzzTarget;
  const std::map<std::string, FuzzTarget (*)()> targets = {
      {"manifest", shardkeep::ManifestTarget},
      {"safetensors", shardkeep::SafetensorsTarget},
      {"plans", shardkeep::PlanIntakeTarget}};
  const char* name = std::getenv("SHARDKEEP_FUZZ");
  if (name == nullptr || !targets.contains(name)) {
    std::cerr << "set SHARDKEEP_FUZZ to manifest, safetensors or plans\n";
    std::exit(2);
  }
  shardkeep::MuteLog();
  google::protobuf::SetLogHandler(nullptr);
  prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);  // Otherwise each load would clear a huge page.
  shardkeep::target = new FuzzTarget(targets.at(name)());
  const std::string corpus = (*argv)[*argc - 1];
  for (size_t i = 0; i < shardkeep::target->seeds.size() && std::filesystem::is_directory(corpus);
       ++i) {
    shardkeep::WriteFile(absl::StrCat(corpus, "/seed-", i), shardkeep::target->seeds[i]);
  }
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size,
                                          unsigned seed) {
  shardkeep::Dice dice(seed);
  if (shardkeep::target->prototype != nullptr && !dice.OneIn(5)) {
    const std::unique_ptr<shardkeep::Message> message(shardkeep::target->prototype->New());
    if (message->ParseFromArray(data, static_cast<int>(size))) {
      shardkeep::MutateField(*message, dice);
      if (message->SerializeToArray(data, static_cast<int>(max_size)))
        return message->ByteSizeLong();
    }
  }
  return LLVMFuzzerMutate(data, size, max_size);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  shardkeep::target->run({reinterpret_cast<const char*>(data), size});
  return 0;
}
