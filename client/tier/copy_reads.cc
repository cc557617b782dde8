#include "client/tier/copy_reads.h"

#include <deque>

#include "common/base/status.h"
#include "common/base/stop_scope.h"
#include "common/format/shard_file.h"
#include "common/plan/binding.h"
#include "common/store/open_store.h"
#include "common/tier/copy_files.h"

namespace shardkeep {

class CopyReads::Source : public BlockSource {
 public:
  Source(CopyReads& reads, const v1::ShardFile& record, const v1::CopySources::File& holders)
      : reads_(reads) {
    const std::string local = reads.folder_.PathOf(reads.id_, NumberOf(record));
    if (access(local.c_str(), F_OK) == 0)
      AddStored(StoreFor(local).blobs(), local, record, &reads.bytes_from_node_);
    for (const uint32_t holder : holders.holders()) {
      places_.emplace_back(&reads.bytes_from_peers_, [&reads, &record, holder] {
        auto file = std::make_unique<PeerFile>(*reads.network_, reads.plan_.access(), holder,
                                               NumberOf(record), FileBytes(record));
        const std::string name = file->Describe();
        return CheckedFile::Open(std::move(file), name, reads.id_, record);
      });
    }
    // The flushed file has the same bytes, so the same checksums cover it.
    if (const std::string& folder = reads.plan_.durable_folder(); !folder.empty()) {
      AddStored(reads.durable_, ShardFilePath(reads.path_, folder, record), record, nullptr);
    }
  }

  bool is_on_node() const {
    return !places_.empty() && places_[0].tally == &reads_.bytes_from_node_;
  }

  absl::StatusOr<uint64_t> ReadBlocks(OpenStored /*open*/, uint64_t first, uint64_t count,
                                      char* out, Caching caching,
                                      CheckedFile::Namer name) override {
    absl::Status status = Damaged("a file has disappeared from this node");
    for (Place& place : places_) {
      if (place.is_unreachable && &place != &places_.back()) continue;
      std::call_once(place.open_once, [&] { place.file = place.open(); });
      absl::StatusOr<uint64_t> bytes =
          place.file.ok()
              ? (*place.file)
                    ->ReadBlocks(first, count, out,
                                 place.tally != nullptr ? Caching::kKeep : caching, name)
              : place.file.status();
      if (bytes.ok() && place.tally == nullptr) return bytes;
      if (bytes.ok()) {
        *place.tally += *bytes;
        return 0;
      }
      SK_RETURN_IF_ERROR(CheckNotStopped());
      status = bytes.status();
      if (!absl::IsDataLoss(status)) place.is_unreachable = true;
      reads_.RecordTrouble(status);
    }
    // After either of these two errors, the job goes on to an older checkpoint.
    return absl::IsDataLoss(status) ? status : absl::UnavailableError(status.message());
  }

 private:
  struct Place {
    using Open = std::function<absl::StatusOr<std::unique_ptr<CheckedFile>>()>;

    Place(std::atomic<uint64_t>* tally, Open open) : tally(tally), open(std::move(open)) {}

    // Null for the store.
    std::atomic<uint64_t>* const tally;
    const Open open;
    std::once_flag open_once;
    absl::StatusOr<std::unique_ptr<CheckedFile>> file;
    std::atomic<bool> is_unreachable = false;
  };

  void AddStored(BlobStore& blobs, const std::string& path, const v1::ShardFile& record,
                 std::atomic<uint64_t>* tally) {
    places_.emplace_back(tally, [this, &blobs, path, &record] {
      return CheckedFile::Open(blobs, path, reads_.id_, record, {});
    });
  }

  CopyReads& reads_;
  std::deque<Place> places_;
};

CopyReads::CopyReads(PeerNetwork* network, const NodeFolder& folder, BlobStore& durable,
                     std::string path, std::string id)
    : network_(network),
      folder_(folder),
      durable_(durable),
      path_(std::move(path)),
      id_(std::move(id)) {}

CopyReads::~CopyReads() = default;

absl::Status CopyReads::Begin(const v1::CopySources& sources, std::vector<StoredFile>& files,
                              std::vector<std::string> keys) {
  server_.reset();
  sources_.clear();
  plan_ = sources;
  keys_ = std::move(keys);
  if (plan_.files_size() != std::ssize(files)) return PlanMisfit();
  for (int i = 0; i < plan_.files_size(); ++i) {
    for (const uint32_t holder : plan_.files(i).holders()) {
      if (network_ == nullptr || holder >= static_cast<uint32_t>(plan_.access().peers_size()))
        return PlanMisfit();
    }
    Source* const source =
        sources_.emplace_back(std::make_unique<Source>(*this, *files[i].record, plan_.files(i)))
            .get();
    files[i].source = source;
    files[i].is_in_memory = source->is_on_node();
  }
  SK_ASSIGN_OR_RETURN(server_, ServeCopy(network_, plan_.access(), folder_, id_));
  return absl::OkStatus();
}

void CopyReads::RecordTrouble(const absl::Status& trouble) {
  std::call_once(trouble_once_, [&] { trouble_ = trouble; });
}

void CopyReads::AddTo(LoadReport& report) {
  report.bytes_from_node = bytes_from_node_;
  report.bytes_from_peers = bytes_from_peers_;
  if (!trouble_.ok())
    report.warnings.push_back(
        absl::StrCat("this rank has read from another copy, because ", trouble_.message()));
}

}  // namespace shardkeep
