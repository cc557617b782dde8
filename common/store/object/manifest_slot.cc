#include "common/store/object/manifest_slot.h"

#include "common/base/limits.h"
#include "common/base/random_id.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/format/manifest_file.h"
#include "common/format/names.h"
#include "common/store/location.h"

namespace shardkeep {
namespace {

// A manifest has its id within this many bytes of its start.
constexpr size_t kStartBytes = 64;
static_assert(kStartBytes > kTombstoneBytes);
// A try fails only because another process has made progress.
constexpr int kMaxSlotWrites = 32;

}  // namespace

bool ManifestSlot::State::is_tombstone() const { return IsTombstone(start); }

ManifestSlot::ManifestSlot(ObjectBlobs& blobs, ConditionChecks& checks, std::string folder)
    : blobs_(blobs),
      objects_(blobs.objects()),
      checks_(checks),
      folder_(std::move(folder)),
      path_(JoinPath(folder_, kManifestName)) {}

absl::StatusOr<ManifestSlot::State> ManifestSlot::Read() const {
  std::string start(kStartBytes, '\0');
  const absl::StatusOr<ObjectInfo> info = objects_.Get(path_, 0, absl::MakeSpan(start));
  if (absl::IsNotFound(info.status())) return State();
  SK_RETURN_IF_ERROR(info.status());
  return State{info->version, start.substr(0, info->size), info->size};
}

absl::StatusOr<ManifestSlot::State> ManifestSlot::ReadOrFill(bool likely_absent) const {
  if (!likely_absent) {
    SK_ASSIGN_OR_RETURN(State state, Read());
    if (state.version != kAbsent) return state;
  }
  const std::string tombstone = NewTombstone();
  SK_ASSIGN_OR_RETURN(const ObjectInfo info, objects_.Put(path_, tombstone, kAbsent));
  return State{info.version, tombstone, tombstone.size()};
}

ManifestSlot::Written ManifestSlot::Write(const std::string& bytes, bool likely_absent,
                                          Check check) const {
  bool was_sent = false;
  for (int i = 0; i < kMaxSlotWrites; ++i) {
    const absl::StatusOr<State> state = ReadOrFill(likely_absent && i == 0);
    if (absl::IsFailedPrecondition(state.status())) continue;
    if (!state.ok()) return {state.status(), was_sent};
    // An earlier copy of the write has arrived, and its reply was lost.
    if (state->start == bytes.substr(0, kStartBytes)) return {absl::OkStatus(), true};

    const std::string claim = JoinPath(folder_, ClaimName(RandomId()));
    absl::Status status = [&] {
      if (state->has_manifest()) {
        SK_RETURN_IF_ERROR(objects_.Put(claim, "", {}).status());
        SK_RETURN_IF_ERROR(checks_.RequireConditionalWrites(claim));
      }
      SK_ASSIGN_OR_RETURN(const std::vector<FolderEntry> listing, ListOrNothing(blobs_, folder_));
      return check(*state, listing);
    }();
    const bool is_allowed = status.ok();
    if (is_allowed) {
      was_sent = true;
      status = objects_.Put(path_, bytes, state->version).status();
      // The write may still arrive, so its claim must stay.
      if (!status.ok() && !absl::IsFailedPrecondition(status)) return {status, true};
    }
    if (state->has_manifest()) objects_.Delete(claim, {}).IgnoreError();
    if (status.ok() || !is_allowed) return {status, was_sent};
  }
  return {absl::UnavailableError(Printable(path_) + " keeps changing"), was_sent};
}

absl::StatusOr<std::string> ManifestSlot::Reworded(const State& state) const {
  if (state.is_tombstone()) return NewTombstone();
  SK_RETURN_IF_ERROR(
      Annotate(CheckLimit(state.size, kMaxManifestBytes, "bytes"), Printable(path_)));
  std::string bytes(state.size, '\0');
  // If this reads a newer version, the write of the result fails its condition.
  if (!bytes.empty()) SK_RETURN_IF_ERROR(objects_.Get(path_, 0, absl::MakeSpan(bytes)).status());
  absl::StatusOr<v1::Manifest> manifest = DecodeManifest(bytes);
  // Unpickling ignores what follows DCP's metadata, and a damaged manifest stays damaged.
  if (IsDcpManifest(manifest.status()) || absl::IsDataLoss(manifest.status())) {
    return bytes + RandomId();
  }
  SK_RETURN_IF_ERROR(Annotate(manifest.status(), Printable(path_)));
  manifest->set_nonce(RandomId());
  return EncodeManifest(*manifest);
}

absl::StatusOr<ManifestSlot::State> ManifestSlot::Settle() const {
  SK_ASSIGN_OR_RETURN(std::vector<FolderEntry> claims, ListOrNothing(blobs_, folder_));
  std::erase_if(claims, [](const FolderEntry& entry) { return !IsClaimName(entry.name); });
  SK_ASSIGN_OR_RETURN(State state, Read());
  if (state.has_manifest() ? !claims.empty() : state.is_tombstone()) {
    const absl::StatusOr<std::string> bytes = Reworded(state);
    const absl::Status status =
        bytes.ok() ? objects_.Put(path_, *bytes, state.version).status() : bytes.status();
    // Another process's change to the slot serves as well as this one.
    if (!absl::IsFailedPrecondition(status) && !absl::IsNotFound(status)) {
      SK_RETURN_IF_ERROR(status);
    }
    SK_ASSIGN_OR_RETURN(state, Read());
  }
  for (const FolderEntry& claim : claims) {
    objects_.Delete(JoinPath(folder_, claim.name), {}).IgnoreError();
  }
  return state;
}

absl::Status ManifestSlot::DeleteIfUnchanged(absl::string_view name,
                                             const std::string& version) const {
  // The scratch object is named as a claim, so that a crash leaves nothing of a new kind.
  if (!checks_.DeletesSafely(JoinPath(folder_, ClaimName(RandomId())))) return absl::OkStatus();
  const absl::Status status = objects_.Delete(JoinPath(folder_, name), version);
  return absl::IsFailedPrecondition(status) ? absl::OkStatus() : status;
}

}  // namespace shardkeep
