#include "common/lifecycle/held_lease.h"

#include <unistd.h>

#include <thread>

#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "client/io/pipeline.h"
#include "common/format/names.h"
#include "common/lifecycle/run_files.h"
#include "common/store/location.h"
#include "common/store/posix/checkpoint_folder.h"

namespace shardkeep {
namespace {

constexpr int kRenewalsPerLease = 4;

}  // namespace

struct Lease::Renewer {
  Renewer(Storage& storage, std::string folder, const LeaseTerms& terms, bool owns_folder)
      : storage(storage), folder(std::move(folder)), owns_folder(owns_folder), terms(terms) {}

  ~Renewer() {
    released.Notify();
    if (thread.joinable()) thread.join();
    if (!file.empty()) storage.RemoveFile(file).IgnoreError();
    if (owns_folder) storage.RemoveFolder(folder).IgnoreError();
  }

  bool Renew() {
    const absl::MutexLock lock(&mu);
    const std::string next = JoinPath(folder, NewLeaseName(terms));
    const auto create = [&] { return storage.CreateFile(next, 0, Readers::kAll).status(); };
    absl::Status status = create();
    // Another follower that leaves may remove the folder again at once.
    for (int i = 0; i < 3 && owns_folder && absl::IsNotFound(status); ++i) {
      storage.MakeFolder(folder).IgnoreError();
      status = create();
    }
    if (!status.ok()) return false;
    if (!file.empty()) storage.RemoveFile(file).IgnoreError();
    file = next;
    return true;
  }

  Storage& storage;
  const std::string folder;
  // The folder holds nothing but leases, and goes with the last.
  const bool owns_folder;
  absl::Mutex mu;
  LeaseTerms terms ABSL_GUARDED_BY(mu);
  std::string file ABSL_GUARDED_BY(mu);
  absl::Notification released;
  std::thread thread;
};

std::unique_ptr<Lease> Lease::Take(Storage& storage, const std::string& folder,
                                   const LeaseTerms& terms, bool owns_folder) {
  auto renewer = std::make_unique<Renewer>(storage, folder, terms, owns_folder);
  if (!renewer->Renew()) return nullptr;
  const absl::Status started = Guarded([&] {
    renewer->thread =
        std::thread([own = renewer.get(), pause = terms.duration / kRenewalsPerLease] {
          while (!own->released.WaitForNotificationWithTimeout(pause)) own->Renew();
        });
    return absl::OkStatus();
  });
  return std::unique_ptr<Lease>(started.ok() ? new Lease(std::move(renewer)) : nullptr);
}

std::unique_ptr<Lease> Lease::OnCheckpoint(Storage& storage, const std::string& path,
                                           absl::Duration duration) {
  const auto rooted = RootedFileSystem::Create(storage, {"/"});
  if (!rooted.ok()) return nullptr;
  const absl::StatusOr<CheckpointFolder> folder = CheckpointFolder::At(**rooted, path);
  if (!folder.ok() || !folder->HasMetadata()) return nullptr;
  std::unique_ptr<Lease> lease = Take(storage, folder->path(), {duration}, /*owns_folder=*/false);
  if (!lease || !absl::IsNotFound(folder->ConfirmLease())) return lease;
  lease.reset();
  // The lease may have kept the removal from taking the folder itself.
  storage.RemoveFolder(folder->path()).IgnoreError();
  return nullptr;
}

std::unique_ptr<Lease> Lease::ForLoad(Storage& storage, const std::string& path) {
  const std::string run = ParentPath(storage.Resolve(path).value_or(path));
  if (!storage.KindOf(JoinPath(run, kRetentionName)).ok()) return nullptr;
  return OnCheckpoint(storage, path, LeaseTerms().duration);
}

std::unique_ptr<Lease> Lease::OnRun(Storage& storage, const std::string& run,
                                    const LeaseTerms& terms) {
  if (!MakeRunFolder(storage, run).ok()) return nullptr;
  return Take(storage, JoinPath(run, kFollowersName), terms, /*owns_folder=*/true);
}

Lease::Lease(std::unique_ptr<Renewer> renewer) : pid_(getpid()), renewer_(std::move(renewer)) {}

Lease::~Lease() {
  // In a forked child the thread does not exist, and the lease is the parent's.
  if (getpid() != pid_) std::ignore = renewer_.release();
}

void Lease::SetAfter(absl::Time after) {
  {
    const absl::MutexLock lock(&renewer_->mu);
    renewer_->terms.after = after;
  }
  renewer_->Renew();
}

}  // namespace shardkeep
