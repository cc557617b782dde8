#include "common/plan/key_mismatch.h"

#include <algorithm>
#include <optional>

#include "absl/algorithm/container.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/base/text.h"
#include "common/format/packed.h"
#include "shardkeep/v1/coordinator.pb.h"

namespace shardkeep {
namespace {

constexpr size_t kShownKeys = 12;
// Candidate renamings are derived from a sample of kSampledKeys missing keys. At most
// kTriedRenamings candidates are then tried on all the missing keys.
constexpr size_t kSampledKeys = 8;
constexpr size_t kTriedRenamings = 32;

// A guess at why keys are missing: the keys that start with `shared + wanted` were saved with
// `shared + saved` in its place. Each of the three strings is empty or ends in a dot.
struct Renaming {
  std::string shared, wanted, saved;
  size_t count = 0;

  // True if one side's keys only have extra components. If components were replaced instead, the
  // keys may well belong to another model.
  bool adds_a_prefix() const { return wanted.empty() || saved.empty(); }
};

// Returns the renaming that turns `wanted` into `saved`, or nullopt if the two keys do not end in
// the same component.
std::optional<Renaming> RenamingBetween(absl::string_view wanted, absl::string_view saved) {
  const std::vector<absl::string_view> a = absl::StrSplit(wanted, '.');
  const std::vector<absl::string_view> b = absl::StrSplit(saved, '.');
  const auto [a_end, b_end] = std::mismatch(a.rbegin(), a.rend(), b.rbegin(), b.rend());
  if (a_end == a.rbegin()) return std::nullopt;
  const auto [a_begin, b_begin] = std::mismatch(a.begin(), a_end.base(), b.begin(), b_end.base());
  const auto join = [](auto first, auto last) {
    return first == last ? "" : absl::StrJoin(first, last, ".") + ".";
  };
  return Renaming{join(a.begin(), a_begin), join(a_begin, a_end.base()),
                  join(b_begin, b_end.base())};
}

// Returns the renaming that explains the most missing keys. Returns nullopt unless it explains at
// least half of the missing keys or at least half of the unused keys.
std::optional<Renaming> FindRenaming(const std::vector<std::string>& missing,
                                     const std::vector<std::string>& unused) {
  std::vector<Renaming> candidates;
  const size_t samples = std::min(missing.size(), kSampledKeys);
  for (size_t i = 0; i < samples; ++i) {
    const std::string& key = missing[i * missing.size() / samples];
    const absl::string_view last_name = absl::string_view(key).substr(key.rfind('.') + 1);
    std::vector<Renaming> own;
    for (const std::string& other : unused) {
      if (!absl::EndsWith(other, last_name)) continue;
      if (auto renaming = RenamingBetween(key, other)) own.push_back(*std::move(renaming));
    }
    // Keys that differ by a prefix or in few characters are the likeliest to be the same.
    const auto cost = [](const Renaming& one) {
      return std::pair(!one.adds_a_prefix(), one.wanted.size() + one.saved.size());
    };
    absl::c_stable_sort(own, [&](const auto& a, const auto& b) { return cost(a) < cost(b); });
    own.resize(std::min(own.size(), kTriedRenamings / kSampledKeys));
    absl::c_move(own, std::back_inserter(candidates));
  }
  const absl::flat_hash_set<absl::string_view> saved(unused.begin(), unused.end());
  std::optional<Renaming> best;
  for (Renaming& candidate : candidates) {
    const std::string start = candidate.shared + candidate.wanted;
    for (const absl::string_view key : missing) {
      if (!absl::StartsWith(key, start)) continue;
      candidate.count +=
          saved.count(absl::StrCat(candidate.shared, candidate.saved, key.substr(start.size())));
    }
    if (!best || candidate.count > best->count) best = candidate;
  }
  if (!best || 2 * best->count < std::min(missing.size(), unused.size())) return std::nullopt;
  return best;
}

std::string DescribeRenaming(const Renaming& renaming) {
  const auto& [shared, wanted, saved, count] = renaming;
  const std::string place = shared.empty() ? "" : " after " + Quoted(shared);
  const std::string head = Counted(count, "missing key") + " would match ";
  if (saved.empty())
    return absl::StrCat(head, "without the target's prefix ", Quoted(wanted), place);
  if (wanted.empty())
    return absl::StrCat(head, "with the checkpoint's prefix ", Quoted(saved), place);
  return absl::StrCat(head, "with ", Quoted(saved), " in place of ", Quoted(wanted), place);
}

std::string SomeOf(const std::vector<std::string>& keys) {
  std::vector<std::string> shown;
  for (size_t i = 0; i < std::min(keys.size(), kShownKeys); ++i) shown.push_back(Quoted(keys[i]));
  if (keys.size() > kShownKeys)
    shown.push_back(
        absl::StrCat("and ", keys.size() - kShownKeys, " more, ", keys.size(), " in all"));
  return absl::StrJoin(shown, ", ");
}

}  // namespace

absl::Status JudgeKeys(const KeyFindings& findings, bool allow_partial) {
  const auto& [missing, unused, misfits, found_tensor] = findings;
  std::optional<Renaming> renaming;
  if (!allow_partial || !found_tensor) renaming = FindRenaming(missing, unused);
  const bool has_wrong_prefix = renaming && renaming->adds_a_prefix();
  const bool lacks_keys = !missing.empty() && (!allow_partial || has_wrong_prefix);
  if (!lacks_keys && misfits.empty()) return absl::OkStatus();

  std::vector<std::string> lines = {"the target does not match the checkpoint"};
  lines.insert(lines.end(), misfits.begin(),
               misfits.begin() + static_cast<int64_t>(std::min(misfits.size(), kShownKeys)));
  if (misfits.size() > kShownKeys) {
    lines.push_back(absl::StrCat("And so on, for ", Counted(misfits.size(), "key"), " in all"));
  }
  if (lacks_keys) {
    // Programs that were written for torch.distributed.checkpoint search for this exact wording,
    // and read the key that follows it.
    lines.push_back("Missing key in checkpoint state_dict: " + Printable(missing[0]));
    lines.push_back("Wanted but not saved: " + SomeOf(missing));
    if (!unused.empty()) {
      lines.push_back("Saved but not wanted: " + SomeOf(unused));
    }
    if (renaming) lines.push_back(DescribeRenaming(*renaming));
    lines.emplace_back(
        has_wrong_prefix ? "Give the keys the same prefix as in the save. A wrapper such as DDP or "
                           "torch.compile adds one: load into the module that it wraps, or wrap it"
                         : "To leave the missing keys as they are, load with allow_partial");
  }
  absl::Status status = absl::InvalidArgumentError(absl::StrJoin(lines, ".\n") + ".");
  v1::KeyMismatch lists;
  lists.mutable_missing()->Assign(missing.begin(), missing.end());
  lists.mutable_unused()->Assign(unused.begin(), unused.end());
  status.SetPayload(kKeyMismatchPayload, absl::Cord(Pack(lists)));
  return status;
}

std::string PartialLoadWarning(const std::vector<std::string>& missing,
                               const std::vector<std::string>& unused, bool found_any) {
  if (missing.empty()) return "";
  const std::optional<Renaming> renaming = FindRenaming(missing, unused);
  if (renaming && (renaming->adds_a_prefix() || !found_any)) {
    return absl::StrCat("the partial load left ", Counted(missing.size(), "key"),
                        " as they were: ", DescribeRenaming(*renaming));
  }
  if (found_any) return "";
  return "the partial load found none of the target's keys: " + SomeOf(missing);
}

std::string DescribeMisfit(absl::string_view name, absl::string_view saved,
                           absl::string_view wanted, bool shapes_differ) {
  return absl::StrCat(shapes_differ ? "Size mismatch: " : "", Quoted(name), " was saved as ", saved,
                      " but is wanted as ", wanted);
}

}  // namespace shardkeep
