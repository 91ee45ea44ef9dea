//===- Reference.h - The meaning of a statement, in plain loops -----------===//

#ifndef INSUM_REFERENCE_REFERENCE_H
#define INSUM_REFERENCE_REFERENCE_H

#include "insum/Frontend/Program.h"

namespace insum {

/// A host tensor: dense, or sparse with `values` of entries by dense axes.
struct ReferenceOperand {
  Array values;
  /// Modes by entries.
  std::optional<Array> coords;
  /// Of the whole tensor.
  Shape shape;
  /// Of an output that has no `values.data`: how many axes are sparse.
  int modes = 0;

  /// Set if an earlier statement gave the values, in its reference type.
  struct Computed {
    DType dtype;
    Array errors;
  };
  std::optional<Computed> computed;
};

/// The widest type of the kind of an output's: f64, i64 or c128.
inline DType getReferenceType(DType output) {
  return isComplex(output)   ? DType::C128
         : isInteger(output) ? DType::I64
                             : DType::F64;
}

/// Two row-major arrays of the output's shape.
struct Reference {
  /// Of the output's reference type.
  Array values;
  /// How far from each value a correct kernel may be, given the types of its
  /// sums and its output, in any order of summation. They are f64, and for
  /// complex values bound the modulus of the difference.
  Array tolerances;
  /// Of a sparse result, whose arrays then have a row for each entry.
  std::optional<Array> coords;
};

/// Evaluates `statement` on `operands`, one for each tensor, that `infer` has
/// accepted. The first holds the output's starting contents and is not written.
/// With `padded`, an index value of -1 means "no term". Throws for any other
/// value outside its axis. With `fresh`, max= and min= ignore the starting
/// contents of a cell that has a term. With `fast`, the tolerances allow TF32.
Reference evaluate(const Statement &statement,
                   const std::vector<ReferenceOperand> &operands, bool padded,
                   bool fresh = false, bool fast = false);

/// The same for one output of a program, given its operands. An output with no
/// `values.data` has no starting contents. A sparse one is given as a dense one
/// unless it `staysSparse`.
Reference evaluate(const Program &program,
                   std::vector<ReferenceOperand> operands, size_t output,
                   bool padded, bool fast, bool staysSparse = false);

} // namespace insum

#endif // INSUM_REFERENCE_REFERENCE_H
