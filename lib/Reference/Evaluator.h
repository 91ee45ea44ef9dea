//===- Evaluator.h - The meaning of a statement, in plain loops -----------===//

#ifndef INSUM_LIB_REFERENCE_EVALUATOR_H
#define INSUM_LIB_REFERENCE_EVALUATOR_H

#include "insum/Reference/Reference.h"

namespace insum {

inline OperandType getType(const ReferenceOperand &operand) {
  return {operand.computed ? operand.computed->dtype : operand.values.dtype,
          operand.shape, operand.coords ? int(operand.coords->shape[0]) : 0};
}

/// Sums the terms of each cell, with their magnitudes and their number.
class Evaluator {
public:
  /// A sparse output must have an entry wherever a term lands.
  Evaluator(Statement written, std::vector<ReferenceOperand> given, bool padded,
            bool fresh, bool fast);

  /// The coordinates that terms land on, in the first `modes` axes.
  Array findEntries(int modes) const;
  /// The arrays have the shape of the output's `values`.
  Reference run();

private:
  using Term = Statement::Term;

  void checkCoordinates(int tensor) const;
  void checkLookup(size_t number) const;
  void clearAddressedCells();
  void addReal(int64_t cell, double term);
  void addInteger(int64_t cell, int64_t term);
  void addRows(const Term &product);
  void addEach(const Term &summand);
  void finishCells();

  Statement statement;
  /// The output's place is taken by `sums`, so that loops address those.
  std::vector<ReferenceOperand> operands;
  bool padded, fresh, fast;
  DType outputType, accumulatorType = DType::F64;
  size_t mostFactors = 0;
  Shape extents;
  Array sums, magnitudes, counts;
  /// What each cell may be off by, if a term has a bracket or a temporary.
  std::vector<double> errors;
};

} // namespace insum

#endif // INSUM_LIB_REFERENCE_EVALUATOR_H
