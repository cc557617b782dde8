#include "client/load/export_names.h"

#include <algorithm>
#include <array>
#include <set>

#include "absl/algorithm/container.h"
#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "client/inspect/selection.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/format/names.h"

namespace shardkeep {
namespace {

// The keys that torchtitan saves beside those of the model.
constexpr std::array kTrainingKeys = {"optimizer", "lr_scheduler", "dataloader", "train_state"};

using NameParts = std::vector<absl::string_view>;

bool LiesInside(const Entry& entry, const char* key) {
  return entry.path.size() > 1 && entry.path[0].key == Key(key);
}

bool IsTrainingState(const Entry& entry) {
  return absl::c_any_of(kTrainingKeys, [&](const char* key) { return LiesInside(entry, key); });
}

// Returns true if the top level has both an optimizer and the model's own keys. A lone tensor
// beside a nested model, such as a step counter, is not taken for a parameter.
bool HasModelBesideOptimizer(const Metadata& metadata) {
  bool optimizer = false;
  bool top_level = false;
  bool dotted = false;
  bool nested = false;
  for (const Entry& entry : metadata.entries) {
    optimizer |= LiesInside(entry, "optimizer");
    if (entry.kind != Entry::Kind::kTensor || entry.per_rank || IsTrainingState(entry)) continue;
    (entry.path.size() == 1 ? top_level : nested) = true;
    dotted |= entry.path.size() == 1 && absl::StrContains(entry.name, '.');
  }
  return optimizer && (dotted || (top_level && !nested));
}

// Removes each "module" part that stands where a wrapper would put it: as the only child of its
// parent, and outside numbered layers. Inside numbered layers, a model such as LeViT has submodules
// of that name. Returns true if it removed any part.
bool StripModuleParts(std::vector<NameParts>& names) {
  const auto parent = [](const NameParts& parts, size_t depth) {
    return absl::MakeConstSpan(parts).first(depth);
  };
  const auto is_number = [](absl::string_view part) {
    return absl::c_all_of(part, absl::ascii_isdigit);
  };
  const auto is_module = [](const NameParts& parts, size_t depth) {
    return parts[depth] == kModulePart && depth + 1 < parts.size();
  };
  absl::flat_hash_set<absl::Span<const absl::string_view>> with_other_children;
  for (const NameParts& parts : names) {
    for (size_t depth = 0; depth < parts.size(); ++depth) {
      if (!is_module(parts, depth)) with_other_children.insert(parent(parts, depth));
    }
  }
  std::vector<NameParts> shortened;
  for (const NameParts& parts : names) {
    NameParts& kept = shortened.emplace_back();
    for (size_t depth = 0; depth < parts.size(); ++depth) {
      if (!is_module(parts, depth) || with_other_children.contains(parent(parts, depth)) ||
          absl::c_any_of(parent(parts, depth), is_number)) {
        kept.push_back(parts[depth]);
      }
    }
  }
  const bool changed = shortened != names;
  names = std::move(shortened);
  return changed;
}

class ExportNamer {
 public:
  ExportNamer(const ExportOptions& options, ExportReport& report)
      : options_(options), report_(report), prefix_(absl::StripSuffix(options.prefix, ".")) {}

  absl::StatusOr<std::vector<ExportedName>> Run(const Metadata& metadata) && {
    SK_ASSIGN_OR_RETURN(const std::vector<bool> selected, SelectEntries(metadata, {prefix_}));
    const bool model_alone =
        !options_.verbatim && prefix_.empty() && HasModelBesideOptimizer(metadata);
    for (size_t i = 0; i < selected.size(); ++i) {
      const Entry& entry = metadata.entries[i];
      if (!selected[i] || entry.kind == Entry::Kind::kEmptyMapping) continue;
      if (entry.kind != Entry::Kind::kTensor || entry.per_rank) {
        report_.skipped.push_back(entry.name);
      } else if (model_alone && IsTrainingState(entry)) {
        report_.excluded.push_back(entry.name);
      } else {
        tensors_.push_back({&entry, ""});
      }
    }
    SK_RETURN_IF_ERROR(CheckStripOption());
    if (!options_.adapter.empty()) SK_RETURN_IF_ERROR(KeepOnlyAdapter());
    Rename();
    if (!options_.exclude.empty()) {
      SK_RETURN_IF_ERROR(Exclude(metadata));
      // Compute the names again, because the exclusion may have left a "module" as an only child.
      Rename();
    }
    SK_RETURN_IF_ERROR(CheckNames());
    if (!options_.verbatim) Warn();
    return std::move(tensors_);
  }

 private:
  absl::Status CheckStripOption() const {
    for (const std::string& spelled : options_.strip) {
      const absl::string_view part = absl::StripSuffix(spelled, ".");
      const auto has_part = [&](const ExportedName& tensor) {
        return absl::StrContains("." + tensor.entry->name, absl::StrCat(".", part, "."));
      };
      if (part.empty() || absl::StrContains(part, '.')) {
        return Invalid("cannot strip ", Quoted(spelled), ": give one part of a name, with no dot");
      }
      if (absl::c_none_of(tensors_, has_part)) {
        return Invalid("cannot strip ", Quoted(spelled), ": no tensor lies under such a part");
      }
    }
    return absl::OkStatus();
  }

  // PEFT puts an adapter's name into the name of each of its tensors.
  absl::Status KeepOnlyAdapter() {
    std::erase_if(tensors_, [&](const ExportedName& tensor) {
      return !absl::StrContains("." + tensor.entry->name + ".", "." + options_.adapter + ".");
    });
    if (!tensors_.empty()) return absl::OkStatus();
    return Invalid("no tensor belongs to an adapter called ", Quoted(options_.adapter));
  }

  void Rename() {
    std::set<absl::string_view> unwanted;
    for (const std::string& part : options_.strip) unwanted.insert(absl::StripSuffix(part, "."));
    if (!options_.verbatim) unwanted.insert(kWrapperParts.begin(), kWrapperParts.end());
    if (!options_.adapter.empty()) unwanted.insert({options_.adapter, "modules_to_save"});
    std::set<absl::string_view> stripped;
    std::vector<NameParts> names;
    for (const ExportedName& tensor : tensors_) {
      const NameParts all =
          absl::StrSplit(absl::StripPrefix(tensor.entry->name, prefix_ + "."), '.');
      NameParts& kept = names.emplace_back();
      for (const absl::string_view& part : all) {
        if ((&part != &all.back() || part == options_.adapter) && unwanted.contains(part)) {
          stripped.insert(part);
        } else {
          kept.push_back(part);
        }
      }
    }
    if (!options_.verbatim && StripModuleParts(names)) stripped.insert(kModulePart);
    for (size_t i = 0; i < names.size(); ++i) tensors_[i].name = absl::StrJoin(names[i], ".");
    report_.stripped.clear();
    for (absl::string_view part : stripped) report_.stripped.emplace_back(part);
  }

  absl::Status Exclude(const Metadata& metadata) {
    for (const std::string& key : options_.exclude) {
      if (key.empty()) return Invalid("a key to exclude is empty");
    }
    std::vector<bool> excluded(tensors_.size());
    for (const std::string& key : options_.exclude) {
      const bool is_saved_key = SelectEntries(metadata, {key}).ok();
      bool matched = is_saved_key;
      for (size_t i = 0; i < tensors_.size(); ++i) {
        if (IsUnderKey(is_saved_key ? tensors_[i].entry->name : tensors_[i].name, key)) {
          excluded[i] = matched = true;
        }
      }
      if (!matched) return Invalid("cannot exclude ", Quoted(key), ": no key is that or under it");
    }
    std::vector<ExportedName> kept;
    for (size_t i = 0; i < tensors_.size(); ++i) {
      if (excluded[i]) {
        report_.excluded.push_back(tensors_[i].entry->name);
      } else {
        kept.push_back(std::move(tensors_[i]));
      }
    }
    tensors_ = std::move(kept);
    return absl::OkStatus();
  }

  absl::Status CheckNames() const {
    absl::flat_hash_map<absl::string_view, const Entry*> sources;
    const auto is_subclass = [](const PathStep& step) {
      return step.container_tag.starts_with("stack ");
    };
    for (const auto& [entry, name] : tensors_) {
      if (absl::c_any_of(entry->path, is_subclass)) {
        return Invalid(Quoted(entry->name),
                       " is a part of a tensor subclass, such as a quantized weight, which "
                       "safetensors cannot hold; leave the tensor out with --exclude, or use "
                       "`python -m shardkeep convert`");
      }
      if (IsReservedKey(name)) {
        return Invalid(Quoted(entry->name), " would be exported as ", Quoted(name),
                       ", which is a reserved name; leave it out with --exclude");
      }
      if (const auto [other, is_new] = sources.emplace(name, entry); !is_new) {
        return Invalid(Quoted(other->second->name), " and ", Quoted(entry->name),
                       " would both be exported as ", Quoted(name),
                       "; leave one out with --exclude, or keep the names with --verbatim");
      }
    }
    return absl::OkStatus();
  }

  void Warn() {
    const auto with_module = absl::c_find_if(tensors_, [](const ExportedName& tensor) {
      return absl::StrContains("." + tensor.name, absl::StrCat(".", kModulePart, "."));
    });
    if (with_module != tensors_.end()) {
      report_.warnings.push_back(absl::StrCat(
          "names such as ", Quoted(with_module->name),
          " keep their part 'module', which may be the model's own; if a wrapper added it, export "
          "with --strip module"));
    }
    const auto in_model = [](const ExportedName& tensor) {
      return LiesInside(*tensor.entry, "model");
    };
    if (prefix_.empty() && absl::c_any_of(tensors_, in_model)) {
      report_.warnings.emplace_back(
          "the names start with the checkpoint's key 'model'; if from_pretrained is to load the "
          "model alone, export with --prefix model");
    }
  }

  const ExportOptions& options_;
  ExportReport& report_;
  const std::string prefix_;
  std::vector<ExportedName> tensors_;
};

}  // namespace

absl::StatusOr<std::vector<ExportedName>> NameExports(const Metadata& metadata,
                                                      const ExportOptions& options,
                                                      ExportReport& report) {
  return ExportNamer(options, report).Run(metadata);
}

}  // namespace shardkeep
