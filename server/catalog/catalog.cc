#include "server/catalog/catalog.h"

#include <rocksdb/db.h>
#include <rocksdb/write_batch.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <set>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/format/checksum.h"
#include "common/storage/path.h"

namespace shardkeep {
namespace {

constexpr absl::string_view kVersion = "1";

// Names have no NUL, so one key is never the start of an unrelated one.
template <typename... Parts>
std::string Key(const Parts&... parts) {
  return (absl::StrCat(parts, absl::string_view("\0", 1)) + ...);
}

std::string AttemptKey(const v1::AttemptId& id, uint64_t number) {
  return Key("attempt", id.job(), id.launch(), absl::StrFormat("%020d", number));
}

std::string SummaryKey(const std::string& path) {
  return Key("summary", ParentPath(path), BaseName(path));
}

std::string HistoryKey(uint64_t serial) { return Key("history", absl::StrFormat("%020d", serial)); }

absl::Status ToStatus(const rocksdb::Status& status) {
  if (status.ok()) return absl::OkStatus();
  return {status.IsCorruption() ? absl::StatusCode::kDataLoss : absl::StatusCode::kUnavailable,
          absl::StrCat("the catalog failed: ", Printable(status.ToString()))};
}

template <typename Message>
absl::StatusOr<std::optional<Message>> Get(rocksdb::DB& db, const std::string& key) {
  std::string bytes;
  const rocksdb::Status status = db.Get({}, key, &bytes);
  if (status.IsNotFound()) return std::nullopt;
  SK_RETURN_IF_ERROR(ToStatus(status));
  Message message;
  if (!message.ParseFromString(bytes)) return Damaged("the catalog has a malformed record");
  return message;
}

// By the part of the key that follows `prefix`.
template <typename Message>
absl::StatusOr<std::map<std::string, Message>> GetUnder(rocksdb::DB& db,
                                                        const std::string& prefix) {
  std::map<std::string, Message> found;
  const std::unique_ptr<rocksdb::Iterator> it(db.NewIterator({}));
  for (it->Seek(prefix); it->Valid() && it->key().starts_with(prefix); it->Next()) {
    Message& message = found[it->key().data() + prefix.size()];  // Up to its NUL.
    if (!message.ParseFromString(it->value().ToString())) {
      return Damaged("the catalog has a malformed record");
    }
  }
  SK_RETURN_IF_ERROR(ToStatus(it->status()));
  return found;
}

absl::Status Superseded(const v1::AttemptId& id) {
  return absl::AbortedError(absl::StrCat("a newer launch of the job ", Quoted(id.job()),
                                         " has superseded the launch ", Quoted(id.launch())));
}

}  // namespace

NamedStructure Named(v1::Structure structure) {
  std::string fingerprint = Fingerprint(structure.SerializeAsString());
  return {std::move(structure), std::move(fingerprint)};
}

// One atomic write. It keeps a "user" key for each record that names a structure, and drops a
// structure with its last user.
class Catalog::Change {
 public:
  explicit Change(rocksdb::DB& db) : db_(db) {}

  void Put(const std::string& key, const google::protobuf::MessageLite& message) {
    batch_.Put(key, message.SerializeAsString());
  }

  void Delete(const std::string& key) { batch_.Delete(key); }

  // `record` is an AttemptRecord or a CheckpointRecord, or null to delete it.
  template <typename Record>
  absl::Status Replace(const std::string& key, const Record* record) {
    SK_ASSIGN_OR_RETURN(const std::optional<Record> old, Get<Record>(db_, key));
    if (old && !old->structure().empty()) {
      batch_.Delete(Key("user", old->structure()) + key);
      ++released_[old->structure()];
    }
    if (record == nullptr) return old ? ToStatus(batch_.Delete(key)) : absl::OkStatus();
    Put(key, *record);
    if (!record->structure().empty()) {
      batch_.Put(Key("user", record->structure()) + key, "");
      used_.insert(record->structure());
    }
    return absl::OkStatus();
  }

  absl::Status PutAttempt(const v1::AttemptId& id, const v1::AttemptRecord& record) {
    if (id.number() > kAttemptsKept) {
      SK_RETURN_IF_ERROR(
          Replace<v1::AttemptRecord>(AttemptKey(id, id.number() - kAttemptsKept), nullptr));
    }
    return Replace(AttemptKey(id, id.number()), &record);
  }

  absl::Status PutStructure(const NamedStructure& named) {
    SK_ASSIGN_OR_RETURN(const auto users, KeysUnder(Key("user", named.fingerprint), 1));
    if (users.empty()) Put(Key("structure", named.fingerprint), named.structure);
    return absl::OkStatus();
  }

  absl::Status PutCheckpoint(const std::string& path, const v1::SummaryRecord& summary,
                             const v1::Commit& commit, const NamedStructure& structure,
                             const google::protobuf::RepeatedPtrField<v1::ShardFile>& files) {
    v1::CheckpointRecord record;
    *record.mutable_commit() = commit;
    record.set_structure(structure.fingerprint);
    *record.mutable_files() = files;
    Put(SummaryKey(path), summary);
    SK_RETURN_IF_ERROR(PutStructure(structure));
    return Replace(Key("checkpoint", path), &record);
  }

  // Returns the job's record, with the launch of `id` in it.
  absl::StatusOr<v1::JobRecord> Admit(const v1::AttemptId& id) {
    SK_ASSIGN_OR_RETURN(const auto found, Get<v1::JobRecord>(db_, Key("job", id.job())));
    v1::JobRecord job = found.value_or(v1::JobRecord());
    for (const v1::JobRecord::Launch& launch : job.launches()) {
      if (launch.id() != id.launch()) continue;
      if (launch.superseded()) return Superseded(id);
      return job;
    }
    job.add_launches()->set_id(id.launch());
    if (job.launches_size() > kLaunchesKept) {
      SK_ASSIGN_OR_RETURN(const auto keys,
                          KeysUnder(Key("attempt", id.job(), job.launches(0).id())));
      for (const std::string& key : keys)
        SK_RETURN_IF_ERROR(Replace<v1::AttemptRecord>(key, nullptr));
      job.mutable_launches()->DeleteSubrange(0, 1);
    }
    Put(Key("job", id.job()), job);
    return job;
  }

  // False if there was nothing to write.
  absl::StatusOr<bool> Write() {
    for (const auto& [fingerprint, count] : released_) {
      if (used_.contains(fingerprint)) continue;
      SK_ASSIGN_OR_RETURN(const auto users, KeysUnder(Key("user", fingerprint), count + 1));
      if (users.size() <= count) batch_.Delete(Key("structure", fingerprint));
    }
    if (batch_.Count() == 0) return false;
    SK_RETURN_IF_ERROR(ToStatus(db_.Write({}, &batch_)));
    return true;
  }

 private:
  absl::StatusOr<std::vector<std::string>> KeysUnder(const std::string& prefix,
                                                     size_t most = SIZE_MAX) {
    std::vector<std::string> keys;
    const std::unique_ptr<rocksdb::Iterator> it(db_.NewIterator({}));
    for (it->Seek(prefix); it->Valid() && it->key().starts_with(prefix); it->Next()) {
      keys.push_back(it->key().ToString());
      if (keys.size() == most) break;
    }
    SK_RETURN_IF_ERROR(ToStatus(it->status()));
    return keys;
  }

  rocksdb::DB& db_;
  rocksdb::WriteBatch batch_;
  std::map<std::string, size_t> released_;
  std::set<std::string> used_;
};

absl::StatusOr<std::unique_ptr<Catalog>> Catalog::Open(const std::string& folder) {
  std::error_code ignored;  // RocksDB reports what is wrong with the folder.
  std::filesystem::create_directories(folder, ignored);
  return OpenIn(nullptr, folder);
}

absl::StatusOr<std::unique_ptr<Catalog>> Catalog::OpenInMemory() {
  return OpenIn(std::unique_ptr<rocksdb::Env>(rocksdb::NewMemEnv(rocksdb::Env::Default())),
                "/catalog");
}

absl::StatusOr<std::unique_ptr<Catalog>> Catalog::OpenIn(std::unique_ptr<rocksdb::Env> memory,
                                                         const std::string& folder) {
  rocksdb::Options options;
  if (memory) options.env = memory.get();
  options.create_if_missing = true;
  // A torn last write was never acknowledged. Damage anywhere else must stop the open: the
  // default would drop every later write in silence.
  options.wal_recovery_mode = rocksdb::WALRecoveryMode::kTolerateCorruptedTailRecords;
  options.write_buffer_size = 8 << 20;
  options.max_open_files = 64;
  options.keep_log_file_num = 4;
  options.max_log_file_size = 1 << 20;
  options.stats_dump_period_sec = 0;
  rocksdb::DB* opened = nullptr;
  SK_RETURN_IF_ERROR(ToStatus(rocksdb::DB::Open(options, folder, &opened)));
  std::unique_ptr<rocksdb::DB> db(opened);

  std::string version;
  const rocksdb::Status found = db->Get({}, Key("version"), &version);
  if (found.IsNotFound()) {
    rocksdb::WriteOptions synced;
    synced.sync = true;
    version = std::string(kVersion);
    SK_RETURN_IF_ERROR(ToStatus(db->Put(synced, Key("version"), version)));
  } else {
    SK_RETURN_IF_ERROR(ToStatus(found));
  }
  if (version != kVersion) {
    return absl::UnimplementedError(absl::StrCat("the catalog has version ", Printable(version),
                                                 ", and this Shardkeep reads version ", kVersion));
  }
  return std::unique_ptr<Catalog>(new Catalog(std::move(memory), std::move(db)));
}

Catalog::Catalog(std::unique_ptr<rocksdb::Env> memory, std::unique_ptr<rocksdb::DB> db)
    : memory_(std::move(memory)), db_(std::move(db)) {}

Catalog::~Catalog() = default;

absl::Status Catalog::Update(absl::FunctionRef<absl::Status(Change&)> edit, Sync sync) {
  bool wrote = false;
  {
    const absl::MutexLock lock(&update_mu_);
    Change change(*db_);
    SK_RETURN_IF_ERROR(edit(change));
    SK_ASSIGN_OR_RETURN(wrote, change.Write());
  }
  return wrote && !memory_ && sync == Sync::kYes ? ToStatus(db_->SyncWAL()) : absl::OkStatus();
}

absl::Status Catalog::AdmitLaunch(const v1::AttemptId& id) {
  return Update([&](Change& change) { return change.Admit(id).status(); });
}

absl::StatusOr<std::vector<std::string>> Catalog::PromoteLaunch(const v1::AttemptId& id) {
  std::vector<std::string> superseded;
  SK_RETURN_IF_ERROR(Update([&](Change& change) {
    SK_ASSIGN_OR_RETURN(v1::JobRecord job, change.Admit(id));
    for (v1::JobRecord::Launch& launch : *job.mutable_launches()) {
      if (launch.id() == id.launch()) break;
      if (!launch.superseded()) superseded.push_back(launch.id());
      launch.set_superseded(true);
    }
    if (!superseded.empty()) change.Put(Key("job", id.job()), job);
    return absl::OkStatus();
  }));
  return superseded;
}

absl::StatusOr<std::optional<v1::AttemptRecord>> Catalog::FindAttempt(const v1::AttemptId& id) {
  return Get<v1::AttemptRecord>(*db_, AttemptKey(id, id.number()));
}

absl::StatusOr<std::optional<v1::Structure>> Catalog::FindStructure(
    const std::string& fingerprint) {
  return Get<v1::Structure>(*db_, Key("structure", fingerprint));
}

absl::StatusOr<std::optional<v1::Manifest>> Catalog::FindCheckpoint(const std::string& path) {
  const absl::MutexLock lock(&update_mu_);  // Else the structure could go between the two reads.
  SK_ASSIGN_OR_RETURN(auto record, Get<v1::CheckpointRecord>(*db_, Key("checkpoint", path)));
  if (!record) return std::nullopt;
  SK_ASSIGN_OR_RETURN(std::optional<v1::Structure> structure, FindStructure(record->structure()));
  if (!structure) return Damaged("the catalog has lost the structure of ", Printable(path));
  v1::Manifest manifest;
  *manifest.mutable_commit() = record->commit();
  *manifest.mutable_structure() = *std::move(structure);
  manifest.mutable_files()->Swap(record->mutable_files());
  return manifest;
}

absl::Status Catalog::RecordPlanned(const v1::AttemptId& id, const v1::Task& task,
                                    const std::string& ticket, const NamedStructure& structure) {
  v1::AttemptRecord record;
  *record.mutable_task() = task;
  record.set_ticket(ticket);
  record.set_structure(structure.fingerprint);
  return Update([&](Change& change) {
    SK_ASSIGN_OR_RETURN(const auto old, FindAttempt(id));
    if (old && old->has_outcome()) return absl::OkStatus();
    SK_RETURN_IF_ERROR(change.PutStructure(structure));
    return change.PutAttempt(id, record);
  });
}

absl::Status Catalog::RecordOutcome(const v1::AttemptId& id, const v1::Task& task,
                                    const v1::Outcome& outcome) {
  v1::AttemptRecord record;
  *record.mutable_task() = task;
  *record.mutable_outcome() = outcome;
  return Update([&](Change& change) {
    SK_ASSIGN_OR_RETURN(const auto old, FindAttempt(id));
    return old && old->has_outcome() ? absl::OkStatus() : change.PutAttempt(id, record);
  });
}

absl::Status Catalog::RecordCommit(const v1::Task& task, const v1::Outcome& outcome,
                                   const std::string& path, const NamedStructure& structure,
                                   const google::protobuf::RepeatedPtrField<v1::ShardFile>& files) {
  v1::AttemptRecord attempt;
  *attempt.mutable_task() = task;
  *attempt.mutable_outcome() = outcome;
  return Update([&](Change& change) {
    SK_RETURN_IF_ERROR(change.PutAttempt(outcome.commit().attempt(), attempt));
    return change.PutCheckpoint(path, {}, outcome.commit(), structure, files);
  });
}

absl::Status Catalog::RecordFound(const std::string& path, const v1::SummaryRecord& summary,
                                  const v1::Manifest& manifest) {
  const NamedStructure structure = Named(manifest.structure());
  const auto edit = [&](Change& change) {
    return change.PutCheckpoint(path, summary, manifest.commit(), structure, manifest.files());
  };
  return Update(edit, Sync::kNo);
}

absl::Status Catalog::Forget(const std::string& path) {
  const auto edit = [&](Change& change) {
    change.Delete(SummaryKey(path));
    return change.Replace<v1::CheckpointRecord>(Key("checkpoint", path), nullptr);
  };
  return Update(edit, Sync::kNo);
}

absl::StatusOr<std::map<std::string, v1::SummaryRecord>> Catalog::FindSummaries(
    const std::string& run) {
  SK_ASSIGN_OR_RETURN(auto by_name, GetUnder<v1::SummaryRecord>(*db_, Key("summary", run)));
  std::map<std::string, v1::SummaryRecord> by_path;
  for (auto& [name, record] : by_name) by_path[JoinPath(run, name)] = std::move(record);
  return by_path;
}

absl::StatusOr<std::vector<std::string>> Catalog::FindRuns(const std::string& first, size_t most) {
  const std::string prefix = Key("summary");
  std::vector<std::string> runs;
  const std::unique_ptr<rocksdb::Iterator> it(db_->NewIterator({}));
  for (it->Seek(prefix + first); it->Valid() && it->key().starts_with(prefix) && runs.size() < most;
       it->Seek(prefix + runs.back() + "\1")) {
    runs.emplace_back(it->key().data() + prefix.size());  // Up to its NUL.
  }
  SK_RETURN_IF_ERROR(ToStatus(it->status()));
  return runs;
}

absl::Status Catalog::RecordHistory(uint64_t serial, const v1::AttemptSummary& attempt,
                                    std::optional<uint64_t> dropped_serial) {
  const auto edit = [&](Change& change) {
    change.Put(HistoryKey(serial), attempt);
    if (dropped_serial) change.Delete(HistoryKey(*dropped_serial));
    return absl::OkStatus();
  };
  return Update(edit, Sync::kNo);
}

absl::StatusOr<std::map<uint64_t, v1::AttemptSummary>> Catalog::FindHistory() {
  SK_ASSIGN_OR_RETURN(auto by_text, GetUnder<v1::AttemptSummary>(*db_, Key("history")));
  std::map<uint64_t, v1::AttemptSummary> history;
  for (auto& [text, attempt] : by_text) {
    uint64_t serial = 0;
    if (!absl::SimpleAtoi(text, &serial)) return Damaged("the catalog has a malformed key");
    history[serial] = std::move(attempt);
  }
  return history;
}

}  // namespace shardkeep
