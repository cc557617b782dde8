// The demo's weights: a safetensors file, read without Shardkeep so that it can judge Shardkeep.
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
  // In a mapping of the file, which lasts until the program ends.
  char* data;
};

// Throws std::runtime_error if `path` is not a safetensors file.
std::vector<SourceTensor> MapSource(const std::string& path);

// True if `dense` holds exactly the bytes of `box` of the source, in row-major order.
bool Matches(const SourceTensor& source, const shardkeep::Box& box, const void* dense);

}  // namespace demo

#endif  // SHARDKEEP_CLIENT_EXAMPLES_DEMO_SOURCE_H_
