#include "tests/store/model_blobs.h"

#include "common/base/status.h"
#include "common/format/names.h"
#include "common/store/location.h"

namespace shardkeep {
namespace {

absl::Status NoSuchKey(const std::string& path) {
  return absl::NotFoundError(path + " does not exist");
}

// Holds its bytes until it is finished, as an upload does.
class Upload : public WritableFile {
 public:
  using Complete = std::function<absl::Status(absl::string_view bytes)>;

  Upload(uint64_t size_bytes, Complete complete)
      : bytes_(size_bytes, '\0'), complete_(std::move(complete)) {}

  absl::Status WriteAt(uint64_t offset, absl::string_view bytes) override {
    bytes_.replace(offset, bytes.size(), bytes.data(), bytes.size());
    return absl::OkStatus();
  }
  absl::Status Finish() override { return complete_(bytes_); }

 private:
  std::string bytes_;
  const Complete complete_;
};

class Download : public ReadableFile {
 public:
  explicit Download(std::shared_ptr<const std::string> bytes) : bytes_(std::move(bytes)) {}

  uint64_t size() const override { return bytes_->size(); }
  absl::Status ReadAt(uint64_t offset, absl::Span<char> out, Caching /*caching*/) override {
    if (offset + out.size() > size()) return Damaged("the object ends early");
    bytes_->copy(out.data(), out.size(), offset);
    return absl::OkStatus();
  }

 private:
  const std::shared_ptr<const std::string> bytes_;
};

class UploadBatch : public FileBatch {
 public:
  UploadBatch(ModelBlobs& blobs, std::string folder) : blobs_(blobs), folder_(std::move(folder)) {}

  absl::StatusOr<std::unique_ptr<WritableFile>> CreateFile(const std::string& name,
                                                           uint64_t size_bytes) override {
    return std::make_unique<Upload>(size_bytes, [this, name](absl::string_view bytes) {
      finished_.emplace_back(JoinPath(folder_, name), bytes);
      return absl::OkStatus();
    });
  }

  absl::Status Commit() override {
    for (const auto& [path, bytes] : finished_) {
      SK_RETURN_IF_ERROR(blobs_.Put(path, bytes, Readers::kAll));
    }
    return absl::OkStatus();
  }

 private:
  ModelBlobs& blobs_;
  const std::string folder_;
  std::vector<std::pair<std::string, std::string>> finished_;
};

}  // namespace

void ModelBucket::Set(const std::string& key, absl::string_view bytes) {
  objects[key] = {std::make_shared<std::string>(bytes), ++changes};
}

bool ModelBucket::Erase(const std::string& key) { return objects.erase(key) > 0; }

std::vector<std::string> ModelBucket::KeysUnder(const std::string& folder) const {
  std::vector<std::string> keys;
  for (const auto& [key, object] : objects) {
    if (key != folder && IsWithin(key, folder)) keys.push_back(key);
  }
  return keys;
}

void ModelBucket::Tell(const SimulatedBackEnd::Change& change) const {
  if (observer) observer(change);
}

absl::StatusOr<std::unique_ptr<WritableFile>> ModelBlobs::CreateFile(const std::string& path,
                                                                     uint64_t size_bytes,
                                                                     Readers readers) {
  SK_RETURN_IF_ERROR(Before(Op::kCreate, path));
  if (bucket_.objects.contains(path)) return absl::AlreadyExistsError(path + " exists");
  if (size_bytes == 0) SK_RETURN_IF_ERROR(Put(path, "", readers));
  return std::make_unique<Upload>(size_bytes, [this, path, readers](absl::string_view bytes) {
    return Put(path, bytes, readers);
  });
}

absl::StatusOr<std::unique_ptr<ReadableFile>> ModelBlobs::OpenFile(const std::string& path) {
  SK_RETURN_IF_ERROR(Before(Op::kOpen, path));
  if (!bucket_.objects.contains(path)) return NoSuchKey(path);
  return std::make_unique<Download>(bucket_.objects[path].bytes);
}

absl::Status ModelBlobs::Put(const std::string& path, absl::string_view bytes,
                             Readers /*readers*/) {
  SK_RETURN_IF_ERROR(Before(Op::kFinish, path));
  bucket_.Set(path, bytes);
  bucket_.Tell({SimulatedBackEnd::Change::kOther, "puts " + path});
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<FileBatch>> ModelBlobs::NewBatch(const std::string& folder) {
  return std::make_unique<UploadBatch>(*this, folder);
}

absl::StatusOr<FileInfo> ModelBlobs::Stat(const std::string& path) {
  SK_RETURN_IF_ERROR(Before(Op::kStat, path));
  if (const auto found = bucket_.objects.find(path); found != bucket_.objects.end()) {
    const ModelBucket::Object& object = found->second;
    const absl::Time time = absl::FromUnixNanos(object.version);
    return FileInfo{FileKind::kFile, object.bytes->size(), absl::StrCat(object.version), time,
                    time};
  }
  if (bucket_.KeysUnder(path).empty()) return NoSuchKey(path);
  return FileInfo{FileKind::kFolder};
}

absl::StatusOr<std::vector<FolderEntry>> ModelBlobs::List(const std::string& folder) {
  SK_RETURN_IF_ERROR(Before(Op::kList, folder));
  std::map<std::string, FileKind> kinds;
  for (const std::string& key : bucket_.KeysUnder(folder)) {
    const std::string rest = key.substr(JoinPath(folder, "x").size() - 1);
    const size_t slash = rest.find('/');
    kinds[rest.substr(0, slash)] = slash == std::string::npos ? FileKind::kFile : FileKind::kFolder;
  }
  if (kinds.empty()) return NoSuchKey(folder);
  std::vector<FolderEntry> entries;
  entries.reserve(kinds.size());
  for (const auto& [name, kind] : kinds) entries.push_back({name, kind});
  return entries;
}

absl::Status ModelBlobs::RemoveFile(const std::string& path) {
  SK_RETURN_IF_ERROR(Before(Op::kRemove, path));
  if (!bucket_.Erase(path)) return NoSuchKey(path);
  const std::string folder = ParentPath(path);
  const std::optional<std::string> id = ShardsFolderId(BaseName(folder));
  using Change = SimulatedBackEnd::Change;
  bucket_.Tell({id && IsShardFileName(BaseName(path)) ? Change::kShardRemoved : Change::kOther,
                "deletes " + path, ParentPath(folder), id.value_or("")});
  return absl::OkStatus();
}

}  // namespace shardkeep
