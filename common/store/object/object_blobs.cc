#include "common/store/object/object_blobs.h"

#include "absl/algorithm/container.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/format/names.h"
#include "common/store/location.h"

namespace shardkeep {
namespace {

// Opening an object takes a request anyway, so that request also fetches this many bytes: the end
// of a shard file, which has the block table and the values, or the start of any other file.
constexpr uint64_t kFetchedAtOpen = 128 << 10;
// One connection moves about this many bytes in the time that S3 needs to start a reply.
constexpr uint64_t kBytesWorthARequest = 2 << 20;

absl::Status NoSuchPath(const std::string& path) {
  return absl::NotFoundError(Printable(path) + " does not exist");
}

FileInfo Describe(const ObjectInfo& object) {
  return {FileKind::kFile, object.size, object.version, object.modified_at, object.modified_at};
}

bool IsFileOfASave(const std::string& path) {
  const absl::string_view name = BaseName(path);
  return (IsShardFileName(name) || name == kSideFilesName) &&
         ShardsFolderId(BaseName(ParentPath(path)));
}

class ObjectReader : public ReadableFile {
 public:
  ObjectReader(Objects& objects, ObjectInfo info, uint64_t fetched_at, std::string fetched)
      : objects_(objects),
        info_(std::move(info)),
        fetched_at_(fetched_at),
        fetched_(std::move(fetched)) {}

  uint64_t size() const override { return info_.size; }

  absl::Status ReadAt(uint64_t offset, absl::Span<char> out, Caching /*caching*/) override {
    if (offset + out.size() > info_.size) return Damaged(Printable(info_.path), " ends early");
    if (out.empty()) return absl::OkStatus();
    if (offset >= fetched_at_ && offset + out.size() <= fetched_at_ + fetched_.size()) {
      fetched_.copy(out.data(), out.size(), offset - fetched_at_);
      return absl::OkStatus();
    }
    const absl::StatusOr<ObjectInfo> now = objects_.Get(info_.path, offset, out);
    if (now.ok() ? now->version == info_.version : !absl::IsOutOfRange(now.status())) {
      return now.status();
    }
    return absl::AbortedError(Printable(info_.path) + " was replaced while it was read");
  }

 private:
  Objects& objects_;
  const ObjectInfo info_;
  const uint64_t fetched_at_;
  const std::string fetched_;
};

// A file that appears when it is finished or, in a batch, when the batch is committed.
class UploadedFile : public WritableFile {
 public:
  UploadedFile(std::shared_ptr<ObjectWriter> writer, bool completes)
      : writer_(std::move(writer)), completes_(completes) {}

  absl::Status WriteAt(uint64_t offset, absl::string_view bytes) override {
    return bytes.empty() ? absl::OkStatus() : writer_->WriteAt(offset, bytes);
  }
  absl::Status Finish() override { return completes_ ? writer_->Complete() : absl::OkStatus(); }

 private:
  // Null for an empty file, which exists from its creation on.
  const std::shared_ptr<ObjectWriter> writer_;
  const bool completes_;
};

class UploadBatch : public FileBatch {
 public:
  UploadBatch(Objects& objects, std::string folder)
      : objects_(objects), folder_(std::move(folder)) {}

  ~UploadBatch() override {
    while (completed_ > 0) objects_.Delete(writers_[--completed_]->path(), {}).IgnoreError();
  }

  absl::StatusOr<std::unique_ptr<WritableFile>> CreateFile(const std::string& name,
                                                           uint64_t size_bytes) override {
    SK_ASSIGN_OR_RETURN(auto writer,
                        ObjectWriter::Begin(objects_, JoinPath(folder_, name), size_bytes));
    return std::make_unique<UploadedFile>(writers_.emplace_back(std::move(writer)), false);
  }

  absl::Status Commit() override {
    for (; completed_ < writers_.size(); ++completed_) {
      SK_RETURN_IF_ERROR(writers_[completed_]->Complete());
    }
    completed_ = 0;
    writers_.clear();
    return absl::OkStatus();
  }

 private:
  Objects& objects_;
  const std::string folder_;
  std::vector<std::shared_ptr<ObjectWriter>> writers_;
  size_t completed_ = 0;
};

}  // namespace

BlobStore::Traits ObjectBlobs::traits() const {
  return {.may_be_stale = false,
          .parallel_requests = objects_.parallel_requests(),
          .bytes_worth_a_request = kBytesWorthARequest,
          .has_page_cache = false};
}

absl::StatusOr<bool> ObjectBlobs::Exists(const std::string& path) {
  char first = 0;
  const absl::Status status = objects_.Get(path, 0, {&first, 1}).status();
  if (!absl::IsNotFound(status)) SK_RETURN_IF_ERROR(status);
  return status.ok();
}

absl::Status ObjectBlobs::CheckAbsent(const std::string& path) {
  SK_ASSIGN_OR_RETURN(const bool exists, Exists(path));
  return exists ? absl::AlreadyExistsError(Printable(path) + " exists") : absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<ObjectWriter>> ObjectBlobs::BeginFile(const std::string& path,
                                                                     uint64_t size_bytes) {
  if (!IsFileOfASave(path)) {
    SK_RETURN_IF_ERROR(CheckAbsent(path));
    return ObjectWriter::Begin(objects_, path, size_bytes);
  }
  // A clean-up removes `pending` and then aborts the uploads. So if `pending` is still there once
  // the upload exists, this file cannot appear after the clean-up has ended.
  SK_ASSIGN_OR_RETURN(auto writer, ObjectWriter::Begin(objects_, path, size_bytes));
  SK_ASSIGN_OR_RETURN(const bool is_pending, Exists(JoinPath(ParentPath(path), kPendingName)));
  if (is_pending) return writer;
  return absl::AbortedError(Printable(ParentPath(path)) + " belongs to a save that has ended");
}

absl::StatusOr<std::unique_ptr<WritableFile>> ObjectBlobs::CreateFile(const std::string& path,
                                                                      uint64_t size_bytes,
                                                                      Readers readers) {
  if (size_bytes == 0 && !IsFileOfASave(path)) {
    SK_RETURN_IF_ERROR(CheckAbsent(path));
    SK_RETURN_IF_ERROR(Put(path, "", readers));
    return std::make_unique<UploadedFile>(nullptr, false);
  }
  SK_ASSIGN_OR_RETURN(auto writer, BeginFile(path, size_bytes));
  return std::make_unique<UploadedFile>(std::move(writer), true);
}

absl::Status ObjectBlobs::Share(const std::string& from, const std::string& to) {
  char first = 0;
  SK_ASSIGN_OR_RETURN(const ObjectInfo source, objects_.Get(from, 0, {&first, 1}));
  SK_ASSIGN_OR_RETURN(const auto writer, BeginFile(to, source.size));
  const absl::Status in_parts = writer->CopyFrom(from);
  if (!absl::IsUnimplemented(in_parts)) return in_parts.ok() ? writer->Complete() : in_parts;
  SK_RETURN_IF_ERROR(objects_.CopyWhole(from, to));
  // Unlike an upload, such a copy can land after the clean-up of its save.
  if (!IsFileOfASave(to) || Exists(JoinPath(ParentPath(to), kPendingName)).value_or(true))
    return absl::OkStatus();
  objects_.Delete(to, {}).IgnoreError();
  return absl::AbortedError(Printable(ParentPath(to)) + " belongs to a save that has ended");
}

absl::StatusOr<std::unique_ptr<ReadableFile>> ObjectBlobs::OpenFile(const std::string& path) {
  const bool from_end = IsShardFileName(BaseName(path));
  std::string fetched(kFetchedAtOpen, '\0');
  SK_ASSIGN_OR_RETURN(ObjectInfo info, objects_.Get(path, from_end ? Objects::kLastBytes : 0,
                                                    absl::MakeSpan(fetched)));
  fetched.resize(std::min(kFetchedAtOpen, info.size));
  const uint64_t fetched_at = from_end ? info.size - fetched.size() : 0;
  return std::make_unique<ObjectReader>(objects_, std::move(info), fetched_at, std::move(fetched));
}

absl::Status ObjectBlobs::Put(const std::string& path, absl::string_view bytes,
                              Readers /*readers*/) {
  return objects_.Put(path, bytes, {}).status();
}

absl::StatusOr<std::unique_ptr<FileBatch>> ObjectBlobs::NewBatch(const std::string& folder) {
  return std::make_unique<UploadBatch>(objects_, folder);
}

absl::StatusOr<FileInfo> ObjectBlobs::Stat(const std::string& path) {
  // One listing finds either an object or a folder. It also has the longer names that start alike.
  const bool is_top = ParentPath(path) == path;
  ListQuery query{is_top ? JoinPath(path, "") : path};
  do {
    SK_ASSIGN_OR_RETURN(const ListPage page, objects_.List(query));
    if (is_top || absl::c_linear_search(page.folders, path)) return FileInfo{FileKind::kFolder};
    for (const ObjectInfo& object : page.objects) {
      if (object.path == path) return Describe(object);
    }
    const std::string folder = JoinPath(path, "");
    const bool has_passed = (!page.objects.empty() && page.objects.back().path > folder) ||
                            (!page.folders.empty() && page.folders.back() > folder);
    query.token = has_passed ? "" : page.next;
  } while (!query.token.empty());
  return NoSuchPath(path);
}

absl::StatusOr<std::vector<FolderEntry>> ObjectBlobs::List(const std::string& folder) {
  std::vector<FolderEntry> entries;
  ListQuery query{JoinPath(folder, "")};
  bool exists = ParentPath(folder) == folder;
  do {
    SK_ASSIGN_OR_RETURN(const ListPage page, objects_.List(query));
    for (const ObjectInfo& object : page.objects) {
      entries.push_back({std::string(BaseName(object.path)), FileKind::kFile, Describe(object)});
    }
    for (const std::string& path : page.folders) {
      entries.push_back({std::string(BaseName(path)), FileKind::kFolder});
    }
    query.token = page.next;
  } while (!query.token.empty());
  exists |= !entries.empty();
  if (!exists) return NoSuchPath(folder);
  // Web consoles make a folder by writing an object whose name ends in a slash.
  std::erase_if(entries, [](const FolderEntry& entry) { return !IsFileName(entry.name); });
  absl::c_sort(entries, [](const auto& a, const auto& b) { return a.name < b.name; });
  return entries;
}

absl::Status ObjectBlobs::RemoveFile(const std::string& path) {
  SK_ASSIGN_OR_RETURN(const bool exists, Exists(path));
  return exists ? objects_.Delete(path, {}) : NoSuchPath(path);
}

}  // namespace shardkeep
