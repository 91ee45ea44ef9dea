//===- Einsums.h - A syntax tree as an einsum, and back -------------------===//

#ifndef INSUM_LIB_CONVERSION_FRONTENDTOINSUM_EINSUMS_H
#define INSUM_LIB_CONVERSION_FRONTENDTOINSUM_EINSUMS_H

#include "insum/Dialect/Insum/IR/Accesses.h"
#include "insum/Frontend/Statement.h"

namespace mlir::insum {

/// What one of a statement's tensors is in the IR.
struct Binding {
  Value value;
  FactsAttr facts;
  /// If set, the value has a further last axis, and this is its subscript.
  std::optional<int> part;
};

/// Builds the op with the statement's accesses, and leaves its term to the
/// caller. The `optional` lookups read zero, and are further factors.
EinsumOp createEinsum(ImplicitLocOpBuilder &b,
                      const ::insum::Statement &statement,
                      ArrayRef<Binding> tensors, bool hasRegion,
                      ArrayRef<int64_t> optional = {});

/// The `scale` of an op without a region that has this term, if one can.
std::optional<double> findScale(const ::insum::Statement::Term &term,
                                bool isInteger);

/// For an output whose contents mean nothing: clears it if the statement would
/// not write every cell, and sets the combiner to suit. Not for max= or min=.
void prepareFreshOutput(ImplicitLocOpBuilder &b, ::insum::Statement &statement,
                        Binding &output);

/// Builds the op of any pruned statement, with an expression if it needs one.
EinsumOp importStatement(ImplicitLocOpBuilder &b, ::insum::Statement statement,
                         std::vector<Binding> tensors, bool isFresh);

struct LiftedEinsum {
  /// Its indices are the op's. A factor that its term does not use is a
  /// measure.
  ::insum::Statement statement;
  std::vector<Binding> tensors;

  /// Gives the number of a new tensor, whose name gains primes if it is taken.
  int add(const std::string &name, const Binding &binding) {
    tensors.push_back(binding);
    return ::insum::addName(statement.tensors, name);
  }
};
/// Whether the op has an expression or a plain product, and only the subscripts
/// and the facts that the language has.
bool canLift(EinsumOp op);
/// The inverse of `importStatement`. Fails with a diagnostic. With `asProduct`,
/// the term is the product of the factors, whatever the region has.
FailureOr<LiftedEinsum> liftEinsum(EinsumOp op, bool asProduct = false);

/// Builds a lifted einsum whose term or output has been changed. An index that
/// they no longer measure takes its extent from the old factors. The op has the
/// precision and the determinism of `source`, if that is given.
EinsumOp importRewritten(ImplicitLocOpBuilder &b, LiftedEinsum einsum,
                         bool isFresh, EinsumOp source = {});

/// In the order of Statement::Combiner.
constexpr Combiner kCombiners[] = {Combiner::Assign, Combiner::Add,
                                   Combiner::Max, Combiner::Min,
                                   Combiner::Mean};

} // namespace mlir::insum

#endif // INSUM_LIB_CONVERSION_FRONTENDTOINSUM_EINSUMS_H
