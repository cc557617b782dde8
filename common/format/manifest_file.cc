#include "common/format/manifest_file.h"

#include <google/protobuf/io/coded_stream.h>

#include <algorithm>

#include "absl/algorithm/container.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/match.h"
#include "common/base/limits.h"
#include "common/base/random_id.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/format/checksum.h"
#include "common/format/little_endian.h"
#include "common/format/names.h"
#include "common/format/parsed_size.h"
#include "common/format/side_file_list.h"
#include "common/store/location.h"
#include "common/store/retry.h"

namespace shardkeep {
namespace {

constexpr absl::string_view kMagic = "SHARDKEEP\r\n\x1a";
constexpr absl::string_view kDcpWroteIt =
    "written by torch.distributed.checkpoint, not by Shardkeep; "
    "`python -m shardkeep convert SOURCE DESTINATION` converts it";
constexpr absl::string_view kTombstoneStart = "SHARDKEEP NO CHECKPOINT ";
// A manifest is read again if it is replaced while it is read.
constexpr int kManifestReads = 4;
constexpr size_t kHeadBytes = kMagic.size() + sizeof(uint32_t);
constexpr size_t kTailBytes = sizeof(uint64_t);

// A pickle starts with the PROTO opcode and a small protocol number.
bool IsPickle(absl::string_view bytes) {
  return bytes.size() >= 2 && bytes[0] == '\x80' && bytes[1] >= 2 && bytes[1] <= 9;
}

absl::Status CheckNotPickle(absl::string_view first_bytes) {
  if (!IsPickle(first_bytes)) return absl::OkStatus();
  return absl::FailedPreconditionError(kDcpWroteIt);
}

uint32_t VersionFor(const v1::Manifest& manifest) {
  const bool is_plain_layout =
      manifest.structure().file_sets() <= 1 &&
      absl::c_none_of(manifest.structure().entries(), std::mem_fn(&v1::Entry::same_as)) &&
      absl::c_all_of(manifest.files(), [](const auto& file) { return file.origin().empty(); });
  return is_plain_layout ? 1 : 2;
}

absl::StatusOr<std::string> ReadManifestBytes(BlobStore& blobs, const std::string& path) {
  SK_ASSIGN_OR_RETURN(std::unique_ptr<ReadableFile> file, blobs.OpenFile(path));
  // DCP's metadata can be gigabytes long, so look at its start first.
  SK_ASSIGN_OR_RETURN(std::string start, ReadBytes(*file, 0, std::min<uint64_t>(file->size(), 2)));
  SK_RETURN_IF_ERROR(Annotate(CheckNotPickle(start), Printable(path)));
  SK_RETURN_IF_ERROR(
      Annotate(CheckLimit(file->size(), kMaxManifestBytes, "bytes"), Printable(path)));
  return ReadBytes(*file, 0, file->size());
}

}  // namespace

std::string NewTombstone() { return absl::StrCat(kTombstoneStart, RandomId(), "\n"); }

bool IsTombstone(absl::string_view bytes) {
  return bytes.size() == kTombstoneBytes && absl::StartsWith(bytes, kTombstoneStart);
}

std::string EncodeManifest(const v1::Manifest& manifest) {
  std::string bytes(kMagic);
  AppendLittle(bytes, VersionFor(manifest));
  manifest.AppendToString(&bytes);
  AppendLittle(bytes, Hash64(bytes));
  return bytes;
}

absl::Status CheckManifestSize(absl::string_view bytes) {
  SK_RETURN_IF_ERROR(CheckLimit(bytes.size(), kMaxManifestBytes, "bytes of manifest"));
  const absl::string_view body = bytes.substr(kHeadBytes, bytes.size() - kHeadBytes - kTailBytes);
  return CheckLimit(ParsedBytes(body, *v1::Manifest::descriptor()), kMaxParsedBytes,
                    "bytes of memory for the manifest");
}

absl::StatusOr<v1::Manifest> DecodeManifest(absl::string_view bytes) {
  SK_RETURN_IF_ERROR(CheckNotPickle(bytes));
  if (IsTombstone(bytes)) return absl::NotFoundError("there is no checkpoint, or it was removed");
  if (bytes.size() < kHeadBytes + kTailBytes) {
    return Damaged("truncated: only ", Counted(bytes.size(), "byte"));
  }
  if (!absl::StartsWith(bytes, kMagic)) return Damaged("damaged, or not a Shardkeep manifest");
  // Every version keeps this envelope, so that damage is never mistaken for a newer version.
  const absl::string_view covered = bytes.substr(0, bytes.size() - kTailBytes);
  if (Hash64(covered) != ReadLittle<uint64_t>(covered.data() + covered.size())) {
    return Damaged("damaged or truncated: its checksum does not match");
  }
  if (const auto version = ReadLittle<uint32_t>(bytes.data() + kMagic.size());
      version > kFormatVersion) {
    return absl::UnimplementedError(absl::StrCat("has format version ", version,
                                                 ", and this Shardkeep reads up to version ",
                                                 kFormatVersion, "; upgrade Shardkeep"));
  }
  SK_RETURN_IF_ERROR(CheckManifestSize(bytes));
  const absl::string_view body = covered.substr(kHeadBytes);
  v1::Manifest manifest;
  if (!manifest.ParseFromArray(body.data(), static_cast<int>(body.size()))) {
    return Damaged("malformed");
  }
  // The ids become parts of folder names, so they must be well formed.
  const v1::Commit& commit = manifest.commit();
  if (!IsId(commit.id()) || (!commit.replaced_id().empty() && !IsId(commit.replaced_id()))) {
    return Damaged("malformed: an id is not 32 hexadecimal digits");
  }
  for (const v1::NonFiniteTensor& tensor : manifest.non_finite()) {
    if (tensor.entry() >= static_cast<uint32_t>(manifest.structure().entries_size())) {
      return Damaged("malformed: it counts the NaNs of an entry that it lacks");
    }
  }
  for (const v1::ShardFile& file : manifest.files()) {
    if (!file.plain_name().empty()) return Damaged("malformed: it names a file of its own choice");
    if (!file.origin().empty() && !IsId(file.origin()))
      return Damaged("malformed: a file's origin");
  }
  if (const absl::Status status = CheckSideFileList(manifest.side_files()); !status.ok()) {
    return Damaged("malformed: ", status.message());
  }
  return manifest;
}

absl::StatusOr<v1::Manifest> ReadManifest(BlobStore& blobs, const std::string& folder) {
  return ReadManifestFile(blobs, JoinPath(folder, kManifestName));
}

absl::StatusOr<v1::Manifest> ReadManifestFile(BlobStore& blobs, const std::string& path) {
  absl::StatusOr<std::string> bytes = ReadManifestBytes(blobs, path);
  for (int i = 1; i < kManifestReads && absl::IsAborted(bytes.status()); ++i) {
    bytes = ReadManifestBytes(blobs, path);
  }
  SK_RETURN_IF_ERROR(bytes.status());
  absl::StatusOr<v1::Manifest> manifest = DecodeManifest(*bytes);
  if (!manifest.ok()) return Annotate(manifest.status(), Printable(path));
  return manifest;
}

absl::StatusOr<v1::Commit> PeekCommit(BlobStore& blobs, const std::string& folder) {
  // The tag of the first field consists of its number and the wire type of a message.
  constexpr uint32_t kCommitTag = v1::Manifest::kCommitFieldNumber << 3 | 2;
  constexpr uint64_t kFirstRead = 4 << 10;
  constexpr uint32_t kMaxCommitBytes = 1 << 20;
  SK_ASSIGN_OR_RETURN(const auto file, blobs.OpenFile(JoinPath(folder, kManifestName)));
  SK_ASSIGN_OR_RETURN(std::string start, ReadBytes(*file, 0, std::min(file->size(), kFirstRead)));
  if (IsTombstone(start)) return DecodeManifest(start).status();
  google::protobuf::io::CodedInputStream input(reinterpret_cast<const uint8_t*>(start.data()),
                                               static_cast<int>(start.size()));
  uint32_t version = 0;
  uint32_t size = 0;
  if (!absl::StartsWith(start, kMagic) || !input.Skip(kMagic.size()) ||
      !input.ReadLittleEndian32(&version) || version > kFormatVersion ||
      input.ReadTag() != kCommitTag || !input.ReadVarint32(&size) || size > kMaxCommitBytes) {
    return Invalid("it does not start as a manifest does");
  }
  const size_t offset = input.CurrentPosition();
  std::string bytes = start.substr(offset, size);
  if (bytes.size() < size) {
    SK_ASSIGN_OR_RETURN(bytes, ReadBytes(*file, offset, size));
  }
  v1::Commit commit;
  if (!commit.ParseFromString(bytes) || !IsId(commit.id())) return Invalid("it is malformed");
  return commit;
}

bool IsDcpManifest(const absl::Status& error) {
  return absl::IsFailedPrecondition(error) && absl::EndsWith(error.message(), kDcpWroteIt);
}

std::vector<const v1::ShardFile*> UnlistedFiles(const v1::Manifest& manifest,
                                                const std::vector<FolderEntry>& listing) {
  absl::flat_hash_set<absl::string_view> present;
  for (const FolderEntry& entry : listing) present.insert(entry.name);
  std::vector<const v1::ShardFile*> absent;
  for (const v1::ShardFile& file : manifest.files()) {
    if (!present.contains(ShardFileName(file.rank(), file.index()))) absent.push_back(&file);
  }
  return absent;
}

absl::Status ShardFileNotThere(const std::string& shards, const v1::ShardFile& file) {
  return absl::FailedPreconditionError(absl::StrCat(
      "rank ", file.rank(), " wrote ", ShardFileName(file.rank(), file.index()),
      ", but it is not in ", Printable(shards), ": it was removed, or the folder is not shared"));
}

absl::StatusOr<std::unique_ptr<ReadableFile>> OpenShardFile(BlobStore& blobs,
                                                            const std::string& path,
                                                            absl::Duration patience) {
  // Opening a file, unlike asking for its size, makes an NFS client ask the server.
  absl::StatusOr<std::unique_ptr<ReadableFile>> file;
  SK_RETURN_IF_ERROR(LookPastCaches(blobs, path, patience,
                                    [&] { return (file = blobs.OpenFile(path)).status(); }));
  return file;
}

absl::Duration ReadPatience(const v1::Commit& commit) {
  return ReadPatience(absl::FromUnixMicros(commit.time_us()));
}

}  // namespace shardkeep
