#include "common/run/listing.h"

#include <algorithm>
#include <tuple>

#include "absl/strings/match.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/format/checkpoint.h"
#include "common/format/manifest_file.h"
#include "common/format/names.h"
#include "common/format/shard_file.h"
#include "common/protocol/operator_text.h"
#include "common/run/damage.h"
#include "common/run/notes.h"
#include "common/storage/path.h"
#include "common/storage/second_try.h"

namespace shardkeep {
namespace {

using Summary = v1::CheckpointSummary;

// A checkpoint that is replaced while it is examined looks damaged, and is examined again.
constexpr int kExamineTries = 4;
// Enough to catch most copies that were cut short, at a cost that does not grow with the job.
constexpr size_t kSizesSampled = 16;

// "-" for a path that cannot be examined.
std::string StampOf(Storage& storage, const std::string& path) {
  const absl::StatusOr<FileInfo> info = storage.Examine(path);
  if (!info.ok()) return "-";
  return absl::StrCat(info->inode, ":", info->size, ":", absl::ToUnixNanos(info->changed_at), ";");
}

bool HasShards(Storage& storage, const std::string& folder) {
  const auto listing = storage.List(folder).value_or(std::vector<FolderEntry>());
  return std::any_of(listing.begin(), listing.end(), [](const FolderEntry& entry) {
    return ShardsFolderId(entry.name).has_value();
  });
}

// A run on a volume that is not mounted must not look like a new one.
absl::Status CheckNoDanglingLink(Storage& storage, std::string absent) {
  while (absent != "/" && absl::IsNotFound(storage.KindOf(ParentPath(absent)).status())) {
    absent = ParentPath(absent);
  }
  for (const FolderEntry& entry :
       storage.List(ParentPath(absent)).value_or(std::vector<FolderEntry>())) {
    if (entry.name != BaseName(absent) || entry.kind != FileKind::kOther) continue;
    return absl::FailedPreconditionError(Printable(absent) + " is a link that leads nowhere");
  }
  return absl::OkStatus();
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

void Summarize(const v1::Manifest& manifest, Summary& summary) {
  const v1::Commit& commit = manifest.commit();
  const v1::Structure& structure = manifest.structure();
  summary.set_id(commit.id());
  commit.has_step() ? summary.set_step(commit.step()) : summary.clear_step();
  *summary.mutable_committed_at() = ToTimestamp(absl::FromUnixMicros(commit.time_us()));
  summary.set_world_size(structure.world_size());
  summary.set_job(commit.attempt().job());
  summary.set_launch(commit.attempt().launch());
  summary.set_attempt(commit.attempt().number());
  for (const v1::Metric& metric : commit.metrics()) {
    (*summary.mutable_metrics())[metric.name()] = metric.value();
  }
  summary.set_tensor_count(std::count_if(
      structure.entries().begin(), structure.entries().end(), [&](const v1::Entry& entry) {
        return structure.groups(static_cast<int>(entry.group())).kind() == v1::LEAF_KIND_TENSOR;
      }));
  summary.set_total_bytes(TotalFileBytes(manifest));
}

// Fills in as much of `listed` as it can.
absl::Status ReadSummary(Storage& storage, const std::string& manifest_stamp,
                         const ListingMemory& memory, Listed& listed) {
  const auto shards_of = [&](const std::string& id) {
    return JoinPath(listed.path, ShardsFolderName(id));
  };
  if (const auto known = memory.known.find(listed.path); known != memory.known.end()) {
    const v1::SummaryRecord& record = known->second;
    if (record.stamp() == manifest_stamp + StampOf(storage, shards_of(record.summary().id()))) {
      listed = {listed.path, record.summary(), record.stamp()};
      return absl::OkStatus();
    }
  }
  SK_ASSIGN_OR_RETURN(const v1::Manifest manifest, FindManifest(storage, listed.path));
  SK_RETURN_IF_ERROR(Annotate(CheckTree(manifest.structure()), Printable(listed.path)));
  Summarize(manifest, listed.summary);
  const std::string stamp = manifest_stamp + StampOf(storage, shards_of(manifest.commit().id()));
  SK_RETURN_IF_ERROR(CheckShardFiles(storage, listed.path, manifest, kSizesSampled));
  listed.summary.set_state(Summary::STATE_COMMITTED);
  listed.stamp = stamp;
  if (memory.on_read) memory.on_read(listed, manifest);
  return absl::OkStatus();
}

bool IsDcps(const Listed& listed) { return IsDcpManifest(listed.status()); }

}  // namespace

std::optional<Listed> Examine(Storage& storage, const std::string& folder,
                              const ListingMemory& memory) {
  const std::string manifest = JoinPath(folder, kManifestName);
  const absl::StatusOr<FileKind> kind = storage.KindOf(folder);
  if (kind.ok() ? *kind != FileKind::kFolder : absl::IsNotFound(kind.status())) return std::nullopt;
  Listed listed;
  absl::Status status = kind.status();
  for (int i = 0; i < kExamineTries; ++i) {
    listed = {folder};
    listed.summary.set_path(PathToText(folder));
    if (const auto step = StepInName(folder)) listed.summary.set_step(*step);
    if (!kind.ok()) break;
    const std::string stamp = StampOf(storage, manifest);
    status = ReadSummary(storage, stamp, memory, listed);
    if (!absl::IsDataLoss(status) || StampOf(storage, manifest) == stamp) break;
    status = absl::UnavailableError(Printable(folder) + " keeps changing");
  }
  Summary& summary = listed.summary;
  // Some programs keep a folder of that name.
  if (absl::IsNotFound(status) || (absl::IsFailedPrecondition(status) && !IsDcpManifest(status))) {
    if (!HasShards(storage, folder)) return std::nullopt;
    status = absl::NotFoundError("its save is under way, or was never committed");
    summary.set_state(Summary::STATE_INCOMPLETE);
  } else if (!status.ok()) {
    summary.set_state(absl::IsDataLoss(status) ? Summary::STATE_DAMAGED
                                               : Summary::STATE_UNREADABLE);
  }
  summary.set_code(static_cast<uint32_t>(status.code()));
  summary.set_error(MessageText(status.message()));
  summary.set_pinned(storage.KindOf(JoinPath(folder, kPinName)).ok());
  if (IsDcps(listed)) {
    const absl::StatusOr<FileInfo> info = storage.Examine(manifest);
    if (info.ok()) *summary.mutable_committed_at() = ToTimestamp(info->modified_at);
  }
  return listed;
}

absl::StatusOr<std::vector<Listed>> ListRun(Storage& storage, const std::string& run,
                                            const ListingMemory& memory) {
  absl::StatusOr<std::vector<FolderEntry>> found = storage.List(run);
  if (absl::IsNotFound(found.status())) SK_RETURN_IF_ERROR(CheckNoDanglingLink(storage, run));
  SK_ASSIGN_OR_RETURN(const std::vector<FolderEntry> entries, std::move(found));
  std::vector<Listed> listing;
  for (const FolderEntry& entry : entries) {
    // A volume's root has lost+found, which only its administrator may open.
    if (entry.kind == FileKind::kFile || entry.name == "lost+found") continue;
    const std::string path = JoinPath(run, entry.name);
    const bool link = entry.kind == FileKind::kOther;
    if (const absl::Status followed = link ? storage.KindOf(path).status() : absl::OkStatus();
        !followed.ok()) {
      if (const auto step = StepInName(path)) listing.push_back(BrokenLink(path, *step, followed));
    } else if (std::optional<Listed> listed = Examine(storage, path, memory)) {
      listing.emplace_back(*std::move(listed)).summary.set_link(link);
    }
  }
  const auto order = [](const Listed& listed) {
    const Summary& summary = listed.summary;
    // A damaged manifest has no time, and may have been the newest.
    const absl::Time time =
        summary.has_committed_at() ? FromTimestamp(summary.committed_at()) : absl::InfiniteFuture();
    return std::tuple(summary.has_step(), summary.step(), time, !summary.link());
  };
  std::stable_sort(listing.begin(), listing.end(),
                   [&](const Listed& a, const Listed& b) { return order(a) < order(b); });
  return listing;
}

absl::StatusOr<std::vector<Listed>> ListRunToResume(Storage& storage, const std::string& run) {
  SK_ASSIGN_OR_RETURN(std::vector<Listed> listing, ListRun(storage, run));
  for (auto it = listing.rbegin(); it != listing.rend() && !it->committed(); ++it) {
    if (it->summary.state() != Summary::STATE_INCOMPLETE) continue;
    const absl::StatusOr<FileInfo> folder = storage.Examine(it->path);
    if (!folder.ok()) continue;
    const std::string manifest = JoinPath(it->path, kManifestName);
    const auto look = [&] { return storage.OpenFile(manifest).status(); };
    if (LookPastCaches(storage, manifest, ReadPatience(folder->changed_at), look).ok()) {
      return ListRun(storage, run);
    }
  }
  return listing;
}

absl::StatusOr<std::vector<Listed>> ResumeOrder(const std::vector<Listed>& listing) {
  std::vector<Listed> order;
  for (auto it = listing.rbegin(); it != listing.rend(); ++it) {
    if (it->summary.state() == Summary::STATE_UNREADABLE && !IsDcps(*it)) {
      // A link to an old checkpoint that has been archived hides nothing newer.
      if (it->summary.link() &&
          std::any_of(order.begin(), order.end(), std::mem_fn(&Listed::committed)))
        continue;
      return it->status();
    }
    if (it->summary.state() != Summary::STATE_INCOMPLETE) order.push_back(*it);
  }
  return order;
}

v1::RunSummary SummarizeRun(Storage& storage, const std::string& run,
                            const std::vector<Listed>& listing) {
  v1::RunSummary summary;
  summary.set_path(PathToText(run));
  for (const Listed& listed : listing) {
    if (!listed.committed() || listed.summary.link()) continue;
    summary.set_checkpoint_count(summary.checkpoint_count() + 1);
    summary.set_total_bytes(summary.total_bytes() + listed.summary.total_bytes());
  }
  if (const absl::StatusOr<v1::Retention> retention = ReadRetention(storage, run);
      !retention.ok()) {
    summary.add_warnings(MessageText(retention.status().message()));
  } else if (HasRules(*retention)) {
    *summary.mutable_retention() = *retention;
  }
  const absl::StatusOr<std::vector<Listed>> order = ResumeOrder(listing);
  absl::Status status = order.status();
  for (const Listed& listed : order.value_or(std::vector<Listed>())) {
    if (listed.summary.state() != Summary::STATE_DAMAGED) {
      *summary.mutable_latest() = listed.summary;
      return summary;
    }
    summary.add_warnings("passed over a damaged checkpoint: " + listed.summary.error());
    status = Damaged("every checkpoint in ", Printable(run), " is damaged");
  }
  summary.set_code(static_cast<uint32_t>(status.code()));
  summary.set_error(MessageText(status.message()));
  return summary;
}

}  // namespace shardkeep
