//===- ComplexMatrix.cpp - A complex matrix as 2x2 real blocks ------------===//
//
// Four real products would each gather half of every row. With y and z over the
// two parts,
//
//     C[i,n] = A[i,k] * B[k,n]    is    C[i,n,z] = A[i,k,y,z] * B[k,n,y]
//
// which is one kernel that gathers each row once. Of two dense matrices, B
// takes the blocks, as B[k,y,n,z], so that each part lies beside its index. If
// B is larger than C, the four sums of each cell take less memory than that.
//
// Other large products are one kernel too, as each of four would read both
// parts for the sake of one. Where blocks would serve few terms, each term
// works out its part z from the factors themselves.
//
//===----------------------------------------------------------------------===//

#include "Dialect/Insum/Analysis/Requests.h"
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

static Term readPart(Decomposition &work, const Access &values, int part) {
  return Term::of(work.addDense(
      work.getName(values) + (part ? "_imag" : "_real"),
      Decomposition::getPart(work.getBuffer(values), part), values.subscripts));
}

/// The numbers 0 and 1.
static Access countParts(Decomposition &work, Subscript along) {
  return work.addDense("part", work.tabulate(0, 1, work.b.getIndexAttr(2)),
                       {along});
}

/// The part `z` of each product. With no sum over parts, a -0 keeps its sign.
static Access multiplyParts(Decomposition &work, const Access &left,
                            const Access &right, Subscript z) {
  Term a = readPart(work, left, 0), b = readPart(work, left, 1),
       c = readPart(work, right, 0), d = readPart(work, right, 1);
  return work.addBracket(Term::call(
      Builtin::Where,
      {Term::call(Builtin::Different,
                  {Term::of(countParts(work, z)), Term::multiply(0)}),
       Term::add({Term::multiply(1, {a, d}), Term::multiply(1, {b, c})}),
       Term::add({Term::multiply(1, {a, c}), Term::multiply(-1, {b, d})})}));
}

/// A temporary with the subscripts `cells`, which has a block along `y` and `z`
/// for each element of `values`.
static Buffer makeBlocks(Decomposition &work, const Access &values,
                         const Subscripts &cells, Subscript y, Subscript z) {
  std::string name = work.getName(values);
  Access parts = countParts(work, y);
  Term rows = Term::of(parts), columns = Term::of({parts.tensor, {z}}),
       imaginary = readPart(work, values, 1);
  auto choose = [&](Builtin test, Term ifTrue, Term otherwise) {
    return Term::call(Builtin::Where,
                      {Term::call(test, {rows, columns}), std::move(ifTrue),
                       std::move(otherwise)});
  };
  Buffer blocks = work.allocate(work.accumulator, work.getShape(cells));
  work.emit(
      work.addDense(name + "_blocks", blocks, cells), Statement::Assign,
      {1,
       {work.addBracket(choose(Builtin::Same, readPart(work, values, 0),
                               choose(Builtin::Less, imaginary,
                                      Term::multiply(-1, {imaginary}))))}},
      /*fresh=*/true);
  return blocks;
}

/// If the factors are large dense matrices, the index that they contract. The
/// output's last index is then that of `right` alone.
static std::optional<Subscript> findContracted(Decomposition &work,
                                               Access &left, Access &right) {
  constexpr double kShortestSide = 16, kFewestTerms = 1 << 18;
  const Access &output = work.statement.output;
  for (const Access &access : {left, right, output})
    if (access.subscripts.empty() ||
        !hasPlainModes(access, access.subscripts.size()))
      return std::nullopt;
  Subscript last = output.subscripts.back();
  if (llvm::is_contained(left.subscripts, last))
    std::swap(left, right);
  if (llvm::is_contained(left.subscripts, last) ||
      !llvm::is_contained(right.subscripts, last))
    return std::nullopt;
  Subscripts rows, summed;
  for (Subscript each : left.subscripts)
    if (bool isKept = llvm::is_contained(output.subscripts, each);
        isKept != llvm::is_contained(right.subscripts, each))
      (isKept ? rows : summed).push_back(each);
  if (summed.empty() ||
      !work.decide({work.getShape(rows), work.getShape(summed),
                    work.getShape({last}), work.getShape(output.subscripts)},
                   [](const std::vector<double> &sizes) {
                     return *llvm::min_element(sizes) >= kShortestSide &&
                            sizes[1] * sizes[3] >= kFewestTerms;
                   }))
    return std::nullopt;
  return summed.back();
}

namespace {
enum class Form { FourProducts, Terms, Blocks };
} // namespace

/// How to take two dense factors. For blocks, `right` becomes the smaller.
static Form chooseForm(Decomposition &work, Access &left, Access &right) {
  constexpr double kFewestTerms = 1 << 12, kFewestUses = 8;
  const Access &output = work.statement.output;
  Subscripts all;
  for (const Access &access : {output, left, right}) {
    if (!hasPlainModes(access, access.subscripts.size()))
      return Form::FourProducts;
    for (Subscript each : access.subscripts)
      if (!llvm::is_contained(all, each))
        all.push_back(each);
  }
  bool sums = all.size() > output.subscripts.size();
  auto [way, swaps] = work.decide(
      {work.getShape(left.subscripts), work.getShape(right.subscripts),
       work.getShape(all)},
      [sums](const std::vector<double> &sizes) {
        if (sizes[2] < kFewestTerms)
          return std::pair(Form::FourProducts, false);
        if (!sums || sizes[2] < kFewestUses * std::min(sizes[0], sizes[1]))
          return std::pair(Form::Terms, false);
        return std::pair(Form::Blocks, sizes[0] < sizes[1]);
      });
  if (swaps)
    std::swap(left, right);
  return way;
}

static Subscripts moveToEnd(Subscripts subscripts, const Subscripts &last) {
  llvm::erase_if(subscripts, [&](Subscript each) {
    return llvm::is_contained(last, each);
  });
  llvm::append_range(subscripts, last);
  return subscripts;
}

static void emitParts(Decomposition &work, const Product &product,
                      Subscript z) {
  const Statement &statement = work.statement;
  Buffer result = work.getBuffer(statement.output),
         sums = getPairs(work, result);
  work.emit(work.addDense(work.getName(statement.output) + "_parts", sums,
                          moveToEnd(statement.output.subscripts, {z})),
            statement.combiner, product, work.op.getOverwrite());
  result->value = sums->value;
}

/// Whether an operand's last axis has gaps between its numbers.
static bool isStrided(Decomposition &work, const Access &access) {
  const Buffer &buffer = work.getBuffer(access);
  StridedLayoutAttr layout = findLayout(buffer->value);
  return layout && buffer->shape.size() > 1 &&
         layout.getStrides()[buffer->shape.size() - 1] != 2;
}

/// An operand's pairs along `y`. They are copied, unless they lie in the order
/// of their `last` subscripts.
static Access readPairs(Decomposition &work, const Access &complex, Subscript y,
                        const Subscripts &last) {
  Access pairs = work.addDense(work.getName(complex) + "_parts",
                               getPairs(work, work.getBuffer(complex)),
                               moveToEnd(complex.subscripts, {y}));
  Subscripts cells = moveToEnd(pairs.subscripts, last);
  if (last.empty() || (cells == pairs.subscripts && !isStrided(work, complex)))
    return pairs;
  Access copy = work.addDense(
      work.nameTemporary(),
      work.allocate(work.accumulator, work.getShape(cells)), cells);
  work.emit(copy, Statement::Assign, {1, {pairs}}, /*fresh=*/true)
      ->setAttr(kRelaidAttrName, work.b.getUnitAttr());
  return copy;
}

/// Multiplies each part of one matrix by each of the other, in one real
/// product, and then combines the four sums of each cell.
static void multiplyThenCombine(Decomposition &work, const Number &scale,
                                const Access &left, const Access &right,
                                Subscript k) {
  Subscript w = work.addIndex("w", work.b.getIndexAttr(2)),
            y = work.addIndex("y", work.b.getIndexAttr(2)),
            z = work.addIndex("z", work.b.getIndexAttr(2));
  const Subscripts &output = work.statement.output.subscripts;
  Subscript n = output.back();
  Subscripts cells = moveToEnd(output, {w, n, y}), order = {k};
  for (Subscript each : output)
    if (!llvm::is_contained(right.subscripts, each))
      order.push_back(each);
  order.push_back(w);
  Access sums = work.addDense(
      work.nameTemporary(),
      work.allocate(work.accumulator, work.getShape(cells)), cells);
  work.emit(
      sums, Statement::Assign,
      {1, {readPairs(work, left, w, order), readPairs(work, right, y, {n, y})}},
      /*fresh=*/true);

  Access parts = countParts(work, w);
  Term zero = Term::multiply(0), sum = Term::of(sums), first = Term::of(parts);
  auto choose = [&](Term part, Term other, Term ifDifferent, Term otherwise) {
    return Term::call(
        Builtin::Where,
        {Term::call(Builtin::Different, {std::move(part), std::move(other)}),
         std::move(ifDifferent), std::move(otherwise)});
  };
  Term part = Term::of({parts.tensor, {z}});
  Term term = choose(
      first, Term::of({parts.tensor, {y}}), choose(part, zero, sum, zero),
      choose(part, zero, zero,
             choose(first, zero, Term::multiply(-1, {sum}), sum)));
  emitParts(work, {scale, {work.addBracket(term)}}, z);
}

bool multiplyComplexMatrix(Decomposition &work) {
  const Statement &statement = work.statement;
  const Term &body = statement.term.getBody();
  DType type = work.getType(statement.output);
  if (!isComplex(type) || body.kind != Term::Product ||
      !body.isPlainProduct() || body.operands.size() != 2 ||
      !statement.lookups.empty() || !statement.affines.empty())
    return false;
  // The one is read as pairs, and the other becomes blocks.
  Access paired = body.operands[0].access, blocked = body.operands[1].access;
  if (work.isSparse(paired))
    std::swap(paired, blocked);
  if (work.isSparse(paired) || work.getType(paired) != type ||
      work.getType(blocked) != type)
    return false;
  std::optional<Subscript> k = work.isSparse(blocked)
                                   ? std::nullopt
                                   : findContracted(work, paired, blocked);
  Form way = Form::Blocks;
  if (work.isSparse(blocked)) {
    if (!work.getDenseAxes(blocked).empty() ||
        !hasPlainModes(blocked, blocked.subscripts.size()))
      return false;
  } else if (!k) {
    way = chooseForm(work, paired, blocked);
  }
  if (way == Form::FourProducts)
    return false;
  if (way == Form::Terms) {
    Subscript z = work.addIndex("z", work.b.getIndexAttr(2));
    emitParts(work, {body.scale, {multiplyParts(work, paired, blocked, z)}}, z);
    return true;
  }

  if (k && work.decide({work.getShape(statement.output.subscripts),
                        work.getShape(blocked.subscripts)},
                       [](const std::vector<double> &sizes) {
                         return sizes[0] < sizes[1];
                       })) {
    multiplyThenCombine(work, body.scale, paired, blocked, *k);
    return true;
  }

  Subscript y = work.addIndex("y", work.b.getIndexAttr(2));
  Subscript z = work.addIndex("z", work.b.getIndexAttr(2));
  std::string name = work.getName(blocked);
  bool gathersRows = work.isSparse(blocked) && isStrided(work, paired) &&
                     hasPlainModes(paired, paired.subscripts.size());
  paired = readPairs(work, paired, y,
                     k             ? Subscripts{*k, y}
                     : gathersRows ? Subscripts{y}
                                   : Subscripts());
  if (k) {
    Subscripts cells = moveToEnd(
        blocked.subscripts, {*k, y, statement.output.subscripts.back(), z});
    blocked = work.addDense(name + "_blocks",
                            makeBlocks(work, blocked, cells, y, z), cells);
  } else if (!work.isSparse(blocked)) {
    Subscripts cells = moveToEnd(blocked.subscripts, {y, z});
    blocked = work.addDense(name + "_blocks",
                            makeBlocks(work, blocked, cells, y, z), cells);
  } else {
    Buffer values = work.getBuffer(blocked);
    Subscript entry = work.addIndex("e", values->shape[0]);
    Buffer blocks = makeBlocks(work, work.addDense(name, values, {entry}),
                               {entry, y, z}, y, z);
    blocked = work.addSparse(name, {work.getPattern(blocked), blocks},
                             moveToEnd(blocked.subscripts, {y, z}));
  }
  emitParts(work, {body.scale, {blocked, paired}}, z);
  return true;
}

} // namespace mlir::insum::algebra
