// The coordinator's RocksDB: launches, attempts, outcomes, global metadata and the history.
#ifndef SHARDKEEP_SERVER_CATALOG_CATALOG_H_
#define SHARDKEEP_SERVER_CATALOG_CATALOG_H_

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "shardkeep/v1/catalog.pb.h"
#include "shardkeep/v1/operator.pb.h"

namespace rocksdb {
class DB;
class Env;
class WriteBatch;
}  // namespace rocksdb

namespace shardkeep {

// A Structure with the fingerprint of its encoding. Equal structures are stored once.
struct NamedStructure {
  v1::Structure structure;
  std::string fingerprint;
};

NamedStructure Named(v1::Structure structure);

// Thread-safe. Each change is atomic, and is on disk when its call returns unless a comment below
// says otherwise. The checkpoint folders are the source of truth: what the catalog says about a
// folder may be out of date.
class Catalog {
 public:
  enum class Sync { kNo, kYes };

  static constexpr int kVersion = 1;
  // A job's records may be deleted once this long has passed since its last attempt.
  static constexpr absl::Duration kJobLifetime = absl::Hours(24 * 30);
  static constexpr int kLaunchesKept = 256;
  static constexpr uint64_t kAttemptsKept = 1000;

  // Opens the catalog in `folder`, and creates the folder and the catalog if they do not exist.
  //   Unavailable:   another coordinator has the catalog open, or its disk fails.
  //   Unimplemented: a newer version of Shardkeep wrote the catalog.
  //   DataLoss:      the catalog is damaged.
  static absl::StatusOr<std::unique_ptr<Catalog>> Open(const std::string& folder);
  // Opens an empty catalog that lives in memory and is lost when the process ends.
  static absl::StatusOr<std::unique_ptr<Catalog>> OpenInMemory();
  ~Catalog();

  // Appends the launch of `id` to its job's list of launches, if it is new. Returns Aborted if the
  // launch has been superseded.
  absl::Status AdmitLaunch(const v1::AttemptId& id, absl::Time now = absl::Now());
  // Supersedes the job's launches that came before the launch of `id`, and returns those that were
  // not superseded already. Call it once all ranks of the launch have met. Returns Aborted if the
  // launch has itself been superseded.
  absl::StatusOr<std::vector<std::string>> PromoteLaunch(const v1::AttemptId& id);

  absl::StatusOr<std::optional<v1::AttemptRecord>> FindAttempt(const v1::AttemptId& id);
  absl::StatusOr<std::optional<v1::Structure>> FindStructure(const std::string& fingerprint);
  // Returns the manifest that the folder `path` was last known to hold, or nullopt if none is
  // recorded.
  absl::StatusOr<std::optional<v1::Manifest>> FindCheckpoint(const std::string& path);

  // RecordPlanned and RecordOutcome do not change an attempt that already has an outcome.
  absl::Status RecordPlanned(const v1::AttemptId& id, const v1::Task& task,
                             const std::string& plan_id, const NamedStructure& structure);
  absl::Status RecordOutcome(const v1::AttemptId& id, const v1::Task& task,
                             const v1::Outcome& outcome, Sync sync = Sync::kYes);

  // Records the outcome of the attempt that `outcome` names, and replaces the record of the folder
  // `path`.
  absl::Status RecordCommit(const v1::Task& task, const v1::Outcome& outcome,
                            const std::string& path, const NamedStructure& structure,
                            const google::protobuf::RepeatedPtrField<v1::ShardFile>& files);

  // The changes below are not synced to disk, because what they record is either dispensable or can
  // be found again by listing the storage.

  // Replaces the record of the folder `path` with what a listing found.
  absl::Status RecordFound(const std::string& path, const v1::SummaryRecord& summary,
                           const v1::Manifest& manifest);
  absl::Status Forget(const std::string& path);
  // Returns the summaries of the folders directly in `run`, keyed by path.
  absl::StatusOr<std::map<std::string, v1::SummaryRecord>> FindSummaries(const std::string& run);
  // Returns up to `most` runs that hold a recorded checkpoint, sorted by path and starting at
  // `first`.
  absl::StatusOr<std::vector<std::string>> FindRuns(const std::string& first, size_t most);

  absl::Status RecordHistory(uint64_t serial, const v1::AttemptSummary& attempt,
                             std::optional<uint64_t> dropped_serial);
  absl::StatusOr<std::map<uint64_t, v1::AttemptSummary>> FindHistory();

 private:
  class Change;

  Catalog(std::unique_ptr<rocksdb::Env> memory, std::unique_ptr<rocksdb::DB> db);

  // `memory` is null for the real file system.
  static absl::StatusOr<std::unique_ptr<Catalog>> OpenIn(std::unique_ptr<rocksdb::Env> memory,
                                                         const std::string& folder);
  // Runs `edit` under the update lock and writes its changes. Any sync happens after unlocking.
  absl::Status Update(absl::FunctionRef<absl::Status(Change&)> edit, Sync sync = Sync::kYes);

  const std::unique_ptr<rocksdb::Env> memory_;
  const std::unique_ptr<rocksdb::DB> db_;
  absl::Mutex update_mu_;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_SERVER_CATALOG_CATALOG_H_
