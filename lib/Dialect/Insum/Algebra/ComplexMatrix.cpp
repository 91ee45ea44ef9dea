//===- ComplexMatrix.cpp - A complex sparse matrix as 2x2 real blocks -----===//
//
// Four real products would each gather half of every row. With y and z over the
// two parts,
//
//     C[i,n] = A[i,k] * B[k,n]    is    C[i,n,z] = A[i,k,y,z] * B[k,n,y]
//
// which is one kernel that gathers each row once.
//
//===----------------------------------------------------------------------===//

#include "Steps.h"

namespace mlir::insum::algebra {

/// A view with a last axis of the two parts.
static Buffer getPairs(Decomposition &work, const Buffer &complex) {
  Variable pairs = *complex;
  pairs.dtype = Decomposition::getPart(complex, 0)->dtype;
  pairs.shape.push_back(work.b.getIndexAttr(2));
  pairs.alignment = std::max(pairs.alignment, getBytes(pairs.dtype));
  return std::make_shared<Variable>(pairs);
}

bool multiplyComplexMatrix(Decomposition &work) {
  const Statement &statement = work.statement;
  const Term &body = statement.term.getBody();
  DType type = work.getType(statement.output);
  if (!isComplex(type) || body.kind != Term::Product ||
      !body.isPlainProduct() || body.operands.size() != 2 ||
      !statement.lookups.empty() || !statement.affines.empty())
    return false;
  Access sparse = body.operands[0].access, dense = body.operands[1].access;
  if (work.isSparse(dense))
    std::swap(sparse, dense);
  if (!work.isSparse(sparse) || work.isSparse(dense) ||
      work.getType(sparse) != type || work.getType(dense) != type ||
      !work.getDenseAxes(sparse).empty() ||
      !hasPlainModes(sparse, sparse.subscripts.size()))
    return false;

  Buffer values = work.getBuffer(sparse);
  Subscript y = work.addIndex("y", work.b.getIndexAttr(2));
  Subscript z = work.addIndex("z", work.b.getIndexAttr(2));
  Subscript entry = work.addIndex("e", values->shape[0]);
  std::string name = work.getName(sparse);
  auto read = [&](int part) {
    return Term::of(work.addDense(name + (part ? "_imag" : "_real"),
                                  Decomposition::getPart(values, part),
                                  {entry}));
  };
  Access parts =
      work.addDense("part", work.tabulate(0, 1, work.b.getIndexAttr(2)), {y});
  Term rows = Term::of(parts), columns = Term::of({parts.tensor, {z}}),
       imaginary = read(1);
  auto choose = [&](Builtin test, Term ifTrue, Term otherwise) {
    return Term::call(Builtin::Where,
                      {Term::call(test, {rows, columns}), std::move(ifTrue),
                       std::move(otherwise)});
  };
  Buffer blocks = work.allocate(work.accumulator, work.getShape({entry, y, z}));
  work.emit(
      work.addDense(name + "_blocks", blocks, {entry, y, z}), Statement::Assign,
      {1,
       {work.addBracket(choose(Builtin::Same, read(0),
                               choose(Builtin::Less, imaginary,
                                      Term::multiply(-1, {imaginary}))))}},
      /*fresh=*/true);

  Buffer result = work.getBuffer(statement.output),
         sums = getPairs(work, result);
  Subscripts cells = statement.output.subscripts;
  cells.push_back(z);
  sparse.subscripts.insert(sparse.subscripts.end(), {y, z});
  dense.subscripts.push_back(y);
  work.emit(
      work.addDense(work.getName(statement.output) + "_parts", sums, cells),
      statement.combiner,
      {body.scale,
       {work.addSparse(name, {work.getPattern(sparse), blocks},
                       sparse.subscripts),
        work.addDense(work.getName(dense) + "_parts",
                      getPairs(work, work.getBuffer(dense)),
                      dense.subscripts)}},
      work.op.getOverwrite());
  result->value = sums->value;
  return true;
}

} // namespace mlir::insum::algebra
