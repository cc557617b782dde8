#include "common/lifecycle/run_cache.h"

#include "absl/algorithm/container.h"

namespace shardkeep {
namespace {

constexpr size_t kRunsRemembered = 128;
constexpr size_t kItemsRemembered = 16;

template <typename Item>
void PushBounded(std::deque<Item>& items, Item item, size_t most = kItemsRemembered) {
  items.push_back(std::move(item));
  if (items.size() > most) items.pop_front();
}

}  // namespace

std::optional<RunCache::LastCommit> RunCache::LastCommitOf(const std::string& launch) {
  const absl::MutexLock lock(&mu_);
  const auto found = absl::c_find_if(commits_, [&](auto& one) { return one.launch == launch; });
  return found != commits_.end() ? std::optional(*found) : std::nullopt;
}

void RunCache::RecordCommit(LastCommit commit) {
  const absl::MutexLock lock(&mu_);
  std::erase_if(commits_, [&](const LastCommit& one) { return one.launch == commit.launch; });
  PushBounded(commits_, std::move(commit));
}

std::vector<Listed> RunCache::TakeListing() {
  const absl::MutexLock lock(&mu_);
  return std::exchange(listing_, {});
}

void RunCache::KeepListing(std::vector<Listed> listing) {
  const absl::MutexLock lock(&mu_);
  listing_.swap(listing);
}

void RunCache::Warn(const std::string& launch, std::string warning, const std::string& topic) {
  const absl::MutexLock lock(&mu_);
  if (absl::c_linear_search(topics_, std::pair(launch, topic)) ||
      absl::c_linear_search(warnings_, std::pair(launch, warning))) {
    return;
  }
  if (!topic.empty()) PushBounded(topics_, {launch, topic});
  PushBounded(warnings_, {launch, std::move(warning)});
}

std::vector<std::string> RunCache::TakeWarnings(const std::string& launch) {
  const absl::MutexLock lock(&mu_);
  std::vector<std::string> taken;
  for (const auto& [owner, warning] : warnings_) {
    if (owner == launch) taken.push_back(warning);
  }
  std::erase_if(warnings_, [&](const auto& one) { return one.first == launch; });
  return taken;
}

std::shared_ptr<RunCache> RunCaches::Of(const std::string& run) {
  const absl::MutexLock lock(&mu_);
  const auto found = absl::c_find_if(runs_, [&](const auto& one) { return one.first == run; });
  std::shared_ptr<RunCache> cache =
      found != runs_.end() ? found->second : std::make_shared<RunCache>();
  if (found != runs_.end()) runs_.erase(found);
  PushBounded(runs_, {run, cache}, kRunsRemembered);
  return cache;
}

}  // namespace shardkeep
