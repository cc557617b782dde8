#include <gmock/gmock.h>

#include "server/base/log.h"

int main(int argc, char** argv) {
  // No test may ask the machine for credentials.
  setenv("AWS_EC2_METADATA_DISABLED", "true", 1);
  testing::InitGoogleMock(&argc, argv);
  shardkeep::QuietLog();
  return RUN_ALL_TESTS();
}
