// The promises of blob_store.h and checkpoint_store.h, which every back end must keep.
#include "absl/algorithm/container.h"
#include "common/base/random_id.h"
#include "common/format/names.h"
#include "common/store/leases.h"
#include "common/store/location.h"
#include "tests/store/back_end.h"
#include "tests/support/matchers.h"

namespace shardkeep {
namespace {

class StoreConformance : public testing::TestWithParam<BackEndMaker<BackEnd>> {
 protected:
  std::string At(const std::string& name) const { return JoinPath(run_, name); }

  static std::string ShardOf(const PendingCheckpoint& save) {
    return JoinPath(JoinPath(save.path, ShardsFolderName(save.id)), ShardFileName(0, 0));
  }

  static v1::Manifest ManifestOf(const PendingCheckpoint& save) {
    v1::Manifest manifest;
    manifest.mutable_commit()->set_id(save.id);
    manifest.add_files();
    return manifest;
  }

  static void Fill(absl::StatusOr<std::unique_ptr<WritableFile>> file, absl::string_view bytes) {
    Must(file.status());
    Must((*file)->WriteAt(0, bytes));
    Must((*file)->Finish());
  }

  std::string Contents(const std::string& path) {
    const std::unique_ptr<ReadableFile> file = Must(blobs_.OpenFile(path));
    return Must(ReadBytes(*file, 0, file->size()));
  }

  // Returns what is stored in the shards folders of a checkpoint. A server may go on listing such a
  // folder for a while after it has become empty.
  std::vector<std::string> ShardFilesIn(const std::string& path) {
    std::vector<std::string> found;
    for (const std::string& id : Must(ShardIds(blobs_, path))) {
      const std::string shards = JoinPath(path, ShardsFolderName(id));
      const std::vector<std::string> files = back_end_->Walk(shards);
      found.insert(found.end(), files.begin(), files.end());
      if (files.empty() && absl::c_linear_search(back_end_->Walk(path), shards))
        found.push_back(shards);
    }
    return found;
  }

  // Begins a save, and writes its one shard file.
  PendingCheckpoint Write(const std::string& path) {
    PendingCheckpoint save = Must(store_.Begin(path, RandomId()));
    Fill(blobs_.CreateFile(ShardOf(save), 5, Readers::kAll), "bytes");
    return save;
  }

  absl::Status Commit(const PendingCheckpoint& save) {
    return store_.Commit(save, ManifestOf(save)).status();
  }

  PendingCheckpoint Save(const std::string& path) {
    PendingCheckpoint save = Write(path);
    Must(Commit(save));
    return save;
  }

  bool IsWhole(const PendingCheckpoint& save) {
    return store_.Open(save.path).value_or(v1::Manifest()).commit().id() == save.id &&
           blobs_.KindOf(ShardOf(save)).ok();
  }

  // Calls `story` once for each request that it makes through the store that it is given, with a
  // new path each time. `strike` runs before that request, and its error fails the request.
  void BeforeEachRequest(const std::function<absl::Status()>& strike,
                         const std::function<void(CheckpointStore&, const std::string&)>& story) {
    int index = 0;
    for (bool struck = true; struck; ++index) {
      SCOPED_TRACE(absl::StrCat("request ", index));
      int left = index;
      const auto hook = [&](Op, const std::string&) {
        return left-- == 0 ? strike() : absl::OkStatus();
      };
      const auto other = back_end_->Connect(BackEnd::Access::kConfinedToRoot, hook);
      story(other->For(run_), At(absl::StrCat("step-", index)));
      struck = left < 0;
    }
    EXPECT_GT(index, 1);
  }

  const std::unique_ptr<BackEnd> back_end_ = GetParam().make();
  const std::unique_ptr<Stores> stores_ = back_end_->Connect(BackEnd::Access::kConfinedToRoot, {});
  const std::string run_ = Must(stores_->Resolve(JoinPath(back_end_->root(), "run")));
  const std::string path_ = At("last");
  CheckpointStore& store_ = stores_->For(run_);
  BlobStore& blobs_ = store_.blobs();
};

TEST_P(StoreConformance, AFileIsCreatedOnceAndReadInRanges) {
  Must(blobs_.MakeFolders(run_));
  EXPECT_THAT(blobs_.OpenFile(At("a")), Fails(Code::kNotFound));
  Fill(blobs_.CreateFile(At("a"), 6, Readers::kAll), "abcdef");
  EXPECT_THAT(blobs_.CreateFile(At("a"), 1, Readers::kAll), Fails(Code::kAlreadyExists));
  const std::unique_ptr<ReadableFile> file = Must(blobs_.OpenFile(At("a")));
  EXPECT_EQ(Must(ReadBytes(*file, 2, 3)), "cde");
  EXPECT_THAT(ReadBytes(*file, 4, 3), Fails(Code::kDataLoss));
  EXPECT_EQ(Must(blobs_.Stat(At("a"))).size, 6);
  Must(blobs_.RemoveFileDurably(At("a")));
  EXPECT_THAT(blobs_.RemoveFile(At("a")), Fails(Code::kNotFound));
}

TEST_P(StoreConformance, ASharedFileOutlivesItsSource) {
  Must(blobs_.MakeFolders(run_));
  Fill(blobs_.CreateFile(At("a"), 6, Readers::kAll), "abcdef");
  Must(blobs_.Share(At("a"), At("b")));
  EXPECT_THAT(blobs_.Share(At("a"), At("b")), Fails(Code::kAlreadyExists));
  Must(blobs_.RemoveFile(At("a")));
  EXPECT_EQ(Contents(At("b")), "abcdef");
  EXPECT_THAT(blobs_.Share(At("a"), At("c")), Fails(Code::kNotFound));
}

TEST_P(StoreConformance, AFileThatIsFinishedAfterItsSaveHasEndedIsNoDamage) {
  const PendingCheckpoint save = Must(store_.Begin(path_, RandomId()));
  const auto early = Must(blobs_.CreateFile(ShardOf(save), 5, Readers::kAll));
  Must(early->WriteAt(0, "bytes"));
  Must(store_.Abort(path_, save.id));
  early->Finish().IgnoreError();
  EXPECT_FALSE(blobs_.CreateFile(ShardOf(save), 5, Readers::kAll).ok());
  EXPECT_THAT(store_.Open(path_), Fails(Code::kNotFound));
  EXPECT_THAT(back_end_->Walk(path_), IsEmpty());
}

TEST_P(StoreConformance, PutReplacesAFileWholeOrNotAtAll) {
  Must(blobs_.MakeFolders(run_));
  std::string watched;
  const auto look_and_fail = [&] {
    EXPECT_THAT(Contents(watched), testing::AnyOf("old", "newer"));
    return absl::ResourceExhaustedError("the disk is full");
  };
  BeforeEachRequest(look_and_fail, [&](CheckpointStore& other, const std::string& path) {
    Must(blobs_.Put(watched = path, "old", Readers::kAll));
    const std::string version = Must(blobs_.Stat(path)).version;
    if (!other.blobs().Put(path, "newer", Readers::kAll).ok()) return;
    EXPECT_EQ(Contents(path), "newer");
    EXPECT_NE(Must(blobs_.Stat(path)).version, version);
  });
}

TEST_P(StoreConformance, ABatchAppearsOnlyWhenItIsCommitted) {
  const std::string file = JoinPath(path_, "a");
  for (const bool commits : {false, true}) {
    EXPECT_THAT(back_end_->Walk(back_end_->root()), IsEmpty());
    const std::unique_ptr<FileBatch> batch = Must(blobs_.NewBatch(path_));
    Fill(batch->CreateFile("a", 5), "bytes");
    EXPECT_THAT(blobs_.OpenFile(file), Fails(Code::kNotFound));
    if (commits) Must(batch->Commit());
  }
  EXPECT_THAT(back_end_->Walk(path_), ElementsAre(file));
  EXPECT_EQ(Contents(file), "bytes");
}

TEST_P(StoreConformance, ACheckpointExistsFromItsCommitOn) {
  const PendingCheckpoint save = Write(path_);
  EXPECT_THAT(store_.Open(path_), Fails(Code::kNotFound));
  Must(Commit(save));
  Must(store_.Confirm(path_, save.id));
  EXPECT_TRUE(IsWhole(save));
  Save(At("first"));
  Must(blobs_.Put(At("log.txt"), "no checkpoint", Readers::kAll));
  const auto has_path = [](const std::string& path) {
    return testing::Field(&RunEntry::path, path);
  };
  EXPECT_THAT(Must(store_.List(run_)), ElementsAre(has_path(At("first")), has_path(path_)));
}

TEST_P(StoreConformance, ASaveLeavesTheCheckpointInPlaceUntilItCommits) {
  const PendingCheckpoint old = Save(path_);
  const std::string version = store_.Version(path_);
  const PendingCheckpoint save = Write(path_);
  EXPECT_TRUE(IsWhole(old));
  EXPECT_EQ(store_.Version(path_), version);
  Must(Commit(save));
  EXPECT_NE(store_.Version(path_), version);
  Must(store_.Abort(path_, old.id));
  Must(store_.Abort(path_, save.id));
  EXPECT_TRUE(IsWhole(save));
  EXPECT_THAT(ShardFilesIn(path_), ElementsAre(ShardOf(save)));
}

TEST_P(StoreConformance, AnotherProcessCanResumeASaveUntilItIsFenced) {
  const PendingCheckpoint fenced = Write(path_);
  Must(store_.Fence(path_, fenced.id));
  EXPECT_FALSE(Must(store_.Resume(path_, fenced.id)).has_value());
  EXPECT_THAT(Commit(fenced), Fails(Code::kAborted));
  EXPECT_THAT(store_.Open(path_), Fails(Code::kNotFound));
  const PendingCheckpoint save = Write(path_);
  Must(Commit(Must(store_.Resume(path_, save.id)).value()));
  EXPECT_TRUE(IsWhole(save));
}

TEST_P(StoreConformance, ACommitFencesEarlierSavesAndNoLaterOnes) {
  const PendingCheckpoint first = Write(path_);
  const PendingCheckpoint second = Write(path_);
  const PendingCheckpoint third = Write(path_);
  EXPECT_THAT(Must(store_.Commit(second, ManifestOf(second))), ElementsAre(first.id));
  EXPECT_THAT(Commit(first), Fails(Code::kAborted));
  Must(Commit(third));
  EXPECT_TRUE(IsWhole(third));
}

TEST_P(StoreConformance, ACommitNeedsEveryShardFile) {
  const PendingCheckpoint save = Must(store_.Begin(path_, RandomId()));
  EXPECT_THAT(Commit(save), Fails(Code::kFailedPrecondition));
  EXPECT_THAT(store_.Open(path_), Fails(Code::kNotFound));
}

TEST_P(StoreConformance, OnlyAnUnknownOutcomeLeavesACommitInDoubt) {
  const auto fail = [] { return absl::ResourceExhaustedError("the disk is full"); };
  BeforeEachRequest(fail, [&](CheckpointStore& other, const std::string& path) {
    const PendingCheckpoint old = Save(path);
    const PendingCheckpoint save = Write(path);
    const absl::Status status = other.Commit(save, ManifestOf(save)).status();
    Must(store_.Abort(path, save.id));
    EXPECT_TRUE(absl::IsUnknown(status) ? IsWhole(old) || IsWhole(save)
                                        : IsWhole(status.ok() ? save : old))
        << status;
  });
}

TEST_P(StoreConformance, AnAbortNeverTakesTheFilesOfACommit) {
  PendingCheckpoint save;
  BeforeEachRequest([&] { return store_.Abort(save.path, save.id); },
                    [&](CheckpointStore& other, const std::string& path) {
                      save = Write(path);
                      const absl::Status status = other.Commit(save, ManifestOf(save)).status();
                      EXPECT_EQ(IsWhole(save), status.ok()) << status;
                      EXPECT_EQ(store_.Open(path).ok(), status.ok());
                    });
}

TEST_P(StoreConformance, APinStopsCommitsAndRemovals) {
  const PendingCheckpoint save = Write(path_);
  EXPECT_THAT(store_.Pin(path_), Fails(Code::kNotFound));
  Must(Commit(save));
  Must(store_.Pin(path_));
  EXPECT_TRUE(store_.IsPinned(path_));
  EXPECT_THAT(store_.CheckReplaceable(path_), Fails(Code::kAlreadyExists));
  const PendingCheckpoint refused = Write(path_);
  EXPECT_THAT(Commit(refused), Fails(Code::kAlreadyExists));
  Must(store_.Abort(path_, refused.id));
  EXPECT_THAT(store_.Remove(path_, save.id, {save.id}), Fails(Code::kAborted));
  EXPECT_TRUE(IsWhole(save));
  Must(store_.Unpin(path_));
  Must(store_.Remove(path_, save.id, {save.id}));
  EXPECT_THAT(back_end_->Walk(run_), IsEmpty());
}

TEST_P(StoreConformance, APinOrALeaseThatSucceedsDuringARemovalHolds) {
  const std::function<absl::Status(const std::string&)> protections[] = {
      [&](const std::string& path) { return store_.Pin(path); },
      [&](const std::string& path) {
        const std::string lease = JoinPath(path, NewLeaseName({absl::Hours(1e6)}));
        const absl::Status placed = blobs_.CreateFile(lease, 0, Readers::kAll).status();
        return placed.ok() ? store_.ConfirmLease(path) : placed;
      }};
  for (const auto& protect : protections) {
    PendingCheckpoint save;
    bool is_protected = false;
    int held = 0;
    const auto strike = [&] {
      is_protected = protect(save.path).ok();
      return absl::OkStatus();
    };
    BeforeEachRequest(strike, [&](CheckpointStore& other, const std::string& path) {
      save = Save(path + RandomId());
      is_protected = false;
      const absl::Status removed = other.Remove(save.path, save.id, {save.id});
      EXPECT_EQ(IsWhole(save), !removed.ok()) << removed;
      EXPECT_TRUE(IsWhole(save) || !is_protected);
      held += is_protected ? 1 : 0;
    });
    EXPECT_GT(held, 0);
  }
}

TEST_P(StoreConformance, ARemovalTakesNeitherAnotherVersionNorForeignFiles) {
  const PendingCheckpoint old = Save(path_);
  const PendingCheckpoint save = Save(path_);
  EXPECT_THAT(store_.Remove(path_, old.id, {old.id}), Fails(Code::kAborted));
  EXPECT_TRUE(IsWhole(save));
  const std::string foreign = JoinPath(path_, "config.json");
  Must(blobs_.Put(foreign, "{}", Readers::kAll));
  Must(store_.Remove(path_, save.id, {old.id, save.id}));
  EXPECT_THAT(back_end_->Walk(path_), ElementsAre(foreign));
}

TEST_P(StoreConformance, AnInterruptedRemovalLeavesTheCheckpointOrGarbage) {
  const auto fail = [] { return absl::PermissionDeniedError("denied"); };
  BeforeEachRequest(fail, [&](CheckpointStore& other, const std::string& path) {
    const PendingCheckpoint save = Save(path);
    other.Remove(path, save.id, {save.id}).IgnoreError();
    if (IsWhole(save)) return;
    EXPECT_THAT(store_.Open(path), Fails(Code::kNotFound));
    for (const Leftover& leftover : Must(store_.FindLeftovers(path))) {
      EXPECT_TRUE(leftover.is_garbage && !leftover.may_be_in_use && store_.IsPartlyRemoved(path));
      Must(store_.RemoveLeftover(leftover));
    }
    EXPECT_THAT(ShardFilesIn(path), IsEmpty());
  });
}

TEST_P(StoreConformance, TheFilesOfAnUnfinishedSaveAreGarbage) {
  const PendingCheckpoint save = Save(path_);
  const PendingCheckpoint unfinished = Write(path_);
  const std::vector<Leftover> leftovers = Must(store_.FindLeftovers(path_));
  ASSERT_EQ(leftovers.size(), 1);
  EXPECT_EQ(leftovers[0].id, unfinished.id);
  EXPECT_EQ(leftovers[0].bytes, 5);
  EXPECT_TRUE(leftovers[0].is_garbage && leftovers[0].may_be_in_use);
  Must(store_.RemoveLeftover(leftovers[0]));
  EXPECT_THAT(Commit(unfinished), Fails(Code::kAborted));
  EXPECT_TRUE(IsWhole(save));
}

TEST_P(StoreConformance, ACheckpointThatHasLostItsManifestIsDamagedAndIsNoGarbage) {
  Save(path_);
  Must(blobs_.RemoveFile(JoinPath(path_, kManifestName)));
  EXPECT_THAT(store_.Open(path_), Fails(Code::kDataLoss));
  EXPECT_THAT(Must(store_.FindLeftovers(path_)),
              ElementsAre(testing::Field(&Leftover::is_garbage, false)));
}

TEST_P(StoreConformance, NothingOutsideTheRootsResolves) {
  EXPECT_THAT(store_.Resolve(back_end_->root() + "-beside"), Fails(Code::kPermissionDenied));
  EXPECT_TRUE(IsOutermostRoot(store_, ParentPath(run_)));
  EXPECT_FALSE(IsOutermostRoot(store_, run_));
}

INSTANTIATE_TEST_SUITE_P(On, StoreConformance, testing::ValuesIn(AllBackEnds()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace shardkeep
