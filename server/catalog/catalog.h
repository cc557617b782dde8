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

// Thread-safe. Each change is atomic, and is on disk when its call returns.
// Storage outranks it: what it says of a folder may be out of date.
class Catalog {
 public:
  enum class Sync { kNo, kYes };

  static constexpr int kVersion = 1;
  // From its last attempt.
  static constexpr absl::Duration kJobLifetime = absl::Hours(24 * 30);
  static constexpr int kLaunchesKept = 256;
  static constexpr uint64_t kAttemptsKept = 1000;

  // Creates `folder` if need be.
  //   Unavailable:   another coordinator has it open, or its disk fails.
  //   Unimplemented: a newer version wrote it.
  //   DataLoss:      it is damaged.
  static absl::StatusOr<std::unique_ptr<Catalog>> Open(const std::string& folder);
  // One that ends with the process.
  static absl::StatusOr<std::unique_ptr<Catalog>> OpenInMemory();
  ~Catalog();

  // Puts a launch that is new at the end of its job's order. Aborted if it is superseded.
  absl::Status AdmitLaunch(const v1::AttemptId& id, absl::Time now = absl::Now());
  // For when all ranks of the launch have met: supersedes the launches before it, and returns
  // those that were not superseded already. Aborted if it is superseded itself.
  absl::StatusOr<std::vector<std::string>> PromoteLaunch(const v1::AttemptId& id);

  absl::StatusOr<std::optional<v1::AttemptRecord>> FindAttempt(const v1::AttemptId& id);
  absl::StatusOr<std::optional<v1::Structure>> FindStructure(const std::string& fingerprint);
  // The manifest that the folder `path` was last known to hold.
  absl::StatusOr<std::optional<v1::Manifest>> FindCheckpoint(const std::string& path);

  // These two leave an attempt that has an outcome as it is.
  absl::Status RecordPlanned(const v1::AttemptId& id, const v1::Task& task,
                             const std::string& plan_id, const NamedStructure& structure);
  absl::Status RecordOutcome(const v1::AttemptId& id, const v1::Task& task,
                             const v1::Outcome& outcome, Sync sync = Sync::kYes);

  // Ends the attempt that `outcome` names, and replaces the record of the folder `path`.
  absl::Status RecordCommit(const v1::Task& task, const v1::Outcome& outcome,
                            const std::string& path, const NamedStructure& structure,
                            const google::protobuf::RepeatedPtrField<v1::ShardFile>& files);

  // What follows can be found again, or done without, so it is not synced.

  // Replaces the record of the folder `path` with what a listing found.
  absl::Status RecordFound(const std::string& path, const v1::SummaryRecord& summary,
                           const v1::Manifest& manifest);
  absl::Status Forget(const std::string& path);
  // By path, for the folders directly in `run`.
  absl::StatusOr<std::map<std::string, v1::SummaryRecord>> FindSummaries(const std::string& run);
  // The folders that hold a recorded checkpoint, in order, from `first` on.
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
  // Runs `edit` alone, writes what it changed, and syncs after unlocking.
  absl::Status Update(absl::FunctionRef<absl::Status(Change&)> edit, Sync sync = Sync::kYes);

  const std::unique_ptr<rocksdb::Env> memory_;
  const std::unique_ptr<rocksdb::DB> db_;
  absl::Mutex update_mu_;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_SERVER_CATALOG_CATALOG_H_
