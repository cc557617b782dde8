// Pairs the leaves that ranks want with a checkpoint's entries, and collects what does not fit.
#ifndef SHARDKEEP_COMMON_PLAN_MATCHER_H_
#define SHARDKEEP_COMMON_PLAN_MATCHER_H_

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "common/format/checkpoint.h"
#include "common/plan/inputs.h"

namespace shardkeep {

struct MatchOptions {
  bool allow_partial = false;
  bool strict_dtypes = false;
};

// A row of a rank's table is one wanted leaf. It takes the entry that has the same path. If there
// is none, DottedMatches chooses by the dotted name, so that a nested target loads from flat keys
// and a flat target from nested keys.
class Matcher {
 public:
  // Says which entries the rows of one table get, on all ranks that get the same ones.
  struct Match {
    std::string packed_binding;
    struct Source {
      uint32_t slot, group, rows;
    };
    // The distinct pairs of slot and group among its rows, sorted.
    std::vector<Source> sources;
    // Counts the per-rank rows of a rank that the saving job did not have.
    uint32_t new_rank_rows = 0;
  };

  // The checkpoint and the usage must outlive the matcher.
  Matcher(const Checkpoint& checkpoint, const TableUsage& usage, MatchOptions options);

  // Matches a table for `rank`. The result is computed once for all ranks that get the same
  // per-rank entries, and stays valid as long as the matcher does.
  const Match& MatchTable(uint32_t table, uint32_t rank);

  // Returns the names of the entries that no table wants.
  std::vector<std::string> Unused() const;

  // Returns the result of JudgeKeys for all tables that have been matched so far.
  absl::Status Verdict() const;

 private:
  // All entries with one path.
  struct Saved {
    struct Range {
      uint32_t first_rank, last_rank, entry;
    };
    uint32_t first_entry;
    // For a per-rank path: who saved which entry, sorted.
    std::vector<Range> ranges = {};
    bool wanted_by_path = false;
    bool used = false;
  };
  struct Resolved {
    // By row: an index into `saved_`, or kMissing.
    std::vector<uint32_t> saved;
    std::vector<uint32_t> per_rank_rows;
    // By the entries of those rows.
    std::map<std::vector<uint32_t>, Match> matches;
  };
  static constexpr uint32_t kMissing = UINT32_MAX;
  static constexpr uint32_t kNewRank = UINT32_MAX - 1;

  void IndexEntries();
  void ResolveByPath();
  void ResolveByName();
  uint32_t EntryFor(uint32_t saved, uint32_t rank) const;
  Match Bind(uint32_t table, uint32_t rank);
  std::optional<std::string> Misfit(const v1::Table& table, int row, uint32_t group) const;
  void AddLine(std::vector<std::string>& list, std::string line);
  const v1::Entry& entry(uint32_t index) const {
    return checkpoint_.structure().entries(static_cast<int>(index));
  }

  const Checkpoint& checkpoint_;
  const TableUsage& usage_;
  const MatchOptions options_;
  std::vector<Saved> saved_;
  absl::flat_hash_map<std::string, uint32_t> by_path_;
  std::vector<Resolved> tables_;
  std::vector<std::string> missing_;
  std::vector<std::string> misfits_;
  bool found_tensor_ = false;
  absl::flat_hash_set<std::string> listed_;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_PLAN_MATCHER_H_
