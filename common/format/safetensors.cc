#include "common/format/safetensors.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <tuple>

#include "common/base/limits.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/format/dtype.h"
#include "common/format/little_endian.h"
#include "common/format/shard_file.h"
#include "common/geometry/box.h"

namespace shardkeep {
namespace {

using nlohmann::json;

// For a file of at least this size, padding for the largest sectors adds less than half a percent.
constexpr int64_t kLargeFileBytes = 16 << 20;
constexpr uint64_t kLengthBytes = sizeof(uint64_t);

int64_t BytesOf(const SafetensorsEntry& entry) {
  return Volume(entry.box.sizes) * ElementBytes(entry.dtype);
}

// Returns the box measured in bytes: each element becomes a run of bytes along the last dimension.
Box AsBytes(Box box, int64_t element_bytes) {
  if (element_bytes == 1) return box;
  if (box.sizes.empty()) box = {{0}, {1}};
  box.offsets.back() *= element_bytes;
  box.sizes.back() *= element_bytes;
  return box;
}

Dims Integers(const json& array) {
  Dims numbers;
  for (const json& number : array.get_ref<const json::array_t&>()) {
    // get_ref throws for a fraction or a negative number, which a plain conversion would accept.
    numbers.push_back(static_cast<int64_t>(number.get_ref<const json::number_unsigned_t&>()));
  }
  return numbers;
}

struct PlacedEntry {
  int64_t begin;
  SafetensorsEntry entry;
};

absl::StatusOr<PlacedEntry> ParseEntry(const std::string& name, const json& fields) {
  const std::string dtype_name = fields.at("dtype");
  const std::optional<DType> dtype = DTypeFromSafetensorsName(dtype_name);
  if (!dtype) {
    return absl::UnimplementedError(absl::StrCat("PyTorch has no dtype ", Quoted(dtype_name)));
  }
  Dims shape = Integers(fields.at("shape"));
  if (dtype == DType::kFloat4E2M1FnX2) {
    // The file counts 4-bit numbers, and PyTorch counts pairs.
    if (shape.empty() || shape.back() % 2 != 0)
      return Damaged("its 4-bit numbers are not in pairs");
    shape.back() /= 2;
  }
  if (absl::Status status = CheckShape(shape, ElementBytes(*dtype)); !status.ok()) {
    return Damaged(status.message());
  }
  SafetensorsEntry entry{name, *dtype, Box::Whole(shape)};
  const Dims range = Integers(fields.at("data_offsets"));
  if (range.size() != 2 || range[0] < 0 || range[1] < 0 || range[1] - range[0] != BytesOf(entry)) {
    return Damaged("its byte range does not fit its shape");
  }
  return PlacedEntry{range[0], std::move(entry)};
}

// Throws json::exception if the JSON is malformed or has the wrong structure.
absl::StatusOr<std::vector<PlacedEntry>> ParseEntries(const std::string& text) {
  const json header = json::parse(text);
  json sharding = json::object();
  if (const auto metadata = header.find("__metadata__");
      metadata != header.end() && metadata->contains("DCP_SHARDING_INFO")) {
    sharding = json::parse(metadata->at("DCP_SHARDING_INFO").get<std::string>());
  }
  std::vector<PlacedEntry> entries;
  for (const auto& [name, fields] : header.get_ref<const json::object_t&>()) {
    if (name == "__metadata__") continue;
    absl::StatusOr<PlacedEntry> placed = ParseEntry(name, fields);
    if (!placed.ok()) return Annotate(placed.status(), Quoted(name));
    if (sharding.contains(name)) {
      placed->entry.box.offsets = Integers(sharding.at(name).at("saved_offsets"));
    }
    entries.push_back(*std::move(placed));
  }
  return entries;
}

}  // namespace

absl::StatusOr<std::string> EncodeSafetensorsHeader(const std::vector<SafetensorsEntry>& entries,
                                                    SafetensorsUse use) {
  json header = json::object();
  json sharding = json::object();
  int64_t end = 0;
  for (const SafetensorsEntry& entry : entries) {
    absl::string_view dtype = SafetensorsName(entry.dtype);
    Box box = entry.box;
    if (dtype.empty() && use == SafetensorsUse::kShards) {
      dtype = "U8";
      box = AsBytes(box, ElementBytes(entry.dtype));
    } else if (entry.dtype == DType::kFloat8E8M0Fnu) {
      dtype = "F8_E8M0";
    } else if (entry.dtype == DType::kFloat4E2M1FnX2 && !box.sizes.empty()) {
      dtype = "F4";
      box.sizes.back() *= 2;
    } else if (dtype.empty()) {
      return Invalid(Quoted(entry.name), " is ", DTypeName(entry.dtype),
                     ", which safetensors lacks");
    }
    json& fields = header[entry.name];
    fields["dtype"] = std::string(dtype);
    fields["shape"] = box.sizes;
    fields["data_offsets"] = std::array{end, end + BytesOf(entry)};
    sharding[entry.name]["saved_offsets"] = box.offsets;
    end += BytesOf(entry);
  }
  json& metadata = header["__metadata__"] = {{"format", "pt"}};
  if (use == SafetensorsUse::kShards)
    metadata.update({{"DCP_VERSION", "1.0"}, {"DCP_SHARDING_INFO", sharding.dump()}});
  std::string text = header.dump();
  const uint64_t alignment = end >= kLargeFileBytes ? kMaxIoAlignment : kIoAlignment;
  text.resize(RoundUp(kLengthBytes + text.size(), alignment) - kLengthBytes, ' ');
  SK_RETURN_IF_ERROR(CheckLimit(text.size(), kMaxHeaderBytes, "bytes of safetensors header"));
  std::string bytes;
  AppendLittle<uint64_t>(bytes, text.size());
  return bytes + text;
}

absl::StatusOr<SafetensorsHeader> ReadSafetensorsHeader(ReadableFile& file) {
  if (file.size() <= kLengthBytes) return Damaged("too short for a safetensors file");
  SK_ASSIGN_OR_RETURN(const std::string start, ReadBytes(file, 0, kLengthBytes + 1));
  const auto length = ReadLittle<uint64_t>(start.data());
  if (length > kMaxHeaderBytes) return Damaged("not a safetensors file, or a damaged one");
  if (length > file.size() - kLengthBytes) return Damaged("truncated within its header");
  SK_ASSIGN_OR_RETURN(const std::string text, ReadBytes(file, kLengthBytes, length));

  std::vector<PlacedEntry> entries;
  try {
    SK_ASSIGN_OR_RETURN(entries, ParseEntries(text));
  } catch (const json::exception& error) {
    return Damaged("its safetensors header is malformed: ", Printable(error.what()).substr(0, 300));
  }
  std::stable_sort(entries.begin(), entries.end(), [](const PlacedEntry& a, const PlacedEntry& b) {
    return std::pair(a.begin, BytesOf(a.entry)) < std::pair(b.begin, BytesOf(b.entry));
  });
  SafetensorsHeader header{kLengthBytes + length, {}};
  uint64_t end = 0;
  for (PlacedEntry& placed : entries) {
    if (static_cast<uint64_t>(placed.begin) != end) {
      return Damaged(Quoted(placed.entry.name), " does not start where the entry before it ends");
    }
    end += BytesOf(placed.entry);
    header.entries.push_back(std::move(placed.entry));
  }
  if (header.size_bytes + end != file.size()) {
    return Damaged(header.size_bytes + end > file.size() ? "truncated" : "too long", ": it has ",
                   file.size(), " bytes, and its header describes ", header.size_bytes + end);
  }
  return header;
}

}  // namespace shardkeep
