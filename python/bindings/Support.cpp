//===- Support.cpp - Calling the library from Python ----------------------===//

#include "Support.h"

#include "Protocols.h"
#include "Queue.h"

#include <cstring>
#include <pthread.h>
#include <unistd.h>

namespace insum::python {

void refuse(const std::string &message) {
  nb::object cause;
  if (PyErr_Occurred())
    cause = nb::borrow(nb::python_error().value());
  nb::object type = nb::module_::import_("insum._errors").attr("Error");
  nb::object error = type(makeText(message));
  if (cause.is_valid())
    PyException_SetCause(error.ptr(), cause.release().ptr());
  PyErr_SetObject(type.ptr(), error.ptr());
  throw nb::python_error();
}

WithoutGil::~WithoutGil() {
  try {
    PyEval_RestoreThread(state);
  } catch (...) {
    // Before 3.14, Python ends a daemon thread that asks for the GIL at exit by
    // unwinding its stack, which would abort the process from a destructor.
    while (true)
      pause();
  }
  freeReleasedMemory();
}

/// The one thread on which Python runs signal handlers.
static pthread_t mainThread;

static int runSignalHandlers() {
  if (!pthread_equal(pthread_self(), mainThread))
    return 0;
  nb::gil_scoped_acquire gil;
  return gil && (PyErr_Occurred() || PyErr_CheckSignals() != 0);
}

void handleSignalsInCalls() {
  mainThread = nb::cast<pthread_t>(
      nb::module_::import_("threading").attr("main_thread")().attr("ident"));
  pthread_atfork(nullptr, nullptr, [] { mainThread = pthread_self(); });
  insumSetInterruptCheck(runSignalHandlers);
}

const char *getText(nb::handle text, const char *what) {
  if (!PyUnicode_Check(text.ptr()))
    refuse(std::string(what) + " must be a str, not " +
           nb::inst_name(text).c_str());
  Py_ssize_t length;
  const char *bytes = PyUnicode_AsUTF8AndSize(text.ptr(), &length);
  if (!bytes)
    refuse(std::string(what) + " is not valid Unicode");
  // The library would take it for the end, and skip the rest unseen.
  if (std::memchr(bytes, 0, length))
    refuse(std::string(what) + " contains a null character");
  return bytes;
}

nb::object makeText(const std::string &text) {
  return take(
      PyUnicode_DecodeUTF8(text.data(), text.size(), "backslashreplace"));
}

void appendText(const char *text, size_t length, void *context) {
  static_cast<std::string *>(context)->append(text, length);
}

std::vector<InsumOption> getOptions(const nb::dict &options) {
  std::vector<InsumOption> result;
  for (auto [key, value] : options) {
    const char *name = getText(key, "the name of an option");
    result.push_back({name, getText(value, name)});
  }
  return result;
}

int64_t getItemSize(InsumDType dtype) { return dlpack::kTypes[dtype].bits / 8; }

nb::tuple makeShape(const int64_t *shape, int32_t rank) {
  nb::object result = take(PyTuple_New(rank));
  for (int32_t axis = 0; axis < rank; ++axis)
    PyTuple_SetItem(result.ptr(), axis, nb::int_(shape[axis]).release().ptr());
  return nb::steal<nb::tuple>(result.release());
}

nb::object makeNumPyView(const InsumArray &array, nb::handle owner) {
  dlpack::Type type = dlpack::kTypes[array.dtype];
  if (isOpaque(array.dtype))
    type.code = dlpack::kUInt;
  std::vector<size_t> shape(array.shape, array.shape + array.rank);
  return nb::ndarray<nb::numpy>(array.data, shape.size(), shape.data(), owner,
                                nullptr, type)
      .cast(nb::rv_policy::reference);
}

} // namespace insum::python
