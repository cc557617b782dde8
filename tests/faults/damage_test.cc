// Stored bytes that have changed since they were saved.
#include <filesystem>

#include "tests/support/cluster.h"

namespace shardkeep {
namespace {

class Damage : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_THAT(job_.Save(path_, Halves(1.5)), Each(Ok()));
    files_ = ShardFilesUnder(path_);
    ASSERT_THAT(files_, SizeIs(2));
  }

  // A load on all ranks, a load alone and a verification each report it.
  void ExpectFound(const StatusMatcher& error) {
    std::vector<State> targets = Halves(0);
    EXPECT_THAT(job_.Load(path_, targets), Each(error));
    EXPECT_THAT(Read(path_), error);
    EXPECT_THAT(Must(Verify(path_)).problems.at(0).status, error);
  }

  Cluster cluster_;
  Job job_{cluster_, 2};
  const std::string path_ = cluster_.Path("step-1");
  std::vector<std::string> files_;
};

TEST_F(Damage, AFlippedSignBitNamesTensorFileAndOffset) {
  FlipBits(files_[1], 4096 + 3, 0x80);
  ExpectFound(Fails(Code::kDataLoss, "'w'", files_[1], "offset 4096"));
}

TEST_F(Damage, ATruncatedFile) {
  std::filesystem::resize_file(files_[0], 4100);
  ExpectFound(Fails(Code::kDataLoss, files_[0], "truncated"));
}

TEST_F(Damage, AMissingFile) {
  std::filesystem::remove(files_[0]);
  ExpectFound(Fails(Code::kDataLoss, files_[0], "missing"));
}

TEST_F(Damage, AnotherRanksFile) {
  WriteFile(files_[0], ReadFile(files_[1]));
  ExpectFound(Fails(Code::kDataLoss, files_[0], "swapped"));
}

TEST_F(Damage, TheSameRanksFileOfAnotherSave) {
  ASSERT_THAT(job_.Save(cluster_.Path("step-2"), Halves(2)), Each(Ok()));
  WriteFile(files_[0], ReadFile(ShardFilesUnder(cluster_.Path("step-2"))[0]));
  ExpectFound(Fails(Code::kDataLoss, files_[0], "swapped"));
}

TEST_F(Damage, ADamagedManifestIsNotReplacedByTheCatalogsCopy) {
  FlipBits(path_ + "/.metadata", 40, 1);
  std::vector<State> targets = Halves(0);
  EXPECT_THAT(job_.Load(path_, targets), Each(Fails(Code::kDataLoss, ".metadata", "checksum")));
  ASSERT_THAT(job_.Save(path_, Halves(2)), Each(Ok()));
  EXPECT_THAT(StoredW(path_), ElementsAre(2, 2, 2, 2));
  // Nothing proves whose the old shards are, so they stay.
  EXPECT_TRUE(std::filesystem::exists(files_[0]));
}

TEST_F(Damage, EveryByteOfAFileIsUnderAChecksum) {
  SaveAlone(cluster_, path_, Mapping{{"w", Floats({1, 2, 3})}, {"step", 7}});
  const std::string file = ShardFilesUnder(path_).at(0);
  for (uint64_t offset = 0; offset < std::filesystem::file_size(file);
       offset += offset < 4032 ? 63 : 1) {
    FlipBits(file, offset, 4);
    ASSERT_THAT(Must(Verify(path_)).problems, SizeIs(1)) << offset;
    // A load does not use the header.
    ASSERT_THAT(Read(path_), offset < 4096 ? Ok() : Fails(Code::kDataLoss)) << offset;
    FlipBits(file, offset, 4);
  }
  EXPECT_THAT(Must(Verify(path_)).problems, IsEmpty());
}

}  // namespace
}  // namespace shardkeep
