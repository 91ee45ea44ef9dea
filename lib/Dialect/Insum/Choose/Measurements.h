//===- Measurements.h - The statistics of an einsum, from its operands ----===//

#ifndef INSUM_LIB_DIALECT_INSUM_CHOOSE_MEASUREMENTS_H
#define INSUM_LIB_DIALECT_INSUM_CHOOSE_MEASUREMENTS_H

#include "insum/Dialect/Insum/Analysis/Oracle.h"
#include "insum/Dialect/Insum/IR/Accesses.h"

namespace mlir::insum {

/// Reads the extent of each index from what the oracle gives for the operands.
class Extents {
public:
  explicit Extents(const Accesses &accesses);
  ::insum::Shape operator()(const ::insum::Data &operands) const;

private:
  std::vector<std::pair<unsigned, unsigned>> axes;
};

/// They are rounded, so that the graphs of one workload share their code. The
/// sparse factor, if there is one, is counted in these blocks, unless it
/// `isUncounted`. It asks the oracle one question.
StatisticsAttr measureStatistics(EinsumOp op, std::optional<unsigned> sparse,
                                 const ::insum::Shape &block, bool isUncounted,
                                 Oracle &oracle);

/// Lines for explain on the plan of a pattern.
std::string describePlan(StringRef name, ::insum::SharedPattern &pattern,
                         const ::insum::Format &format);

/// What a question about an op asks the oracle for: the tensors of `all`.
SmallVector<OpFoldResult> listValues(const Accesses &accesses);

} // namespace mlir::insum

#endif // INSUM_LIB_DIALECT_INSUM_CHOOSE_MEASUREMENTS_H
