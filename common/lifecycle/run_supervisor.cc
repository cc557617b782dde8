#include "common/lifecycle/run_supervisor.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/format/step_in_name.h"
#include "common/lifecycle/divergence.h"
#include "common/lifecycle/retention.h"
#include "common/lifecycle/run_files.h"
#include "common/protocol/operator_text.h"
#include "common/store/location.h"

namespace shardkeep {
namespace {

// A save waits this long for its pruning. If the pruning ends in time, a job that goes on to list
// or copy its run does not see checkpoints disappear.
constexpr absl::Duration kPrunePatience = absl::Seconds(1);
constexpr size_t kMaxContactedRuns = 1024;
constexpr int kMaxContacts = 4;

auto FindContact(const v1::Contacts& contacts, const v1::Contact& contact) {
  return std::find_if(contacts.coordinators().begin(), contacts.coordinators().end(),
                      [&](const v1::Contact& other) { return other.token() == contact.token(); });
}

std::string MovedAway(const std::string& run, const RunCache::LastCommit& last) {
  return absl::StrCat(
      "the run ", Printable(run), " was moved or deleted while this job saved into ",
      "it: ", Printable(BaseName(last.path)), " is gone, and the folder is a new one",
      last.had_retention ? " with no retention rules. Set them again" : "");
}

// Warns if another launch has committed to the run between two commits of this launch. Two launches
// that take turns are both alive, which never happens when a job has merely been restarted.
void WarnOfRivals(const NewCommit& commit, absl::Time since, const std::vector<Listed>& listing,
                  RunCache& cache) {
  const std::string& launch = commit.commit.attempt().launch();
  for (const Listed& listed : listing) {
    const v1::CheckpointSummary& other = listed.summary;
    if (!listed.committed() || other.link() || other.launch() == launch ||
        FromTimestamp(other.committed_at()) <= since ||
        SeriesOf(listed.path) != SeriesOf(commit.path)) {
      continue;
    }
    cache.Warn(launch,
               absl::StrCat("another job is saving into this run: the launch ",
                            Quoted(other.launch()), " of the job ", Quoted(other.job()),
                            " has committed ", Printable(listed.path), ". The retention of each ",
                            "removes the checkpoints of the other; give each job its own run"),
               other.launch());
  }
}

}  // namespace

RunSupervisor::RunSupervisor(Stores& stores, Host& host)
    : stores_(stores),
      host_(host),
      manager_(stores, locks_, [this](const std::string& run) { return host_.List(run); }) {}

RunSupervisor::~RunSupervisor() {
  for (const std::string& run : contacted_) {
    v1::Contacts contacts = ReadContacts(stores_.For(run).blobs(), run).value_or(v1::Contacts());
    const auto ours = FindContact(contacts, *contact_);
    if (ours == contacts.coordinators().end()) continue;
    contacts.mutable_coordinators()->erase(ours);
    WriteContacts(stores_.For(run).blobs(), run, contacts).IgnoreError();
  }
}

void RunSupervisor::SetContact(v1::Contact contact) {
  const absl::MutexLock lock(&mu_);
  contact_ = std::move(contact);
}

void RunSupervisor::LeaveContact(const std::string& path, bool replace) {
  const std::string run = ParentPath(path);
  v1::Contact contact;
  {
    const absl::MutexLock lock(&mu_);
    if (!contact_ || (contacted_.size() == kMaxContactedRuns && !contacted_.contains(run))) return;
    contact = *contact_;
    contacted_.insert(run);
  }
  v1::Contacts contacts;
  if (!replace) contacts = ReadContacts(stores_.For(run).blobs(), run).value_or(contacts);
  if (FindContact(contacts, contact) != contacts.coordinators().end()) return;
  if (contacts.coordinators_size() >= kMaxContacts)
    contacts.mutable_coordinators()->DeleteSubrange(1, 1);
  *contacts.add_coordinators() = std::move(contact);
  // A failure is only logged: the job does not need the contact file, and the folder may be
  // read-only or belong to another user.
  if (const absl::Status status = WriteContacts(stores_.For(run).blobs(), run, contacts);
      !status.ok()) {
    host_.Inform("contact", status.message(), nullptr);
  }
}

void RunSupervisor::BeforeSave(const std::string& path, const std::string& launch) {
  const std::string run = ParentPath(path);
  const std::shared_ptr<RunCache> cache = caches_.Of(run);
  const std::optional<RunCache::LastCommit> last = cache->LastCommitOf(launch);
  if (last && last->path != path &&
      absl::IsNotFound(stores_.For(run).blobs().KindOf(run).status())) {
    cache->Warn(launch, MovedAway(run, *last));
  }
  LeaveContact(path, /*replace=*/true);
}

absl::StatusOr<std::vector<Listed>> RunSupervisor::Relist(RunCache& cache,
                                                          const std::string& changed) {
  std::vector<Listed> earlier = cache.TakeListing();
  std::erase_if(earlier, [&](const Listed& listed) { return listed.path == changed; });
  absl::flat_hash_set<std::string> gone;
  for (const Listed& listed : earlier) gone.insert(listed.path);
  SK_ASSIGN_OR_RETURN(
      std::vector<Listed> listing,
      ListRunQuickly(stores_.For(changed), ParentPath(changed), std::move(earlier)));
  for (const Listed& listed : listing) gone.erase(listed.path);
  for (const std::string& path : gone) host_.Forget(path);
  return listing;
}

std::string RunSupervisor::Judge(const std::string& path, v1::Manifest& manifest) {
  const std::shared_ptr<RunCache> cache = caches_.Of(ParentPath(path));
  absl::StatusOr<std::vector<Listed>> listing = Relist(*cache, path);
  if (!listing.ok()) {
    // The run cannot be listed, for example because it is the folder above a root. So only the
    // checkpoint that is already at `path` can be known.
    std::optional<Listed> own = Examine(stores_.For(path), path);
    const bool is_hidden = absl::IsPermissionDenied(listing.status());
    listing.emplace();
    if (own) listing->push_back(*std::move(own));
    // Add a checkpoint of unknown state, so that the new checkpoint is not taken for the run's
    // first, whose NaNs would count as normal.
    if (!is_hidden) listing->emplace_back(Listed{ParentPath(path)}).summary.set_id("unknown");
    return JudgeDivergence(stores_.For(path).blobs(), *listing, path, manifest);
  }
  std::string warning = JudgeDivergence(stores_.For(path).blobs(), *listing, path, manifest);
  cache->KeepListing(*std::move(listing));
  return warning;
}

std::vector<std::string> RunSupervisor::AfterCommit(const NewCommit& commit) {
  if (IsOutermostRoot(stores_.For(commit.path), commit.path)) return {};
  const std::string run = ParentPath(commit.path);
  const std::string& launch = commit.commit.attempt().launch();
  const std::shared_ptr<RunCache> cache = caches_.Of(run);
  const std::optional<RunCache::LastCommit> last = cache->LastCommitOf(launch);
  const absl::StatusOr<v1::Retention> retention = ReadRetention(stores_.For(run).blobs(), run);
  const bool has_rules = retention.ok() && HasRules(*retention);
  cache->RecordCommit(
      {launch, commit.path, absl::FromUnixMicros(commit.commit.time_us()), has_rules});
  if (!retention.ok()) {
    cache->Warn(launch, Complain(absl::StrCat("the retention removed nothing: ",
                                              retention.status().message())));
  } else if (has_rules) {
    const absl::Time since = last ? last->time : absl::InfiniteFuture();
    host_.RunFor(kPrunePatience, [this, commit, rules = *retention, since, cache] {
      Prune(commit, rules, since, *cache);
    });
  } else if (last && last->had_retention &&
             absl::IsNotFound(stores_.For(run).blobs().KindOf(last->path).status())) {
    // BeforeSave misses a move if the program created the run's folder again before it saved.
    cache->Warn(launch, MovedAway(run, *last));
  }
  return cache->TakeWarnings(launch);
}

void RunSupervisor::Prune(const NewCommit& commit, const v1::Retention& retention, absl::Time since,
                          RunCache& cache) {
  const std::string& launch = commit.commit.attempt().launch();
  absl::StatusOr<std::vector<Listed>> listing = Relist(cache, commit.path);
  if (!listing.ok()) {
    return cache.Warn(launch, Complain(absl::StrCat("the retention removed nothing: ",
                                                    listing.status().message())));
  }
  WarnOfRivals(commit, since, *listing, cache);
  const v1::CleanupReply reply = manager_.Prune(commit, retention, *listing);
  for (const std::string& warning : reply.warnings()) cache.Warn(launch, Complain(warning));
  bool warned = !reply.warnings().empty();
  absl::flat_hash_set<std::string> removed;
  for (const v1::CleanupReply::Item& item : reply.items()) {
    if (item.action() == v1::CleanupReply::Item::ACTION_REMOVE) {
      ++pruned_;
      removed.insert(item.path());
      host_.Inform("prune", absl::StrCat("removed ", item.path(), ": ", item.reason()), &item);
    } else if (item.action() == v1::CleanupReply::Item::ACTION_FAIL) {
      std::string warning = Complain(absl::StrCat("the retention could not remove ",
                                                  Printable(item.path()), ": ", item.reason()));
      if (!std::exchange(warned, true)) cache.Warn(launch, std::move(warning));
    }
  }
  std::erase_if(*listing, [&](const Listed& listed) {
    if (!removed.contains(listed.summary.path())) return false;
    host_.Forget(listed.path);
    return true;
  });
  cache.KeepListing(*std::move(listing));
}

std::string RunSupervisor::Complain(std::string warning) {
  ++prune_failures_;
  host_.Warn("prune", warning);
  return warning;
}

}  // namespace shardkeep
