#include <filesystem>

#include "common/base/address.h"
#include "common/store/location.h"
#include "tests/support/files.h"
#include "tests/support/matchers.h"

namespace shardkeep {
namespace {

TEST(Paths, SpellingsOfOnePathComeOutTheSame) {
  for (const char* path :
       {"/a b/步骤-1", "/a b/步骤-1/", "//a b//./步骤-1/.", "/a b/c/../步骤-1"}) {
    EXPECT_EQ(Must(CleanPath(path)), "/a b/步骤-1");
  }
  EXPECT_EQ(Must(CleanPath("./x")), std::filesystem::current_path() / "x");
  EXPECT_EQ(Must(CleanPath("/..")), "/");
}

TEST(Paths, DotDotAfterALinkGoesWhereTheKernelGoes) {
  const TempFolder folder;
  std::filesystem::create_directories(folder / "real/deep");
  std::filesystem::create_directory_symlink(folder / "real/deep", folder / "link");
  EXPECT_EQ(Must(CleanPath(folder / "link/../x")), folder / "real/x");
}

TEST(Paths, AFileUrlIsItsPath) {
  for (const char* url :
       {"file:///a b/x", "file://localhost/a b/x", "file:/a b/x/", "FILE://LocalHost//a b/x"}) {
    EXPECT_EQ(Must(CleanPath(url)), "/a b/x");
  }
  EXPECT_EQ(Must(CleanPath("file:///x?y#z")), "/x?y#z");
  EXPECT_EQ(Must(CleanPath("file://./x")), std::filesystem::current_path() / "x");
  EXPECT_EQ(Must(CleanPath("file:x")), std::filesystem::current_path() / "file:x");
  EXPECT_THAT(CleanPath("file://ckpt/x"), Fails(Code::kInvalidArgument, "the host 'ckpt'"));
  EXPECT_THAT(CleanPath("file://localhost"), Fails(Code::kInvalidArgument, "no path"));
}

TEST(Paths, AUrlsEscapesAreDecodedWhereOnlyTheDecodedNameExists) {
  const TempFolder folder;
  const std::string written = folder / "my%20run/%C3%A9-100%";
  EXPECT_EQ(Must(CleanPath("file://" + written)), written);
  std::filesystem::create_directory(folder / "my run");
  EXPECT_EQ(Must(CleanPath("file://" + written)), folder / "my run/é-100%");
  EXPECT_EQ(Must(CleanPath(written)), written);
  EXPECT_THAT(CleanPath("file://" + folder / "my%20run/%00"), Fails(Code::kInvalidArgument, "NUL"));
  std::filesystem::create_directory(folder / "my%20run");
  EXPECT_EQ(Must(CleanPath("file://" + written)), written);
}

TEST(Paths, EverySpellingOfABucketsUrlGivesOnePath) {
  for (const char* url :
       {"s3://b/my run/%20", "S3://b/my run/%20/", "s3a://b//my run/./%20", "s3:/b/my run/%20"}) {
    EXPECT_EQ(Must(CleanPath(url)), "s3://b/my run/%20");
    EXPECT_EQ(IsCleanPath(url), Must(CleanPath(url)) == url);
  }
  EXPECT_EQ(Must(CleanPath("gcs://b/")), "gs://b");
  EXPECT_EQ(ParentPath("s3://b/run"), "s3://b");
  EXPECT_EQ(ParentPath("s3://b"), "s3://b");
  EXPECT_FALSE(IsWithin("s3://bucket/run", "s3://b"));
  EXPECT_THAT(CleanPath("s3://"), Fails(Code::kInvalidArgument, "no bucket"));
  EXPECT_THAT(CleanPath("s3:///run"), Fails(Code::kInvalidArgument, "no bucket"));
  EXPECT_THAT(CleanPath("s3://b/run/../x"), Fails(Code::kInvalidArgument, "'..'"));
  EXPECT_THAT(CleanPath("s3://host:9000/b"), Fails(Code::kInvalidArgument, "AWS_ENDPOINT_URL"));
  EXPECT_THAT(CleanPath("s3://b/run\r"), Fails(Code::kInvalidArgument, "control character"));
  EXPECT_THAT(CleanPath("s3://b/" + std::string(1025, 'x')), Fails(Code::kResourceExhausted));
  for (const char* url : {"s3://key:hunter2@b/run", "s3://key:hun/ter2@b/run"}) {
    EXPECT_THAT(CleanPath(url), Fails(Code::kInvalidArgument, "credentials"));
    EXPECT_FALSE(absl::StrContains(CleanPath(url).status().message(), "ter2"));
  }
}

TEST(Paths, WhatIsNoPathGetsAMessage) {
  for (const char* url :
       {"hdfs://host/step-1", "hdfs:/host/step-1", "file://node-1/step-1", "file://"}) {
    EXPECT_THAT(CleanPath(url), Fails(Code::kInvalidArgument, url, "URL"));
  }
  EXPECT_THAT(CleanPath(""), Fails(Code::kInvalidArgument, "empty"));
  EXPECT_THAT(CleanPath("~/ckpt"), Fails(Code::kInvalidArgument, "home"));
  EXPECT_THAT(CleanPath(std::string("/a\0b", 4)), Fails(Code::kInvalidArgument, "NUL"));
  EXPECT_THAT(CleanPath(std::string(5000, 'x')), Fails(Code::kResourceExhausted, "limit"));
}

TEST(Paths, ANeighbourWithALongerNameIsNotWithin) {
  EXPECT_TRUE(IsWithin("/ckpt/a", "/ckpt"));
  EXPECT_FALSE(IsWithin("/ckpt-old/a", "/ckpt"));
}

TEST(Addresses, AreHostAndPort) {
  EXPECT_EQ(Must(ParseAddress(" node-1.local:7420\r\n")).ToString(), "node-1.local:7420");
  EXPECT_EQ(Must(ParseAddress("[::1]:0")).host, "::1");
  for (const char* text :
       {"", "node", "7420", ":7420", "node:70000", "::1:7420", "http://node:1"}) {
    EXPECT_THAT(ParseAddress(text), Fails(Code::kInvalidArgument, "HOST:PORT")) << text;
  }
}

}  // namespace
}  // namespace shardkeep
