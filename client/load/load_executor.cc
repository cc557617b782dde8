#include "client/load/load_executor.h"

#include <deque>
#include <tuple>

#include "absl/algorithm/container.h"
#include "absl/container/flat_hash_map.h"
#include "client/inspect/describe.h"
#include "client/io/box_reader.h"
#include "client/load/value_reader.h"
#include "client/tier/copy_reads.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/format/boxes.h"
#include "common/format/leaf.h"
#include "common/format/manifest_file.h"
#include "common/format/packed.h"
#include "common/format/shard_file.h"
#include "common/geometry/box.h"
#include "common/lifecycle/damage.h"
#include "common/plan/binding.h"

namespace shardkeep {
namespace {

class LoadExecutor {
 public:
  LoadExecutor(const std::string& path, const FlatState& target) : path_(path), target_(target) {}

  absl::Status Prepare(const std::string& finished_plan) {
    if (!plan_.ParseFromString(finished_plan)) return PlanMisfit();
    SK_RETURN_IF_ERROR(Unpack(plan_.summary(), summary_));
    const absl::Duration patience = ReadPatience(summary_.commit());
    for (const v1::ShardFile& file : plan_.files()) {
      if (!HasValidSizes(file)) return PlanMisfit();
      files_.push_back({ShardFilePath(path_, summary_.folder(), file), &file, patience});
    }
    pieces_of_file_.resize(files_.size());
    absl::flat_hash_map<std::tuple<uint32_t, uint32_t, uint32_t>, Source*> by_key;
    for (const v1::LoadPlan::Source& source : plan_.sources()) {
      SK_ASSIGN_OR_RETURN(by_key[std::tuple(source.part(), source.slot(), source.group())],
                          AddSource(source));
    }
    if (static_cast<size_t>(plan_.bindings_size()) != target_.parts.size()) return PlanMisfit();
    for (int p = 0; p < plan_.bindings_size(); ++p) {
      const FlatState::Part& part = target_.parts[p];
      SK_ASSIGN_OR_RETURN(const auto bound, UnpackBinding(plan_.bindings(p), part.rows.size()));
      for (int r = 0; r < part.table.rows_size(); ++r) {
        const v1::Table::Row& row = part.table.rows(r);
        if (part.table.slots(static_cast<int>(row.slot())).kind() == v1::LEAF_KIND_EMPTY_MAPPING)
          continue;
        Source* source = bound[r].group ? by_key[{p, row.slot(), *bound[r].group}] : nullptr;
        if (bound[r].group && source == nullptr) return PlanMisfit();
        AddLeaf(FlatKey(row.leaf()), part.rows[r], bound[r].position, source);
      }
    }
    return absl::OkStatus();
  }

  absl::StatusOr<uint64_t> Read(Pipeline& pipeline, BlobStore& blobs, Progress& progress,
                                SharedReads* shared, CopyReads* copies) {
    progress.Restart(tensor_bytes_);
    const std::string& id = summary_.commit().id();
    if (shared != nullptr && plan_.has_sharing())
      SK_RETURN_IF_ERROR(shared->Begin(plan_.sharing(), id, files_));
    if (copies != nullptr)
      SK_RETURN_IF_ERROR(copies->Begin(plan_.copies(), files_, Report(0).loaded));
    SK_ASSIGN_OR_RETURN(
        const uint64_t tensor_bytes,
        ReadBoxes(
            pipeline, blobs, id, files_, [this](size_t file) { return TensorReads(file); },
            progress, plan_.sharing().first_file()));
    SK_ASSIGN_OR_RETURN(const uint64_t value_bytes,
                        ReadValues(pipeline, blobs, id, files_, values_, progress));
    return tensor_bytes + value_bytes;
  }

  // Returns the error to report for a failed read. A missing file is damage only if the manifest
  // that names it is still in place.
  absl::Status Explain(BlobStore& blobs, const absl::Status& error, OnDamage on_damage) const {
    if (!absl::IsDataLoss(error) || IsPlain(summary_.commit())) return error;
    const absl::StatusOr<v1::Manifest> now = ReadManifest(blobs, path_);
    if (absl::IsNotFound(now.status())) {
      return absl::FailedPreconditionError(
          "this host cannot see the checkpoint: it was removed, or the folder is not shared");
    }
    if (!now.ok() && !absl::IsDataLoss(now.status())) return now.status();
    if (now.ok() && now->commit().id() != summary_.commit().id()) {
      return absl::UnavailableError("the checkpoint was replaced during the load");
    }
    if (on_damage == OnDamage::kMark && DeservesDamageMark(error)) {
      MarkDamaged(blobs, path_, summary_.commit().id(), /*damaged=*/true);
    } else if (DeservesDamageMark(error)) {
      SuspectSharedFiles(blobs, path_, summary_.commit().id());
    }
    return error;
  }

  LoadReport Report(int world_size) const {
    LoadReport report;
    report.checkpoint = DescribeCommit(path_, summary_.commit(), summary_.world_size());
    report.unused.assign(summary_.unused().begin(), summary_.unused().end());
    bool has_per_rank = false;
    for (const Leaf& leaf : leaves_) {
      (leaf.source != nullptr ? report.loaded : report.missing).push_back(leaf.name);
      if (leaf.source == nullptr) continue;
      has_per_rank |= leaf.source->per_rank;
      const DType from = leaf.source->stored_dtype;
      const DType to = leaf.source->target_dtype;
      if (from != to) report.cast.push_back({leaf.name, from, to, leaf.overflows});
      if (leaf.overflows == 0) continue;
      report.warnings.push_back(absl::StrCat(
          "the cast of ", Quoted(leaf.name), " from ", DTypeName(from), " to ", DTypeName(to),
          " made ", Counted(leaf.overflows, "finite number"), " infinite"));
    }
    const std::string saved_by =
        "the per-rank parts were saved by " + Counted(summary_.world_size(), "rank");
    if (plan_.new_rank_rows() > 0) {
      report.warnings.push_back(saved_by + "; this rank was not among them, and keeps its own");
    } else if (has_per_rank && world_size > 0 && world_size != report.checkpoint.world_size) {
      report.warnings.push_back(absl::StrCat(saved_by, ", and the job now has ", world_size,
                                             "; this rank got those saved under its number"));
    }
    return report;
  }

 private:
  struct Source;
  struct Leaf {
    std::string name;
    const FlatState::Row* row = nullptr;
    uint32_t position = 0;
    // Null if the checkpoint has nothing for this leaf.
    const Source* source = nullptr;
    std::atomic<uint64_t> overflows = 0;
  };
  struct Source {
    const v1::LoadPlan::Source* message;
    const std::vector<Box>* wanted;
    std::vector<Box> stored;
    DType stored_dtype = DType::kUInt8;
    DType target_dtype = DType::kUInt8;
    bool per_rank = false;
    // The number of stored bytes that each leaf takes from this source.
    uint64_t bytes = 0;
    std::vector<Leaf*> leaves = {};
  };

  // Checks again that the pieces cover the wanted boxes, because a hole would otherwise go
  // unnoticed.
  absl::StatusOr<Source*> AddSource(const v1::LoadPlan::Source& message) {
    if (message.part() >= target_.parts.size()) return PlanMisfit();
    const FlatState::Part& part = target_.parts[message.part()];
    if (message.slot() >= part.boxes.size()) return PlanMisfit();
    const v1::Table::Slot& slot = part.table.slots(static_cast<int>(message.slot()));
    Source& source = sources_.emplace_back(Source{&message, &part.boxes[message.slot()], {}});
    SK_ASSIGN_OR_RETURN(source.stored, DecodeBoxes(message.boxes(), ToDims(slot.shape())));
    if (std::ssize(source.stored) != message.pieces_size()) return PlanMisfit();
    source.per_rank = message.per_rank();
    const bool is_tensor = slot.kind() == v1::LEAF_KIND_TENSOR;
    if (is_tensor) {
      source.target_dtype = *DTypeFromName(slot.dtype());
      source.stored_dtype = DTypeFromName(message.dtype()).value_or(source.target_dtype);
    }
    std::vector<int64_t> covered(source.wanted->size());
    for (int i = 0; i < message.pieces_size(); ++i) {
      const v1::LoadPlan::Piece& piece = message.pieces(i);
      if (piece.wanted() >= covered.size() || piece.file() >= files_.size()) return PlanMisfit();
      const std::optional<Box> both = Intersect(source.stored[i], (*source.wanted)[piece.wanted()]);
      if (!both) return PlanMisfit();
      covered[piece.wanted()] += Volume(both->sizes);
      if (is_tensor) pieces_of_file_[piece.file()].emplace_back(&source, i);
    }
    for (size_t w = 0; w < covered.size(); ++w) {
      if (covered[w] != Volume((*source.wanted)[w].sizes)) return PlanMisfit();
      source.bytes += covered[w] * ElementBytes(source.stored_dtype);
    }
    return &source;
  }

  void AddLeaf(std::string name, const FlatState::Row& row, uint32_t position, Source* source) {
    Leaf& leaf = leaves_.emplace_back();
    leaf.name = std::move(name);
    leaf.row = &row;
    leaf.position = position;
    leaf.source = source;
    if (source == nullptr) return;
    if (row.target != nullptr) {
      const v1::LoadPlan::Piece& piece = source->message->pieces(0);
      values_.push_back({&leaf.name, piece.file(), piece.start() + position, row.target});
    } else {
      source->leaves.push_back(&leaf);
      tensor_bytes_ += source->bytes;
    }
  }

  std::vector<BoxRead> TensorReads(size_t file) const {
    std::vector<BoxRead> reads;
    for (const auto& [source, i] : pieces_of_file_[file]) {
      const v1::LoadPlan::Piece& piece = source->message->pieces(i);
      const Box& stored = source->stored[i];
      const Box& wanted = (*source->wanted)[piece.wanted()];
      const Box both = *Intersect(stored, wanted);
      const uint64_t box_bytes = Volume(stored.sizes) * ElementBytes(source->stored_dtype);
      for (Leaf* leaf : source->leaves) {
        reads.push_back({&leaf->name, piece.start() + leaf->position * box_bytes, stored.sizes,
                         source->stored_dtype, RelativeTo(both, stored),
                         leaf->row->views[piece.wanted()].Slice(RelativeTo(both, wanted)),
                         source->target_dtype, piece.shared(), &leaf->overflows});
      }
    }
    return reads;
  }

  const std::string& path_;
  const FlatState& target_;
  v1::LoadPlan plan_;
  v1::LoadSummary summary_;
  std::vector<StoredFile> files_;
  std::deque<Source> sources_;
  std::deque<Leaf> leaves_;
  std::vector<std::vector<std::pair<const Source*, int>>> pieces_of_file_;
  std::vector<ValueRead> values_;
  uint64_t tensor_bytes_ = 0;
};

}  // namespace

absl::StatusOr<LoadReport> ExecuteLoad(Pipeline& pipeline, BlobStore& blobs,
                                       const std::string& path, const FlatState& target,
                                       const std::string& finished_plan, int world_size,
                                       Progress& progress, OnDamage on_damage, SharedReads* shared,
                                       CopyReads* copies) {
  LoadExecutor executor(path, target);
  SK_RETURN_IF_ERROR(executor.Prepare(finished_plan));
  SK_RETURN_IF_ERROR(pipeline.Follow(target.streams));
  const absl::StatusOr<uint64_t> bytes_read =
      executor.Read(pipeline, blobs, progress, shared, copies);
  if (copies != nullptr) SK_RETURN_IF_ERROR(bytes_read.status());
  if (!bytes_read.ok()) return executor.Explain(blobs, bytes_read.status(), on_damage);
  LoadReport report = executor.Report(world_size);
  report.bytes_read = *bytes_read;
  if (copies != nullptr) copies->AddTo(report);
  absl::c_move(TakeDeviceWarnings(), std::back_inserter(report.warnings));
  return report;
}

}  // namespace shardkeep
