// Binds the trials of `shardkeep doctor` that must use the library's own GPU and file code.
#include "client/device/copy_rates.h"
#include "client/device/cuda_driver.h"
#include "client/python/native/call.h"
#include "common/base/status.h"
#include "common/format/names.h"
#include "common/format/rank_ranges.h"
#include "common/store/open_store.h"
#include "common/store/retry.h"

namespace shardkeep::python {
namespace {

constexpr size_t kTrialFileBytes = 1 << 20;

nb::dict ExamineGpu(int ordinal, int64_t size_bytes) {
  int version = 0;
  const CopyRates rates = Call().Run([&]() -> absl::StatusOr<CopyRates> {
    SK_ASSIGN_OR_RETURN(const cuda::Driver* driver, cuda::LoadDriver());
    SK_RETURN_IF_ERROR(driver->Check(driver->cuDriverGetVersion(&version), "ask for its version"));
    SK_ASSIGN_OR_RETURN(Device * device, FindGpu(ordinal));
    return MeasureCopyRates(*device, size_bytes);
  });
  nb::dict fields;
  fields["cuda_version"] = absl::StrCat(version / 1000, ".", version % 1000 / 10);
  fields["to_host"] = rates.to_host;
  fields["to_gpu"] = rates.to_device;
  fields["within"] = rates.within;
  fields["warnings"] = TakeDeviceWarnings();
  return fields;
}

uint64_t TryDirectWrite(const nb::bytes& file_path) {
  const std::string path = ToString(file_path);
  return Call().Run([&]() -> absl::StatusOr<uint64_t> {
    SK_ASSIGN_OR_RETURN(const std::unique_ptr<WritableFile> file,
                        StoreFor(path).blobs().CreateFile(path, kTrialFileBytes, Readers::kAll));
    SK_RETURN_IF_ERROR(file->WriteAt(0, std::string(kTrialFileBytes, 'x')));
    SK_RETURN_IF_ERROR(file->Finish());
    return file->direct_alignment();
  });
}

bool Appears(const nb::bytes& file_path) {
  const std::string path = ToString(file_path);
  const nb::gil_scoped_release released;
  BlobStore& blobs = StoreFor(path).blobs();
  return LookPastCaches(blobs, path, kSavePatience, [&] { return blobs.KindOf(path).status(); })
      .ok();
}

// Removes the doctor's checkpoint from a bucket, and makes the requests that `gc` would make.
absl::Status RemoveTrial(const std::string& url) {
  SK_ASSIGN_OR_RETURN(const std::string path, CleanPath(url));
  CheckpointStore& store = StoreFor(path);
  SK_ASSIGN_OR_RETURN(const v1::Manifest manifest, store.Open(path));
  SK_RETURN_IF_ERROR(store.Remove(path, manifest.commit().id(), {manifest.commit().id()}));
  // No other process knows this path, so its tombstone can go on any server.
  store.blobs().RemoveFile(JoinPath(path, kManifestName)).IgnoreError();
  return store.FindRunLeftovers(ParentPath(path), [](const std::string&) { return false; })
      .status();
}

}  // namespace

void BindDoctor(nb::module_& module) {
  module.def("remove_trial", [](const nb::bytes& checkpoint) {
    const std::string url = ToString(checkpoint);
    Call().Run([&] { return RemoveTrial(url); });
  });
  module.def("examine_gpu", &ExamineGpu);
  module.def("name_ranks", &NameRanks);
  module.def("appears", &Appears);
  module.def("try_direct_write", &TryDirectWrite);
}

}  // namespace shardkeep::python
