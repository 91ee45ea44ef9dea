//===- Sparse.h - The base of insum.SparseTensor --------------------------===//

#ifndef INSUM_PYTHON_SPARSE_H
#define INSUM_PYTHON_SPARSE_H

#include "Support.h"

namespace insum::python {

struct Sparse {
  /// Takes over `handle`.
  Sparse(InsumSparse *handle, nb::object library, int32_t device,
         InsumDType dtype)
      : handle(handle), library(std::move(library)), device(device),
        dtype(dtype) {}
  Sparse(const Sparse &) = delete;
  ~Sparse() {
    WithoutGil released;
    insumSparseDestroy(handle);
  }

  InsumSparse *handle;
  /// The insum._libraries.Library that the values came from.
  nb::object library;
  int32_t device;
  InsumDType dtype;
  /// The size of the blocks that the entries came in, if any, for pickling.
  std::vector<int64_t> block;
  /// What keeps its values alive, if they are still the caller's.
  nb::object borrowed;
};

class Operands;
/// Takes over a result of this type, which a call on `operands` has made.
nb::object adoptSparse(InsumSparse *handle, const Operands &operands,
                       const InsumOutputType &type);

} // namespace insum::python

#endif // INSUM_PYTHON_SPARSE_H
