#include "client/device/cuda_self_test.h"

#include <algorithm>
#include <cstring>

#include "client/device/cuda_queue.h"
#include "client/device/host_buffer.h"
#include "client/device/host_copy.h"

namespace shardkeep::cuda {
namespace {

// The pattern is a matrix of bytes. Its sizes are odd, since a tensor's rows need not be aligned.
constexpr int64_t kPatternRows = 67;
constexpr int64_t kPatternColumns = 1021;
constexpr int64_t kPatternBytes = kPatternRows * kPatternColumns;

enum class Side { kHost, kGpu };
enum class Rows { kContiguous, kPitched };

class SelfTester {
 public:
  SelfTester(const Gpu& gpu, Device& device) : gpu_(gpu), device_(device) {}

  absl::StatusOr<SelfTestResult> Run() {
    SK_RETURN_IF_ERROR(Choose(&Paths::ordered_memory, "allocation in stream order",
                              "uses cuMemAlloc, which can wait for the GPU",
                              [&] { return Allocate(); }));
    result_.complete = memory_ != nullptr;
    if (!result_.complete) return std::move(result_);
    SK_RETURN_IF_ERROR(host_.Reserve(4 * kPatternBytes, &device_));
    SK_RETURN_IF_ERROR(Choose(&Paths::asynchronous, "an asynchronous copy",
                              "copies synchronously, while training waits",
                              [&] { return BothWays(Rows::kContiguous); }));
    SK_RETURN_IF_ERROR(Choose(&Paths::pitched, "a pitched copy",
                              "copies views row by row, which is slower",
                              [&] { return BothWays(Rows::kPitched); }));
    SK_RETURN_IF_ERROR(Choose(&Paths::within, "a copy within the GPU",
                              "copies through the host, and gpu_snapshot has no effect", [&] {
                                SK_RETURN_IF_ERROR(Send(Side::kGpu, Side::kGpu, Rows::kContiguous));
                                return Send(Side::kGpu, Side::kGpu, Rows::kPitched);
                              }));
    return std::move(result_);
  }

 private:
  // Runs `test`, and turns the fast path `path` off if the test fails. The plain path must then
  // pass the same test.
  absl::Status Choose(bool Paths::*path, absl::string_view what, absl::string_view instead,
                      absl::FunctionRef<absl::Status()> test) {
    const absl::Status fast = test();
    if (fast.ok()) return absl::OkStatus();
    result_.paths.*path = false;
    paths_ = result_.paths;
    SK_RETURN_IF_ERROR(
        Annotate(test(), absl::StrCat("GPU ", gpu_.ordinal, " failed its self-test")));
    result_.warnings.push_back(absl::StrCat("on GPU ", gpu_.ordinal, ", ", what,
                                            " failed a self-test (", fast.message(),
                                            "), so Shardkeep ", instead));
    return absl::OkStatus();
  }

  // Allocates GPU memory for the pattern. Running out of memory is not the path's fault, so it
  // returns OK and leaves `memory_` null.
  absl::Status Allocate() {
    memory_.reset();
    SK_ASSIGN_OR_RETURN(owner_, NewQueue(gpu_, paths_));
    absl::StatusOr<std::shared_ptr<void>> memory = owner_->Allocate(2 * kPatternBytes);
    if (absl::IsResourceExhausted(memory.status())) return absl::OkStatus();
    SK_ASSIGN_OR_RETURN(memory_, std::move(memory));
    return owner_->Wait();
  }

  absl::Status BothWays(Rows rows) {
    SK_RETURN_IF_ERROR(Send(Side::kGpu, Side::kHost, rows));
    return Send(Side::kHost, Side::kGpu, rows);
  }

  View Matrix(Side side, int index) const {
    char* const memory = side == Side::kHost ? host_.data() : static_cast<char*>(memory_.get());
    View matrix = View::Dense(memory + index * kPatternBytes, {kPatternRows, kPatternColumns}, 1);
    if (side == Side::kGpu) matrix.device = &device_;
    return matrix;
  }

  // Fills `matrix` with new pseudo-random bytes. Each pattern differs from the last, so that a copy
  // which does nothing is noticed.
  void Draw(const View& matrix) {
    std::generate_n(matrix.data, kPatternBytes, [&] {
      noise_ = noise_ * 1664525 + 1013904223;
      return static_cast<char>(noise_ >> 24);
    });
  }

  // Copies one pattern over another, and compares the whole destination with the result of the same
  // copy on the host.
  absl::Status Send(Side to, Side from, Rows rows) {
    const View source = Matrix(Side::kHost, 0);
    const View target = Matrix(Side::kHost, 1);
    const View expected = Matrix(Side::kHost, 2);
    const View fetched = to == Side::kHost ? target : Matrix(Side::kHost, 3);
    for (const View* matrix : {&source, &fetched, &target}) Draw(*matrix);
    const Dims sizes = rows == Rows::kPitched ? Dims{kPatternRows - 5, 777} : source.sizes;
    const Box read{rows == Rows::kPitched ? Dims{1, 3} : Dims{0, 0}, sizes};
    const Box written{rows == Rows::kPitched ? Dims{4, 130} : Dims{0, 0}, sizes};
    HostCopy(expected, target);
    HostCopy(expected.Slice(written), source.Slice(read));

    SK_ASSIGN_OR_RETURN(const std::unique_ptr<CopyQueue> queue, NewQueue(gpu_, paths_));
    absl::Status status;
    if (from == Side::kGpu) status.Update(queue->Copy(Matrix(from, 0), source));
    if (to == Side::kGpu) status.Update(queue->Copy(Matrix(to, 1), target));
    status.Update(queue->Copy(Matrix(to, 1).Slice(written), Matrix(from, 0).Slice(read)));
    if (to == Side::kGpu) status.Update(queue->Copy(fetched, Matrix(to, 1)));
    status.Update(queue->Wait());
    if (!status.ok() || std::memcmp(fetched.data, expected.data, kPatternBytes) == 0) return status;
    return absl::InternalError("it gave wrong bytes");
  }

  const Gpu& gpu_;
  Device& device_;
  SelfTestResult result_;
  // A copy of `result_.paths`, in the atomic form that the queues take.
  std::atomic<Paths> paths_{Paths()};
  uint32_t noise_ = 0;
  HostBuffer host_;
  // `memory_` is freed on the stream of `owner_`, so it is declared later and destroyed first.
  std::unique_ptr<CopyQueue> owner_;
  std::shared_ptr<void> memory_;
};

}  // namespace

absl::StatusOr<SelfTestResult> SelfTest(const Gpu& gpu, Device& device) {
  return SelfTester(gpu, device).Run();
}

}  // namespace shardkeep::cuda
