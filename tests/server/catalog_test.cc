#include "server/catalog/catalog.h"

#include "tests/support/files.h"
#include "tests/support/matchers.h"

namespace shardkeep {
namespace {

class CatalogTest : public testing::Test {
 protected:
  static v1::AttemptId Id(const std::string& launch, uint64_t number = 1) {
    v1::AttemptId id;
    id.set_job("job");
    id.set_launch(launch);
    id.set_number(number);
    return id;
  }

  static NamedStructure Named(uint32_t world_size) {
    NamedStructure named{{}, absl::StrCat("structure-", world_size)};
    named.structure.set_world_size(world_size);
    return named;
  }

  void Commit(uint64_t number, const std::string& path, uint32_t world_size) {
    v1::Outcome outcome;
    *outcome.mutable_commit()->mutable_attempt() = Id("a", number);
    Must(catalog_->RecordCommit({}, outcome, path, Named(world_size), {}));
  }

  void Reopen() {
    catalog_.reset();
    catalog_ = Must(Catalog::Open(folder_.path()));
  }

  TempFolder folder_;
  std::unique_ptr<Catalog> catalog_ = Must(Catalog::Open(folder_.path()));
};

TEST_F(CatalogTest, GlobalMetadataOutlivesTheProcess) {
  Commit(1, "/run/step-1", 4);
  Reopen();
  EXPECT_EQ(Must(catalog_->FindCheckpoint("/run/step-1")).value().structure().world_size(), 4);
  EXPECT_FALSE(Must(catalog_->FindCheckpoint("/run/step")).has_value());
}

TEST_F(CatalogTest, AStructureGoesWithItsLastUser) {
  Commit(1, "/run/a", 4);
  Commit(2, "/run/b", 4);
  Commit(3, "/run/a", 8);
  EXPECT_TRUE(Must(catalog_->FindStructure("structure-4")).has_value());
  Commit(4, "/run/b", 8);
  EXPECT_FALSE(Must(catalog_->FindStructure("structure-4")).has_value());
}

TEST_F(CatalogTest, AnOutcomeNeverChanges) {
  v1::Outcome failure;
  failure.set_code(4);
  Must(catalog_->RecordOutcome(Id("a"), {}, failure));
  Must(catalog_->RecordOutcome(Id("a"), {}, {}));
  Must(catalog_->RecordPlanned(Id("a"), {}, "plan_id", Named(1)));
  EXPECT_EQ(Must(catalog_->FindAttempt(Id("a"))).value().outcome().code(), 4);
}

TEST_F(CatalogTest, ALaunchSupersedesOnlyThoseBeforeIt) {
  for (const char* launch : {"z", "m", "a"}) Must(catalog_->AdmitLaunch(Id(launch)));
  EXPECT_THAT(Must(catalog_->PromoteLaunch(Id("m"))), ElementsAre("z"));
  Reopen();
  EXPECT_THAT(catalog_->AdmitLaunch(Id("z")), Fails(Code::kAborted, "superseded"));
  EXPECT_THAT(catalog_->AdmitLaunch(Id("a")), Ok());
}

TEST_F(CatalogTest, TwoCoordinatorsCannotShareOne) {
  EXPECT_THAT(Catalog::Open(folder_.path()), Fails(Code::kUnavailable, "LOCK"));
}

}  // namespace
}  // namespace shardkeep
