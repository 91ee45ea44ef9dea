//===- Signature.h - The types that a program is imported with ------------===//

#ifndef INSUM_FRONTEND_SIGNATURE_H
#define INSUM_FRONTEND_SIGNATURE_H

#include "insum/Format/Format.h"
#include "insum/Frontend/Program.h"

namespace insum {

/// Lengths and strides that are `kUnknown` are run-time values.
struct OperandSignature : OperandType {
  /// Empty if the operand is row-major.
  Shape strides;
  /// As in #insum.facts.
  int64_t alignment = 1;
  /// Of a sparse operand.
  Format format;
  /// Of an index tensor: it holds no value twice, apart from padding.
  bool unique = false;
  /// Of a constant: its elements, row-major and on the host.
  std::optional<Array> values;
  /// Of an index tensor: a value of -1 means "no term".
  bool padded = false;
  /// Of an output: its contents mean nothing, and every cell must be written.
  bool fresh = false;
};

struct Signature {
  /// One for each operand, and then one for each that a gradient adds.
  std::vector<OperandSignature> operands;
  /// The array that takes the values of a sparse output, if one does.
  std::optional<OperandSignature> values;
  bool deterministic = false;
  /// precision="fast".
  bool fast = false;
  /// An #insum.schedule, or empty to have one chosen.
  std::string schedule;
};

} // namespace insum

#endif // INSUM_FRONTEND_SIGNATURE_H
