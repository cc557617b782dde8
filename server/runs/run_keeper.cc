#include "server/runs/run_keeper.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/base/text.h"
#include "common/run/notes.h"
#include "common/storage/path.h"
#include "server/base/log.h"

namespace shardkeep {
namespace {

// Within this, a job that goes on to list or copy its run meets no cleaner.
constexpr absl::Duration kPrunePatience = absl::Seconds(1);
constexpr size_t kMaxContactedRuns = 1024;
constexpr int kMaxContacts = 4;

auto FindContact(const v1::Contacts& contacts, const v1::Contact& contact) {
  return std::find_if(contacts.coordinators().begin(), contacts.coordinators().end(),
                      [&](const v1::Contact& other) { return other.token() == contact.token(); });
}

}  // namespace

RunKeeper::RunKeeper(RootedStorage& storage, Catalog& catalog, Executor& executor)
    : storage_(storage),
      executor_(executor),
      index_(storage, catalog),
      upkeep_(storage, usage_, [this](const std::string& run) { return index_.List(run); }) {}

RunKeeper::~RunKeeper() {
  for (const std::string& run : contacted_) {
    v1::Contacts contacts = ReadContacts(storage_, run).value_or(v1::Contacts());
    const auto ours = FindContact(contacts, *contact_);
    if (ours == contacts.coordinators().end()) continue;
    contacts.mutable_coordinators()->erase(ours);
    WriteContacts(storage_, run, contacts).IgnoreError();
  }
}

void RunKeeper::SetContact(v1::Contact contact) {
  const absl::MutexLock lock(&mu_);
  contact_ = std::move(contact);
}

void RunKeeper::LeaveContact(const std::string& path, bool replace) {
  const std::string run = ParentPath(path);
  v1::Contact contact;
  {
    const absl::MutexLock lock(&mu_);
    if (!contact_ || (contacted_.size() == kMaxContactedRuns && !contacted_.contains(run))) return;
    contact = *contact_;
    contacted_.insert(run);
  }
  v1::Contacts contacts;
  if (!replace) contacts = ReadContacts(storage_, run).value_or(contacts);
  if (FindContact(contacts, contact) != contacts.coordinators().end()) return;
  if (contacts.coordinators_size() >= kMaxContacts)
    contacts.mutable_coordinators()->DeleteSubrange(1, 1);
  *contacts.add_coordinators() = std::move(contact);
  // The job does not need it, and the folder may be read-only or another user's.
  if (const absl::Status status = WriteContacts(storage_, run, contacts); !status.ok()) {
    LogInfo("contact", status.message());
  }
}

std::vector<std::string> RunKeeper::AfterCommit(const std::string& path, const std::string& id) {
  if (path == storage_.RootOf(path)) return {};
  const absl::StatusOr<v1::Retention> retention = ReadRetention(storage_, ParentPath(path));
  if (!retention.ok()) {
    return {
        Complain(absl::StrCat("the retention removed nothing: ", retention.status().message()))};
  }
  if (!HasRules(*retention)) return {};
  const auto warnings = std::make_shared<std::vector<std::string>>();
  const auto prune = [this, path, id, rules = *retention, warnings] {
    *warnings = Prune(path, id, rules);
  };
  if (!executor_.RunFor(kPrunePatience, prune)) return {};
  return *warnings;
}

std::vector<std::string> RunKeeper::Prune(const std::string& path, const std::string& id,
                                          const v1::Retention& retention) {
  const v1::CleanupReply reply = upkeep_.Prune(path, id, retention);
  std::vector<std::string> warnings;
  for (const std::string& warning : reply.warnings()) warnings.push_back(Complain(warning));
  for (const v1::CleanupReply::Item& item : reply.items()) {
    if (item.action() == v1::CleanupReply::Item::ACTION_REMOVE) {
      ++pruned_;
      LogInfo("prune", absl::StrCat("removed ", item.path(), ": ", item.reason()), &item);
    } else if (item.action() == v1::CleanupReply::Item::ACTION_FAIL) {
      std::string warning = Complain(absl::StrCat("the retention could not remove ",
                                                  Printable(item.path()), ": ", item.reason()));
      if (warnings.empty()) warnings.push_back(std::move(warning));
    }
  }
  index_.List(ParentPath(path)).IgnoreError();  // The catalog forgets them.
  return warnings;
}

std::string RunKeeper::Complain(std::string warning) {
  ++prune_failures_;
  LogWarning("prune", warning);
  return warning;
}

}  // namespace shardkeep
