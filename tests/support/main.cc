#include <gmock/gmock.h>

#include "server/base/log.h"

int main(int argc, char** argv) {
  testing::InitGoogleMock(&argc, argv);
  shardkeep::QuietLog();
  return RUN_ALL_TESTS();
}
