// The simulation shows that the syncs that Shardkeep asks of a FileSystem are enough. These tests
// show that the syncs reach the kernel.
#include <sys/syscall.h>
#include <unistd.h>

#include <filesystem>

#include "common/store/posix/file_system.h"
#include "server/catalog/catalog.h"
#include "tests/support/files.h"
#include "tests/support/matchers.h"

namespace shardkeep {
namespace {

struct SyncSpy {
  // Each path that was synced, with the size that it had at the time if it is a file.
  std::vector<std::pair<std::string, uintmax_t>> synced;
  int error = 0;
};
thread_local SyncSpy* sync_spy = nullptr;

class Syncs : public testing::Test {
 protected:
  Syncs() { sync_spy = &spy_; }
  ~Syncs() override { sync_spy = nullptr; }

  static absl::Status Write(const std::string& path, size_t size) {
    const auto file = Must(LocalFileSystem().CreateFile(path, size, Readers::kAll));
    Must(file->WriteAt(0, std::string(size, 'x')));
    return file->Finish();
  }

  TempFolder folder_;
  SyncSpy spy_;
};

TEST_F(Syncs, AFileIsSyncedAtItsFinalSize) {
  // The second file is written with direct I/O, in whole pages, and is then truncated.
  Must(Write(folder_ / "small", 5));
  Must(Write(folder_ / "large", (8 << 20) + 5));
  Must(LocalFileSystem().SyncFolder(folder_.path()));
  using testing::Pair;
  EXPECT_THAT(spy_.synced,
              ElementsAre(Pair(folder_ / "small", 5), Pair(folder_ / "large", (8 << 20) + 5),
                          Pair(folder_.path(), 0)));
}

TEST_F(Syncs, OneThatFailsIsAnError) {
  spy_.error = ENOSPC;
  EXPECT_THAT(Write(folder_ / "file", 5), Fails(Code::kResourceExhausted, "sync"));
  EXPECT_THAT(LocalFileSystem().SyncFolder(folder_.path()),
              Fails(Code::kResourceExhausted, "sync"));
}

TEST_F(Syncs, AnOutcomeIsSyncedToTheCatalogsLog) {
  const std::unique_ptr<Catalog> catalog = Must(Catalog::Open(folder_.path()));
  spy_.synced.clear();
  Must(catalog->RecordOutcome({}, {}, {}));
  EXPECT_THAT(spy_.synced, testing::Contains(testing::Key(testing::EndsWith(".log"))));
}

int Watched(int descriptor, int64_t call) {
  if (sync_spy == nullptr) return static_cast<int>(syscall(call, descriptor));
  namespace fs = std::filesystem;
  const fs::path path = fs::read_symlink("/proc/self/fd/" + std::to_string(descriptor));
  sync_spy->synced.emplace_back(path, fs::is_directory(path) ? 0 : fs::file_size(path));
  errno = sync_spy->error;
  return errno == 0 ? 0 : -1;
}

}  // namespace
}  // namespace shardkeep

// These replace the C library's functions, both for Shardkeep and for RocksDB.
extern "C" int fsync(int fd) { return shardkeep::Watched(fd, SYS_fsync); }
extern "C" int fdatasync(int fildes) { return shardkeep::Watched(fildes, SYS_fdatasync); }
