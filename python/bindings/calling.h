#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "core/net/wait.h"
#include "python/bindings/bindings.h"

// How Python calls C++ that can fail or block. All of these are called with the GIL held.
namespace forebay::python {

// As the matching forebay.Error.
[[noreturn]] void Raise(const Status& status);

inline void Unwrap(const Status& status) {
  if (!status.ok()) Raise(status);
}

template <typename T>
T Unwrap(StatusOr<T> result) {
  Unwrap(result.status());
  return *std::move(result);
}

// Lets other Python threads run while it lives.
class WithoutGil {
 public:
  WithoutGil() : thread_(PyEval_SaveThread()) {}
  ~WithoutGil() { TakeBack(); }
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;

  // Runs signal handlers and then `also`, with the GIL. Returns what either raised.
  std::exception_ptr Visit(const std::function<void()>& also);

 private:
  void TakeBack();

  PyThreadState* thread_;
};

template <typename Call>
auto Released(Call call) {
  return Unwrap([&] {
    const WithoutGil released;
    return call();
  }());
}

void CheckTimeout(std::optional<double> timeout);

// Runs `call(wait)` without the GIL. A signal handler that raises, as Ctrl-C's does, ends the wait.
// So can `on_tick`, which runs with the GIL, before the call and ten times a second during it.
template <typename Call>
auto Waiting(std::optional<double> timeout, Call call, const std::function<void()>& on_tick = {}) {
  CheckTimeout(timeout);
  if (on_tick) on_tick();
  std::exception_ptr raised;
  auto result = [&] {
    WithoutGil released;
    return call(Wait{timeout, [&] { return (raised = released.Visit(on_tick)) != nullptr; }});
  }();
  if (raised) std::rethrow_exception(raised);
  return Unwrap(std::move(result));
}

}  // namespace forebay::python
