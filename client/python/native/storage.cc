// Binds the few storage calls that the package makes itself, for any kind of location.
#include "client/python/native/call.h"
#include "common/base/status.h"
#include "common/format/manifest_file.h"
#include "common/format/names.h"
#include "common/store/object_url.h"
#include "common/store/open_store.h"

namespace shardkeep::python {
namespace {

// Runs `work` on the store and the clean path of a location.
template <typename Work>
auto AtLocation(const nb::bytes& location, const Work& work) {
  const std::string given = ToString(location);
  return Call().Run([&]() -> decltype(work(StoreFor(given).blobs(), given)) {
    SK_ASSIGN_OR_RETURN(const std::string path, CleanPath(given));
    return work(StoreFor(path).blobs(), path);
  });
}

// Returns the size of the manifest and whether DCP wrote it, or nothing if there is none.
absl::StatusOr<std::optional<std::pair<uint64_t, bool>>> LookAtManifest(BlobStore& blobs,
                                                                        const std::string& folder) {
  const auto file = blobs.OpenFile(JoinPath(folder, kManifestName));
  if (absl::IsNotFound(file.status()) || absl::IsFailedPrecondition(file.status())) {
    return std::nullopt;
  }
  SK_RETURN_IF_ERROR(file.status());
  const uint64_t size = (*file)->size();
  SK_ASSIGN_OR_RETURN(const std::string start,
                      ReadBytes(**file, 0, std::min<uint64_t>(size, kTombstoneBytes + 1)));
  if (IsTombstone(start)) return std::nullopt;
  return std::pair(size, IsDcpManifest(DecodeManifest(start).status()));
}

void BindStoredFile(nb::module_& module) {
  struct StoredFile {
    std::shared_ptr<ReadableFile> file;
  };
  nb::class_<StoredFile>(module, "StoredFile")
      .def("__init__",
           [](StoredFile* self, const nb::bytes& path) {
             new (self) StoredFile{AtLocation(path, std::mem_fn(&BlobStore::OpenFile))};
           })
      .def_prop_ro("size", [](const StoredFile& self) { return self.file->size(); })
      .def("read", [](const StoredFile& self, uint64_t offset, uint64_t size) {
        return ToBytes(Call().Run([&] { return ReadBytes(*self.file, offset, size); }));
      });
}

}  // namespace

void BindStorage(nb::module_& module) {
  BindStoredFile(module);
  module.def("is_object_url", [](const nb::bytes& path) { return IsObjectUrl(ToString(path)); });
  module.def("look_at_manifest",
             [](const nb::bytes& folder) { return AtLocation(folder, LookAtManifest); });
  module.def("is_own_manifest", [](const nb::bytes& start) {
    return !IsTombstone(ToString(start)) &&
           !IsDcpManifest(DecodeManifest(ToString(start)).status());
  });
  module.attr("PIN_NAME") = std::string(kPinName);
  module.def("list_folder", [](const nb::bytes& folder) {
    std::vector<std::string> names;
    for (FolderEntry& entry : AtLocation(folder, ListOrNothing))
      names.push_back(std::move(entry.name));
    return ToBytesList(names);
  });
  module.def("forget_storage_settings", &ForgetStorageSettings);
  module.def("check_bucket_support", [](const nb::bytes& url) {
    AtLocation(url, [](BlobStore&, const std::string& path) { return CheckBucketSupport(path); });
  });
}

}  // namespace shardkeep::python
