//===- Gradient.h - The gradients of one einsum, as einsums ---------------===//
#ifndef INSUM_LIB_DIALECT_INSUM_ALGEBRA_GRADIENT_H
#define INSUM_LIB_DIALECT_INSUM_ALGEBRA_GRADIENT_H

#include "Conversion/FrontendToInsum/Einsums.h"

namespace mlir::insum {

/// A tensor to which a gradient is added.
struct Destination {
  Value value;
  /// Whether its contents mean nothing, so that they must be overwritten.
  bool isFresh;
};

/// Builds the gradients of an einsum with a dense result. Each function gives
/// the new value of its destination, and throws what it refuses.
class EinsumGradient {
public:
  /// `einsum` is what `liftForGradient` gave. Only max and min read `result`.
  EinsumGradient(ImplicitLocOpBuilder &b, EinsumOp op, LiftedEinsum einsum,
                 Value result);

  /// The output's gradient, divided by the number of terms that share each
  /// cell. That is more than 1 only under mean, max and min.
  Value share(Value gradient);
  /// The gradient of a sparse factor is that of its values.
  Value ofFactor(unsigned factor, Value share, Destination destination);
  /// That of the output's old contents, which overwrites `destination`. Expects
  /// an op that `keepsStart` and does not add.
  Value ofStart(Value gradient, Value share, Value destination);

private:
  using Term = ::insum::Statement::Term;
  Term addWinnerTest(LiftedEinsum &derived) const;
  Value countWinners(Type type);
  Value countTerms(Type type, SmallVectorImpl<int64_t> &axes);
  Value importRegion(LiftedEinsum derived, bool isFresh,
                     function_ref<Value(OpBuilder &, ValueRange)> term);

  ImplicitLocOpBuilder &b;
  EinsumOp op;
  const LiftedEinsum einsum;
  Value result;
};

/// As `liftEinsum`, but scalar ops count as the product of the op's factors.
FailureOr<LiftedEinsum> liftForGradient(EinsumOp op);

/// Whether the op's term moves with a factor, as one that it only compares does
/// not.
bool variesWith(EinsumOp op, unsigned factor);
/// Whether the old contents of the output can reach the result.
bool keepsStart(EinsumOp op);

/// The gradient of the operand at `position` of a view, a change of shape or an
/// insum.multiply, added to `destination`.
Value addOperandGradient(ImplicitLocOpBuilder &b, Operation *op,
                         unsigned position, Value gradient,
                         Destination destination);

/// A tensor with what is known of its alignment.
Binding bind(Value value);
/// Builds an op as a step that explain lists.
EinsumOp importStep(ImplicitLocOpBuilder &b, const LiftedEinsum &einsum,
                    bool isFresh, EinsumOp source = {});
/// A new tensor with the shape of `model`, and of its type unless `element` is
/// given.
Value createLike(ImplicitLocOpBuilder &b, Value model, Type element = {});
/// Adds `source` to a tensor of its shape. A null source is 0.
Value addTensor(ImplicitLocOpBuilder &b, Value source, Destination destination);

} // namespace mlir::insum

#endif // INSUM_LIB_DIALECT_INSUM_ALGEBRA_GRADIENT_H
