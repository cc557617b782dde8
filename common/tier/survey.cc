#include "common/tier/survey.h"

#include <map>
#include <optional>

#include "absl/algorithm/container.h"
#include "common/base/text.h"
#include "common/format/manifest_file.h"
#include "common/format/rank_ranges.h"
#include "common/tier/copy_files.h"

namespace shardkeep {
namespace {

// What all nodes together hold of one checkpoint.
struct FoundCopies {
  v1::Commit commit;
  v1::Level level = v1::LEVEL_LOCAL;
  std::optional<v1::Manifest> manifest;
  absl::string_view manifest_bytes;
  FileHolders holders;
  // Set if the store has the same checkpoint.
  std::string durable_folder;

  int64_t time() const { return commit.fast().saved_at_us(); }

  size_t CountHolders(const v1::ShardFile& file) const {
    const auto found = holders.find(NumberOf(file));
    return found == holders.end() ? 0 : found->second.size();
  }
  std::vector<uint32_t> RanksWithLostFiles() const {
    std::vector<uint32_t> ranks;
    for (const v1::ShardFile& file : manifest->files()) {
      if (CountHolders(file) == 0 && (ranks.empty() || ranks.back() != file.rank()))
        ranks.push_back(file.rank());
    }
    return ranks;
  }
  bool IsWhole() const {
    return manifest && (!durable_folder.empty() || RanksWithLostFiles().empty());
  }
  // Returns the share of the files that one more lost node could take.
  double Risk() const {
    if (!durable_folder.empty()) return 0;
    const auto single = absl::c_count_if(manifest->files(),
                                         [&](const auto& file) { return CountHolders(file) < 2; });
    return static_cast<double>(single) / std::max(manifest->files_size(), 1);
  }
};

class Surveyor {
 public:
  explicit Surveyor(const std::vector<v1::SurveyOffer>& offers) : offers_(offers) {
    std::map<std::string, uint32_t> numbers;
    for (uint32_t rank = 0; rank < offers.size(); ++rank) {
      const auto [folder, is_new] = numbers.try_emplace(offers[rank].folder(), numbers.size());
      folders_.peers.push_back(offers[rank].peer());
      folders_.folder_of_rank.push_back(folder->second);
      folders_.ranks_of_folder.resize(numbers.size());
      folders_.ranks_of_folder[folder->second].push_back(rank);
      if (!is_new) continue;
      for (const v1::Copy& copy : offers[rank].copies()) Add(copy, folder->second);
    }
    for (auto& [id, found] : by_id_) {
      for (const v1::Commit* durable : {&run_.newest(), &run_.newest_clean()}) {
        if (durable->fast().id() == id) found.durable_folder = ShardsFolderName(durable->id());
      }
      if (IsInHistory(id, found)) history_.push_back(&found);
    }
    absl::c_stable_sort(history_, [](auto* a, auto* b) { return a->time() > b->time(); });
  }

  Survey Run() {
    std::vector<const FoundCopies*> usable;
    if (!WasRolledBackByHand()) usable = Usable();
    std::vector<v1::SurveyPlan> plans(offers_.size());
    for (v1::SurveyPlan& plan : plans)
      plan.mutable_warnings()->Assign(warnings_.begin(), warnings_.end());
    Survey survey;
    if (!usable.empty()) {
      Inherit(usable, plans);
      const FoundCopies& chosen = *usable[0];
      survey.chosen = std::make_shared<CopyMap>(
          CopyMap{*chosen.manifest, folders_, chosen.holders, chosen.durable_folder});
    }
    for (const v1::SurveyPlan& plan : plans) survey.plans.push_back(plan.SerializeAsString());
    return survey;
  }

 private:
  void Add(const v1::Copy& copy, uint32_t folder) {
    FoundCopies& found = by_id_[copy.id()];
    found.level = std::max(found.level, std::min(copy.level(), v1::LEVEL_REPLICATED));
    for (const uint64_t file : copy.files()) found.holders[file].push_back(folder);
    if (found.manifest) return;
    if (copy.has_commit()) found.commit = copy.commit();
    // Only the manifest has a checksum, so a checkpoint is never chosen by what a node has noted.
    absl::StatusOr<v1::Manifest> manifest = DecodeManifest(copy.manifest());
    if (!manifest.ok() || manifest->commit().id() != copy.id()) return;
    found.commit = NoteOf(manifest->commit());
    found.manifest = *std::move(manifest);
    found.manifest_bytes = copy.manifest();
  }

  bool IsInHistory(const std::string& id, const FoundCopies& found) const {
    return !record_.start().empty() && found.commit.has_fast() &&
           (found.commit.fast().start() == record_.start() ||
            absl::c_linear_search(record_.inherited(), id));
  }

  // Retention never removes a run's latest checkpoint. A person who does so wants to go back.
  bool WasRolledBackByHand() {
    for (const v1::SurveyOffer& offer : offers_) {
      const v1::DurableStep& known = offer.durable();
      if (history_.empty() || known.start() != record_.start()) continue;
      if (run_.has_highest_step() && run_.highest_step() >= known.step()) continue;
      warnings_.push_back(absl::StrCat(
          "the nodes' copies are not used: they continue from the durable checkpoint of step ",
          known.step(), ", which has been removed"));
      return true;
    }
    return false;
  }

  // Returns true if the run has been continued in the store since the copy was made. A checkpoint
  // of another series, such as an average of the weights, counts only if its step is higher.
  bool IsOvertaken(const FoundCopies& found, const v1::Commit& durable) {
    const v1::Commit& other = run_.highest_other();
    if (found.time() < other.fast().saved_at_us() && found.commit.step() < other.step())
      return true;
    if (found.time() >= durable.fast().saved_at_us()) return false;
    if (found.commit.step() > durable.step()) {
      warnings_.push_back(
          absl::StrCat("the nodes' copy of ", Printable(found.commit.fast().name()),
                       " is not used: ", Printable(durable.fast().name()),
                       " was saved to the store after it, so the run has gone back"));
    }
    return true;
  }

  // Returns the checkpoints that the job could resume from, the newest first.
  std::vector<const FoundCopies*> Usable() {
    const v1::Commit& durable = offers_[0].clean() ? run_.newest_clean() : run_.newest();
    std::vector<const FoundCopies*> usable;
    const FoundCopies* lost = nullptr;
    for (const FoundCopies* found : history_) {
      if (absl::c_linear_search(offers_[0].failed(), found->commit.id())) continue;
      if (offers_[0].clean() && HasDiverged(found->commit)) continue;
      if (usable.empty() && IsOvertaken(*found, durable)) break;
      if (found->IsWhole()) {
        usable.push_back(found);
      } else if (usable.empty() && found->durable_folder.empty() &&
                 (lost == nullptr || lost->level < found->level)) {
        lost = found;
      }
    }
    // A save that was cut short is not worth a warning, unless nothing else is left on the nodes.
    if (lost != nullptr && (usable.empty() || lost->level == v1::LEVEL_REPLICATED)) {
      const std::string what =
          lost->manifest ? "the files of " + NameRanks(lost->RanksWithLostFiles()) : "its manifest";
      warnings_.push_back(absl::StrCat(
          Printable(lost->commit.fast().name()), " is lost, because no node of this job holds ",
          what, "; ", usable.empty() ? Fallback(durable) : "the job resumes from an older copy"));
    } else if (history_.empty() && !record_.start().empty() && !record_.has_ended()) {
      warnings_.push_back(
          "the run's last job did not close its Checkpointer, and no node of this job holds its "
          "copies; " +
          Fallback(durable));
    }
    return usable;
  }

  std::string Fallback(const v1::Commit& durable) const {
    return durable.has_fast() || run_.has_highest_other()
               ? "the job falls back to the durable store"
               : "the run has no durable checkpoint to fall back to";
  }

  // The chosen checkpoint may never have been replicated. The older ones then stay, back to one
  // that was. So does the last clean one.
  void Inherit(const std::vector<const FoundCopies*>& usable,
               std::vector<v1::SurveyPlan>& plans) const {
    size_t oldest = 0;
    while (oldest + 1 < usable.size() && usable[oldest]->level < v1::LEVEL_REPLICATED &&
           usable[oldest]->Risk() > 0)
      ++oldest;
    size_t safest = 0;
    while (usable[safest]->Risk() > usable[oldest]->Risk()) ++safest;
    const auto clean =
        absl::c_find_if(usable, [](auto* found) { return !HasDiverged(found->commit); });
    for (size_t i = 0; i < usable.size(); ++i) {
      const bool is_last_clean = i > 0 && usable.begin() + static_cast<ptrdiff_t>(i) == clean &&
                                 usable[i]->time() > run_.newest_clean().fast().saved_at_us();
      if (i <= oldest || is_last_clean) Bequeath(*usable[i], i != safest && !is_last_clean, plans);
    }
  }

  void Bequeath(const FoundCopies& found, bool is_expendable,
                std::vector<v1::SurveyPlan>& plans) const {
    v1::SurveyPlan::Inherited inherited;
    *inherited.mutable_commit() = found.commit;
    inherited.set_level(found.Risk() == 0 ? v1::LEVEL_REPLICATED : v1::LEVEL_LOCAL);
    if (!found.durable_folder.empty()) inherited.set_level(v1::LEVEL_DURABLE);
    inherited.set_is_expendable(is_expendable);
    for (v1::SurveyPlan& plan : plans) *plan.add_inherited() = inherited;
    plans[0].mutable_inherited()->rbegin()->set_manifest(std::string(found.manifest_bytes));
    for (const v1::ShardFile& file : found.manifest->files()) {
      if (found.CountHolders(file) == 0) continue;
      const std::vector<uint32_t>& holding = found.holders.at(NumberOf(file));
      const std::vector<uint32_t>& ranks =
          folders_.ranks_of_folder[holding[file.rank() % holding.size()]];
      *plans[ranks[file.rank() / holding.size() % ranks.size()]]
           .mutable_inherited()
           ->rbegin()
           ->add_files() = file;
    }
  }

  const std::vector<v1::SurveyOffer>& offers_;
  const v1::RunFacts& run_ = offers_[0].run();
  const v1::StartRecord& record_ = run_.record();
  FolderMap folders_;
  std::map<std::string, FoundCopies> by_id_;
  // The checkpoints of the run's history, the newest first.
  std::vector<const FoundCopies*> history_;
  std::vector<std::string> warnings_;
};

}  // namespace

Survey TakeSurvey(const std::vector<v1::SurveyOffer>& offers) { return Surveyor(offers).Run(); }

}  // namespace shardkeep
