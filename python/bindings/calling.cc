#include "python/bindings/calling.h"

#include <unistd.h>

#include "core/util/printable.h"

namespace forebay::python {

void Raise(const Status& status) {
  const nb::object type =
      nb::module_::import_("forebay.errors").attr("_class_for")(status.raw_code());
  PyErr_SetString(type.ptr(), Printable(MessageOf(status), "\n").c_str());
  throw nb::python_error();
}

void WithoutGil::TakeBack() {
  try {
    PyEval_RestoreThread(thread_);
  } catch (...) {
    // An interpreter that is ending stops its daemon threads here with pthread_exit. Unwinding on
    // through a destructor would abort the process, so the thread waits for the end instead.
    for (;;) pause();
  }
}

std::exception_ptr WithoutGil::Visit(const std::function<void()>& also) {
  TakeBack();
  std::exception_ptr raised;
  try {
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    if (also) also();
  } catch (const std::exception&) {
    raised = std::current_exception();
  }
  thread_ = PyEval_SaveThread();
  return raised;
}

void CheckTimeout(std::optional<double> timeout) {
  if (timeout && !(*timeout >= 0)) {
    Raise(
        Invalid("timeout is {}; it must be 0 or more seconds, or None to wait for ever", *timeout));
  }
}

}  // namespace forebay::python
