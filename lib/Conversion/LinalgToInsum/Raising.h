//===- Raising.h - One op as an einsum ------------------------------------===//

#ifndef INSUM_LIB_CONVERSION_LINALGTOINSUM_RAISING_H
#define INSUM_LIB_CONVERSION_LINALGTOINSUM_RAISING_H

#include "Writer.h"

namespace mlir::insum::raising {

/// Of a linalg op, a scatter, or a conversion from sparse to dense.
class Raising {
public:
  static bool applies(Operation *op);
  /// Changes no IR.
  explicit Raising(Operation *op);

  bool matches() const { return isMatched; }
  bool gathers() const { return writer->gathers(); }
  /// Replaces the op. Sparse tensors must have their new types by now. Gives
  /// the ops that may be left without users.
  SmallVector<Operation *> replace();

  std::string obstacle;

private:
  using Statement = ::insum::Statement;
  using Term = Statement::Term;

  bool refuse(const Twine &why);
  bool match();
  Ref addLoop(Extent extent, bool maySplit);
  bool matchLinalg(linalg::LinalgOp structured);
  bool matchScatter();
  bool matchWhole(Value source, std::optional<int64_t> softmaxAxis);
  bool finish(std::optional<Term> term, Statement::Combiner combiner);

  Operation *op;
  std::optional<Elements> elements;
  std::optional<Writer> writer;
  /// For each loop, the extents of the indices that it is cut into, if it is.
  SmallVector<SmallVector<int64_t>> parts;
  /// For each index, its loop and its place there, or -1 if it must stay whole.
  SmallVector<std::pair<size_t, int>> origins;
  size_t numLoops = 0;
  /// What the result updates, if anything, and whether its contents are unread.
  Value start;
  bool isFresh = false, isMatched = false;
};

/// The sparse tensor of this type with the elements of a dense one that are not
/// 0.
Value createNonzeros(ImplicitLocOpBuilder &b, Value dense, Type sparse);

} // namespace mlir::insum::raising

#endif // INSUM_LIB_CONVERSION_LINALGTOINSUM_RAISING_H
