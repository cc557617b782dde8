#include "common/lifecycle/held_lease.h"

#include <unistd.h>

#include <thread>

#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "common/format/names.h"
#include "common/store/checkpoint_store.h"
#include "common/store/location.h"

namespace shardkeep {
namespace {

constexpr int kRenewalsPerLease = 4;

}  // namespace

struct Lease::Renewer {
  Renewer(CheckpointStore& store, std::string folder, const LeaseTerms& terms, bool owns_folder)
      : store(store), folder(std::move(folder)), owns_folder(owns_folder), terms(terms) {}

  ~Renewer() {
    released.Notify();
    if (thread.joinable()) thread.join();
    if (!file.empty()) store.blobs().RemoveFile(file).IgnoreError();
    if (owns_folder) store.blobs().RemoveFolder(folder).IgnoreError();
  }

  bool Renew() {
    const absl::MutexLock lock(&mu);
    const std::string next = JoinPath(folder, NewLeaseName(terms));
    const auto create = [&] { return store.blobs().CreateFile(next, 0, Readers::kAll).status(); };
    absl::Status status = create();
    // Another follower that is leaving may remove the folder again as soon as it has been made.
    for (int i = 0; i < 3 && owns_folder && absl::IsNotFound(status); ++i) {
      // A run that has been moved or unmounted must not come back as an empty folder.
      if (!store.blobs().KindOf(ParentPath(folder)).ok()) break;
      store.blobs().MakeFolders(folder).IgnoreError();
      status = create();
    }
    if (!status.ok()) return false;
    if (!file.empty()) store.blobs().RemoveFile(file).IgnoreError();
    file = next;
    return true;
  }

  CheckpointStore& store;
  const std::string folder;
  // True if the folder holds nothing but leases, and is to be removed with the last of them.
  const bool owns_folder;
  absl::Mutex mu;
  LeaseTerms terms ABSL_GUARDED_BY(mu);
  std::string file ABSL_GUARDED_BY(mu);
  absl::Notification released;
  std::thread thread;
};

std::unique_ptr<Lease> Lease::Take(CheckpointStore& store, const std::string& folder,
                                   const LeaseTerms& terms, bool owns_folder) {
  auto renewer = std::make_unique<Renewer>(store, folder, terms, owns_folder);
  if (!renewer->Renew()) return nullptr;
  try {
    renewer->thread =
        std::thread([own = renewer.get(), pause = terms.duration / kRenewalsPerLease] {
          while (!own->released.WaitForNotificationWithTimeout(pause)) own->Renew();
        });
  } catch (const std::exception&) {
    return nullptr;
  }
  return std::unique_ptr<Lease>(new Lease(std::move(renewer)));
}

std::unique_ptr<Lease> Lease::OnCheckpoint(CheckpointStore& store, const std::string& path,
                                           absl::Duration duration) {
  const absl::StatusOr<std::string> folder = store.Resolve(path);
  if (!folder.ok() || !HasMetadata(store.blobs(), *folder)) return nullptr;
  std::unique_ptr<Lease> lease = Take(store, *folder, {duration}, /*owns_folder=*/false);
  if (!lease || !absl::IsNotFound(store.ConfirmLease(*folder))) return lease;
  lease.reset();
  // A removal has taken the checkpoint, and the lease file may have kept it from removing the
  // folder itself.
  store.blobs().RemoveFolder(*folder).IgnoreError();
  return nullptr;
}

std::unique_ptr<Lease> Lease::ForLoad(CheckpointStore& store, const std::string& path) {
  const std::string run = ParentPath(store.Resolve(path).value_or(path));
  if (!store.blobs().KindOf(JoinPath(run, kRetentionName)).ok()) return nullptr;
  return OnCheckpoint(store, path, LeaseTerms().duration);
}

std::unique_ptr<Lease> Lease::OnRun(CheckpointStore& store, const std::string& run,
                                    const LeaseTerms& terms) {
  if (!store.blobs().MakeFolders(run).ok()) return nullptr;
  return Take(store, JoinPath(run, kFollowersName), terms, /*owns_folder=*/true);
}

Lease::Lease(std::unique_ptr<Renewer> renewer) : pid_(getpid()), renewer_(std::move(renewer)) {}

Lease::~Lease() {
  // In a forked child the thread does not exist, and the lease belongs to the parent.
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
