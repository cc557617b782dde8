#include "client/save/shards_folder.h"

#include "common/base/status.h"
#include "common/base/text.h"
#include "common/format/names.h"
#include "common/format/shard_file.h"
#include "common/store/retry.h"

namespace shardkeep {

absl::Status AwaitFolder(BlobStore& blobs, const std::string& folder, const Progress& progress) {
  absl::Status status = LookPastCaches(blobs, folder, kSavePatience, [&] {
    const absl::Status found = blobs.KindOf(folder).status();
    return !found.ok() && progress.cancelled ? absl::CancelledError("the attempt has failed")
                                             : found;
  });
  if (!absl::IsNotFound(status)) return status;
  return absl::FailedPreconditionError(
      absl::StrCat("this host cannot see ", Printable(folder),
                   ", which the coordinator has made: the folder is not shared between them"));
}

absl::Status WriteIntoFolder(BlobStore& blobs, const std::string& folder,
                             const std::vector<const v1::ShardFile*>& files,
                             absl::FunctionRef<absl::Status(CreateShardFile)> write) {
  const auto path_of = [&](const v1::ShardFile& file) {
    return JoinPath(folder, ShardFileName(file.rank(), file.index()));
  };
  bool is_retry = false;
  return RepeatWrite([&] {
    for (size_t i = 0; is_retry && i < files.size(); ++i) {
      const absl::Status removed = blobs.RemoveFile(path_of(*files[i]));
      if (!absl::IsNotFound(removed)) SK_RETURN_IF_ERROR(removed);
    }
    is_retry = true;
    return write([&](const v1::ShardFile& file) {
      return blobs.CreateFile(path_of(file), FileBytes(file), Readers::kAll);
    });
  });
}

}  // namespace shardkeep
