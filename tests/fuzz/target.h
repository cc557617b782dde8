// What libFuzzer is aimed at. A target aborts, or trips a sanitizer, if it finds a fault.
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
  // Null unless inputs are encodings of this message.
  const google::protobuf::Message* prototype = nullptr;
};

FuzzTarget ManifestTarget();
FuzzTarget SafetensorsTarget();
FuzzTarget PlanIntakeTarget();

// Holds the first format's fixture at kFuzzedCheckpoint.
MemoryFileSystem DiskWithFixture();
inline const std::string kFuzzedCheckpoint = "/run/step-7";

// Makes the folders above it, and replaces a file that is there.
void Store(MemoryFileSystem& disk, const std::string& path, const std::string& bytes);

}  // namespace shardkeep

#endif  // SHARDKEEP_TESTS_FUZZ_TARGET_H_
