//===- Operands.h - Python's arrays as the operands of one call -----------===//
//
// Ordinary NumPy arrays and PyTorch tensors are read here without running any
// Python code, because a warm call has a few microseconds in all. Everything
// else goes to insum._libraries, which refuses it or gives a *view*: a NumPy
// array, a DLPack capsule, a number, a sparse tensor, or a tuple of address,
// shape, strides in bytes, type, device and anything that it keeps alive.
//
//===----------------------------------------------------------------------===//

#ifndef INSUM_PYTHON_OPERANDS_H
#define INSUM_PYTHON_OPERANDS_H

#include "Protocols.h"
#include "Support.h"

namespace insum::python {

/// What the warm path needs of a library, looked up once. The handles are never
/// released, so they stay valid in calls made while the interpreter exits.
struct WarmLibrary {
  /// The insum._libraries.Library, or null until the library is first met.
  nb::handle library;
  nb::handle arrayType, empty, dtypes;
};

struct WarmTorch : WarmLibrary {
  const dlpack::Exchange *exchange = nullptr;
  nb::handle parameterType, forwardMode, isGradEnabled, isInferenceMode,
      incrementVersion;
};

const WarmTorch &getWarmTorch();
void warmNumPy(nb::handle library, nb::handle numpy);
/// Does nothing if this PyTorch has no exchange table that we can use.
void warmTorch(nb::handle library, nb::handle torch);

/// The library of the buffers that XLA lends to its handler, or null.
nb::handle getXlaLibrary();

/// Whether a DLPack capsule promises that its memory may be written.
bool isWritable(nb::handle capsule);

class Operands {
public:
  enum class Use {
    /// The call makes a result, which must not lose a gradient.
    Compute,
    /// The call writes no operand and gives no tensor.
    Inspect
  };

  struct Source {
    /// What the caller passed, and its insum._libraries.Library if it has one.
    nb::object value, library;
    /// Keeps the memory alive, if `value` does not.
    nb::object view;
    /// Turns an output that was staged in Python into the result.
    nb::object deliver;
    int32_t device = INSUM_HOST;
    /// How strongly it claims the result for its library.
    int claim = 0;
    union {
      double number;
      int64_t integer;
    };
    int64_t shape[INSUM_MAX_RANK], strides[INSUM_MAX_RANK];
  };

  /// No more than `capacity` may be added, since operands point into sources.
  Operands(size_t capacity, Use use);

  const InsumOperand &addInput(const char *name, nb::handle value);
  /// An input that must be a dense array.
  const InsumArray &addArray(const char *name, nb::handle value);
  /// An array that the package has just allocated, for a call to overwrite.
  void addFresh(const char *name, nb::handle value);
  /// Holds the place of a constant, or of an input that is not read.
  void addAbsent();
  /// A Python integer past 64 bits is read as f64. This refuses one if it is
  /// all that keeps `factors` from being integers.
  void keepIntegers(const std::vector<int32_t> &factors) const;
  /// Outputs come first. `value` is an array, a shape, None or null.
  void addOutput(const char *name, nb::handle value);
  /// Replaces an absent output by a new array of the leading library, or of
  /// `library` if that is not null.
  void allocateOutput(const char *name, size_t position,
                      const InsumOutputType &type, nb::handle library = {});
  /// The result, once the output has been computed.
  nb::object takeOutput(size_t position);

  /// Whether a tensor may require a gradient, or is PyTorch's while one of its
  /// modes changes what a call must do.
  bool needsTorch() const;
  bool isTracked() const { return tracked; }
  const InsumOperand *data() const { return operands.data(); }
  const std::vector<Source> &getSources() const { return sources; }
  /// The operand whose library provides the stream, the memory and the result.
  const Source &getLeader() const;
  nb::handle getResultLibrary() const;

private:
  enum class Access { Read, Write };

  void append(nb::handle value);
  bool readWarm(const char *name, size_t position, Access access);
  bool readNumPy(const char *name, size_t position, nb::handle array,
                 Access access);
  bool readTorch(const char *name, size_t position, nb::handle tensor,
                 Access access);
  bool readSparseOrNumber(size_t position, nb::handle value);
  void readView(const char *name, size_t position);
  void readTensor(const char *name, size_t position,
                  const dlpack::Tensor &tensor);
  void readShape(const char *name, size_t position, nb::handle shape);
  void setRank(const char *name, size_t position, int64_t rank);
  void setClaim(size_t position, bool isOutput);

  std::vector<Source> sources;
  std::vector<InsumOperand> operands;
  Use use;
  bool sawTorch = false, tracked = false;
};

} // namespace insum::python

#endif // INSUM_PYTHON_OPERANDS_H
