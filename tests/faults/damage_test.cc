// Tests of stored bytes that have changed since they were saved.
#include <filesystem>

#include "tests/support/cluster.h"
#include "tests/support/sample_state.h"
#include "tests/support/seeds.h"

namespace shardkeep {
namespace {

class Damage : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_THAT(job_.Save(path_, Halves(1.5)), Each(Ok()));
    files_ = ShardFilesUnder(path_);
    ASSERT_THAT(files_, SizeIs(2));
  }

  // Expects `error` from a load on all ranks, from a load in one process and from a verification.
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
  // Nothing proves which checkpoint the old shards belong to, so they stay.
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

// Returns the file's damaged contents, or nothing if the file is to be removed. `twin` is the
// corresponding file of another save, and `sibling` is another file of the same save.
std::optional<std::string> Spoil(std::string bytes, const std::string& twin,
                                 const std::string& sibling, Dice& dice) {
  const size_t at = dice.Roll(0, std::ssize(bytes) - 1);
  const size_t length = std::min<size_t>(bytes.size() - at, dice.Roll(1, 8192));
  switch (dice.Roll(0, 7)) {
    case 0:
      bytes[at] = static_cast<char>(bytes[at] ^ (1 << dice.Roll(0, 7)));
      return bytes;
    case 1:
      return bytes.replace(at, length, length, '\0');
    case 2:
      std::rotate(bytes.begin() + at, bytes.begin() + at + length / 2, bytes.begin() + at + length);
      return bytes;
    case 3:
      return bytes.substr(0, dice.OneIn(4) ? 0 : at);
    case 4:
      return bytes + dice.Bytes(length);
    case 5:
      return twin;
    case 6:
      return sibling;
    default:
      return std::nullopt;
  }
}

TEST(RandomDamage, IsReportedAndNeverLoaded) {
  Cluster cluster;
  Job job(cluster, 3);
  const std::string run = cluster.Path("run");
  const auto files_of = [&](int step) {
    const std::string path = absl::StrCat(run, "/step-", step);
    std::vector<State> states = {SampleState(0, 3), SampleState(1, 3), SampleState(2, 3)};
    for (State& state : states) state["step"] = step;
    EXPECT_THAT(job.Save(path, states), Each(Ok()));
    std::vector<std::string> files = ShardFilesUnder(path);
    files.push_back(path + "/.metadata");
    return files;
  };
  const std::vector<std::string> twins = files_of(1);
  const std::vector<std::string> files = files_of(2);
  Job resumer(cluster, 1);
  ForEachSeed(150, [&](uint64_t seed) {
    Dice dice(seed);
    const size_t index = dice.Roll(0, std::ssize(files) - 1);
    const std::string whole = ReadFile(files[index]);
    const auto spoilt =
        Spoil(whole, ReadFile(twins[index]), ReadFile(files[(index + 1) % files.size()]), dice);
    if (spoilt == whole) return;
    std::filesystem::remove(files[index]);
    if (spoilt) WriteFile(files[index], *spoilt);

    const absl::StatusOr<VerifyReport> report = Verify(run + "/step-2");
    EXPECT_THAT(report.ok() ? report->problems.at(0).status : report.status(),
                Fails(Code::kDataLoss));
    State target;
    LoadOptions options;
    options.build_target = [](const Metadata& metadata, State& state) {
      state = Must(AllocateTarget(metadata));
      return absl::OkStatus();
    };
    const std::optional<LoadReport> loaded = Must(resumer.rank(0).LoadLatest(run, target, options));
    State expected = SampleState(0, 1);
    expected["step"] = loaded.value().checkpoint.step.value();
    EXPECT_THAT(LeavesAsText(target), testing::UnorderedElementsAreArray(LeavesAsText(expected)));

    WriteFile(files[index], whole);
    std::filesystem::remove(std::filesystem::path(files[0]).replace_filename("damaged"));
  });
  EXPECT_THAT(job.Save(run + "/step-2", {State(Mapping()), Mapping(), Mapping{{"w", Floats({3})}}}),
              Each(Ok()));
  EXPECT_THAT(StoredW(run + "/step-2"), ElementsAre(3));
  EXPECT_THAT(NamesIn(run + "/step-2"), SizeIs(2));
}

}  // namespace
}  // namespace shardkeep
