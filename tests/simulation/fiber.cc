#include "tests/simulation/fiber.h"

#include <sanitizer/common_interface_defs.h>

#include <utility>
#include <vector>

// These functions are null unless AddressSanitizer is linked in. It must be told of each switch of
// stacks.
#pragma weak __sanitizer_start_switch_fiber
#pragma weak __sanitizer_finish_switch_fiber

namespace shardkeep {
namespace {

constexpr size_t kStackBytes = 256 << 10;

Fiber* running_fiber = nullptr;
std::vector<std::unique_ptr<char[]>> spare_stacks;  // NOLINT(*-avoid-c-arrays)

void BeginSwitch(void** kept, const void* stack, size_t bytes) {
  if (__sanitizer_start_switch_fiber != nullptr) __sanitizer_start_switch_fiber(kept, stack, bytes);
}

void EndSwitch(void* kept, const void** left_stack, size_t* left_bytes) {
  if (__sanitizer_finish_switch_fiber == nullptr) return;
  __sanitizer_finish_switch_fiber(kept, left_stack, left_bytes);
}

}  // namespace

Fiber::Fiber(std::function<void()> body) : body_(std::move(body)) {}

Fiber::~Fiber() {
  if (!stack_) return;
  killed_ = true;
  if (!done_) Resume();
  spare_stacks.push_back(std::move(stack_));
}

void Fiber::Resume() {
  if (!stack_) {
    if (spare_stacks.empty()) spare_stacks.emplace_back(new char[kStackBytes]);
    stack_ = std::move(spare_stacks.back());
    spare_stacks.pop_back();
    getcontext(&own_);
    own_.uc_stack = {.ss_sp = stack_.get(), .ss_size = kStackBytes};
    makecontext(&own_, &Fiber::Enter, 0);
    // Without this, AddressSanitizer forgets the bounds of the frames on the stack at each switch.
    own_.uc_stack = {};
  }
  running_fiber = this;
  void* kept = nullptr;
  BeginSwitch(&kept, stack_.get(), kStackBytes);
  swapcontext(&caller_, &own_);
  EndSwitch(kept, nullptr, nullptr);
  running_fiber = nullptr;
  if (error_ && !killed_) std::rethrow_exception(std::exchange(error_, nullptr));
}

void Fiber::Enter() {
  Fiber& fiber = *running_fiber;
  EndSwitch(nullptr, &fiber.caller_stack_, &fiber.caller_stack_bytes_);
  try {
    fiber.body_();
  } catch (...) {
    fiber.error_ = std::current_exception();
  }
  fiber.done_ = true;
  fiber.Leave();
}

void Fiber::Leave() {
  void* kept = nullptr;
  BeginSwitch(done_ ? nullptr : &kept, caller_stack_, caller_stack_bytes_);
  swapcontext(&own_, &caller_);
  EndSwitch(kept, &caller_stack_, &caller_stack_bytes_);
}

void Fiber::Await(std::function<bool()> condition) {
  Fiber& fiber = *running_fiber;
  fiber.awaited_ = std::move(condition);
  Yield();
  fiber.awaited_ = nullptr;
}

void Fiber::Yield() {
  Fiber* fiber = running_fiber;
  if (fiber == nullptr) return;
  fiber->Leave();
  if (fiber->killed_) throw Killed();
}

}  // namespace shardkeep
