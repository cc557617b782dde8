#include "demo_source.h"

#include <fcntl.h>
#include <nlohmann/json.hpp>
#include <sys/mman.h>
#include <unistd.h>

#include <bit>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <random>

namespace demo {

namespace sk = shardkeep;

void WriteSmallModel(const std::string& path) {
  constexpr int64_t kWidth = 512;
  constexpr int64_t kHidden = 1376;
  constexpr int64_t kVocabulary = 8003;
  nlohmann::json header;
  int64_t end = 0;
  const auto add = [&](const std::string& name, const sk::Dims& shape) {
    const int64_t begin = std::exchange(end, end + 2 * sk::Volume(shape));
    header[name + ".weight"] = {
        {"dtype", "BF16"}, {"shape", shape}, {"data_offsets", {begin, end}}};
  };
  add("model.embed_tokens", {kVocabulary, kWidth});
  for (int i = 0; i < 8; ++i) {
    const std::string layer = "model.layers." + std::to_string(i);
    for (const char* name : {".self_attn.q_proj", ".self_attn.o_proj"})
      add(layer + name, {kWidth, kWidth});
    for (const char* name : {".self_attn.k_proj", ".self_attn.v_proj"})
      add(layer + name, {kWidth / 4, kWidth});
    for (const char* name : {".mlp.gate_proj", ".mlp.up_proj"})
      add(layer + name, {kHidden, kWidth});
    add(layer + ".mlp.down_proj", {kWidth, kHidden});
    for (const char* name : {".input_layernorm", ".post_attention_layernorm"})
      add(layer + name, {kWidth});
  }
  add("model.norm", {kWidth});
  add("lm_head", {kVocabulary, kWidth});

  std::vector<uint16_t> weights(end / 2);
  std::minstd_rand random(1);
  std::uniform_real_distribution<float> spread(-0.05F, 0.05F);
  for (uint16_t& weight : weights) weight = std::bit_cast<uint32_t>(spread(random)) >> 16;
  const std::string text = header.dump();
  const uint64_t length = text.size();
  std::ofstream file(path, std::ios::binary);
  file.exceptions(std::ios::failbit | std::ios::badbit);
  file.write(reinterpret_cast<const char*>(&length), sizeof length) << text;
  file.write(reinterpret_cast<const char*>(weights.data()), end);
}

std::vector<SourceTensor> MapSource(const std::string& path) {
  // Shardkeep validates the header and supplies the dtypes and shapes. The positions of the bytes
  // are worked out here, independently.
  const absl::StatusOr<sk::Metadata> metadata = sk::ReadMetadata(path);
  if (!metadata.ok()) throw std::runtime_error(std::string(metadata.status().message()));
  const int fd = open(path.c_str(), O_RDONLY);
  void* mapped =
      mmap(nullptr, std::filesystem::file_size(path), PROT_READ, MAP_SHARED | MAP_POPULATE, fd, 0);
  close(fd);
  if (mapped == MAP_FAILED) throw std::runtime_error("cannot map " + path);
  uint64_t length = 0;
  std::memcpy(&length, mapped, sizeof length);
  char* text = static_cast<char*>(mapped) + sizeof length;
  const auto header = nlohmann::json::parse(text, text + length);
  std::vector<SourceTensor> tensors;
  for (const sk::Entry& entry : metadata->entries) {
    const uint64_t begin = header.at(entry.name).at("data_offsets").at(0);
    tensors.push_back({entry.name, entry.dtype, entry.shape, text + length + begin});
  }
  return tensors;
}

bool Matches(const SourceTensor& source, const sk::Box& box, const void* dense) {
  const int64_t element_bytes = sk::ElementBytes(source.dtype);
  const int64_t row = box.sizes.empty() ? 1 : box.sizes.back();
  for (int64_t first = 0; first < sk::Volume(box.sizes); first += row) {
    int64_t in_source = 0;
    int64_t step = 1;
    int64_t rest = first;
    for (size_t d = box.sizes.size(); d-- > 0;) {
      in_source += (box.offsets[d] + rest % box.sizes[d]) * step;
      rest /= box.sizes[d];
      step *= source.shape[d];
    }
    if (std::memcmp(static_cast<const char*>(dense) + first * element_bytes,
                    source.data + in_source * element_bytes, row * element_bytes) != 0) {
      return false;
    }
  }
  return true;
}

}  // namespace demo
