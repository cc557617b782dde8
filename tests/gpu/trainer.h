// Uses a GPU as a training program would, through whichever libcuda.so.1 the loader finds.
#ifndef SHARDKEEP_TESTS_GPU_TRAINER_H_
#define SHARDKEEP_TESTS_GPU_TRAINER_H_

#include <dlfcn.h>

#include <functional>

#include "client/device/cuda_driver.h"
#include "tests/support/arrays.h"
#include "tests/support/matchers.h"

namespace shardkeep {

// A Trainer makes the GPU's primary context current on this thread for as long as it exists.
class Trainer {
 public:
  explicit Trainer(int ordinal = 0);
  Trainer(const Trainer&) = delete;
  ~Trainer();

  // Returns the driver's function with this name, or null if it has none.
  static void* Find(const char* symbol) {
    return dlsym(dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD), symbol);
  }

  std::string Name() const;
  void* stream() const { return stream_; }

  // Both return a copy with the same strides. Neither waits for the work on the tensor's stream.
  Tensor Upload(Tensor tensor, void* stream) const;
  static Tensor Download(Tensor tensor);

  // Both queue their work on the stream. `function` must stay alive until it has run.
  static void Fill(const Tensor& tensor, char byte, void* stream);
  static void Launch(std::function<void()>& function, void* stream);

  static void Synchronize(void* stream);

  // Runs `meanwhile` while this trainer's stream captures a graph, in the mode that restricts all
  // threads, as PyTorch does by default. The graph must come out valid.
  void CaptureGraph(const std::function<void()>& meanwhile) const;

 private:
  const cuda::Driver& api_ = *Must(cuda::LoadDriver());
  int device_ = 0;
  cuda::Context context_ = nullptr;
  cuda::Stream stream_ = nullptr;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_TESTS_GPU_TRAINER_H_
