#include "shardkeep/export.h"

#include <nlohmann/json.hpp>

#include <map>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "client/inspect/describe.h"
#include "client/load/export_names.h"
#include "client/load/local_load.h"
#include "client/load/window_target.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/format/dtype.h"
#include "common/format/names.h"
#include "common/format/safetensors.h"
#include "common/format/weight_files.h"
#include "common/store/location.h"
#include "common/store/open_store.h"

namespace shardkeep {
namespace {

constexpr int64_t kExportWindowBytes = 128 << 20;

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
    if (files.empty() || file_bytes + weight.bytes() > options.max_file_bytes) {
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

// Writes one file. It loads one window of the file at a time, directly into the buffer that is then
// written.
absl::Status WriteWeights(LocalLoader& loader, std::vector<Weight> weights, FileBatch& batch,
                          const std::string& name, char* window, ExportReport& report) {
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
    State target;
    for (; weight != weights.end() && start < end; start += (weight++)->bytes()) {
      const int64_t width = ElementBytes(weight->stored.dtype);
      AddElements(target, *weight->source, weight->stored.dtype,
                  std::max<int64_t>(begin - start, 0) / width,
                  std::min(end - start, weight->bytes()) / width,
                  window + std::max<int64_t>(start - begin, 0));
      if (start + weight->bytes() > end) break;
    }
    SK_ASSIGN_OR_RETURN(const LoadReport loaded, loader.Load(target, {}, 0));
    report.warnings.insert(report.warnings.end(), loaded.warnings.begin(), loaded.warnings.end());
    SK_RETURN_IF_ERROR(
        file->WriteAt(header.size() + begin, {window, static_cast<size_t>(end - begin)}));
  }
  return file->Finish();
}

absl::Status WriteIndex(const nlohmann::json& index, FileBatch& batch, const std::string& name) {
  const std::string text = index.dump(2) + "\n";
  SK_ASSIGN_OR_RETURN(const auto file, batch.CreateFile(name, text.size()));
  SK_RETURN_IF_ERROR(file->WriteAt(0, text));
  return file->Finish();
}

absl::Status CheckNoWeights(BlobStore& blobs, const std::string& folder) {
  SK_ASSIGN_OR_RETURN(const std::vector<FolderEntry> listing, blobs.List(folder));
  for (const FolderEntry& entry : listing) {
    if (entry.name == kManifestName || entry.name == kWeightsIndexName ||
        (absl::StartsWith(entry.name, "model") && absl::EndsWith(entry.name, ".safetensors"))) {
      return absl::AlreadyExistsError(
          absl::StrCat(Printable(JoinPath(folder, entry.name)),
                       " exists; export to a folder with no weights in it"));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<ExportReport> Export(absl::string_view checkpoint, absl::string_view folder,
                                    const ExportOptions& options) {
  SK_ASSIGN_OR_RETURN(const std::string out, CleanPath(folder));
  SK_ASSIGN_OR_RETURN(LocalLoader loader,
                      LocalLoader::Open(StoreFor(checkpoint), checkpoint, options.io));
  const Metadata metadata = loader.Tree();
  ExportReport report;
  SK_ASSIGN_OR_RETURN(const auto files, ChooseWeights(metadata, options, report));
  HostBuffer window;
  SK_RETURN_IF_ERROR(window.Reserve(kExportWindowBytes, nullptr));

  BlobStore& blobs = StoreFor(out).blobs();
  if (const absl::Status empty = CheckNoWeights(blobs, out); !absl::IsNotFound(empty)) {
    SK_RETURN_IF_ERROR(empty);
  }
  SK_ASSIGN_OR_RETURN(const std::unique_ptr<FileBatch> batch, blobs.NewBatch(out));
  nlohmann::json index = {{"metadata", {{"total_size", report.tensor_bytes}}}};
  for (const std::vector<Weight>& weights : files) {
    const std::string name =
        absl::StrFormat("model-%05d-of-%05d.safetensors", report.files.size() + 1, files.size());
    report.files.push_back(name);
    for (const Weight& weight : weights) index["weight_map"][weight.stored.name] = name;
    SK_RETURN_IF_ERROR(WriteWeights(loader, weights, *batch, name, window.data(), report));
  }
  SK_RETURN_IF_ERROR(WriteIndex(index, *batch, report.files.emplace_back(kWeightsIndexName)));
  SK_RETURN_IF_ERROR(batch->Commit());
  return report;
}

}  // namespace shardkeep
