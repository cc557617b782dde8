#include "client/tier/node_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include <filesystem>

#include "absl/strings/escaping.h"
#include "absl/time/clock.h"
#include "common/base/random_id.h"
#include "common/base/status.h"
#include "common/base/stop_scope.h"
#include "common/base/text.h"
#include "common/format/checksum.h"
#include "common/store/open_store.h"
#include "common/tier/copy_files.h"

namespace shardkeep {
namespace {

constexpr absl::Duration kLockPause = absl::Microseconds(500);
// Another process holds a lock only while it renames or removes files.
constexpr absl::Duration kLockPatience = absl::Minutes(1);

absl::Status CheckCall(ssize_t result, absl::string_view action, const std::string& path) {
  const int number = errno;
  return result >= 0
             ? absl::OkStatus()
             : absl::ErrnoToStatus(number, absl::StrCat("cannot ", action, " ", Printable(path)));
}

absl::Status MakePrivateFolder(const std::string& path) {
  return mkdir(path.c_str(), 0700) == 0 || errno == EEXIST
             ? absl::OkStatus()
             : CheckCall(-1, "create the folder", path);
}

// Anybody can make a name in a folder such as /dev/shm.
absl::Status CheckPrivate(const std::string& path) {
  struct stat info {};
  SK_RETURN_IF_ERROR(CheckCall(lstat(path.c_str(), &info), "examine", path));
  if (!S_ISDIR(info.st_mode) || info.st_uid != geteuid()) {
    return absl::PermissionDeniedError(Printable(path) +
                                       " must be a folder of this user, and no link");
  }
  // Kubernetes opens up a volume's folders to the pod's group.
  return (info.st_mode & 077) == 0 ? absl::OkStatus()
                                   : CheckCall(chmod(path.c_str(), 0700), "protect", path);
}

absl::StatusOr<OwnedDescriptor> OpenToWrite(const std::string& path, int flags) {
  OwnedDescriptor file(open(path.c_str(), O_WRONLY | O_CLOEXEC | flags, 0600));
  SK_RETURN_IF_ERROR(CheckCall(file.fd(), "open", path));
  return file;
}

absl::Status AwaitLock(const std::string& path,
                       absl::FunctionRef<absl::StatusOr<bool>()> try_lock) {
  for (const absl::Time deadline = absl::Now() + kLockPatience; absl::Now() < deadline;
       absl::SleepFor(kLockPause)) {
    SK_ASSIGN_OR_RETURN(const bool is_locked, try_lock());
    if (is_locked) return absl::OkStatus();
    SK_RETURN_IF_ERROR(CheckNotStopped());
  }
  return absl::UnavailableError(
      absl::StrCat("cannot lock ", Printable(path), ": a frozen process may be holding it"));
}

// Runs `work` while no other rank on the node adds or moves files.
absl::Status WithBudgetLock(const std::string& run_folder, absl::FunctionRef<absl::Status()> work) {
  const std::string path = JoinPath(run_folder, "lock");
  SK_ASSIGN_OR_RETURN(const OwnedDescriptor lock, OpenToWrite(path, O_CREAT));
  SK_RETURN_IF_ERROR(AwaitLock(path, [&] { return flock(lock.fd(), LOCK_EX | LOCK_NB) == 0; }));
  absl::Status status = work();
  // Closing is not enough, because a child that was forked meanwhile shares the lock.
  flock(lock.fd(), LOCK_UN);
  return status;
}

// Is written under a draft's name, and renamed when it is finished.
class NodeFile : public WritableFile {
 public:
  NodeFile(OwnedDescriptor file, std::string draft, std::string path)
      : file_(std::move(file)), draft_(std::move(draft)), path_(std::move(path)) {}

  absl::Status WriteAt(uint64_t offset, absl::string_view bytes) override {
    while (!bytes.empty()) {
      const ssize_t written = TEMP_FAILURE_RETRY(
          pwrite(file_.fd(), bytes.data(), bytes.size(), static_cast<off_t>(offset)));
      SK_RETURN_IF_ERROR(CheckCall(written, "write", path_));
      bytes.remove_prefix(written);
      offset += written;
    }
    return absl::OkStatus();
  }

  absl::Status Finish() override {
    return CheckCall(rename(draft_.c_str(), path_.c_str()), "publish", path_);
  }

 private:
  const OwnedDescriptor file_;
  const std::string draft_, path_;
};

absl::Status PutNodeFile(const std::string& path, absl::string_view bytes) {
  const std::string draft = DraftName(path, RandomId());
  SK_ASSIGN_OR_RETURN(OwnedDescriptor opened, OpenToWrite(draft, O_CREAT | O_EXCL));
  NodeFile file(std::move(opened), draft, path);
  absl::Status status = file.WriteAt(0, bytes);
  if (status.ok()) status = file.Finish();
  if (!status.ok()) unlink(draft.c_str());
  return status;
}

std::string ReservedPath(const std::string& path) { return path + ".draft"; }

void RemoveTree(const std::string& path) {
  std::error_code ignored;
  std::filesystem::remove_all(path, ignored);
}

}  // namespace

absl::StatusOr<std::unique_ptr<NodeFolder>> NodeFolder::Open(const std::string& folder,
                                                             const std::string& run,
                                                             uint64_t budget_bytes) {
  std::unique_ptr<NodeFolder> node(new NodeFolder);
  node->run_ = run;
  node->path_ = JoinPath(UserFolderIn(folder), absl::BytesToHexString(Fingerprint(run)));
  SK_ASSIGN_OR_RETURN(node->id_, node->Claim(RandomId()));
  struct statvfs room {};
  SK_RETURN_IF_ERROR(CheckCall(statvfs(node->path_.c_str(), &room), "measure", node->path_));
  const uint64_t size = room.f_blocks * room.f_frsize;
  // A file system with no limit of its own reports a size of 0.
  if (size > 0 && budget_bytes > size) {
    return Invalid("local_budget is ", FormatBytes(budget_bytes), ", but the file system of ",
                   Printable(folder), " has only ", FormatBytes(size));
  }
  node->budget_bytes_ = budget_bytes > 0 ? budget_bytes : size / 2;
  SweepNode(folder, kSweepAge, /*dry_run=*/false).IgnoreError();
  return node;
}

absl::StatusOr<std::string> NodeFolder::Claim(std::string id) {
  const std::string user(ParentPath(path_));
  SK_RETURN_IF_ERROR(StoreFor(user).blobs().MakeFolders(std::string(ParentPath(user))));
  SK_RETURN_IF_ERROR(MakePrivateFolder(user));
  SK_RETURN_IF_ERROR(CheckPrivate(user));
  SK_RETURN_IF_ERROR(AwaitLock(path_, [&]() -> absl::StatusOr<bool> {
    SK_RETURN_IF_ERROR(MakePrivateFolder(path_));
    return (in_use_ = TryLockRunFolder(path_, LOCK_SH)).is_open();
  }));
  SK_RETURN_IF_ERROR(WithBudgetLock(path_, [&] {
    const std::string about = ReadNodeFile(JoinPath(path_, kAboutName));
    const std::string known = about.substr(0, about.find('\n'));
    if (!IsId(known)) return PutNodeFile(JoinPath(path_, kAboutName), absl::StrCat(id, "\n", run_));
    id = known;
    return absl::OkStatus();
  }));
  return id;
}

absl::Status NodeFolder::MakeCopyFolders(const std::string& copy) const {
  SK_RETURN_IF_ERROR(MakePrivateFolder(JoinPath(path_, copy)));
  return MakePrivateFolder(ParentPath(PathOf(copy, 0)));
}

absl::StatusOr<bool> NodeFolder::Reserve(const std::string& copy, const Sizes& sizes) {
  // systemd, for one, empties /dev/shm of a user's files when that user logs out.
  if (access(JoinPath(path_, kAboutName).c_str(), F_OK) != 0)
    SK_RETURN_IF_ERROR(Claim(id_).status());
  bool fits = false;
  SK_RETURN_IF_ERROR(WithBudgetLock(path_, [&] {
    // The small files that are there are counted too, so half of their room is enough for new ones.
    uint64_t needed = kNoteRoomBytes / 2;
    uint64_t recycled = 0;
    for (const auto& [number, size] : sizes) {
      unlink(PathOf(copy, number).c_str());
      unlink(ReservedPath(PathOf(copy, number)).c_str());
      struct stat spare {};
      if (stat(SparePath(NameOfNumber(number)).c_str(), &spare) == 0) recycled += spare.st_size;
      needed += size;
    }
    const auto has_room = [&] { return BytesUnder(path_) + needed <= budget_bytes_ + recycled; };
    if (!(fits = has_room())) {
      RemoveTree(SpareFolder());
      recycled = 0;
      if (!(fits = has_room())) return absl::OkStatus();
    }
    SK_RETURN_IF_ERROR(MakeCopyFolders(copy));
    for (const auto& [number, size] : sizes) {
      const std::string draft = ReservedPath(PathOf(copy, number));
      rename(SparePath(NameOfNumber(number)).c_str(), draft.c_str());
      SK_ASSIGN_OR_RETURN(const OwnedDescriptor file, OpenToWrite(draft, O_CREAT));
      SK_RETURN_IF_ERROR(
          CheckCall(ftruncate(file.fd(), static_cast<off_t>(size)), "resize", draft));
    }
    return absl::OkStatus();
  }));
  return fits;
}

absl::StatusOr<std::unique_ptr<WritableFile>> NodeFolder::Write(const std::string& copy,
                                                                uint64_t number) {
  const std::string path = PathOf(copy, number);
  SK_ASSIGN_OR_RETURN(OwnedDescriptor file, OpenToWrite(ReservedPath(path), 0));
  return std::make_unique<NodeFile>(std::move(file), ReservedPath(path), path);
}

absl::Status NodeFolder::Note(const v1::Commit& commit) {
  SK_RETURN_IF_ERROR(MakeCopyFolders(commit.id()));
  return PutNodeFile(JoinPath(JoinPath(path_, commit.id()), kNoteName), commit.SerializeAsString());
}

void NodeFolder::MarkLevel(const std::string& copy, v1::Level level) {
  OpenToWrite(LevelMarkPath(path_, copy, level), O_CREAT).IgnoreError();
}

void NodeFolder::NoteDurable(const v1::DurableStep& durable) {
  const std::string path = JoinPath(path_, kDurableStepName);
  WithBudgetLock(path_, [&] {
    v1::DurableStep known;
    const bool is_known = known.ParseFromString(ReadNodeFile(path)) &&
                          known.start() == durable.start() && known.step() >= durable.step();
    return is_known ? absl::OkStatus() : PutNodeFile(path, durable.SerializeAsString());
  }).IgnoreError();
}

void NodeFolder::RemoveCopy(const std::string& copy) {
  const std::string shards = ParentPath(PathOf(copy, 0));
  WithBudgetLock(path_, [&] {
    if (MakePrivateFolder(SpareFolder()).ok()) {
      for (const FolderEntry& entry : ListNodeFolder(shards)) {
        if (IsShardFileName(entry.name))
          rename(JoinPath(shards, entry.name).c_str(), SparePath(entry.name).c_str());
      }
    }
    RemoveTree(JoinPath(path_, copy));
    return absl::OkStatus();
  }).IgnoreError();
}

void NodeFolder::TrimSpares(const std::string& copy) {
  for (const FolderEntry& entry : ListNodeFolder(SpareFolder())) {
    const std::string used = JoinPath(ParentPath(PathOf(copy, 0)), entry.name);
    if (access(used.c_str(), F_OK) != 0) unlink(SparePath(entry.name).c_str());
  }
}

void NodeFolder::RemoveFiles(const std::string& copy, const std::vector<uint64_t>& numbers) {
  for (const uint64_t number : numbers) unlink(PathOf(copy, number).c_str());
}

void NodeFolder::Clear() {
  // A forked child may share the lock, and may outlive this call.
  flock(in_use_.fd(), LOCK_UN);
  in_use_ = OwnedDescriptor();
  RemoveTree(SpareFolder());
  RemoveUnlessInUse(path_);
}

}  // namespace shardkeep
