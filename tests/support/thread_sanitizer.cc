// Debian's Abseil and gRPC are not built for ThreadSanitizer, which therefore cannot see their
// locks and queues. The functions here replace theirs, and tell ThreadSanitizer which accesses they
// order.
#include <dlfcn.h>
#include <grpc/grpc.h>
#include <sanitizer/tsan_interface.h>

#include <string>

#include "absl/strings/str_cat.h"
#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"

#define SK_TEXT_OF(name) #name
#define SK_TEXT(name) SK_TEXT_OF(name)

namespace {

// Returns Abseil's own version of a method. `name` is the end of its mangled name.
template <typename Object>
auto Original(const char* name) {
  const std::string space = SK_TEXT(ABSL_OPTION_INLINE_NAMESPACE_NAME);
  const std::string symbol = absl::StrCat("_ZN4absl", space.size(), space, name);
  return reinterpret_cast<void (*)(Object*)>(dlsym(RTLD_NEXT, symbol.c_str()));
}

}  // namespace

void absl::Mutex::Lock() ABSL_NO_THREAD_SAFETY_ANALYSIS {
  static const auto original = Original<Mutex>("5Mutex4LockEv");
  original(this);
  __tsan_acquire(this);
}

void absl::Mutex::Unlock() ABSL_NO_THREAD_SAFETY_ANALYSIS {
  static const auto original = Original<Mutex>("5Mutex6UnlockEv");
  __tsan_release(this);
  original(this);
}

// This version polls, because the original evaluates the condition on whichever thread unlocks the
// mutex.
void absl::Mutex::LockWhen(const Condition& cond) ABSL_NO_THREAD_SAFETY_ANALYSIS {
  for (Lock(); !cond.Eval(); Lock()) {
    Unlock();
    absl::SleepFor(absl::Milliseconds(1));
  }
}

void absl::Notification::Notify() {
  const MutexLock lock(&mutex_);
  notified_yet_ = true;
}

void absl::Notification::WaitForNotification() const {
  WaitForNotificationWithTimeout(InfiniteDuration());
}

bool absl::Notification::WaitForNotificationWithTimeout(Duration timeout) const {
  const Time deadline = Now() + timeout;
  while (!HasBeenNotified() && Now() < deadline) SleepFor(Milliseconds(1));
  return HasBeenNotified();
}

grpc_call_error grpc_call_start_batch(grpc_call* call, const grpc_op* ops, size_t nops, void* tag,
                                      void* reserved) {
  static const auto original =
      reinterpret_cast<decltype(&grpc_call_start_batch)>(dlsym(RTLD_NEXT, __func__));
  __tsan_release(tag);
  return original(call, ops, nops, tag, reserved);
}

grpc_event grpc_completion_queue_next(grpc_completion_queue* cq, gpr_timespec deadline,
                                      void* reserved) {
  static const auto original =
      reinterpret_cast<decltype(&grpc_completion_queue_next)>(dlsym(RTLD_NEXT, __func__));
  const grpc_event event = original(cq, deadline, reserved);
  if (event.type == GRPC_OP_COMPLETE) __tsan_acquire(event.tag);
  return event;
}

// Without these suppressions, the memory that uninstrumented libraries allocate and copy would look
// unguarded.
extern "C" const char* __tsan_default_suppressions() {
  return R"(
called_from_lib:libabsl_cord.so
called_from_lib:libabsl_graphcycles_internal.so
called_from_lib:libabsl_random_internal_pool_urbg.so
called_from_lib:libabsl_status.so
called_from_lib:libabsl_strings.so
called_from_lib:libabsl_time.so
called_from_lib:libgpr.so
called_from_lib:libgrpc++.so
called_from_lib:libgrpc.so
deadlock:librocksdb.so
race:librocksdb.so
race:absl::*::Status::UnrefNonInlined
)";
}
