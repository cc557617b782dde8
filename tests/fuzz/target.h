// The targets of the fuzzer. A target aborts, or trips a sanitizer, if it finds a bug.
#ifndef SHARDKEEP_TESTS_FUZZ_TARGET_H_
#define SHARDKEEP_TESTS_FUZZ_TARGET_H_

#include <google/protobuf/message.h>

#include <string>
#include <vector>

#include "tests/support/memory_file_system.h"

namespace shardkeep {

struct FuzzTarget {
  void (*run)(const std::string& input);
  std::vector<std::string> seeds;
  // The type of message that the inputs encode, or null if they are not protobuf messages.
  const google::protobuf::Message* prototype = nullptr;
};

FuzzTarget ManifestTarget();
FuzzTarget SafetensorsTarget();
FuzzTarget PlanIntakeTarget();

// Returns a file system that holds the fixture of the first format version at kFuzzedCheckpoint.
MemoryFileSystem DiskWithFixture();
inline const std::string kFuzzedCheckpoint = "/run/step-7";

// Writes a file. It creates the folders above `path`, and replaces a file that is already there.
void Store(MemoryFileSystem& disk, const std::string& path, const std::string& bytes);

}  // namespace shardkeep

#endif  // SHARDKEEP_TESTS_FUZZ_TARGET_H_
