// Checks loads in which the ranks pass bytes to each other, and the transport that carries them.
#include "client/coordinator/hosts.h"
#include "client/peer/stripe_cache.h"
#include "client/peer/transport.h"
#include "common/format/manifest_file.h"
#include "common/format/names.h"
#include "common/format/shard_file.h"
#include "tests/support/cluster.h"
#include "tests/support/seeds.h"

namespace shardkeep {
namespace {

Job::Tweak WithReadOnce(ReadOnce mode, bool on_own_nodes = false) {
  return [=](ClientOptions& options) {
    options.read_once = mode;
    options.io = {.threads = 2, .buffer_bytes = 12 << 20};
    if (on_own_nodes) options.node = absl::StrCat("node-", options.rank);
  };
}

// Returns the part of a matrix that is the `part`-th of `parts` along `dimension`.
Box PartOfMatrix(const Dims& shape, int dimension, int part, int parts) {
  Box box = Box::Whole(shape);
  box.offsets[dimension] = shape[dimension] * part / parts;
  box.sizes[dimension] = shape[dimension] * (part + 1) / parts - box.offsets[dimension];
  return box;
}

class ReadingOnce : public testing::Test {
 protected:
  void SaveMatrix(const Dims& shape, int ranks, uint64_t seed = 0) {
    saved_ = {DType::kUInt8, shape, Dice(seed).Bytes(shape[0] * shape[1])};
    std::vector<State> states;
    states.reserve(ranks);
    for (int r = 0; r < ranks; ++r)
      states.emplace_back(
          Mapping{{"w", saved_.Hold({PartOfMatrix(shape, 0, r, ranks)})}, {"step", 5}});
    for (const auto& result : Job(cluster_, ranks).Save(path_, states)) Must(result);
  }

  // Loads the matrix in `parts` parts, and returns the sums of the reports.
  LoadReport LoadMatrix(Job& job, int ranks, int dimension, int parts) {
    const Array blank{DType::kUInt8, saved_.shape, std::string(saved_.bytes.size(), '\0')};
    const auto state_of = [&](const Array& array, int rank, int step) {
      return State(
          Mapping{{"w", array.Hold({PartOfMatrix(array.shape, dimension, rank % parts, parts)})},
                  {"step", step}});
    };
    std::vector<State> targets;
    targets.reserve(ranks);
    for (int r = 0; r < ranks; ++r) targets.push_back(state_of(blank, r, 0));
    LoadReport sum;
    const Job::Loads loads = job.Load(path_, targets);
    for (int r = 0; r < ranks; ++r) {
      const LoadReport report = Must(loads[r]);
      sum.bytes_read += report.bytes_read;
      sum.bytes_from_peers += report.bytes_from_peers;
      EXPECT_THAT(report.warnings, IsEmpty());
      EXPECT_TRUE(BytesOfW(targets[r]) == BytesOfW(state_of(saved_, r, 5))) << r;
      EXPECT_EQ(targets[r]["step"].as<int64_t>(), 5);
    }
    return sum;
  }

  static std::string BytesOfW(const State& state) {
    const FlatState flat = Must(FlattenForSave(state));
    const View& view = flat.parts[0].rows[0].views[0];
    return {view.data, static_cast<size_t>(Extent(view))};
  }

  Cluster cluster_;
  const std::string path_ = cluster_.Path("step-1");
  Array saved_;
};

TEST_F(ReadingOnce, AnyCutAndAnyReplicationReadStorageOnce) {
  ForEachSeed(10, [&](uint64_t seed) {
    Dice dice(seed);
    SaveMatrix({dice.Roll(100, 400), dice.Roll(20'000, 60'000)}, static_cast<int>(dice.Roll(1, 3)),
               seed);
    const auto parts = static_cast<int>(dice.Roll(1, 3));
    const int ranks = parts * static_cast<int>(dice.Roll(parts == 1 ? 2 : 1, 2));
    Job job(cluster_, ranks, WithReadOnce(ReadOnce::kAlways));
    const LoadReport sum = LoadMatrix(job, ranks, static_cast<int>(dice.Roll(0, 1)), parts);
    EXPECT_GE(sum.bytes_read, saved_.bytes.size());
    EXPECT_LE(sum.bytes_read, saved_.bytes.size() * 11 / 10);
  });
}

TEST_F(ReadingOnce, ItIsOnByDefaultOnlyBetweenNodesAndForEnoughBytes) {
  const auto from_peers = [&](ReadOnce mode, bool on_own_nodes, int parts) {
    Job job(cluster_, 4, WithReadOnce(mode, on_own_nodes));
    return LoadMatrix(job, 4, 0, parts).bytes_from_peers;
  };
  SaveMatrix({4, 1 << 20}, 4);
  EXPECT_EQ(from_peers(ReadOnce::kAuto, true, 1), 0);
  SaveMatrix({24, 1 << 20}, 4);
  EXPECT_GE(from_peers(ReadOnce::kAuto, true, 1), 3 * saved_.bytes.size());
  EXPECT_EQ(from_peers(ReadOnce::kAuto, true, 4), 0);
  EXPECT_EQ(from_peers(ReadOnce::kAuto, false, 1), 0);
  EXPECT_EQ(from_peers(ReadOnce::kNever, true, 1), 0);
}

TEST_F(ReadingOnce, DamageInStorageIsNamedAsItIsWithoutPeers) {
  SaveMatrix({4, 1 << 20}, 1);
  const v1::Manifest manifest = Must(ReadManifest(LocalFileSystem(), path_));
  const std::string file =
      ShardFilePath(path_, ShardsFolderName(manifest.commit().id()), manifest.files(0));
  std::string bytes = ReadFile(file);
  bytes[2 << 20] ^= 1;
  WriteFile(file, bytes);
  std::vector<State> targets(3);
  for (State& target : targets) target["w"] = saved_.HoldWhole();
  for (const auto& load : Job(cluster_, 3, WithReadOnce(ReadOnce::kAlways)).Load(path_, targets)) {
    EXPECT_THAT(load, Fails(Code::kDataLoss, "which hold 'w'"));
  }
}

TEST_F(ReadingOnce, AnOwnerServesItsOwnStripesAndNothingElse) {
  SaveMatrix({25, 1 << 20}, 1);
  const v1::Manifest manifest = Must(ReadManifest(LocalFileSystem(), path_));
  const std::string& id = manifest.commit().id();
  StripeCache cache(LocalFileSystem(), id, kStripeBlocks * kBlockBytes);
  v1::ReadSharing::File file;
  file.mutable_owners()->Resize(2, 0);
  cache.Own(
      file, 0,
      {ShardFilePath(path_, ShardsFolderName(id), manifest.files(0)), &manifest.files(0), {}});
  for (const BlockRange& range : std::vector<BlockRange>{{1, 0, 1},
                                                         {0, 128, 1},
                                                         {0, 127, 2},
                                                         {0, 0, 0},
                                                         {0, 512, 1},
                                                         {0, 1, UINT64_MAX},
                                                         {0, UINT64_MAX, 1}}) {
    EXPECT_THAT(cache.Get(range), Fails(Code::kPermissionDenied));
  }
  const HeldBytes held = Must(cache.Get({0, 1, 2}));
  Must(cache.Get({0, 2, 2}));
  EXPECT_EQ(cache.from_storage().bytes, 3 * kBlockBytes);
  // The budget has room for one stripe.
  Must(cache.Get({0, 256, 1}));
  Must(cache.Get({0, 1, 1}));
  EXPECT_EQ(cache.from_storage().bytes, 5 * kBlockBytes);
  EXPECT_TRUE(held.bytes == saved_.bytes.substr(kBlockBytes, 2 * kBlockBytes));
}

TEST(PeerTransport, OnlyTheLoadsSecretOpensAServer) {
  const std::string served = Dice(1).Bytes(3 << 20);
  for (const bool uses_tls : {false, true}) {
    Address address{kLoopbackHost};
    const OwnedDescriptor reservation = Must(BindTo(address));
    std::atomic<int> requests = 0;
    const auto server = Must(PeerServer::Start(
        address, {"key", 3, uses_tls}, [&](const BlockRange& range) -> absl::StatusOr<HeldBytes> {
          ++requests;
          if (range.file != 7) return absl::PermissionDeniedError("");
          return HeldBytes{nullptr, served};
        }));
    std::string out(served.size(), '\0');
    const auto fetch = [&](const PeerAccess& access, uint64_t file) {
      return FetchFromPeer(address, access, {file, 0, 48}, absl::MakeSpan(out));
    };
    EXPECT_THAT(fetch({"other", 3, uses_tls}, 7), Fails(Code::kUnavailable));
    EXPECT_THAT(fetch({"key", 4, uses_tls}, 7), Fails(Code::kUnavailable));
    EXPECT_FALSE(fetch({"key", 3, !uses_tls}, 7).ok());
    EXPECT_EQ(requests, 0);
    EXPECT_THAT(fetch({"key", 3, uses_tls}, 8), Fails(Code::kNotFound));
    Must(fetch({"key", 3, uses_tls}, 7));
    EXPECT_TRUE(out == served);
  }
}

}  // namespace
}  // namespace shardkeep
