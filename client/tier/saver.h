// One fast save on one rank: it writes the rank's files on its node, and then fetches another
// node's.
#ifndef SHARDKEEP_CLIENT_TIER_SAVER_H_
#define SHARDKEEP_CLIENT_TIER_SAVER_H_

#include "client/tier/memory_tier.h"

namespace shardkeep {

class MemoryTier::Saver {
 public:
  Saver(MemoryTier& tier, ExchangeDriver& driver, Pipeline& pipeline, const FastSaveJob& job)
      : tier_(tier), driver_(driver), pipeline_(pipeline), job_(job) {}

  // See MemoryTier::Save.
  absl::StatusOr<SaveResult> Run(const FlatState& state, const absl::Status& prepared);

 private:
  // A store that stays slow draws a warning this often.
  static constexpr absl::Duration kWarningInterval = absl::Minutes(1);

  int64_t step() const { return task_.save().step(); }

  // The first attempt.
  absl::Status Write(const FlatState& state, const absl::Status& prepared);
  absl::Status WriteFiles(const FlatState& state);
  void BeginStart();
  absl::Status Reserve(const NodeFolder::Sizes& sizes, const Progress& progress);

  // The second attempt.
  absl::Status Replicate();
  absl::Status Fetch(ExchangeDriver& driver);
  void Settle();

  // Only rank 0 calls the methods below, which are in saver_lead.cc.
  absl::Status RecordStartInStore();
  // Completes the manifest that the coordinator has drafted, and stores it on the node.
  absl::Status StoreManifest(const Progress& progress, v1::ReplicationOffer& offer);
  std::string Judge(v1::Manifest& manifest);
  void OfferFlushes(v1::ReplicationOffer& offer);

  MemoryTier& tier_;
  ExchangeDriver& driver_;
  Pipeline& pipeline_;
  const FastSaveJob& job_;
  const v1::Task task_ = driver_.exchange().request().task();
  const uint64_t number_ = driver_.exchange().request().caller().attempt().number();
  GenerationPtr generation_;
  v1::ReplicationPlan plan_;
  std::shared_ptr<void> server_;
  SaveResult result_;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_TIER_SAVER_H_
