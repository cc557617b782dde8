// What is wrong with each GPU of the test double. The first two have no defect.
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
  // These report success, and leave out the last byte of each row.
  kSpoilsAsynchronousCopies,
  kSpoilsPitchedCopies,
  kSpoilsCopiesWithin,
  kSpoilsAllCopies,
  // It refuses ordered memory and pitched copies, for the test that first fills it.
  kFullAtFirst,
  kFakeGpuCount,
};

}  // namespace shardkeep

#endif  // SHARDKEEP_TESTS_GPU_DEFECTS_H_
