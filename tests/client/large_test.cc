#include <sys/mman.h>

#include <fstream>

#include "tests/support/cluster.h"

namespace shardkeep {
namespace {

// Returns a field of /proc/self/status, such as "VmRSS:", in bytes.
int64_t MemoryBytes(const std::string& field) {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != field) {
  }
  int64_t kibibytes = 0;
  EXPECT_TRUE(status >> kibibytes);
  return kibibytes << 10;
}

TEST(LargeTensor, PastFourGibibytesTakesBoundedMemory) {
  constexpr int64_t kColumns = 1 << 20;
  constexpr int64_t kRows = 1030;
  Cluster cluster;
  const auto word = [](int64_t i) { return static_cast<uint32_t>((i * 0x9e3779b97f4a7c15) >> 32); };
  std::vector<uint32_t> words(kRows * kColumns);
  for (int64_t i = 0; i < std::ssize(words); ++i) words[i] = word(i);
  State state = Mapping{{"w", Tensor::View(DType::kUInt32, {kRows, kColumns}, words.data())}};

  const int64_t before = MemoryBytes("VmRSS:");
  Client client = Must(Client::Connect({cluster.address()}));
  EXPECT_GT(Must(client.Save(cluster.Path("a"), state)).total_bytes, uint64_t{4} << 30);
  std::fill(words.begin(), words.end(), 0);
  ASSERT_THAT(client.Load(cluster.Path("a"), state), Ok());
  EXPECT_LT(MemoryBytes("VmHWM:") - before, 256 << 20);

  int64_t wrong = 0;
  for (int64_t i = 0; i < std::ssize(words); ++i) wrong += words[i] != word(i) ? 1 : 0;
  EXPECT_EQ(wrong, 0);
}

}  // namespace
}  // namespace shardkeep
