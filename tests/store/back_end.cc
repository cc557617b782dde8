#include "tests/store/back_end.h"

#include <deque>
#include <filesystem>

#include "absl/algorithm/container.h"
#include "common/format/names.h"
#include "common/store/location.h"
#include "common/store/posix/posix_store.h"
#include "tests/store/object_back_ends.h"
#include "tests/support/files.h"
#include "tests/support/matchers.h"
#include "tests/support/memory_file_system.h"

namespace shardkeep {
namespace {

std::unique_ptr<Stores> ConnectToPosix(FaultyFileSystem& view, const std::string& root,
                                       BackEnd::Access access, BackEnd::Hook hook) {
  auto stores = std::make_unique<Stores>(access == BackEnd::Access::kAnywhere
                                             ? OpenPosixStore(view)
                                             : Must(OpenPosixStore(view, {root})));
  view.SetHook(std::move(hook));
  return stores;
}

class PosixOnDisk : public BackEnd {
 public:
  std::string root() const override { return folder_.path(); }

  std::unique_ptr<Stores> Connect(Access access, Hook hook) override {
    return ConnectToPosix(views_.emplace_back(), root(), access, std::move(hook));
  }

  std::vector<std::string> Walk(const std::string& folder) override {
    std::vector<std::string> paths;
    std::error_code absent;
    for (const auto& entry : std::filesystem::recursive_directory_iterator(folder, absent)) {
      paths.push_back(entry.path());
    }
    absl::c_sort(paths);
    return paths;
  }

 private:
  TempFolder folder_;
  std::deque<FaultyFileSystem> views_;
};

class PosixInMemory : public SimulatedBackEnd {
 public:
  PosixInMemory() {
    Must(disk_.MakeFolder(BackEnd::root()));
    Must(disk_.SyncFolder("/"));
  }
  explicit PosixInMemory(MemoryFileSystem disk) : disk_(std::move(disk)) {}

  std::unique_ptr<Stores> Connect(Access access, Hook hook) override {
    return ConnectToPosix(views_.emplace_back(disk_), root(), access, std::move(hook));
  }
  std::vector<std::string> Walk(const std::string& folder) override { return disk_.Walk(folder); }

  void SetObserver(Observer observer) override {
    disk_.SetObserver([observer](MemoryFileSystem::Change change, const std::string& path) {
      observer(Interpret(change, path));
    });
  }
  size_t unsynced_changes() const override { return disk_.unsynced_changes(); }
  std::unique_ptr<BackEnd> AfterPowerLoss(const Luck& luck) const override {
    return std::make_unique<PosixInMemory>(disk_.AfterPowerLoss(luck));
  }
  void LosePower(const Luck& luck) override { disk_.LosePower(luck); }

 private:
  static Change Interpret(MemoryFileSystem::Change change, const std::string& path) {
    using FileChange = MemoryFileSystem::Change;
    constexpr std::array kVerbs = {"makes ", "writes ", "syncs ", "publishes ", "removes "};
    const std::string text = kVerbs[static_cast<int>(change)] + path;
    const absl::string_view name = BaseName(path);
    const std::string folder = ParentPath(path);
    if (const std::optional<std::string> id = ShardsFolderId(BaseName(folder))) {
      if (change == FileChange::kMade && name == kPendingName) {
        return {Change::kBegun, text, ParentPath(folder), *id};
      }
      if (change == FileChange::kRemoved && IsShardFileName(name)) {
        return {Change::kShardRemoved, text, ParentPath(folder), *id};
      }
    }
    const bool commits = change == FileChange::kPublished && name == kManifestName &&
                         !IsRemovalFolderName(BaseName(folder));
    return {commits ? Change::kCommitted : Change::kOther, text, folder};
  }

  MemoryFileSystem disk_;
  std::deque<FaultyFileSystem> views_;
};

}  // namespace

std::vector<SimulatedMaker> SimulatedBackEnds() {
  return {{"PosixInMemory", [] { return std::make_unique<PosixInMemory>(); }},
          {"Objects", [] { return NewMemoryObjectBackEnd(/*is_lax=*/false); }},
          {"LaxObjects", [] { return NewMemoryObjectBackEnd(/*is_lax=*/true); }}};
}

std::vector<BackEndMaker<BackEnd>> AllBackEnds() {
  std::vector<BackEndMaker<BackEnd>> all = {
      {"PosixOnDisk", [] { return std::make_unique<PosixOnDisk>(); }}};
  for (const SimulatedMaker& maker : SimulatedBackEnds()) all.push_back({maker.name, maker.make});
  // tests/objects starts the servers, and runs the suite on each.
  if (const char* url = std::getenv("SHARDKEEP_TEST_BUCKET")) {
    all.push_back({"Server", [url] { return NewServerBackEnd(url); }});
  }
  return all;
}

}  // namespace shardkeep
