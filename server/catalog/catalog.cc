#include "server/catalog/catalog.h"

#include <rocksdb/table.h>

#include <filesystem>

#include "absl/strings/numbers.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/format/checksum.h"
#include "common/store/location.h"
#include "server/catalog/change.h"

namespace shardkeep {

NamedStructure Named(v1::Structure structure) {
  std::string fingerprint = Fingerprint(structure.SerializeAsString());
  return {std::move(structure), std::move(fingerprint)};
}

absl::StatusOr<std::unique_ptr<Catalog>> Catalog::Open(const std::string& folder) {
  std::error_code ignored;  // RocksDB will report any problem with the folder.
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
  // A torn last write was never acknowledged, so it is safe to drop. Damage anywhere else must fail
  // the open, whereas RocksDB's default mode would silently drop every later write.
  options.wal_recovery_mode = rocksdb::WALRecoveryMode::kTolerateCorruptedTailRecords;
  // Most writes replace or delete a record. Small and frequent compactions keep the database from
  // growing, and keep a scan from wading through deleted keys.
  options.write_buffer_size = 1 << 20;
  options.level0_file_num_compaction_trigger = 2;
  options.max_manifest_file_size = 64 << 10;
  // Turn off the block cache. Each compaction would add to it until it was full, and the kernel's
  // page cache serves as well.
  rocksdb::BlockBasedTableOptions tables;
  tables.no_block_cache = true;
  options.table_factory.reset(rocksdb::NewBlockBasedTableFactory(tables));
  options.db_host_id = "";
  options.max_file_opening_threads = 1;
  options.max_open_files = 64;
  options.keep_log_file_num = 4;
  options.max_log_file_size = 1 << 20;
  options.info_log_level = rocksdb::WARN_LEVEL;
  options.stats_dump_period_sec = 0;
  rocksdb::DB* opened = nullptr;
  const rocksdb::Status status = rocksdb::DB::Open(options, folder, &opened);
  std::error_code ignored;
  if (status.IsPathNotFound() && std::filesystem::is_directory(folder, ignored)) {
    return Damaged("the catalog has lost a file: ", Printable(status.ToString()));
  }
  SK_RETURN_IF_ERROR(FromRocksDb(status));
  std::unique_ptr<rocksdb::DB> db(opened);

  std::string version;
  const rocksdb::Status found = db->Get({}, CatalogKey("version"), &version);
  if (found.IsNotFound()) {
    rocksdb::WriteOptions synced;
    synced.sync = true;
    version = absl::StrCat(kVersion);
    SK_RETURN_IF_ERROR(FromRocksDb(db->Put(synced, CatalogKey("version"), version)));
  } else {
    SK_RETURN_IF_ERROR(FromRocksDb(found));
  }
  if (version != absl::StrCat(kVersion)) {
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
  return wrote && !memory_ && sync == Sync::kYes ? FromRocksDb(db_->SyncWAL()) : absl::OkStatus();
}

absl::Status Catalog::AdmitLaunch(const v1::AttemptId& id, absl::Time now) {
  return Update([&](Change& change) { return change.Admit(id, now).status(); });
}

absl::StatusOr<std::vector<std::string>> Catalog::PromoteLaunch(const v1::AttemptId& id) {
  std::vector<std::string> superseded;
  SK_RETURN_IF_ERROR(Update([&](Change& change) {
    SK_ASSIGN_OR_RETURN(v1::JobRecord job, change.Admit(id, absl::Now()));
    for (v1::JobRecord::Launch& launch : *job.mutable_launches()) {
      if (launch.id() == id.launch()) break;
      if (!launch.superseded()) superseded.push_back(launch.id());
      launch.set_superseded(true);
    }
    if (!superseded.empty()) change.Put(CatalogKey("job", id.job()), job);
    return absl::OkStatus();
  }));
  return superseded;
}

absl::StatusOr<std::optional<v1::AttemptRecord>> Catalog::FindAttempt(const v1::AttemptId& id) {
  return Get<v1::AttemptRecord>(*db_, AttemptKey(id, id.number()));
}

absl::StatusOr<std::optional<v1::Structure>> Catalog::FindStructure(
    const std::string& fingerprint) {
  return Get<v1::Structure>(*db_, CatalogKey("structure", fingerprint));
}

absl::StatusOr<std::optional<v1::Manifest>> Catalog::FindCheckpoint(const std::string& path) {
  // The lock keeps an update from deleting the structure between the two reads.
  const absl::MutexLock lock(&update_mu_);
  SK_ASSIGN_OR_RETURN(auto record, Get<v1::CheckpointRecord>(*db_, CatalogKey("checkpoint", path)));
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
                                    const std::string& plan_id, const NamedStructure& structure) {
  v1::AttemptRecord record;
  *record.mutable_task() = task;
  record.set_ticket(plan_id);
  record.set_structure(structure.fingerprint);
  return Update([&](Change& change) {
    SK_ASSIGN_OR_RETURN(const auto old, FindAttempt(id));
    if (old && old->has_outcome()) return absl::OkStatus();
    SK_RETURN_IF_ERROR(change.PutStructure(structure));
    return change.PutAttempt(id, record);
  });
}

absl::Status Catalog::RecordOutcome(const v1::AttemptId& id, const v1::Task& task,
                                    const v1::Outcome& outcome, Sync sync) {
  v1::AttemptRecord record;
  *record.mutable_task() = task;
  *record.mutable_outcome() = outcome;
  const auto edit = [&](Change& change) {
    SK_ASSIGN_OR_RETURN(const auto old, FindAttempt(id));
    return old && old->has_outcome() ? absl::OkStatus() : change.PutAttempt(id, record);
  };
  return Update(edit, sync);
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
    return change.Replace<v1::CheckpointRecord>(CatalogKey("checkpoint", path), nullptr);
  };
  return Update(edit, Sync::kNo);
}

absl::StatusOr<std::map<std::string, v1::SummaryRecord>> Catalog::FindSummaries(
    const std::string& run) {
  SK_ASSIGN_OR_RETURN(auto by_name, GetUnder<v1::SummaryRecord>(*db_, CatalogKey("summary", run)));
  std::map<std::string, v1::SummaryRecord> by_path;
  for (auto& [name, record] : by_name) by_path[JoinPath(run, name)] = std::move(record);
  return by_path;
}

absl::StatusOr<std::vector<std::string>> Catalog::FindRuns(const std::string& first, size_t most) {
  const std::string prefix = CatalogKey("summary");
  std::vector<std::string> runs;
  const std::unique_ptr<rocksdb::Iterator> it(db_->NewIterator({}));
  for (it->Seek(prefix + first); it->Valid() && it->key().starts_with(prefix) && runs.size() < most;
       it->Seek(prefix + runs.back() + "\1")) {
    runs.emplace_back(it->key().data() + prefix.size());  // The run's path ends at the NUL.
  }
  SK_RETURN_IF_ERROR(FromRocksDb(it->status()));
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
  SK_ASSIGN_OR_RETURN(auto by_text, GetUnder<v1::AttemptSummary>(*db_, CatalogKey("history")));
  std::map<uint64_t, v1::AttemptSummary> history;
  for (auto& [text, attempt] : by_text) {
    uint64_t serial = 0;
    if (!absl::SimpleAtoi(text, &serial)) return Damaged("the catalog has a malformed key");
    history[serial] = std::move(attempt);
  }
  return history;
}

}  // namespace shardkeep
