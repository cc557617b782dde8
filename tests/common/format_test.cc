#include "absl/strings/escaping.h"
#include "common/base/text.h"
#include "common/format/checkpoint.h"
#include "common/format/checksum.h"
#include "common/format/little_endian.h"
#include "common/format/manifest_file.h"
#include "common/format/names.h"
#include "common/format/rank_ranges.h"
#include "tests/support/cluster.h"

namespace shardkeep {
namespace {

TEST(Checksums, MatchThePublishedVectors) {
  EXPECT_EQ(Crc32c("123456789"), 0xe3069283);
  EXPECT_EQ(Hash64(""), 0x2d06800538d394c2);
  EXPECT_EQ(absl::BytesToHexString(Fingerprint("")), "99aa06d3014798d86001c324468d497f");
}

class ManifestTest : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_THAT(Job(cluster_, 2).Save(path_, Halves(1)), Each(Ok()));
    bytes_ = ReadFile(path_ + "/.metadata");
  }

  Cluster cluster_;
  const std::string path_ = cluster_.Path("step-1");
  std::string bytes_;
};

TEST_F(ManifestTest, EveryFlippedBitAndEveryTruncationIsDamage) {
  ASSERT_THAT(DecodeManifest(bytes_), Ok());
  for (size_t i = 0; i < bytes_.size(); ++i) {
    ASSERT_THAT(DecodeManifest(bytes_.substr(0, i)), Fails(Code::kDataLoss)) << i;
    for (int bit = 0; bit < 8; ++bit) {
      std::string flipped = bytes_;
      flipped[i] = static_cast<char>(flipped[i] ^ (1 << bit));
      ASSERT_THAT(DecodeManifest(flipped), Fails(Code::kDataLoss)) << i;
    }
  }
}

TEST_F(ManifestTest, ANewerVersionAsksForAnUpgrade) {
  bytes_.resize(bytes_.size() - sizeof(uint64_t));
  bytes_[12] = kFormatVersion + 1;
  AppendLittle(bytes_, Hash64(bytes_));
  WriteFile(path_ + "/.metadata", bytes_);
  const auto newer = Fails(Code::kUnimplemented, ".metadata",
                           absl::StrCat("format version ", kFormatVersion + 1), "upgrade");
  std::vector<State> targets = Halves(0);
  EXPECT_THAT(Job(cluster_, 2).Load(path_, targets), Each(newer));
  EXPECT_THAT(ReadMetadata(path_), newer);
}

TEST_F(ManifestTest, PyTorchsMetadataIsToldApart) {
  WriteFile(path_ + "/.metadata", "\x80\x04\x95 and the rest of a pickle");
  EXPECT_THAT(ReadMetadata(path_),
              Fails(Code::kFailedPrecondition, "torch.distributed.checkpoint"));
}

TEST_F(ManifestTest, ContentsThatBreakTheRulesAreDamageEvenUnderAGoodChecksum) {
  using Edit = void (*)(v1::Manifest&, v1::Structure&, v1::Layout&);
  const std::vector<Edit> edits = {
      [](auto& m, auto&, auto&) { m.mutable_commit()->set_id("../../elsewhere"); },
      [](auto& m, auto&, auto&) { m.mutable_files(0)->set_plain_name("other"); },
      [](auto& m, auto&, auto&) { m.mutable_files()->RemoveLast(); },
      [](auto& m, auto&, auto&) { m.mutable_files(0)->set_tensor_bytes(UINT64_MAX); },
      [](auto&, auto& s, auto&) { s.mutable_entries(0)->set_group(9); },
      [](auto&, auto& s, auto&) { s.mutable_groups(0)->set_layout(9); },
      [](auto&, auto& s, auto&) { s.set_world_size(1); },
      [](auto&, auto&, auto& l) { l.set_shape(0, 5); },
      [](auto&, auto&, auto& l) { l.mutable_boxes()->set_offsets(1, 1); },
      [](auto&, auto&, auto& l) { l.mutable_boxes()->set_count(3); },
  };
  for (size_t i = 0; i < edits.size(); ++i) {
    v1::Manifest manifest = Must(DecodeManifest(bytes_));
    edits[i](manifest, *manifest.mutable_structure(),
             *manifest.mutable_structure()->mutable_layouts(0));
    WriteFile(path_ + "/.metadata", EncodeManifest(manifest));
    EXPECT_THAT(Read(path_), Fails(Code::kDataLoss, "malformed")) << "edit " << i;
  }
}

TEST(Names, AStepIsTheNumberThatEndsTheName) {
  EXPECT_EQ(StepInName("/run-7/step-00100"), 100);
  EXPECT_EQ(StepInName("/run/250"), 250);
  EXPECT_EQ(StepInName("/run-7/best"), std::nullopt);
  EXPECT_EQ(StepInName("/run/step-99999999999999999999"), std::nullopt);
}

TEST(Names, RanksArePrintedAsRanges) {
  EXPECT_EQ(NameRanks({3}), "rank 3");
  EXPECT_EQ(NameRanks({8, 2, 0, 1, 3, 3}), "ranks 0-3, 8");
}

TEST(Names, ControlCharactersNeverReachATerminal) {
  EXPECT_EQ(Printable("权重\x1b[2J\n\xc2\x9b"), "权重\\x1b[2J\\x0a\\u009b");
  EXPECT_EQ(Printable("\xff"), "\\xff");
}

}  // namespace
}  // namespace shardkeep
