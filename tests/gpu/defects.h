// The defects of the test double's GPUs. The first two GPUs have no defect.
#ifndef SHARDKEEP_TESTS_GPU_DEFECTS_H_
#define SHARDKEEP_TESTS_GPU_DEFECTS_H_

namespace shardkeep {

// Each value is the ordinal of the GPU that has the defect.
enum Defect {
  kRefusesOrderedMemory = 2,
  kRefusesPinning,
  kRefusesAsynchronousCopies,
  kRefusesPitchedCopies,
  kRefusesCopiesWithin,
  // The copies of these GPUs report success, but leave out the last byte of each row.
  kSpoilsAsynchronousCopies,
  kSpoilsPitchedCopies,
  kSpoilsCopiesWithin,
  kSpoilsAllCopies,
  // This GPU refuses ordered memory and pitched copies. It is for the test that first makes it
  // full.
  kFullAtFirst,
  kFakeGpuCount,
};

}  // namespace shardkeep

#endif  // SHARDKEEP_TESTS_GPU_DEFECTS_H_
