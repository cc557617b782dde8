#include "common/lifecycle/divergence.h"

#include <algorithm>

#include "absl/algorithm/container.h"
#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/base/text.h"
#include "common/format/leaf.h"
#include "common/format/manifest_file.h"
#include "common/format/step_in_name.h"
#include "common/protocol/operator_text.h"
#include "common/store/location.h"

namespace shardkeep {
namespace {

constexpr size_t kShownTensors = 4;

// The numbers that a tensor may hold without counting as diverged.
enum class Usual { kFinite, kInfinities, kAnything };
using UsualByName = absl::flat_hash_map<std::string, Usual>;

std::string NameOf(const v1::Manifest& manifest, const v1::NonFiniteTensor& tensor) {
  return EntryName(manifest.structure().entries(static_cast<int>(tensor.entry())));
}

UsualByName UsualIn(const v1::Manifest& baseline) {
  UsualByName usual;
  for (const v1::Entry& entry : baseline.structure().entries()) {
    usual[EntryName(entry)] = baseline.commit().has_clean() ? Usual::kFinite : Usual::kInfinities;
  }
  for (const v1::NonFiniteTensor& tensor : baseline.non_finite()) {
    if (tensor.diverged()) continue;
    Usual& known = usual[NameOf(baseline, tensor)];
    known = std::max(known, tensor.nans() > 0 ? Usual::kAnything : Usual::kInfinities);
  }
  return usual;
}

bool IsAhead(const Listed& listed, const std::string& path, const v1::Commit& commit) {
  return commit.has_step() && listed.summary.step() > commit.step() && listed.path != path &&
         SeriesOf(listed.path) == SeriesOf(path);
}

// Returns the checkpoints to compare `commit` with, the latest first. Checkpoints with higher steps
// belong to a history that was rolled back, and are used only if the run has no others.
std::vector<const Listed*> Predecessors(const std::vector<Listed>& listing, const std::string& path,
                                        const v1::Commit& commit) {
  std::vector<const Listed*> named_alike, others, ahead;
  const std::optional<std::string> series = SeriesOf(path);
  for (auto it = listing.rbegin(); it != listing.rend(); ++it) {
    // A checkpoint whose shards are damaged still tells what was finite.
    if (it->summary.id().empty() || it->summary.link()) continue;
    if (IsAhead(*it, path, commit)) {
      ahead.push_back(&*it);
    } else {
      (SeriesOf(it->path) == series ? named_alike : others).push_back(&*it);
    }
  }
  if (!named_alike.empty()) return named_alike;
  return others.empty() ? ahead : others;
}

// Returns the checkpoint that the job saved last. After a rollback, that is not the checkpoint with
// the highest step.
const Listed* SavedLast(const std::vector<const Listed*>& checkpoints) {
  const auto found = absl::c_max_element(checkpoints, [](const Listed* a, const Listed* b) {
    return FromTimestamp(a->summary.committed_at()) < FromTimestamp(b->summary.committed_at());
  });
  return found == checkpoints.end() ? nullptr : *found;
}

std::string DescribeTensor(const v1::Manifest& manifest, const v1::NonFiniteTensor& tensor) {
  const std::string others =
      tensor.rank_count() > 1 ? " and " + Counted(tensor.rank_count() - 1, "other rank") : "";
  return absl::StrCat(Quoted(NameOf(manifest, tensor)), " has ",
                      DescribeNonFinite(tensor.nans(), tensor.infinities()), " on rank ",
                      tensor.rank(), others);
}

// `known` is the divergence of the previous checkpoint, or null. `last_clean` is a folder's name,
// or empty.
std::string RecordDivergence(const UsualByName& usual, const v1::Divergence* known,
                             absl::string_view last_clean, const std::string& path,
                             v1::Manifest& manifest) {
  v1::Commit& commit = *manifest.mutable_commit();
  std::vector<std::string> shown;
  for (v1::NonFiniteTensor& tensor : *manifest.mutable_non_finite()) {
    const auto found = usual.find(NameOf(manifest, tensor));
    const Usual needed = tensor.nans() > 0 ? Usual::kAnything : Usual::kInfinities;
    if (found == usual.end() || found->second >= needed) continue;
    tensor.set_diverged(true);
    v1::Divergence& divergence = *commit.mutable_divergence();
    divergence.set_tensor_count(divergence.tensor_count() + 1);
    if (shown.empty()) {
      divergence.set_tensor(found->first);
      divergence.set_rank(tensor.rank());
    }
    if (shown.size() < kShownTensors) shown.push_back(DescribeTensor(manifest, tensor));
  }
  commit.set_clean(shown.empty());
  if (commit.clean()) return "";

  v1::Divergence& divergence = *commit.mutable_divergence();
  if (known != nullptr) {
    divergence.set_first_name(known->first_name());
    if (known->has_first_step()) divergence.set_first_step(known->first_step());
  } else {
    divergence.set_first_name(Printable(BaseName(path)));
    if (commit.has_step()) divergence.set_first_step(commit.step());
  }
  if (divergence.tensor_count() > shown.size()) {
    shown.push_back("and " + Counted(divergence.tensor_count() - shown.size(), "more tensor"));
  }
  std::string advice = "The run has no other checkpoint that is known to be clean";
  if (!last_clean.empty()) advice = "The last clean checkpoint is " + Printable(last_clean);
  return absl::StrCat(Printable(path), " is saved, but is not clean: ", absl::StrJoin(shown, "; "),
                      ". ", advice,
                      ". If these numbers are meant, save once with accept_non_finite");
}

}  // namespace

std::string JudgeDivergence(BlobStore& blobs, const std::vector<Listed>& listing,
                            const std::string& path, v1::Manifest& manifest) {
  const v1::Commit& commit = manifest.commit();
  std::vector<const Listed*> earlier = Predecessors(listing, path, commit);
  const Listed* previous = SavedLast(earlier);
  const auto preference = [](const Listed* listed) {
    return listed->summary.has_clean() ? (listed->summary.clean() ? 0 : 1) : 2;
  };
  absl::c_stable_sort(earlier, [&](auto* a, auto* b) { return preference(a) < preference(b); });
  UsualByName usual;
  const Listed* baseline = nullptr;
  for (const Listed* listed : earlier) {
    const absl::StatusOr<v1::Manifest> read = ReadManifest(blobs, listed->path);
    if (!read.ok()) continue;
    usual = UsualIn(*read);
    baseline = listed;
    break;
  }
  // No earlier manifest could be read, so any NaN counts as divergence. Calling this checkpoint
  // clean could let the retention rules remove the last checkpoint that really is clean.
  if (baseline == nullptr && !earlier.empty()) {
    for (const v1::NonFiniteTensor& tensor : manifest.non_finite()) {
      usual[NameOf(manifest, tensor)] = Usual::kInfinities;
    }
  }

  const bool continues = previous != nullptr && previous->summary.has_divergence() &&
                         !IsAhead(*previous, path, commit);
  const bool has_clean = baseline != nullptr && baseline->summary.clean() && baseline->path != path;
  return RecordDivergence(usual, continues ? &previous->summary.divergence() : nullptr,
                          has_clean ? BaseName(baseline->path) : "", path, manifest);
}

std::string JudgeDivergence(const v1::Manifest& baseline, const v1::Commit& previous,
                            const std::string& path, v1::Manifest& manifest) {
  return RecordDivergence(
      UsualIn(baseline), previous.has_divergence() ? &previous.divergence() : nullptr,
      baseline.commit().clean() ? baseline.commit().fast().name() : "", path, manifest);
}

std::string DescribeDivergence(const v1::Divergence& divergence) {
  const uint32_t others = std::max(divergence.tensor_count(), 1U) - 1;
  return absl::StrCat("since ", Printable(divergence.first_name()), ", ",
                      Quoted(divergence.tensor()), " on rank ", divergence.rank(),
                      others > 0 ? " and " + Counted(others, "other tensor") + " hold" : " holds",
                      " NaNs or infinities");
}

std::string DescribeNonFinite(uint64_t nans, uint64_t infinities) {
  std::vector<std::string> parts;
  if (nans > 0) parts.push_back(Counted(nans, "NaN"));
  if (infinities > 0) {
    parts.push_back(absl::StrCat(infinities, infinities == 1 ? " infinity" : " infinities"));
  }
  return absl::StrJoin(parts, " and ");
}

}  // namespace shardkeep
