// The base of the two kinds of work that commit a checkpoint to the store: a save and a flush.
#ifndef SHARDKEEP_SERVER_RENDEZVOUS_COMMIT_WORK_H_
#define SHARDKEEP_SERVER_RENDEZVOUS_COMMIT_WORK_H_

#include "common/format/side_file_list.h"
#include "server/rendezvous/save_draft.h"

namespace shardkeep {

class CommitWork : public Work {
 public:
  CommitWork(Services services, v1::AttemptId id, v1::Task task)
      : services_(services), id_(std::move(id)), task_(std::move(task)) {}

  absl::StatusOr<Opened> Open(const std::optional<v1::AttemptRecord>& record,
                              const std::string& reported_plan_id) override;
  void Discard(const std::string& plan_id) override;

 protected:
  // Begins the save in the store, and leaves nothing behind if that fails.
  absl::Status Begin(const std::string& plan_id);
  absl::Status Commit(v1::Manifest& manifest);
  // Finishes a save whose manifest is durably in place. No failure here can undo the commit.
  v1::Outcome Conclude(const v1::Manifest& manifest, const NamedStructure& metadata);

  const Services services_;
  const v1::AttemptId id_;
  const v1::Task task_;
  CheckpointStore& store_ = services_.stores.For(task_.path());
  // The resolved path of the checkpoint.
  std::string path_;
  SavePlanCache::Plan plan_;
  std::vector<std::string> warnings_;

 private:
  bool IsThisAttempt(const v1::AttemptId& id) const;

  std::optional<PendingCheckpoint> pending_;
  // The ids of the saves that this attempt's commit has fenced.
  std::vector<std::string> superseded_;
  // The side files of the checkpoint that this attempt's commit has replaced.
  SideFileList replaced_side_files_;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_SERVER_RENDEZVOUS_COMMIT_WORK_H_
