// The demo's weights. They are in a safetensors file whose bytes are read without Shardkeep, so
// that they can be used to check what Shardkeep loads.
#ifndef SHARDKEEP_CLIENT_EXAMPLES_DEMO_SOURCE_H_
#define SHARDKEEP_CLIENT_EXAMPLES_DEMO_SOURCE_H_

#include <string>
#include <vector>

#include "shardkeep/shardkeep.h"

namespace demo {

// Writes a small Llama-shaped model with random bfloat16 weights.
void WriteSmallModel(const std::string& path);

struct SourceTensor {
  std::string name;
  shardkeep::DType dtype;
  shardkeep::Dims shape;
  // Points into a memory mapping of the file, which lasts until the program ends.
  char* data;
};

// Maps the file `path` into memory and returns its tensors. Throws std::runtime_error if it is not
// a safetensors file.
std::vector<SourceTensor> MapSource(const std::string& path);

// True if `dense` holds exactly the bytes of `box` of the source, in row-major order.
bool Matches(const SourceTensor& source, const shardkeep::Box& box, const void* dense);

}  // namespace demo

#endif  // SHARDKEEP_CLIENT_EXAMPLES_DEMO_SOURCE_H_
