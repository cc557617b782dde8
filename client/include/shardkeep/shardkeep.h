// The whole C++ API. docs/reference/cpp-api.md is the guide.
#ifndef SHARDKEEP_SHARDKEEP_H_
#define SHARDKEEP_SHARDKEEP_H_

#include "shardkeep/box.h"
#include "shardkeep/client.h"
#include "shardkeep/collectives.h"
#include "shardkeep/compare.h"
#include "shardkeep/dtype.h"
#include "shardkeep/export.h"
#include "shardkeep/failure.h"
#include "shardkeep/io_options.h"
#include "shardkeep/load.h"
#include "shardkeep/mesh.h"
#include "shardkeep/metadata.h"
#include "shardkeep/microbatch.h"
#include "shardkeep/optimizer.h"
#include "shardkeep/retention.h"
#include "shardkeep/side_files.h"
#include "shardkeep/state.h"
#include "shardkeep/tensor.h"
#include "shardkeep/verify.h"
#include "shardkeep/version.h"

#endif  // SHARDKEEP_SHARDKEEP_H_
