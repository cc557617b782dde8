#include "client/save/file_reuse.h"

#include "absl/algorithm/container.h"
#include "absl/time/clock.h"
#include "common/base/status.h"
#include "common/format/checksum.h"
#include "common/format/names.h"
#include "common/format/shard_file.h"
#include "common/lifecycle/checked_file.h"
#include "common/lifecycle/damage.h"

namespace shardkeep {
namespace {

// Collects the hashes of a file's blocks, from several threads.
class BlockHashes {
 public:
  explicit BlockHashes(const SavedFile& file)
      : image_(*file.image),
        hashes_(DivideUp(DataBytes(file.record), kBlockBytes) * kFingerprintBytes, '\0') {}

  void Add(uint64_t begin, absl::string_view blocks) {
    for (uint64_t done = 0; done < blocks.size(); done += kBlockBytes) {
      Fingerprint(blocks.substr(done, kBlockBytes))
          .copy(&hashes_[(begin + done) / kBlockBytes * kFingerprintBytes], kFingerprintBytes);
    }
  }
  std::string Result() const { return ContentHash(image_.header(), hashes_); }

 private:
  const FileImage& image_;
  std::string hashes_;
};

// Hashes host tensors where they lie, and anything else through the lane's buffer.
absl::StatusOr<std::string> HashMemory(Pipeline& pipeline, SavedFile& file, bool counts_non_finite,
                                       Progress& progress) {
  const FileImage& image = *file.image;
  BlockHashes hashes(file);
  SK_RETURN_IF_ERROR(ForEachChunk(
      pipeline, {&file}, progress, [&](size_t, uint64_t begin, uint64_t size, Lane& lane) {
        const uint64_t step = image.is_on_device() ? size : kBlockBytes;
        for (uint64_t at = begin; at < begin + size; at += step) {
          const uint64_t length = std::min(step, begin + size - at);
          const char* data = image.Find(at, length);
          if (data == nullptr) {
            data = lane.buffer();
            SK_RETURN_IF_ERROR(image.Fetch(lane, lane.buffer(), at, length));
            SK_RETURN_IF_ERROR(lane.Wait());
          }
          hashes.Add(at, {data, length});
          if (!counts_non_finite) continue;
          image.ForEachTensorIn({data, length}, at,
                                [&](size_t tensor, uint64_t, absl::string_view part) {
                                  file.CountNonFiniteIn(tensor, part);
                                });
        }
        return absl::OkStatus();
      }));
  return hashes.Result();
}

// Reads the stored file that `file` is to reuse, checks its checksums, and returns its hash. An
// equal sample has shown that it has the same header.
absl::StatusOr<std::string> HashStored(Pipeline& pipeline, const CheckedFile& stored,
                                       SavedFile& file, Progress& progress) {
  SK_RETURN_IF_ERROR(stored.ReadHeader().status());
  BlockHashes hashes(file);
  progress.total_bytes += DataBytes(file.record);
  SK_RETURN_IF_ERROR(ForEachChunk(
      pipeline, {&file}, progress, [&](size_t, uint64_t begin, uint64_t size, Lane& lane) {
        const auto name = [](uint64_t, uint64_t) { return std::string("reused tensors"); };
        SK_RETURN_IF_ERROR(stored
                               .ReadBlocks(begin / kBlockBytes, DivideUp(size, kBlockBytes),
                                           lane.buffer(), Caching::kBypass, name)
                               .status());
        hashes.Add(begin, {lane.buffer(), size});
        return absl::OkStatus();
      }));
  return hashes.Result();
}

// Shares `earlier` if its contents have the hash `wanted`.
absl::Status TryToShare(Pipeline& pipeline, BlobStore& blobs, const v1::ReuseOffer& offer,
                        v1::ShardFile earlier, const std::string& wanted, const std::string& folder,
                        SavedFile& file, Progress& progress) {
  if (!earlier.content_hash().empty() && earlier.content_hash() != wanted) return absl::OkStatus();
  const std::string path = ShardFilePath(offer.path(), ShardsFolderName(offer.id()), earlier);
  // This checks the file's size and its block table, so a file that was cut short is never reused.
  SK_ASSIGN_OR_RETURN(const auto stored, CheckedFile::Open(blobs, path, offer.id(), earlier, {}));
  earlier.set_unchecked_reuses(earlier.unchecked_reuses() + 1);
  if (earlier.content_hash().empty() || absl::c_linear_search(offer.to_check(), earlier.index())) {
    SK_ASSIGN_OR_RETURN(const std::string found, HashStored(pipeline, *stored, file, progress));
    if (found != wanted) return absl::OkStatus();
    earlier.set_content_hash(found);
    earlier.set_unchecked_reuses(0);
    earlier.set_checked_at_s(absl::ToUnixSeconds(absl::Now()));
  }
  const std::string to = JoinPath(folder, BaseName(path));
  if (absl::Status shared = blobs.Share(path, to); !shared.ok()) {
    // A link may exist although its sync has failed.
    if (blobs.traits().may_be_stale) blobs.RemoveFile(to).IgnoreError();
    return shared;
  }
  earlier.set_origin(std::string(OriginOf(offer.id(), earlier)));
  file.record = std::move(earlier);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<bool> ReuseFiles(Pipeline& pipeline, BlobStore& blobs, const v1::ReuseOffer& offer,
                                const std::string& folder, const std::vector<SavedFile*>& files,
                                Progress& progress) {
  const auto traits_of = [](const v1::ShardFile& file) {
    return std::tuple(file.rank(), file.index(), file.sample(), file.header_bytes(),
                      file.tensor_bytes(), file.value_bytes());
  };
  bool found_damage = false;
  for (SavedFile* file : files) {
    const auto earlier = absl::c_partition_point(offer.files(), [&](const v1::ShardFile& one) {
      return one.index() < file->record.index();
    });
    if (earlier == offer.files().end() || traits_of(*earlier) != traits_of(file->record)) continue;
    progress.Restart(DataBytes(file->record));
    SK_ASSIGN_OR_RETURN(const std::string wanted,
                        HashMemory(pipeline, *file, offer.may_be_non_finite(), progress));
    // A file that is so much like its predecessor may well repeat, so its successor should find a
    // hash.
    file->wants_hash = true;
    absl::Status status =
        TryToShare(pipeline, blobs, offer, *earlier, wanted, folder, *file, progress);
    if (absl::IsCancelled(status)) return status;
    found_damage |= DeservesDamageMark(status);
  }
  if (found_damage) MarkDamaged(blobs, offer.path(), offer.id(), /*damaged=*/true);
  return found_damage;
}

}  // namespace shardkeep
