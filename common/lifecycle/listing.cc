#include "common/lifecycle/listing.h"

#include <algorithm>
#include <mutex>

#include "absl/algorithm/container.h"
#include "absl/container/flat_hash_map.h"
#include "common/base/parallel.h"
#include "common/base/random_id.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/format/checkpoint.h"
#include "common/format/manifest_file.h"
#include "common/format/names.h"
#include "common/format/shard_file.h"
#include "common/lifecycle/damage.h"
#include "common/lifecycle/order.h"
#include "common/lifecycle/run_files.h"
#include "common/protocol/operator_text.h"
#include "common/store/leases.h"
#include "common/store/location.h"

namespace shardkeep {
namespace {

using Summary = v1::CheckpointSummary;

// A checkpoint that is replaced while it is examined looks damaged, and is examined again.
constexpr int kExamineTries = 4;
// Checking the sizes of this many files catches most copies that were cut short, at a cost that
// does not grow with the job.
constexpr size_t kSizesSampled = 16;
// Every stamp starts with this version, so that a summary that another release has stored is
// computed again.
constexpr const char* kSummaryVersion = "2;";
// How many checkpoints of an earlier listing are looked at again: the latest ones, and others
// chosen at random.
constexpr size_t kLatestRefreshed = 16;
constexpr size_t kOthersRefreshed = 8;
// A job may commit one checkpoint and prune another between two steps of a listing. So a listing
// that finds no checkpoint counts only once the folder has had the same names this many times.
constexpr int kStableListings = 3;
constexpr int kMaxListings = 20;

bool HasShards(CheckpointStore& store, const std::string& folder) {
  const auto listing = store.blobs().List(folder).value_or(std::vector<FolderEntry>());
  return std::any_of(listing.begin(), listing.end(), [](const FolderEntry& entry) {
    return ShardsFolderId(entry.name).has_value();
  });
}

Listed BrokenLink(const std::string& path, int64_t step, const absl::Status& cause) {
  Listed listed{path};
  listed.summary.set_path(PathToText(path));
  listed.summary.set_step(step);
  listed.summary.set_link(true);
  listed.summary.set_state(Summary::STATE_UNREADABLE);
  listed.summary.set_code(static_cast<uint32_t>(absl::StatusCode::kFailedPrecondition));
  listed.summary.set_error(
      MessageText(absl::StrCat("a link cannot be followed: ", cause.message())));
  return listed;
}

void SummarizeCommit(const v1::Commit& commit, const std::string& path, Summary& summary) {
  summary.set_id(commit.id());
  const std::optional<int64_t> step = StepOf(commit, path);
  step ? summary.set_step(*step) : summary.clear_step();
  summary.set_step_given(commit.step_given());
  *summary.mutable_committed_at() = ToTimestamp(absl::FromUnixMicros(commit.time_us()));
  summary.set_reused_bytes(commit.reused_bytes());
  summary.set_job(commit.attempt().job());
  summary.set_launch(commit.attempt().launch());
  summary.set_attempt(commit.attempt().number());
  for (const v1::Metric& metric : commit.metrics()) {
    (*summary.mutable_metrics())[metric.name()] = metric.value();
  }
  if (commit.has_clean()) summary.set_clean(commit.clean());
  if (commit.has_divergence()) *summary.mutable_divergence() = commit.divergence();
}

void Summarize(const v1::Manifest& manifest, const std::string& path, Summary& summary) {
  const v1::Structure& structure = manifest.structure();
  SummarizeCommit(manifest.commit(), path, summary);
  summary.set_world_size(structure.world_size());
  summary.set_tensor_count(std::count_if(
      structure.entries().begin(), structure.entries().end(), [&](const v1::Entry& entry) {
        return structure.groups(static_cast<int>(entry.group())).kind() == v1::LEAF_KIND_TENSOR;
      }));
  summary.set_total_bytes(TotalFileBytes(manifest));
}

// Fills in as much of `listed` as it can.
absl::Status ReadSummary(CheckpointStore& store, const std::string& manifest_stamp,
                         const ListingCache& cache, Listed& listed) {
  if (const auto known = cache.known.find(listed.path); known != cache.known.end()) {
    const v1::SummaryRecord& record = known->second;
    if (record.stamp() ==
        manifest_stamp + store.ShardsVersion(listed.path, record.summary().id())) {
      listed = {listed.path, record.summary(), record.stamp()};
      return absl::OkStatus();
    }
  }
  SK_ASSIGN_OR_RETURN(const v1::Manifest manifest, store.Open(listed.path));
  SK_RETURN_IF_ERROR(Annotate(CheckTree(manifest.structure()), Printable(listed.path)));
  Summarize(manifest, listed.path, listed.summary);
  const std::string stamp =
      manifest_stamp + store.ShardsVersion(listed.path, manifest.commit().id());
  SK_RETURN_IF_ERROR(CheckShardFiles(store.blobs(), listed.path, manifest, kSizesSampled));
  listed.summary.set_state(Summary::STATE_COMMITTED);
  listed.stamp = stamp;
  if (cache.on_read) cache.on_read(listed, manifest);
  return absl::OkStatus();
}

// Reads the pin, the leases and the scores beside the manifest. They can change at any time, so
// they are never remembered.
void ReadMarks(CheckpointStore& store, Listed& listed) {
  Summary& summary = listed.summary;
  summary.set_pinned(store.IsPinned(listed.path));
  if (summary.id().empty()) return;
  const auto entries = ListOrNothing(store.blobs(), listed.path);
  listed.has_unread_marks = true;
  if (!entries.ok()) return;
  summary.set_leased(
      !LiveLeases(store.blobs(), listed.path, *entries, ExpiredLeases::kLeave).empty());
  const auto scores = ReadScores(store.blobs(), listed.path, *entries, summary.id());
  if (!scores.ok()) return;
  listed.has_unread_marks = false;
  for (const auto& [name, value] : *scores) {
    (*summary.mutable_scores())[name] = value;
  }
}

std::optional<Listed> Peek(CheckpointStore& store, const std::string& folder) {
  const absl::StatusOr<v1::Commit> commit = PeekCommit(store.blobs(), folder);
  if (!commit.ok()) return Examine(store, folder);
  Listed listed{.path = folder, .examined = false};
  listed.summary.set_path(PathToText(folder));
  listed.summary.set_state(Summary::STATE_COMMITTED);
  SummarizeCommit(*commit, folder, listed.summary);
  ReadMarks(store, listed);
  return listed;
}

using Look = absl::FunctionRef<std::optional<Listed>(const std::string& folder)>;

// `look` may be called from several threads at once.
std::vector<Listed> LookAtEach(CheckpointStore& store, const std::vector<RunEntry>& entries,
                               Look look) {
  std::vector<std::optional<Listed>> found(entries.size());
  ParallelFor(store.blobs().traits().parallel_requests, entries.size(), [&](size_t i) {
    const RunEntry& entry = entries[i];
    if (entry.link_error.ok()) {
      found[i] = look(entry.path);
      if (found[i]) found[i]->summary.set_link(entry.is_link);
    } else if (const std::optional<int64_t> step = StepInName(entry.path)) {
      found[i] = BrokenLink(entry.path, *step, entry.link_error);
    }
    return absl::OkStatus();
  }).IgnoreError();
  std::vector<Listed> listing;
  for (std::optional<Listed>& listed : found) {
    if (listed) listing.push_back(*std::move(listed));
  }
  return listing;
}

absl::StatusOr<std::vector<Listed>> ListBy(CheckpointStore& store, const std::string& run,
                                           Look look) {
  std::vector<Listed> listing;
  std::vector<RunEntry> before;
  for (int tries = 0, stable = 0; tries < kMaxListings && stable < kStableListings; ++tries) {
    SK_ASSIGN_OR_RETURN(std::vector<RunEntry> entries, store.List(run));
    listing = LookAtEach(store, entries, look);
    const auto is_checkpoint = [](const Listed& listed) {
      return listed.committed() || IsDcpManifest(listed.status());
    };
    if (absl::c_any_of(listing, is_checkpoint)) break;
    const auto same_name = [](const auto& a, const auto& b) { return a.path == b.path; };
    stable = absl::c_equal(entries, before, same_name) ? stable + 1 : 1;
    before = std::move(entries);
  }
  SortRun(listing);
  return listing;
}

}  // namespace

std::optional<Listed> Examine(CheckpointStore& store, const std::string& folder,
                              const ListingCache& cache) {
  const std::string manifest = JoinPath(folder, kManifestName);
  const absl::StatusOr<FileKind> kind = store.blobs().KindOf(folder);
  if (kind.ok() ? *kind != FileKind::kFolder : absl::IsNotFound(kind.status())) return std::nullopt;
  Listed listed;
  absl::Status status = kind.status();
  for (int i = 0; i < kExamineTries; ++i) {
    listed = {folder};
    listed.summary.set_path(PathToText(folder));
    if (const auto step = StepInName(folder)) listed.summary.set_step(*step);
    if (!kind.ok()) break;
    const std::string stamp = store.Version(folder);
    status = ReadSummary(store, kSummaryVersion + stamp, cache, listed);
    if (!absl::IsDataLoss(status) || store.Version(folder) == stamp) break;
    status = absl::UnavailableError(Printable(folder) + " keeps changing");
  }
  Summary& summary = listed.summary;
  // FailedPrecondition can mean that .metadata is a folder, which some other programs create.
  if (absl::IsNotFound(status) || (absl::IsFailedPrecondition(status) && !IsDcpManifest(status))) {
    if (!HasShards(store, folder)) return std::nullopt;
    status = absl::NotFoundError("its save is under way, or was never committed");
    summary.set_state(Summary::STATE_INCOMPLETE);
  } else if (!status.ok()) {
    summary.set_state(absl::IsDataLoss(status) ? Summary::STATE_DAMAGED
                                               : Summary::STATE_UNREADABLE);
  }
  summary.set_code(static_cast<uint32_t>(status.code()));
  summary.set_error(MessageText(status.message()));
  listed.deserves_damage_mark = DeservesDamageMark(status) && !summary.id().empty();
  ReadMarks(store, listed);
  if (IsDcpManifest(status)) {
    const absl::StatusOr<FileInfo> info = store.blobs().Stat(manifest);
    if (info.ok()) *summary.mutable_committed_at() = ToTimestamp(info->modified_at);
  }
  return listed;
}

absl::StatusOr<std::vector<Listed>> ListRun(CheckpointStore& store, const std::string& run,
                                            const ListingCache& cache) {
  // `on_read` need not be thread-safe, and may change the cache that the other threads read.
  std::mutex mu;
  return ListBy(store, run, [&](const std::string& folder) {
    ListingCache own;
    if (const std::lock_guard lock(mu); cache.known.contains(folder)) {
      own.known[folder] = cache.known.at(folder);
    }
    own.on_read = [&](const Listed& listed, const v1::Manifest& manifest) {
      const std::lock_guard lock(mu);
      if (cache.on_read) cache.on_read(listed, manifest);
    };
    return Examine(store, folder, own);
  });
}

absl::StatusOr<std::vector<Listed>> ListRunQuickly(CheckpointStore& store, const std::string& run,
                                                   std::vector<Listed> earlier) {
  earlier.resize(earlier.size() - std::min(earlier.size(), kLatestRefreshed));
  const size_t first_refreshed = earlier.empty() ? 0 : RandomNumber() % earlier.size();
  absl::flat_hash_map<std::string, Listed*> known;
  known.reserve(earlier.size());
  for (size_t i = kOthersRefreshed; i < earlier.size(); ++i) {
    Listed& listed = earlier[(first_refreshed + i) % earlier.size()];
    const Summary& summary = listed.summary;
    if (listed.committed() && !summary.link() && !summary.pinned() && !summary.leased() &&
        !listed.has_unread_marks) {
      known[listed.path] = &listed;
    }
  }
  std::mutex mu;
  return ListBy(store, run, [&](const std::string& folder) -> std::optional<Listed> {
    std::unique_lock lock(mu);
    const auto found = known.extract(folder);
    lock.unlock();
    if (found.empty()) return Peek(store, folder);
    found.mapped()->examined = false;
    return std::move(*found.mapped());
  });
}

void ExamineSome(CheckpointStore& store, const std::set<std::string>& paths,
                 std::vector<Listed>& listing) {
  std::vector<Listed> examined;
  std::vector<RunEntry> entries;
  for (Listed& listed : listing) {
    if (paths.contains(listed.path)) {
      entries.push_back({listed.path, listed.summary.link()});
    } else {
      examined.push_back(std::move(listed));
    }
  }
  const auto look = [&](const std::string& folder) { return Examine(store, folder); };
  absl::c_move(LookAtEach(store, entries, look), std::back_inserter(examined));
  // SortRun breaks ties by the order that it is given.
  absl::c_sort(examined, [](const Listed& a, const Listed& b) { return a.path < b.path; });
  listing = std::move(examined);
  SortRun(listing);
}

}  // namespace shardkeep
