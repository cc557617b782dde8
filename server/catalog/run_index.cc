#include "server/catalog/run_index.h"

#include <algorithm>
#include <set>

#include "common/base/limits.h"
#include "common/base/status.h"
#include "common/format/names.h"
#include "common/lifecycle/latest.h"
#include "common/protocol/operator_text.h"
#include "common/store/location.h"
#include "server/base/log.h"

namespace shardkeep {
namespace {

// A listing does not depend on the catalog, so a failure of the catalog is only logged.
void LogFailure(const absl::Status& status) {
  if (!status.ok()) LogWarning("catalog", status.message());
}

bool IsGone(const absl::Status& status) {
  return absl::IsNotFound(status) || absl::IsFailedPrecondition(status);
}

}  // namespace

absl::StatusOr<std::vector<Listed>> RunIndex::List(const std::string& run) const {
  ListingCache cache;
  auto known = catalog_.FindSummaries(run);
  LogFailure(known.status());
  if (known.ok()) cache.known = *std::move(known);
  cache.on_read = [this](const Listed& listed, const v1::Manifest& manifest) {
    v1::SummaryRecord record;
    *record.mutable_summary() = listed.summary;
    record.set_stamp(listed.stamp);
    LogFailure(catalog_.RecordFound(listed.path, record, manifest));
  };
  absl::StatusOr<std::vector<Listed>> listing = ListRun(stores_.For(run), run, cache);
  if (!listing.ok() && !IsGone(listing.status())) return listing;
  if (listing.ok()) {
    for (const Listed& listed : *listing) {
      if (listed.committed()) cache.known.erase(listed.path);
    }
  }
  for (const auto& [path, record] : cache.known) LogFailure(catalog_.Forget(path));
  return listing;
}

void RunIndex::Forget(const std::string& path) const { LogFailure(catalog_.Forget(path)); }

std::optional<v1::RunSummary> RunIndex::Summarize(const std::string& run) const {
  const absl::StatusOr<std::string> resolved = stores_.Resolve(run);
  if (resolved.ok() && *resolved != run) {
    // The run was moved, and a link stands in its place. Record the run under its new path.
    for (const auto& [path, record] : catalog_.FindSummaries(run).value_or(ListingCache().known)) {
      LogFailure(catalog_.Forget(path));
    }
    List(*resolved).IgnoreError();
    return std::nullopt;
  }
  const absl::StatusOr<std::vector<Listed>> listing = List(run);
  if (listing.ok() ? listing->empty() : IsGone(listing.status())) return std::nullopt;
  if (listing.ok()) return SummarizeRun(stores_.For(run), run, *listing);
  v1::RunSummary summary;
  summary.set_path(PathToText(run));
  summary.set_code(static_cast<uint32_t>(listing.status().code()));
  summary.set_error(MessageText(listing.status().message()));
  return summary;
}

absl::StatusOr<v1::RunsReply> RunIndex::ListRuns(const v1::RunsRequest& request) const {
  std::string first;
  if (!request.page().token().empty()) {
    SK_ASSIGN_OR_RETURN(first, PathFromText(request.page().token()));
  }
  const size_t size = PageSize(request.page());
  SK_ASSIGN_OR_RETURN(std::vector<std::string> runs, catalog_.FindRuns(first, size + 1));
  v1::RunsReply reply;
  if (runs.size() > size) {
    reply.set_next_page_token(PathToText(runs.back()));
    runs.pop_back();
  }
  for (const std::string& run : runs) {
    if (std::optional<v1::RunSummary> summary = Summarize(run)) *reply.add_runs() = *summary;
  }
  return reply;
}

absl::StatusOr<v1::ScanReply> RunIndex::Scan(const v1::ScanRequest& request,
                                             const std::function<bool()>& cancelled) const {
  std::vector<std::string> tops = stores_.roots();
  if (!request.path().empty()) {
    SK_ASSIGN_OR_RETURN(const std::string path, PathFromText(request.path()));
    SK_ASSIGN_OR_RETURN(const std::string resolved, stores_.Resolve(path));
    tops = {resolved};
  }
  const auto is_scanned = [&](const std::string& path) {
    return std::any_of(tops.begin(), tops.end(), [&](auto& top) { return IsWithin(path, top); });
  };
  SK_ASSIGN_OR_RETURN(std::vector<std::string> known, catalog_.FindRuns("", SIZE_MAX));
  std::erase_if(known, std::not_fn(is_scanned));
  std::set<std::string> runs(known.begin(), known.end());

  v1::ScanReply reply;
  std::vector<std::string> folders = tops;
  for (size_t next = 0; next < folders.size(); ++next) {
    if (cancelled()) return absl::CancelledError("the scan was cancelled");
    SK_RETURN_IF_ERROR(Annotate(CheckLimit(folders.size(), kMaxScannedFolders, "folders"),
                                "scan a smaller folder"));
    const std::string folder = folders[next];
    const absl::StatusOr<std::vector<FolderEntry>> entries =
        stores_.For(folder).blobs().List(folder);
    if (!entries.ok() && !IsGone(entries.status())) {
      reply.add_warnings(MessageText(entries.status().message()));
    }
    for (const FolderEntry& entry : entries.value_or(std::vector<FolderEntry>())) {
      if (entry.name == kManifestName && !IsOutermostRoot(stores_.For(folder), folder)) {
        runs.insert(ParentPath(folder));
      }
      if (entry.kind == FileKind::kFolder && !ShardsFolderId(entry.name) &&
          entry.name != "lost+found") {
        folders.push_back(JoinPath(folder, entry.name));
      }
    }
  }
  for (const std::string& run : runs) {
    if (cancelled()) return absl::CancelledError("the scan was cancelled");
    if (std::optional<v1::RunSummary> summary = Summarize(run)) {
      *reply.add_runs() = *std::move(summary);
    } else if (std::binary_search(known.begin(), known.end(), run)) {
      reply.add_forgotten(PathToText(run));
    }
  }
  if (reply.runs().empty() && reply.forgotten().empty()) {
    SK_RETURN_IF_ERROR(stores_.For(tops.front()).blobs().KindOf(tops.front()).status());
  }
  return reply;
}

}  // namespace shardkeep
