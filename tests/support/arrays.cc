#include "tests/support/arrays.h"

#include <cstring>
#include <numeric>

namespace shardkeep {
namespace {

int64_t ElementAt(const Dims& index, const Dims& strides) {
  return std::inner_product(index.begin(), index.end(), strides.begin(), int64_t{0});
}

// Returns dense row-major strides, or random strides if `dice` is given.
Dims MakeStrides(const Dims& sizes, Dice* dice) {
  Dims order(sizes.size());
  std::iota(order.rbegin(), order.rend(), 0);
  for (size_t i = 1; dice != nullptr && i < order.size(); ++i) {
    std::swap(order[i], order[dice->Roll(0, static_cast<int64_t>(i))]);
  }
  Dims strides(sizes.size());
  int64_t stride = 1;
  for (int64_t d : order) {
    if (dice != nullptr && dice->OneIn(4)) stride += dice->Roll(1, 3);
    strides[d] = stride;
    stride *= std::max<int64_t>(sizes[d], 1);
  }
  return strides;
}

Dims StridesOf(const Shard& shard) {
  return shard.strides.empty() ? MakeStrides(shard.box.sizes, nullptr) : shard.strides;
}

std::string Gather(const char* data, const Dims& sizes, const Dims& strides, int64_t width) {
  std::string bytes;
  ForEachIndex(sizes,
               [&](const Dims& i) { bytes.append(data + ElementAt(i, strides) * width, width); });
  return bytes;
}

}  // namespace

std::string Dice::Bytes(size_t size) {
  std::string bytes(size, '\0');
  for (size_t i = 0; i < size; i += sizeof(uint64_t)) {
    const uint64_t word = engine_();
    std::memcpy(&bytes[i], &word, std::min(sizeof word, size - i));
  }
  return bytes;
}

void ForEachIndex(const Dims& sizes, const std::function<void(const Dims&)>& visit) {
  Dims index(sizes.size(), 0);
  for (int64_t left = Volume(sizes); left > 0; --left) {
    visit(index);
    for (size_t d = sizes.size(); d-- > 0 && ++index[d] == sizes[d];) index[d] = 0;
  }
}

size_t SpanBytes(const Shard& shard, DType dtype) {
  if (Volume(shard.box.sizes) == 0) return 0;
  Dims last = shard.box.sizes;
  for (int64_t& size : last) --size;
  return (ElementAt(last, StridesOf(shard)) + 1) * ElementBytes(dtype);
}

Array Array::Random(DType dtype, const Dims& shape, Dice& dice) {
  return {dtype, shape, dice.Bytes(Volume(shape) * ElementBytes(dtype))};
}

std::string Array::Cut(const Box& box) const {
  if (Volume(box.sizes) == 0) return "";
  const Dims strides = MakeStrides(shape, nullptr);
  const int64_t width = ElementBytes(dtype);
  return Gather(bytes.data() + ElementAt(box.offsets, strides) * width, box.sizes, strides, width);
}

Tensor Array::Hold(const std::vector<Box>& boxes, Dice* dice) const {
  Tensor tensor{dtype, shape};
  const int64_t width = ElementBytes(dtype);
  for (const Box& box : boxes) {
    Shard& shard = tensor.shards.emplace_back(Shard{box, nullptr, MakeStrides(box.sizes, dice)});
    const auto memory = std::make_shared<std::vector<char>>(SpanBytes(shard, dtype));
    shard.data = memory->data();
    shard.owner = memory;
    const std::string dense = Cut(box);
    const char* next = dense.data();
    ForEachIndex(box.sizes, [&](const Dims& index) {
      std::memcpy(memory->data() + ElementAt(index, shard.strides) * width, next, width);
      next += width;
    });
  }
  return tensor;
}

Tensor Array::Blank(const std::vector<Box>& boxes, Dice* dice) const {
  Array wrong = *this;
  for (char& byte : wrong.bytes) byte = static_cast<char>(~byte);
  return wrong.Hold(boxes, dice);
}

bool Array::IsIn(const Tensor& tensor) const {
  return tensor.dtype == dtype && tensor.shape == shape &&
         std::all_of(tensor.shards.begin(), tensor.shards.end(), [&](const Shard& shard) {
           return Cut(shard.box) == Gather(static_cast<const char*>(shard.data), shard.box.sizes,
                                           StridesOf(shard), ElementBytes(dtype));
         });
}

std::vector<Box> RandomTiling(const Dims& shape, int64_t count, Dice& dice) {
  if (Volume(shape) == 0) return {};
  std::vector<Box> boxes = {Box::Whole(shape)};
  for (int64_t cut = 1; cut < count && !shape.empty(); ++cut) {
    Box& low = boxes[dice.Roll(0, std::ssize(boxes) - 1)];
    const int64_t d = dice.Roll(0, std::ssize(shape) - 1);
    if (low.sizes[d] == 1) continue;
    Box high = low;
    low.sizes[d] = dice.Roll(1, low.sizes[d] - 1);
    high.offsets[d] += low.sizes[d];
    high.sizes[d] -= low.sizes[d];
    boxes.push_back(high);
  }
  return boxes;
}

Tensor Floats(const std::vector<float>& numbers) { return Floats(std::ssize(numbers), 0, numbers); }

Tensor Floats(int64_t length, int64_t offset, const std::vector<float>& numbers) {
  const auto memory = std::make_shared<std::vector<float>>(numbers);
  Tensor tensor =
      Tensor::View(DType::kFloat32, {length}, {{offset}, {std::ssize(numbers)}}, memory->data());
  tensor.shards[0].owner = memory;
  return tensor;
}

std::vector<float> FloatsOf(const State& tensor) {
  const Shard& shard = tensor.as<Tensor>().shards.at(0);
  const auto* numbers = static_cast<const float*>(shard.data);
  return {numbers, numbers + Volume(shard.box.sizes)};
}

}  // namespace shardkeep
