// The object `.metadata` of one checkpoint, which changes only by conditional writes.
//
// The slot is absent, or holds a manifest, or holds a *tombstone* (see manifest_file.h). No two
// writes have the same contents, so a version never comes back.
//
// A *writer* (a commit or a removal) takes these steps:
//   1. It reads the slot's version. If the slot is absent, it first puts a tombstone there, so that
//      the only write that can fill an absent slot at some later time is harmless.
//   2. If the slot holds a manifest, it puts a *claim* beside it.
//   3. It checks that nothing forbids the write: a pin, a lease, or the mark of an abandoned save.
//   4. It writes, on the condition that the version is unchanged. If it has changed, it starts
//   over.
//
// A process that forbids a write first puts its pin, lease or mark in place. It then *settles* the
// slot: if the slot has a claim or holds a tombstone, it rewrites the slot with the same meaning
// and a new version. A writer has then either seen the prohibition in step 3, or fails in step 4,
// however long its request was delayed. Claims spare most pins and leases the rewrite.
#ifndef SHARDKEEP_COMMON_STORE_OBJECT_MANIFEST_SLOT_H_
#define SHARDKEEP_COMMON_STORE_OBJECT_MANIFEST_SLOT_H_

#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "common/store/object/condition_checks.h"
#include "common/store/object/object_blobs.h"

namespace shardkeep {

class ManifestSlot {
 public:
  struct State {
    std::string version = kAbsent;
    // The first bytes of the contents, which are enough to tell any two saves or tombstones apart.
    std::string start = {};
    uint64_t size = 0;

    bool is_tombstone() const;
    // The manifest may be damaged, or DCP's.
    bool has_manifest() const { return version != kAbsent && !is_tombstone(); }
  };

  struct Written {
    absl::Status status;
    // True if a write has been sent, and so may be in place or still arrive despite an error.
    bool was_sent = false;
  };

  // Step 3 of a writer. It gets the slot's state and the listing of the checkpoint's folder.
  using Check = absl::FunctionRef<absl::Status(const State&, const std::vector<FolderEntry>&)>;

  ManifestSlot(ObjectBlobs& blobs, ConditionChecks& checks, std::string folder);

  absl::StatusOr<State> Read() const;

  // Runs a writer's steps. `likely_absent` saves the first read if it is right.
  Written Write(const std::string& bytes, bool likely_absent, Check check) const;

  // Settles the slot, and returns its state afterwards. It also removes the claims that it has
  // made void.
  absl::StatusOr<State> Settle() const;

  // Deletes the object `name` beside the slot, or the slot itself, if it still has this version.
  // Does nothing on a server where a delayed request could delete a newer version instead.
  absl::Status DeleteIfUnchanged(absl::string_view name, const std::string& version) const;

 private:
  absl::StatusOr<State> ReadOrFill(bool likely_absent) const;
  // Returns other contents with the same meaning.
  absl::StatusOr<std::string> Reworded(const State& state) const;

  ObjectBlobs& blobs_;
  Objects& objects_;
  ConditionChecks& checks_;
  const std::string folder_;
  const std::string path_;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_COMMON_STORE_OBJECT_MANIFEST_SLOT_H_
