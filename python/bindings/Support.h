//===- Support.h - Calling the library from Python ------------------------===//

#ifndef INSUM_PYTHON_SUPPORT_H
#define INSUM_PYTHON_SUPPORT_H

#include "insum-c/Insum.h"

#include <nanobind/nanobind.h>

#include <string>
#include <vector>

namespace insum::python {

namespace nb = nanobind;

/// Raises insum.Error, with any pending Python exception as its cause.
[[noreturn]] void refuse(const std::string &message);

/// Takes over the result of a call to Python's C API, or raises its error.
inline nb::object take(PyObject *result) {
  if (!result)
    throw nb::python_error();
  return nb::steal(result);
}

/// Lets other threads run while it lives. Every call that may take one of the
/// library's locks needs this: the holder may be waiting for the GIL in an
/// allocator written in Python.
class WithoutGil {
public:
  WithoutGil() : state(PyEval_SaveThread()) {}
  WithoutGil(const WithoutGil &) = delete;
  ~WithoutGil();

private:
  PyThreadState *state;
};

/// Has long calls of the main thread run Python's signal handlers, and stop if
/// one of them raises.
void handleSignalsInCalls();

/// Calls a function of the C API without the GIL, and raises if it fails.
template <typename Function, typename... Arguments>
void callLibrary(Function function, Arguments... arguments) {
  std::string message;
  {
    WithoutGil released;
    if (function(arguments...) == InsumSuccess)
      return;
    message = insumGetLastError();
  }
  // What a signal's handler has raised.
  if (PyErr_Occurred())
    throw nb::python_error();
  refuse(message);
}

/// The UTF-8 of a `str`, valid while the object is. `what` names it in errors.
const char *getText(nb::handle text, const char *what);
/// Bytes that are not UTF-8, as in some file names, become escapes.
nb::object makeText(const std::string &text);
/// An InsumTextCallback whose context is a std::string.
void appendText(const char *text, size_t length, void *context);

/// Borrows from a dictionary of strings.
std::vector<InsumOption> getOptions(const nb::dict &options);

int64_t getItemSize(InsumDType dtype);
nb::tuple makeShape(const int64_t *shape, int32_t rank);
/// Whether NumPy has this type only through ml_dtypes.
inline bool isOpaque(InsumDType dtype) {
  return dtype == InsumBF16 || dtype == InsumF8E4M3 || dtype == InsumF8E5M2;
}
inline bool isInteger(InsumDType dtype) {
  return dtype == InsumI8 || dtype == InsumI32 || dtype == InsumI64 ||
         dtype == InsumBool;
}
/// A NumPy view of row-major host memory that `owner` keeps alive. An opaque
/// type comes as its bits, in unsigned integers.
nb::object makeNumPyView(const InsumArray &array, nb::handle owner);

void bindSparse(nb::module_ &module);
void bindStatement(nb::module_ &module);
void bindXla(nb::module_ &module);

} // namespace insum::python

#endif // INSUM_PYTHON_SUPPORT_H
