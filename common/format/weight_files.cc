#include "common/format/weight_files.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <optional>
#include <set>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/limits.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/format/names.h"
#include "common/store/location.h"

namespace shardkeep {
namespace {

constexpr absl::string_view kWeightsSuffix = ".safetensors";
constexpr absl::string_view kWeightsName = "model.safetensors";
constexpr absl::string_view kConfigName = "config.json";

// The parts of a name such as "model-00002-of-00003.safetensors".
struct NumberedName {
  std::string stem;
  uint32_t number = 0;
  uint32_t count = 0;
};

std::optional<NumberedName> ParseNumberedName(absl::string_view name) {
  if (!absl::ConsumeSuffix(&name, kWeightsSuffix)) return std::nullopt;
  const std::vector<absl::string_view> parts = absl::StrSplit(name, '-');
  NumberedName parsed;
  if (parts.size() < 4 || parts.end()[-2] != "of" ||
      !absl::SimpleAtoi(parts.end()[-3], &parsed.number) ||
      !absl::SimpleAtoi(parts.back(), &parsed.count)) {
    return std::nullopt;
  }
  parsed.stem = absl::StrJoin(parts.begin(), parts.end() - 3, "-");
  return parsed;
}

absl::StatusOr<std::string> ReadJsonText(BlobStore& blobs, const std::string& path) {
  SK_ASSIGN_OR_RETURN(std::unique_ptr<ReadableFile> file, blobs.OpenFile(path));
  SK_RETURN_IF_ERROR(Annotate(CheckLimit(file->size(), kMaxHeaderBytes, "bytes"), Printable(path)));
  return ReadBytes(*file, 0, file->size());
}

absl::Status CheckInFolder(const std::string& name, const std::string& named_by) {
  if (name.empty() || Printable(name) != name || name.front() == '/' ||
      absl::StrContains(absl::StrCat("/", name, "/"), "/../")) {
    return Damaged(Printable(named_by), " names ", Quoted(name), ", which is not in its folder");
  }
  return absl::OkStatus();
}

class WeightsFolder {
 public:
  WeightsFolder(BlobStore& blobs, const std::string& path) : blobs_(blobs), path_(path) {}

  absl::StatusOr<WeightFiles> Choose() {
    SK_RETURN_IF_ERROR(List());
    SK_ASSIGN_OR_RETURN(const std::optional<std::string> configured, ConfiguredName());
    if (configured) return TakeConfigured(*configured);
    if (Has(kWeightsName)) return WeightFiles{{std::string(kWeightsName)}};
    if (Has(kWeightsIndexName)) return TakeIndex(kWeightsIndexName);
    if (indexes_.empty() && files_.empty()) return NoWeights();
    SK_RETURN_IF_ERROR(CheckNoPickledWeights());
    if (indexes_.size() == 1) return TakeIndex(indexes_[0]);
    if (!indexes_.empty()) return Ambiguous(indexes_, "indexes");
    if (absl::c_all_of(files_, IsPieceFileName)) {
      return WeightFiles{files_, WeightFiles::Repeats::kArePieces};
    }
    return TakeWithoutIndex();
  }

 private:
  absl::Status List() {
    SK_ASSIGN_OR_RETURN(const std::vector<FolderEntry> listing, blobs_.List(path_));
    for (const FolderEntry& entry : listing) {
      // Skip hidden files, which other programs add, such as macOS's "._model.safetensors".
      if (entry.name.front() == '.' || Printable(entry.name) != entry.name) continue;
      kinds_[entry.name] = entry.kind;
      if (entry.kind == FileKind::kFolder) continue;
      if (absl::EndsWith(entry.name, ".safetensors.index.json")) indexes_.push_back(entry.name);
      if (absl::EndsWith(entry.name, kWeightsSuffix)) files_.push_back(entry.name);
    }
    return absl::OkStatus();
  }

  // Returns true if the folder has a file called `name`. As in transformers, a folder or a dangling
  // link with that name does not count.
  bool Has(absl::string_view name) const {
    const auto found = kinds_.find(std::string(name));
    if (found == kinds_.end()) return false;
    if (found->second != FileKind::kOther) return found->second == FileKind::kFile;
    const absl::StatusOr<FileKind> kind = blobs_.KindOf(JoinPath(path_, name));
    return kind.ok() ? *kind == FileKind::kFile : !absl::IsNotFound(kind.status());
  }

  // Returns the name of the weights that config.json gives, if any. Programs other than
  // transformers also write a config.json, so the file may hold anything.
  absl::StatusOr<std::optional<std::string>> ConfiguredName() const {
    if (!Has(kConfigName)) return std::nullopt;
    SK_ASSIGN_OR_RETURN(const std::string text, ReadJsonText(blobs_, JoinPath(path_, kConfigName)));
    // Python writes Infinity and NaN, which JSON lacks, and some models have them in their
    // settings.
    const auto config = nlohmann::json::parse(
        absl::StrReplaceAll(text, {{" Infinity", " 0"}, {" -Infinity", " 0"}, {" NaN", " 0"}}),
        nullptr, /*allow_exceptions=*/false);
    const auto name = config.find("transformers_weights");
    if (name == config.end() || !name->is_string()) return std::nullopt;
    return name->get<std::string>();
  }

  absl::StatusOr<WeightFiles> TakeConfigured(const std::string& name) const {
    const std::string config = JoinPath(path_, kConfigName);
    SK_RETURN_IF_ERROR(CheckInFolder(name, config));
    if (absl::EndsWith(name, kWeightsSuffix)) {
      return WeightFiles{.names = {name}, .named_by = config};
    }
    if (!IsWeightsIndexName(name)) {
      return absl::FailedPreconditionError(absl::StrCat(
          Printable(config), " names ", Quoted(name), " as the weights, which is not safetensors"));
    }
    absl::StatusOr<WeightFiles> files = TakeIndex(name);
    if (!absl::IsNotFound(files.status())) return files;
    return Damaged(Printable(config), " names ", Quoted(name), ", which is missing");
  }

  absl::StatusOr<WeightFiles> TakeIndex(absl::string_view name) const {
    return ReadWeightsIndex(blobs_, JoinPath(path_, name));
  }

  // Fails if transformers would load pickled weights and the only safetensors files are a variant
  // or an adapter, which must not be loaded in their place.
  absl::Status CheckNoPickledWeights() const {
    const auto is_secondary = [](const std::string& name) {
      return absl::StartsWith(name, "model.") || absl::StartsWith(name, "adapter_model.");
    };
    for (const char* name : {"pytorch_model.bin", "pytorch_model.bin.index.json"}) {
      if (!Has(name) || files_.empty() || !absl::c_all_of(files_, is_secondary)) continue;
      return absl::FailedPreconditionError(
          absl::StrCat(Printable(path_), " is ambiguous: transformers would load ", name,
                       ", which is not safetensors; to load ", files_[0],
                       " instead, give that file or its index"));
    }
    return absl::OkStatus();
  }

  // Takes the only file, or one whole series of numbered files.
  absl::StatusOr<WeightFiles> TakeWithoutIndex() const {
    const std::optional<NumberedName> first = ParseNumberedName(files_[0]);
    if (!first && files_.size() == 1) return WeightFiles{files_};
    std::set<uint32_t> numbers;
    for (const std::string& name : files_) {
      const std::optional<NumberedName> own = ParseNumberedName(name);
      if (!first || !own || own->stem != first->stem || own->count != first->count) {
        return Ambiguous(files_, "safetensors files and no index");
      }
      numbers.insert(own->number);
    }
    uint32_t absent = 1;
    while (numbers.contains(absent)) ++absent;
    // Some programs number the files from 0.
    if (!first || absent + numbers.count(0) > first->count) return WeightFiles{files_};
    return Damaged(Printable(path_), " has ", files_[0], ", but file ", absent, " of those ",
                   first->count, " is missing");
  }

  absl::Status NoWeights() const {
    absl::string_view more = " and no safetensors file";
    if (kinds_.contains("sharded")) more = ", and only its folder 'sharded' may have weights";
    for (const auto& [name, kind] : kinds_) {
      if (absl::StartsWith(name, ShardsFolderName("")))
        more = ", so its save has not been committed";
    }
    return absl::NotFoundError(
        absl::StrCat(Printable(path_), " is not a checkpoint: it has no ", kManifestName, more));
  }

  absl::Status Ambiguous(std::vector<std::string> choices, absl::string_view what) const {
    const size_t count = choices.size();
    choices.resize(std::min<size_t>(count, 3));
    return absl::FailedPreconditionError(
        absl::StrCat(Printable(path_), " is ambiguous: it has ", count, " ", what, " (",
                     absl::StrJoin(choices, ", "), count > 3 ? ", ..." : "",
                     "); give one file, one index, or a checkpoint's own folder"));
  }

  BlobStore& blobs_;
  const std::string& path_;
  std::map<std::string, FileKind> kinds_;
  std::vector<std::string> indexes_;
  std::vector<std::string> files_;
};

}  // namespace

absl::StatusOr<WeightFiles> ChooseWeightFiles(BlobStore& blobs, const std::string& folder) {
  return WeightsFolder(blobs, folder).Choose();
}

bool IsWeightsIndexName(absl::string_view name) {
  return absl::StrContains(name, ".safetensors.index.") && absl::EndsWith(name, ".json");
}

absl::StatusOr<WeightFiles> ReadWeightsIndex(BlobStore& blobs, const std::string& path) {
  SK_ASSIGN_OR_RETURN(const std::string text, ReadJsonText(blobs, path));
  WeightFiles files{.repeats = WeightFiles::Repeats::kReplace, .named_by = path};
  try {
    nlohmann::json::parse(text).at("weight_map").get_to(files.weight_map);
  } catch (const nlohmann::json::exception& error) {
    return Damaged(Printable(path), " is malformed: ", Printable(error.what()).substr(0, 300));
  }
  std::set<std::string> names;
  for (const auto& [tensor, name] : files.weight_map) names.insert(name);
  for (const std::string& name : names) SK_RETURN_IF_ERROR(CheckInFolder(name, path));
  files.names.assign(names.begin(), names.end());
  return files;
}

bool IsPieceFileName(absl::string_view name) {
  const std::optional<NumberedName> parsed = ParseNumberedName(name);
  if (!parsed) return false;
  absl::string_view rank = parsed->stem;
  return absl::ConsumePrefix(&rank, "shard-") && absl::ConsumeSuffix(&rank, "-model") &&
         !rank.empty() && absl::c_all_of(rank, absl::ascii_isdigit);
}

}  // namespace shardkeep
