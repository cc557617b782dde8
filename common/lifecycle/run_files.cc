#include "common/lifecycle/run_files.h"

#include <google/protobuf/util/json_util.h>

#include "common/base/random_id.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/format/manifest_file.h"
#include "common/format/names.h"
#include "common/protocol/messages.h"
#include "common/store/location.h"
#include "common/store/retry.h"

namespace shardkeep {
namespace {

constexpr uint64_t kMaxJsonFileBytes = 64 << 10;

absl::StatusOr<std::string> ReadSmallFile(Storage& storage, const std::string& path) {
  SK_ASSIGN_OR_RETURN(const std::unique_ptr<ReadableFile> file, storage.OpenFile(path));
  SK_RETURN_IF_ERROR(
      Annotate(CheckLimit(file->size(), kMaxJsonFileBytes, "bytes"), Printable(path)));
  return ReadBytes(*file, 0, file->size());
}

template <typename Message>
absl::StatusOr<Message> ReadJsonFile(Storage& storage, const std::string& path) {
  SK_ASSIGN_OR_RETURN(const std::string text, ReadSmallFile(storage, path));
  Message message;
  if (const auto parsed = google::protobuf::util::JsonStringToMessage(text, &message);
      !parsed.ok()) {
    return Invalid(Printable(path), " is malformed: ", Printable(parsed.message().ToString()));
  }
  return message;
}

absl::Status WriteJsonFile(Storage& storage, const std::string& path,
                           const google::protobuf::Message& message, Readers readers) {
  google::protobuf::util::JsonPrintOptions options;
  options.add_whitespace = true;
  options.preserve_proto_field_names = true;
  std::string text;
  SK_CHECK(google::protobuf::util::MessageToJsonString(message, &text, options).ok());
  if (ReadSmallFile(storage, path).value_or("") == text) return absl::OkStatus();

  const std::string draft = DraftName(path, RandomId());
  absl::Status status = RepeatWrite([&] {
    SK_RETURN_IF_ERROR(WriteFileAfresh(storage, draft, text, readers));
    return storage.Rename(draft, path);
  });
  if (status.ok()) return storage.SyncFolder(ParentPath(path));
  storage.RemoveFile(draft).IgnoreError();
  return status;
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

absl::Status MakeRunFolder(Storage& storage, const std::string& path) {
  absl::Status status = storage.KindOf(path).status();
  if (!absl::IsNotFound(status)) return status;
  SK_RETURN_IF_ERROR(MakeRunFolder(storage, ParentPath(path)));
  status = storage.MakeFolder(path);
  return absl::IsAlreadyExists(status) ? absl::OkStatus() : status;
}

absl::StatusOr<v1::Retention> ReadRetention(Storage& storage, const std::string& run) {
  const std::string path = JoinPath(run, kRetentionName);
  absl::StatusOr<v1::Retention> retention = ReadJsonFile<v1::Retention>(storage, path);
  if (absl::IsNotFound(retention.status())) return v1::Retention();
  if (retention.ok()) SK_RETURN_IF_ERROR(Annotate(CheckRetention(*retention), Printable(path)));
  return retention;
}

absl::Status WriteRetention(Storage& storage, const std::string& run,
                            const v1::Retention& retention) {
  SK_RETURN_IF_ERROR(CheckRetention(retention));
  if (storage.KindOf(JoinPath(run, kManifestName)).ok()) {
    return Invalid(Printable(run), " is a checkpoint; retention is set on the folder above it");
  }
  const std::string path = JoinPath(run, kRetentionName);
  if (HasRules(retention)) {
    SK_RETURN_IF_ERROR(MakeRunFolder(storage, run));
    return WriteJsonFile(storage, path, retention, Readers::kAll);
  }
  const absl::Status removed = storage.RemoveFile(path);
  if (absl::IsNotFound(removed)) return absl::OkStatus();
  return removed.ok() ? storage.SyncFolder(run) : removed;
}

absl::StatusOr<v1::Contacts> ReadContacts(Storage& storage, const std::string& run) {
  auto contacts = ReadJsonFile<v1::Contacts>(storage, JoinPath(run, kContactName));
  return absl::IsNotFound(contacts.status()) ? v1::Contacts() : contacts;
}

absl::Status WriteContacts(Storage& storage, const std::string& run, const v1::Contacts& contacts) {
  const std::string path = JoinPath(run, kContactName);
  if (contacts.coordinators().empty()) return storage.RemoveFile(path);
  SK_RETURN_IF_ERROR(MakeRunFolder(storage, run));
  return WriteJsonFile(storage, path, contacts, Readers::kOwner);
}

absl::Status WriteScore(Storage& storage, const std::string& folder, const std::string& id,
                        const v1::Metric& score) {
  SK_RETURN_IF_ERROR(CheckName(score.name(), "score's name"));
  const auto check_id = [&] {
    const absl::StatusOr<v1::Commit> commit = PeekCommit(storage, folder);
    if (commit.ok() && commit->id() == id) return absl::OkStatus();
    if (!commit.ok() && !absl::IsNotFound(commit.status())) {
      return Annotate(commit.status(), Printable(JoinPath(folder, kManifestName)));
    }
    return absl::NotFoundError(absl::StrCat("the checkpoint ", Printable(id), " is no longer in ",
                                            Printable(folder), ": it was replaced or removed"));
  };
  SK_RETURN_IF_ERROR(check_id());
  const std::string path = JoinPath(folder, ScoreFileName(id, score.name()));
  const absl::Status written = WriteJsonFile(storage, path, score, Readers::kAll);
  const absl::Status still_there = check_id();
  if (absl::IsNotFound(still_there)) storage.RemoveFile(path).IgnoreError();
  return still_there.ok() ? written : still_there;
}

std::map<std::string, double> ReadScores(Storage& storage, const std::string& folder,
                                         const std::vector<FolderEntry>& listing,
                                         const std::string& id) {
  std::map<std::string, double> scores;
  for (const FolderEntry& entry : listing) {
    if (ScoreFileId(entry.name) != id) continue;
    const auto score = ReadJsonFile<v1::Metric>(storage, JoinPath(folder, entry.name));
    // A draft has a longer name.
    if (score.ok() && entry.name == ScoreFileName(id, score->name())) {
      scores[score->name()] = score->value();
    }
  }
  return scores;
}

}  // namespace shardkeep
