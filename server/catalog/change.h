// One atomic write to the catalog, which also deletes the records that the write makes obsolete.
#ifndef SHARDKEEP_SERVER_CATALOG_CHANGE_H_
#define SHARDKEEP_SERVER_CATALOG_CHANGE_H_

#include <rocksdb/write_batch.h>

#include <algorithm>
#include <set>

#include "absl/time/clock.h"
#include "common/protocol/messages.h"
#include "server/catalog/catalog.h"
#include "server/catalog/keys.h"

namespace shardkeep {

// A Change keeps a "user" key for each record that refers to a structure, and deletes a structure
// together with its last user.
class Catalog::Change {
 public:
  explicit Change(rocksdb::DB& db) : db_(db) {}

  void Put(const std::string& key, const google::protobuf::MessageLite& message) {
    batch_.Put(key, message.SerializeAsString());
  }

  void Delete(const std::string& key) { batch_.Delete(key); }

  // Stores `record` under `key`, or deletes the key if `record` is null. `Record` is AttemptRecord
  // or CheckpointRecord.
  template <typename Record>
  absl::Status Replace(const std::string& key, const Record* record) {
    SK_ASSIGN_OR_RETURN(const std::optional<Record> old, Get<Record>(db_, key));
    if (old && !old->structure().empty()) {
      batch_.Delete(CatalogKey("user", old->structure()) + key);
      ++released_[old->structure()];
    }
    if (record == nullptr) return old ? FromRocksDb(batch_.Delete(key)) : absl::OkStatus();
    Put(key, *record);
    if (!record->structure().empty()) {
      batch_.Put(CatalogKey("user", record->structure()) + key, "");
      used_.insert(record->structure());
    }
    return absl::OkStatus();
  }

  absl::Status PutAttempt(const v1::AttemptId& id, const v1::AttemptRecord& record) {
    if (id.number() % kAttemptPartStride > kAttemptsKept) SK_RETURN_IF_ERROR(DropOldAttempts(id));
    return Replace(AttemptKey(id, id.number()), &record);
  }

  absl::Status DropOldAttempts(const v1::AttemptId& id) {
    const std::string last = AttemptKey(id, id.number() - kAttemptsKept);
    SK_ASSIGN_OR_RETURN(const auto previous,
                        Get<v1::AttemptRecord>(db_, AttemptKey(id, id.number() - 1)));
    if (previous) return Replace<v1::AttemptRecord>(last, nullptr);
    // Each attempt normally deletes the one record that is kAttemptsKept older. Here attempt
    // numbers were skipped, so scan for the records that those attempts would have deleted.
    const std::unique_ptr<rocksdb::Iterator> it(db_.NewIterator({}));
    it->Seek(AttemptKey(id, id.number() - id.number() % kAttemptPartStride));
    for (; it->Valid() && it->key().compare(last) <= 0; it->Next()) {
      SK_RETURN_IF_ERROR(Replace<v1::AttemptRecord>(it->key().ToString(), nullptr));
    }
    return FromRocksDb(it->status());
  }

  absl::Status PutStructure(const NamedStructure& named) {
    SK_ASSIGN_OR_RETURN(const auto users, KeysUnder(CatalogKey("user", named.fingerprint), 1));
    if (users.empty()) Put(CatalogKey("structure", named.fingerprint), named.structure);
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
    return Replace(CatalogKey("checkpoint", path), &record);
  }

  // Returns the job's record, after adding the launch of `id` to it if the launch is new. Returns
  // Aborted if the launch has been superseded.
  absl::StatusOr<v1::JobRecord> Admit(const v1::AttemptId& id, absl::Time time) {
    SK_ASSIGN_OR_RETURN(const auto found, Get<v1::JobRecord>(db_, CatalogKey("job", id.job())));
    v1::JobRecord job = found.value_or(v1::JobRecord());
    const int64_t now = absl::ToUnixSeconds(time);
    if (!found) SK_RETURN_IF_ERROR(ForgetIdleJobs(time));
    for (const v1::JobRecord::Launch& launch : job.launches()) {
      if (launch.id() != id.launch()) continue;
      if (launch.superseded()) return Superseded(id);
      if (now - job.used_at_s() > kUseStepSeconds) PutJob(id.job(), now, job);
      return job;
    }
    job.add_launches()->set_id(id.launch());
    if (job.launches_size() > kLaunchesKept) {
      SK_RETURN_IF_ERROR(DropAttempts(CatalogKey("attempt", id.job(), job.launches(0).id())));
      job.mutable_launches()->DeleteSubrange(0, 1);
    }
    PutJob(id.job(), now, job);
    return job;
  }

  // Writes the batch without syncing it. Returns false if there was nothing to write.
  absl::StatusOr<bool> Write() {
    for (const auto& [fingerprint, count] : released_) {
      if (used_.contains(fingerprint)) continue;
      SK_ASSIGN_OR_RETURN(const auto users, KeysUnder(CatalogKey("user", fingerprint), count + 1));
      if (users.size() <= count) batch_.Delete(CatalogKey("structure", fingerprint));
    }
    if (batch_.Count() == 0) return false;
    SK_RETURN_IF_ERROR(FromRocksDb(db_.Write({}, &batch_)));
    return true;
  }

 private:
  // A job's `used_at_s` is renewed at most this often, which saves most attempts a write.
  static constexpr int64_t kUseStepSeconds = 600;

  static absl::Status Superseded(const v1::AttemptId& id) {
    return absl::AbortedError(absl::StrCat("a newer launch of the job ", Quoted(id.job()),
                                           " has superseded the launch ", Quoted(id.launch())));
  }

  void PutJob(const std::string& name, int64_t now, v1::JobRecord& job) {
    Delete(UseKey(job.used_at_s(), name));
    batch_.Put(UseKey(now, name), "");
    job.set_used_at_s(now);
    Put(CatalogKey("job", name), job);
  }

  absl::Status DropAttempts(const std::string& prefix) {
    SK_ASSIGN_OR_RETURN(const auto keys, KeysUnder(prefix));
    for (const std::string& key : keys)
      SK_RETURN_IF_ERROR(Replace<v1::AttemptRecord>(key, nullptr));
    return absl::OkStatus();
  }

  // Deletes a few of the jobs that have been idle for kJobLifetime. Every launch with no job name
  // is a job of its own, so the number of jobs would otherwise grow without bound. Jobs expire by
  // age and not by count, because a crowd of new jobs must not erase the order of a running job's
  // launches.
  absl::Status ForgetIdleJobs(absl::Time now) {
    const std::string end = UseKey(absl::ToUnixSeconds(now - kJobLifetime), "");
    // Look at several jobs for each job that is added, so that the deletions catch up.
    SK_ASSIGN_OR_RETURN(const auto keys, KeysUnder(CatalogKey("used"), 4));
    for (const std::string& key : keys) {
      if (key >= end) break;
      const std::string job = key.c_str() + end.size() - 1;
      Delete(key);
      Delete(CatalogKey("job", job));
      SK_RETURN_IF_ERROR(DropAttempts(CatalogKey("attempt", job)));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::vector<std::string>> KeysUnder(const std::string& prefix,
                                                     size_t most = SIZE_MAX) {
    std::vector<std::string> keys;
    const std::unique_ptr<rocksdb::Iterator> it(db_.NewIterator({}));
    for (it->Seek(prefix); it->Valid() && it->key().starts_with(prefix); it->Next()) {
      keys.push_back(it->key().ToString());
      if (keys.size() == most) break;
    }
    SK_RETURN_IF_ERROR(FromRocksDb(it->status()));
    return keys;
  }

  rocksdb::DB& db_;
  rocksdb::WriteBatch batch_;
  std::map<std::string, size_t> released_;
  std::set<std::string> used_;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_SERVER_CATALOG_CHANGE_H_
