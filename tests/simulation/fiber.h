// A function that can be paused in the middle, so that one thread can interleave many at will.
#ifndef SHARDKEEP_TESTS_SIMULATION_FIBER_H_
#define SHARDKEEP_TESTS_SIMULATION_FIBER_H_

#include <ucontext.h>

#include <exception>
#include <functional>
#include <memory>

namespace shardkeep {

class Fiber {
 public:
  explicit Fiber(std::function<void()> body);
  Fiber(const Fiber&) = delete;
  // Ends a paused body where it stands, as a crash would. Only the body's destructors run.
  ~Fiber();

  // Runs the body until it yields or returns, and rethrows its exceptions. It must not be called
  // from another fiber.
  void Resume();
  bool done() const { return done_; }

  // Pauses the current fiber. Does nothing outside a fiber.
  static void Yield();
  // Does the same, and keeps the fiber from being ready until `condition` holds.
  static void Await(std::function<bool()> condition);
  bool ready() const { return !awaited_ || awaited_(); }

 private:
  struct Killed {};

  static void Enter();
  void Leave();

  std::function<void()> body_;
  std::function<bool()> awaited_;
  std::unique_ptr<char[]> stack_;  // NOLINT(*-avoid-c-arrays)
  ucontext_t own_{};
  ucontext_t caller_{};
  // The caller's stack, for AddressSanitizer.
  const void* caller_stack_ = nullptr;
  size_t caller_stack_bytes_ = 0;
  bool done_ = false;
  bool killed_ = false;
  std::exception_ptr error_;
};

}  // namespace shardkeep

#endif  // SHARDKEEP_TESTS_SIMULATION_FIBER_H_
