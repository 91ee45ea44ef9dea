//===- Writer.h - Scalar nodes as a statement -----------------------------===//
//
// No IR changes until `create`, so a statement can be tried and dropped.
//
//===----------------------------------------------------------------------===//

#ifndef INSUM_LIB_CONVERSION_LINALGTOINSUM_WRITER_H
#define INSUM_LIB_CONVERSION_LINALGTOINSUM_WRITER_H

#include "Conversion/FrontendToInsum/Einsums.h"
#include "Elements.h"

namespace mlir::insum::raising {

class Writer {
public:
  using Statement = ::insum::Statement;
  using Term = Statement::Term;

  /// `op` is the one to be raised, whose result holds `cell`.
  Writer(Elements &elements, Operation *op, Type cell);

  /// Makes the points at which `node` is not from 0 to `length` give no term.
  void pad(Ref node, int64_t length);
  /// These give false or nothing, and set `obstacle`, if no einsum can say it.
  bool setOutput(ArrayRef<Ref> subscripts, bool isUnique);
  std::optional<Term> write(Ref node);
  /// The same for a value that goes to the output, and so is rounded anyway.
  std::optional<Term> writeResult(Ref node);
  bool hasSparse(const Term &term) const;
  /// Combines the term over those of the first `count` indices that the output
  /// lacks.
  bool setTerm(Term term, Statement::Combiner combiner, size_t count);
  /// Adds an element to each cell, outside the sum.
  bool addToTerm(Ref element);
  /// Expects an index to subscript that axis.
  Extent getOutputExtent(unsigned axis) const {
    return elements.extents[statement.output.subscripts[axis].value];
  }
  bool gathers() const;
  /// Whether the output's last index subscripts a sparse axis in every product.
  bool givesSparse() const;
  EinsumOp create(ImplicitLocOpBuilder &b, Value output, bool isFresh);

  std::string obstacle;

private:
  using Create = std::function<Value(ImplicitLocOpBuilder &)>;
  struct Tensor {
    /// Null if it is still to be made.
    Value value;
    Create create;
    bool isPadded = false, isUnique = false;
  };
  using MaybeTerm = std::optional<Term>;

  std::nullopt_t refuse(const Twine &why);
  int addTensor(Tensor tensor);
  std::optional<Statement::Subscript> writeSubscript(Ref node, int64_t length);
  /// With `create`, of another tensor of the same shape.
  std::optional<Statement::Access> writeAccess(Ref element,
                                               const Create &create = {});
  std::optional<Statement::Access> store(Ref node, Type type, int64_t length);
  MaybeTerm writeNumber(Ref node);
  MaybeTerm writeElement(Ref node);
  MaybeTerm writeExact(Ref node);
  MaybeTerm writeChoice(Ref node);
  MaybeTerm writeOp(Ref node);
  MaybeTerm writeSum(Ref element);
  MaybeTerm writeSoftmax(Ref weight, Ref total);

  Elements &elements;
  Operation *root;
  Type cell;
  Statement statement;
  std::vector<Tensor> tensors;
  DenseMap<Ref, Statement::Access> stored;
  size_t nodes = 0;
  /// Whether the present node is compared, or is within the score of a softmax.
  bool isCompared = false, isScore = false;
};

/// The term of a linalg op that combines one with its output, and how.
struct Update {
  static std::optional<Update> of(linalg::LinalgOp op, unsigned result,
                                  Ref body);

  ::insum::Statement::Combiner combiner;
  Ref term;
  bool isSubtracted = false;
};

/// Whether every element of a tensor is this number.
bool isFilledWith(Elements &elements, Value tensor, double number);

} // namespace mlir::insum::raising

#endif // INSUM_LIB_CONVERSION_LINALGTOINSUM_WRITER_H
