#include "client/inspect/verify_files.h"

#include <mutex>

#include "absl/synchronization/mutex.h"
#include "client/io/box_reader.h"
#include "common/base/status.h"
#include "common/format/leaf.h"
#include "common/format/manifest_file.h"
#include "common/format/shard_file.h"
#include "common/geometry/box.h"
#include "common/lifecycle/checked_file.h"
#include "common/store/open_store.h"

namespace shardkeep {
namespace {

// Returns the names of the tensors that the bytes `begin` to `end` of one file's data belong to,
// and mentions values if the range has any.
std::string NameContents(const Checkpoint& checkpoint, uint32_t file, uint64_t begin,
                         uint64_t end) {
  const FileMap& map = checkpoint.file_map();
  // For each group, where it starts in the file and the size of each of its entries there.
  std::vector<std::pair<uint64_t, uint64_t>> runs(map.places.size());
  for (uint32_t g = 0; g < runs.size(); ++g) {
    for (size_t box = 0; box < map.places[g].size(); ++box) {
      if (map.places[g][box].file != file) continue;
      runs[g] = {map.places[g][box].start, Volume(checkpoint.boxes_of(g).boxes()[box].sizes) *
                                               LeafElementBytes(checkpoint.group(g).dtype())};
    }
  }
  std::vector<std::string> names;
  for (int e = 0; e < checkpoint.structure().entries_size(); ++e) {
    const v1::Entry& entry = checkpoint.structure().entries(e);
    const auto [start, bytes] = runs[entry.group()];
    const uint64_t first = start + map.positions[e] * bytes;
    if (bytes > 0 && first < end && begin < first + bytes) names.push_back(EntryName(entry));
  }
  if (names.empty()) return "values";
  return ListNames(std::move(names)) + (end > map.files[file].tensor_bytes ? " and values" : "");
}

class Verifier {
 public:
  Verifier(const std::string& path, const Checkpoint& checkpoint, const VerifyOptions& options)
      : path_(path), checkpoint_(checkpoint), options_(options) {
    for (const v1::ShardFile& file : checkpoint.manifest().files()) total_bytes_ += DataBytes(file);
  }

  // Returns the next task, or null at the end. A task records a problem and does not fail, so that
  // the remaining problems are found too.
  Pipeline::Task Next(uint64_t chunk_bytes) {
    if (file_ && next_offset_ >= DataBytes(*file_->record)) file_.reset();
    if (!file_) {
      if (next_file_ == checkpoint_.manifest().files_size()) return nullptr;
      file_ = std::make_shared<File>();
      file_->index = next_file_;
      file_->record = &checkpoint_.manifest().files(next_file_++);
      next_offset_ = 0;
    }
    const uint64_t offset = std::exchange(next_offset_, next_offset_ + chunk_bytes);
    const uint64_t size = std::min(chunk_bytes, DataBytes(*file_->record) - offset);
    return [this, file = file_, offset, size](Lane& lane) {
      Record(*file, offset, size, Check(*file, offset, size, lane));
      return absl::OkStatus();
    };
  }

  std::vector<VerifyReport::Problem> Problems() {
    const absl::MutexLock lock(&mu_);
    std::vector<VerifyReport::Problem> problems;
    problems.reserve(problems_.size());
    for (auto& [index, found] : problems_) problems.push_back(found.second);
    return problems;
  }

 private:
  struct File {
    int index = 0;
    const v1::ShardFile* record = nullptr;
    std::once_flag open_once;
    absl::StatusOr<std::unique_ptr<CheckedFile>> opened;
  };

  std::string PathOf(const File& file) const {
    return ShardFilePath(path_, checkpoint_.folder(), *file.record);
  }

  absl::Status Check(File& file, uint64_t offset, uint64_t size, Lane& lane) {
    std::call_once(file.open_once, [&] {
      const v1::Commit& commit = checkpoint_.manifest().commit();
      // Stop waiting for files once one could not be opened. Waiting for each of thousands of lost
      // files would take minutes.
      const absl::Duration patience = open_failed_ ? absl::ZeroDuration() : ReadPatience(commit);
      file.opened = CheckedFile::Open(StoreFor(path_).blobs(), PathOf(file), commit.id(),
                                      *file.record, patience);
      if (!file.opened.ok()) open_failed_ = true;
    });
    SK_RETURN_IF_ERROR(file.opened.status());
    const CheckedFile& checked = **file.opened;
    if (offset == 0) SK_RETURN_IF_ERROR(checked.ReadHeader().status());
    const auto name = [&](uint64_t begin, uint64_t end) {
      return NameContents(checkpoint_, file.index, begin, end);
    };
    return checked
        .ReadBlocks(offset / kBlockBytes, DivideUp(size, kBlockBytes), lane.buffer(),
                    Caching::kBypass, name)
        .status();
  }

  void Record(const File& file, uint64_t offset, uint64_t size, const absl::Status& status) {
    const absl::MutexLock lock(&mu_);
    if (!status.ok() && (!problems_.contains(file.index) || offset < problems_[file.index].first)) {
      problems_[file.index] = {offset, {PathOf(file), status}};
    }
    done_bytes_ += size;
    if (options_.on_progress) options_.on_progress(done_bytes_, total_bytes_);
  }

  const std::string& path_;
  const Checkpoint& checkpoint_;
  const VerifyOptions& options_;
  uint64_t total_bytes_ = 0;
  int next_file_ = 0;
  std::shared_ptr<File> file_;
  uint64_t next_offset_ = 0;
  std::atomic<bool> open_failed_ = false;
  absl::Mutex mu_;
  uint64_t done_bytes_ ABSL_GUARDED_BY(mu_) = 0;
  // For each file that has a problem, the offset of its first problem and that problem.
  std::map<int, std::pair<uint64_t, VerifyReport::Problem>> problems_ ABSL_GUARDED_BY(mu_);
};

}  // namespace

absl::StatusOr<std::vector<VerifyReport::Problem>> VerifyFiles(Pipeline& pipeline,
                                                               const std::string& path,
                                                               const Checkpoint& checkpoint,
                                                               const VerifyOptions& options) {
  Verifier verifier(path, checkpoint, options);
  Progress progress{pipeline.NewInterruption()};
  SK_RETURN_IF_ERROR(pipeline.Run(progress, [&] { return verifier.Next(pipeline.chunk_bytes()); }));
  return verifier.Problems();
}

}  // namespace shardkeep
