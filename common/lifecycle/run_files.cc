#include "common/lifecycle/run_files.h"

#include <google/protobuf/util/json_util.h>

#include "common/base/status.h"
#include "common/base/text.h"
#include "common/format/manifest_file.h"
#include "common/format/names.h"
#include "common/protocol/messages.h"
#include "common/store/checkpoint_store.h"
#include "common/store/location.h"

namespace shardkeep {
namespace {

constexpr uint64_t kMaxJsonFileBytes = 64 << 10;
// A start record may list every checkpoint of its run.
constexpr uint64_t kMaxStartRecordBytes = 64 << 20;

absl::StatusOr<std::string> ReadSmallFile(BlobStore& blobs, const std::string& path) {
  SK_ASSIGN_OR_RETURN(const std::unique_ptr<ReadableFile> file, blobs.OpenFile(path));
  const uint64_t limit =
      BaseName(path) == kStartRecordName ? kMaxStartRecordBytes : kMaxJsonFileBytes;
  SK_RETURN_IF_ERROR(Annotate(CheckLimit(file->size(), limit, "bytes"), Printable(path)));
  return ReadBytes(*file, 0, file->size());
}

template <typename Message>
absl::StatusOr<Message> ReadJsonFile(BlobStore& blobs, const std::string& path) {
  SK_ASSIGN_OR_RETURN(const std::string text, ReadSmallFile(blobs, path));
  Message message;
  if (const auto parsed = google::protobuf::util::JsonStringToMessage(text, &message);
      !parsed.ok()) {
    return Invalid(Printable(path), " is malformed: ", Printable(parsed.message().ToString()));
  }
  return message;
}

absl::Status WriteJsonFile(BlobStore& blobs, const std::string& path,
                           const google::protobuf::Message& message, Readers readers) {
  google::protobuf::util::JsonPrintOptions options;
  options.add_whitespace = true;
  options.preserve_proto_field_names = true;
  std::string text;
  SK_CHECK(google::protobuf::util::MessageToJsonString(message, &text, options).ok());
  if (ReadSmallFile(blobs, path).value_or("") == text) return absl::OkStatus();

  return blobs.Put(path, text, readers);
}

}  // namespace

absl::Status CheckRetention(const v1::Retention& retention) {
  if (retention.keep_best() > 0 && retention.metric().empty()) {
    return Invalid("to keep the best checkpoints, name the metric that ranks them");
  }
  if (retention.metric().empty()) return absl::OkStatus();
  if (retention.keep_best() == 0) {
    return Invalid("a metric is named, but not how many of the best checkpoints to keep");
  }
  return CheckName(retention.metric(), "metric name");
}

absl::StatusOr<v1::Retention> ReadRetention(BlobStore& blobs, const std::string& run) {
  const std::string path = JoinPath(run, kRetentionName);
  absl::StatusOr<v1::Retention> retention = ReadJsonFile<v1::Retention>(blobs, path);
  if (absl::IsNotFound(retention.status())) return v1::Retention();
  if (retention.ok()) SK_RETURN_IF_ERROR(Annotate(CheckRetention(*retention), Printable(path)));
  return retention;
}

absl::Status WriteRetention(BlobStore& blobs, const std::string& run,
                            const v1::Retention& retention) {
  SK_RETURN_IF_ERROR(CheckRetention(retention));
  if (HasMetadata(blobs, run)) {
    return Invalid(Printable(run), " is a checkpoint; retention is set on the folder above it");
  }
  const std::string path = JoinPath(run, kRetentionName);
  if (HasRules(retention)) {
    SK_RETURN_IF_ERROR(blobs.MakeFolders(run));
    return WriteJsonFile(blobs, path, retention, Readers::kAll);
  }
  const absl::Status removed = blobs.RemoveFileDurably(path);
  return absl::IsNotFound(removed) ? absl::OkStatus() : removed;
}

absl::StatusOr<v1::Contacts> ReadContacts(BlobStore& blobs, const std::string& run) {
  auto contacts = ReadJsonFile<v1::Contacts>(blobs, JoinPath(run, kContactName));
  return absl::IsNotFound(contacts.status()) ? v1::Contacts() : contacts;
}

absl::Status WriteContacts(BlobStore& blobs, const std::string& run, const v1::Contacts& contacts) {
  const std::string path = JoinPath(run, kContactName);
  if (contacts.coordinators().empty()) return blobs.RemoveFile(path);
  SK_RETURN_IF_ERROR(blobs.MakeFolders(run));
  return WriteJsonFile(blobs, path, contacts, Readers::kOwner);
}

absl::StatusOr<v1::StartRecord> ReadStartRecord(BlobStore& blobs, const std::string& run) {
  auto record = ReadJsonFile<v1::StartRecord>(blobs, JoinPath(run, kStartRecordName));
  if (absl::IsNotFound(record.status())) return v1::StartRecord();
  if (!absl::IsInvalidArgument(record.status())) return record;
  return Invalid(record.status().message(), ". Remove that file to resume from the store alone");
}

absl::Status WriteStartRecord(BlobStore& blobs, const std::string& run,
                              const v1::StartRecord& record) {
  SK_RETURN_IF_ERROR(blobs.MakeFolders(run));
  return WriteJsonFile(blobs, JoinPath(run, kStartRecordName), record, Readers::kAll);
}

absl::Status WriteScore(BlobStore& blobs, const std::string& folder, const std::string& id,
                        const v1::Metric& score) {
  SK_RETURN_IF_ERROR(CheckName(score.name(), "score's name"));
  const auto check_id = [&] {
    const absl::StatusOr<v1::Commit> commit = PeekCommit(blobs, folder);
    if (commit.ok() && commit->id() == id) return absl::OkStatus();
    if (!commit.ok() && !absl::IsNotFound(commit.status())) {
      return Annotate(commit.status(), Printable(JoinPath(folder, kManifestName)));
    }
    return absl::NotFoundError(absl::StrCat("the checkpoint ", Printable(id), " is no longer in ",
                                            Printable(folder), ": it was replaced or removed"));
  };
  SK_RETURN_IF_ERROR(check_id());
  const std::string path = JoinPath(folder, ScoreFileName(id, score.name()));
  const absl::Status written = WriteJsonFile(blobs, path, score, Readers::kAll);
  const absl::Status still_there = check_id();
  if (absl::IsNotFound(still_there)) blobs.RemoveFile(path).IgnoreError();
  return still_there.ok() ? written : still_there;
}

absl::StatusOr<std::map<std::string, double>> ReadScores(BlobStore& blobs,
                                                         const std::string& folder,
                                                         const std::vector<FolderEntry>& listing,
                                                         const std::string& id) {
  std::map<std::string, double> scores;
  for (const FolderEntry& entry : listing) {
    if (ScoreFileId(entry.name) != id) continue;
    const absl::StatusOr<std::string> text = ReadSmallFile(blobs, JoinPath(folder, entry.name));
    if (absl::IsNotFound(text.status())) continue;
    SK_RETURN_IF_ERROR(text.status());
    v1::Metric score;
    // Skip the draft of a score, which has a longer name.
    if (google::protobuf::util::JsonStringToMessage(*text, &score).ok() &&
        entry.name == ScoreFileName(id, score.name())) {
      scores[score.name()] = score.value();
    }
  }
  return scores;
}

}  // namespace shardkeep
