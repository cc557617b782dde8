// The bytes of one shard file, as they lie in a rank's tensors and values.
#ifndef SHARDKEEP_CLIENT_IO_FILE_IMAGE_H_
#define SHARDKEEP_CLIENT_IO_FILE_IMAGE_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "client/io/lane.h"
#include "common/format/non_finite.h"
#include "common/format/safetensors.h"
#include "shardkeep/v1/manifest.pb.h"

namespace shardkeep {

struct FileContents {
  // The tensors in file order, those with wider elements first.
  std::vector<SafetensorsEntry> entries;
  // The data of each entry.
  std::vector<View> views;
  // The encoded values, in file order.
  std::vector<absl::string_view> values;
};

// An offset counts the bytes of the data, which are the tensors and then the values. A range must
// not split an element, and none that starts and ends at a block's boundary does. Thread-safe.
class FileImage {
 public:
  static absl::StatusOr<std::unique_ptr<FileImage>> Create(uint32_t rank, uint32_t index,
                                                           FileContents contents);

  // Returns a record with the file's identity and sizes.
  const v1::ShardFile& record() const { return record_; }
  const std::string& header() const { return header_; }
  size_t tensor_count() const { return dtypes_.size(); }
  bool is_on_device() const { return on_device_; }

  // Starts to copy a range, of at most a chunk, to `out`. The copy is complete after lane.Wait().
  absl::Status Fetch(Lane& lane, char* out, uint64_t begin, uint64_t size) const;
  // Returns the address at which the host has the range in one piece, or null.
  const char* Find(uint64_t begin, uint64_t size) const;

  // Calls `visit(tensor, offset, bytes)` for each tensor's part of `bytes`, which start at `begin`.
  void ForEachTensorIn(absl::string_view bytes, uint64_t begin,
                       absl::FunctionRef<void(size_t, uint64_t, absl::string_view)> visit) const;
  DType dtype(size_t tensor) const { return dtypes_[tensor]; }
  // Returns a hash of the tensor's name, dtype and box, which is valid within this process.
  uint64_t key(size_t tensor) const { return keys_[tensor]; }
  uint64_t StartOf(size_t view) const { return view == 0 ? 0 : ends_[view - 1]; }

  // Returns ShardFile.sample, which is never 0.
  absl::StatusOr<uint64_t> Sample(Lane& lane) const;

 private:
  FileImage() = default;
  void Append(View view);
  void AppendValues(const std::vector<absl::string_view>& values);
  size_t ViewAt(uint64_t offset) const;

  v1::ShardFile record_;
  std::string header_;
  // The data consists of these views, back to back. `ends_` has the offset of the end of each.
  std::vector<View> views_;
  std::vector<uint64_t> ends_;
  std::string value_index_;
  bool on_device_ = false;
  // The dtypes of the views that are tensors. Those views come first.
  std::vector<DType> dtypes_;
  std::vector<uint64_t> keys_;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_CLIENT_IO_FILE_IMAGE_H_
