//===- Exported.h - What an object file says about its functions ----------===//
//
// The compiler stores a description of each exported function as text beside
// its code, and the runtime checks every call against it.
//
//===----------------------------------------------------------------------===//

#ifndef INSUM_RUNTIME_EXPORTED_H
#define INSUM_RUNTIME_EXPORTED_H

#include "insum/Support/Array.h"

namespace insum {

struct Parameter {
  enum Kind { Scalar, Dense, Sparse, SparseResult };
  /// A length or a stride that is a run-time value.
  static constexpr int64_t kAny = INT64_MIN;

  Kind kind = Scalar;
  std::string name;
  DType dtype = DType::F32;
  Shape shape;
  /// Empty for a row-major array.
  Shape strides;
  bool written = false;
  /// The alignment in bytes, as #insum.facts means it, that the general variant
  /// needs and that the aligned one does.
  int64_t generalAlignment = 1, alignedAlignment = 1;
  /// Of a sparse tensor: as `Format::str` writes it, and its number of modes.
  std::string format;
  int64_t modes = 0;
};

struct Exported {
  bool onGpu = false;
  std::vector<Parameter> parameters;

  std::string str() const;
  /// Throws if another version of the compiler wrote the text.
  static Exported parse(const std::string &text);
};

} // namespace insum

#endif // INSUM_RUNTIME_EXPORTED_H
