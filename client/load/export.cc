#include "shardkeep/export.h"

#include <nlohmann/json.hpp>

#include <set>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "client/inspect/describe.h"
#include "client/load/average.h"
#include "client/load/export_names.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/format/dtype.h"
#include "common/format/names.h"
#include "common/format/safetensors.h"
#include "common/format/weight_files.h"
#include "common/store/checkpoint_store.h"
#include "common/store/location.h"
#include "common/store/open_store.h"

namespace shardkeep {
namespace {

constexpr int64_t kExportWindowBytes = 128 << 20;
constexpr const char* kAdapterWeightsName = "adapter_model.safetensors";
constexpr const char* kAdapterConfigName = "adapter_config.json";

struct Weight {
  const Entry* source;
  SafetensorsEntry stored;

  int64_t bytes() const { return Volume(source->shape) * ElementBytes(stored.dtype); }
};

// Returns the weights to export, grouped by output file.
absl::StatusOr<std::vector<std::vector<Weight>>> ChooseWeights(const Metadata& metadata,
                                                               const ExportOptions& options,
                                                               ExportReport& report) {
  if (options.dtype && !IsCastable(*options.dtype))
    return Invalid("the dtype must be float64, float32, float16 or bfloat16");
  SK_ASSIGN_OR_RETURN(const std::vector<ExportedName> names,
                      NameExports(metadata, options, report));
  std::vector<std::vector<Weight>> files;
  uint64_t file_bytes = 0;
  for (const auto& [entry, name] : names) {
    const DType dtype =
        IsCastable(entry->dtype) ? options.dtype.value_or(entry->dtype) : entry->dtype;
    const Weight weight{entry, {name, dtype, Box::Whole(entry->shape)}};
    // PEFT loads an adapter from a single file.
    const bool is_full =
        options.adapter.empty() && file_bytes + weight.bytes() > options.max_file_bytes;
    if (files.empty() || is_full) {
      files.emplace_back();
      file_bytes = 0;
    }
    file_bytes += files.back().emplace_back(weight).bytes();
    report.tensor_bytes += weight.bytes();
    ++report.tensor_count;
  }
  if (files.empty()) return Invalid("there is no tensor to export");
  return files;
}

absl::Status WriteInParallel(Pipeline& pipeline, WritableFile& file, uint64_t offset,
                             absl::string_view bytes) {
  Progress progress{pipeline.NewInterruption()};
  return pipeline.Run(progress, [&]() -> Pipeline::Task {
    if (bytes.empty()) return nullptr;
    const absl::string_view chunk = bytes.substr(0, pipeline.chunk_bytes());
    bytes.remove_prefix(chunk.size());
    return [&file, chunk, at = std::exchange(offset, offset + chunk.size())](Lane&) {
      return file.WriteAt(at, chunk);
    };
  });
}

// Writes one file. It loads one window of the file at a time, directly into the buffer that is then
// written.
absl::Status WriteWeights(std::vector<LocalLoader>& loaders, std::vector<Weight> weights,
                          FileBatch& batch, const std::string& name, char* window,
                          ExportReport& report) {
  // Put wider elements first, so that no element straddles two windows.
  std::stable_sort(weights.begin(), weights.end(), [](const Weight& a, const Weight& b) {
    return ElementBytes(a.stored.dtype) > ElementBytes(b.stored.dtype);
  });
  std::vector<SafetensorsEntry> entries;
  int64_t total = 0;
  for (const Weight& weight : weights) {
    entries.push_back(weight.stored);
    total += weight.bytes();
  }
  SK_ASSIGN_OR_RETURN(const std::string header,
                      EncodeSafetensorsHeader(entries, SafetensorsUse::kWholeTensors));
  SK_ASSIGN_OR_RETURN(const auto file, batch.CreateFile(name, header.size() + total));
  SK_RETURN_IF_ERROR(file->WriteAt(0, header));
  auto weight = weights.begin();
  int64_t start = 0;  // The offset of `weight` in the file's data.
  for (int64_t begin = 0; begin < total; begin += kExportWindowBytes) {
    const int64_t end = std::min(begin + kExportWindowBytes, total);
    std::vector<WindowPiece> pieces;
    for (; weight != weights.end() && start < end; start += (weight++)->bytes()) {
      const int64_t width = ElementBytes(weight->stored.dtype);
      pieces.push_back({weight->source, weight->stored.dtype,
                        std::max<int64_t>(begin - start, 0) / width,
                        std::min(end - start, weight->bytes()) / width,
                        window + std::max<int64_t>(start - begin, 0)});
      if (start + weight->bytes() > end) break;
    }
    SK_RETURN_IF_ERROR(LoadMean(loaders, pieces, report.warnings));
    const absl::string_view bytes(window, end - begin);
    SK_RETURN_IF_ERROR(WriteInParallel(loaders[0].pipeline(), *file, header.size() + begin, bytes));
  }
  return file->Finish();
}

absl::Status WriteSmallFile(FileBatch& batch, const std::string& name, const std::string& bytes) {
  SK_ASSIGN_OR_RETURN(const auto file, batch.CreateFile(name, bytes.size()));
  SK_RETURN_IF_ERROR(file->WriteAt(0, bytes));
  return file->Finish();
}

bool IsWeightsName(absl::string_view name, const ExportOptions& options) {
  if (name == kManifestName) return true;
  if (!options.adapter.empty()) return name == kAdapterWeightsName;
  return name == kWeightsIndexName ||
         (absl::StartsWith(name, "model") && absl::EndsWith(name, ".safetensors"));
}

// Returns the names in `folder`, or AlreadyExists if one of them is that of weights.
absl::StatusOr<std::set<std::string>> ListOutputFolder(BlobStore& blobs, const std::string& folder,
                                                       const ExportOptions& options) {
  std::set<std::string> names;
  const absl::StatusOr<std::vector<FolderEntry>> listing = blobs.List(folder);
  if (absl::IsNotFound(listing.status())) return names;
  SK_RETURN_IF_ERROR(listing.status());
  for (const FolderEntry& entry : *listing) {
    if (entry.name == kManifestName && !HasMetadata(blobs, folder)) continue;  // A tombstone.
    if (IsWeightsName(entry.name, options)) {
      return absl::AlreadyExistsError(
          absl::StrCat(Printable(JoinPath(folder, entry.name)),
                       " exists; export to a folder with no weights in it"));
    }
    names.insert(entry.name);
  }
  return names;
}

// Copies the side files that are not `present` yet. The configuration of the adapter "default" is
// the side file "adapter_config.json", and that of another is "<adapter>.adapter_config.json".
absl::Status CopySideFiles(const LocalLoader& loader, const ExportOptions& options,
                           std::set<std::string> present, FileBatch& batch, ExportReport& report) {
  SK_ASSIGN_OR_RETURN(const SideFileContents contents, loader.SideFiles());
  const std::string wanted_config =
      (options.adapter == "default" ? "" : options.adapter + ".") + kAdapterConfigName;
  for (const auto& [saved_name, bytes] : contents) {
    const bool is_config = absl::EndsWith(saved_name, kAdapterConfigName);
    if (is_config && saved_name != wanted_config) continue;
    const std::string name = is_config ? kAdapterConfigName : saved_name;
    if (IsWeightsName(name, options) || !present.insert(name).second) continue;
    SK_RETURN_IF_ERROR(WriteSmallFile(batch, report.side_files.emplace_back(name), bytes));
  }
  if (!options.adapter.empty() && !present.contains(kAdapterConfigName)) {
    report.warnings.push_back(absl::StrCat(
        "the checkpoint has no side file ", Quoted(wanted_config), "; PEFT needs that file in the ",
        "output folder, and the adapter's config.save_pretrained() writes it"));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<LocalLoader>> OpenAll(const std::vector<std::string>& checkpoints,
                                                 const IoOptions& io, ExportReport& report) {
  if (checkpoints.empty()) return Invalid("no checkpoint is given");
  std::vector<LocalLoader> loaders;
  for (const std::string& path : checkpoints) {
    SK_ASSIGN_OR_RETURN(LocalLoader loader, loaders.empty()
                                                ? LocalLoader::Open(StoreFor(path), path, io)
                                                : loaders.front().OpenAnother(path));
    if (checkpoints.size() > 1 && loader.Tree().info.divergence) {
      report.warnings.push_back(Printable(path) + " is not clean: it holds NaNs or infinities");
    }
    loaders.push_back(std::move(loader));
  }
  return loaders;
}

}  // namespace

absl::StatusOr<ExportReport> Export(absl::string_view checkpoint, absl::string_view folder,
                                    const ExportOptions& options) {
  return Average({std::string(checkpoint)}, folder, options);
}

absl::StatusOr<ExportReport> Average(const std::vector<std::string>& checkpoints,
                                     absl::string_view folder, const ExportOptions& options) {
  SK_ASSIGN_OR_RETURN(const std::string out, CleanPath(folder));
  ExportReport report;
  SK_ASSIGN_OR_RETURN(std::vector<LocalLoader> loaders, OpenAll(checkpoints, options.io, report));
  const Metadata metadata = loaders.back().Tree();
  SK_ASSIGN_OR_RETURN(const auto files, ChooseWeights(metadata, options, report));
  // A tensor that an earlier checkpoint lacks fails its load, but one that it has in addition would
  // go unnoticed.
  for (size_t i = 0; i + 1 < loaders.size(); ++i) {
    ExportReport other;
    SK_RETURN_IF_ERROR(Annotate(ChooseWeights(loaders[i].Tree(), options, other).status(),
                                Printable(checkpoints[i])));
    if (other.tensor_count <= report.tensor_count) continue;
    return Invalid(Printable(checkpoints[i]), " has ", Counted(other.tensor_count, "tensor"),
                   " to average, and ", Printable(checkpoints.back()), " only ",
                   report.tensor_count, "; `shardkeep diff` names them");
  }
  HostBuffer window;
  SK_RETURN_IF_ERROR(window.Reserve(kExportWindowBytes, nullptr));

  BlobStore& blobs = StoreFor(out).blobs();
  SK_ASSIGN_OR_RETURN(std::set<std::string> present, ListOutputFolder(blobs, out, options));
  SK_ASSIGN_OR_RETURN(const std::unique_ptr<FileBatch> batch, blobs.NewBatch(out));
  SK_RETURN_IF_ERROR(CopySideFiles(loaders.back(), options, std::move(present), *batch, report));
  nlohmann::json index = {{"metadata", {{"total_size", report.tensor_bytes}}}};
  for (const std::vector<Weight>& weights : files) {
    const std::string name = options.adapter.empty()
                                 ? absl::StrFormat("model-%05d-of-%05d.safetensors",
                                                   report.files.size() + 1, files.size())
                                 : kAdapterWeightsName;
    report.files.push_back(name);
    for (const Weight& weight : weights) index["weight_map"][weight.stored.name] = name;
    SK_RETURN_IF_ERROR(WriteWeights(loaders, weights, *batch, name, window.data(), report));
  }
  if (options.adapter.empty()) {
    SK_RETURN_IF_ERROR(
        WriteSmallFile(*batch, report.files.emplace_back(kWeightsIndexName), index.dump(2) + "\n"));
  }
  SK_RETURN_IF_ERROR(batch->Commit());
  return report;
}

}  // namespace shardkeep
