// Fuzzes the readers of manifests and of safetensors files, by loading what they accept.
#include <filesystem>

#include "client/load/allocate_target.h"
#include "client/load/local_load.h"
#include "client/state/value_codec.h"
#include "common/base/status.h"
#include "common/format/checksum.h"
#include "common/format/little_endian.h"
#include "common/format/manifest_file.h"
#include "common/geometry/box.h"
#include "common/lifecycle/listing.h"
#include "common/store/location.h"
#include "common/store/posix/posix_store.h"
#include "tests/fuzz/target.h"
#include "tests/support/files.h"

namespace shardkeep {
namespace {

void LoadAll(FileSystem& disk, const std::string& path) {
  const std::unique_ptr<CheckpointStore> store = OpenPosixStore(disk);
  absl::StatusOr<LocalLoader> loader = LocalLoader::Open(*store, path, {1, 1 << 20});
  SK_CHECK(!absl::IsInternal(loader.status()));
  if (!loader.ok()) return;
  const Metadata tree = loader->Tree();
  // Load only a corner of each tensor, since a manifest may claim any size.
  const auto allocate = [](const Entry& entry) {
    Box corner = Box::Whole(entry.shape);
    for (size_t d = 0; d < corner.sizes.size(); ++d) {
      corner.sizes[d] = std::min<int64_t>(corner.sizes[d], d < 2 ? 40 : 1);
    }
    return Tensor::Allocate(entry.dtype, entry.shape, corner);
  };
  absl::StatusOr<State> target =
      BuildTree(tree, std::vector<bool>(tree.entries.size(), true), 0, allocate);
  if (target.ok()) SK_CHECK(!absl::IsInternal(loader->Load(*target, {}, 0).status()));
}

void RunManifest(const std::string& body) {
  DecodeManifest(body).IgnoreError();
  DecodeValue(body).IgnoreError();
  // Also try the input inside a valid envelope, which no mutation would produce by chance.
  std::string bytes = EncodeManifest({});
  bytes.replace(bytes.size() - sizeof(uint64_t), sizeof(uint64_t), body);
  AppendLittle(bytes, Hash64(bytes));
  MemoryFileSystem disk = DiskWithFixture();
  Store(disk, kFuzzedCheckpoint + "/.metadata", bytes);
  SK_CHECK(ListRun(*OpenPosixStore(disk), ParentPath(kFuzzedCheckpoint)).ok());
  LoadAll(disk, kFuzzedCheckpoint);
}

constexpr absl::string_view kHeader =
    R"({"__metadata__":{"format":"pt"},"a":{"dtype":"F32","shape":[2,3],"data_offsets":[0,24]},)"
    R"("b":{"dtype":"F4","shape":[2,8],"data_offsets":[24,32]},)"
    R"("c":{"dtype":"BOOL","shape":[0,288230376151711744],"data_offsets":[32,32]}})";

std::string WithLengthAndData(absl::string_view header) {
  std::string bytes;
  AppendLittle<uint64_t>(bytes, header.size());
  return absl::StrCat(bytes, header, std::string(32, '\1'));
}

// The input is tried as a whole file, as a file's header, and as a folder's index.
void RunSafetensors(const std::string& input) {
  MemoryFileSystem disk;
  Store(disk, "/whole", input);
  Store(disk, "/header", WithLengthAndData(input));
  Store(disk, "/folder/m.safetensors", WithLengthAndData(kHeader));
  Store(disk, "/folder/m.safetensors.index.json", input);
  for (const char* path : {"/whole", "/header", "/folder"}) LoadAll(disk, path);
}

}  // namespace

void Store(MemoryFileSystem& disk, const std::string& path, const std::string& bytes) {
  for (size_t slash = 0; (slash = path.find('/', slash + 1)) != std::string::npos;) {
    disk.MakeFolder(path.substr(0, slash)).IgnoreError();
  }
  disk.RemoveFile(path).IgnoreError();
  const auto file = disk.CreateFile(path, bytes.size(), Readers::kAll);
  SK_CHECK(file.ok() && (*file)->WriteAt(0, bytes).ok() && (*file)->Finish().ok());
}

MemoryFileSystem DiskWithFixture() {
  static const MemoryFileSystem* const original = [] {
    auto* disk = new MemoryFileSystem;
    const std::string folder = FixturePath("run-1/step-7");
    for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
      const std::string path = entry.path();
      if (!entry.is_regular_file()) continue;
      Store(*disk, kFuzzedCheckpoint + path.substr(folder.size()), ReadFile(path));
    }
    return disk;
  }();
  return original->AfterPowerLoss([](size_t) { return true; });
}

FuzzTarget ManifestTarget() {
  MemoryFileSystem disk = DiskWithFixture();
  const v1::Manifest whole = ReadManifest(disk, kFuzzedCheckpoint).value();
  // The second seed has a single entry, so that a mutation is more likely to hit something new. Its
  // tensor takes up no bytes.
  v1::Manifest bare;
  *bare.mutable_commit() = whole.commit();
  v1::Structure& structure = *bare.mutable_structure();
  structure.set_world_size(3);
  *structure.add_holders() = whole.structure().holders(0);
  *structure.add_entries()->mutable_leaf() = whole.structure().entries(0).leaf();
  *structure.add_groups() = whole.structure().groups(0);
  structure.mutable_groups(0)->set_layout(0);
  structure.add_layouts()->add_shape(0);
  return {RunManifest,
          {whole.SerializeAsString(), bare.SerializeAsString()},
          &v1::Manifest::default_instance()};
}

FuzzTarget SafetensorsTarget() {
  return {RunSafetensors,
          {std::string(kHeader), WithLengthAndData(kHeader),
           R"({"__metadata__":{"DCP_SHARDING_INFO":"{\"a\":{\"saved_offsets\":[0]}}"},)"
           R"("a":{"dtype":"I64","shape":[4],"data_offsets":[0,32]}})",
           R"({"weight_map":{"a":"m.safetensors","b":"m.safetensors"}})"}};
}

}  // namespace shardkeep
