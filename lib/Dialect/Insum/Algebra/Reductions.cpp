//===- Reductions.cpp - Extremes, means and softmax, as plain sums --------===//
//
// With S the scores, `softmax[j](S[i,j]) * V[j,d]` summed over j is
//
//     M[i] max= S[i,j]               W[i,j] = exp(S[i,j] - M[i])
//     Z[i] = W[i,j]                  F[i] = Z[i]
//     U[i,d] = W[i,j] / F[i] * V[j,d]
//     U[i,d] / (Z[i] / F[i])
//
// The result does not depend on M or F, so they have no gradient. They keep the
// weights and their sum in range. The last divisor is 1, but gives gradients
// that read only M, Z and the result, and take no further pass.
//
//===----------------------------------------------------------------------===//

#include "Brackets.h"
#include "insum/Dialect/Insum/Transforms/Passes.h"
#include <cfloat>

namespace mlir::insum::algebra {

struct BracketLowering::Normalizer {
  /// M and Z, with an index for each axis. M is -Inf just in a row without
  /// terms, as it counts a score of -Inf as the lowest finite number.
  Access top, total;
  /// The subscripts of each term's row in those.
  Subscripts rows;
  Access weights;
  /// If the rows are numbered, the pattern that has an entry for each.
  Value pattern;
  Subscripts modes;
};

static Term getInfinity(int sign) {
  return Term::multiply(sign, {Term::call(Builtin::Infinity)});
}

static Term choose(const Access &tested, Term value, Term ifSame,
                   Term otherwise) {
  return Term::call(
      Builtin::Where,
      {Term::call(Builtin::Same, {Term::of(tested), std::move(value)}),
       std::move(ifSame), std::move(otherwise)});
}

static Term divide(Term dividend, Term total) {
  return Term::call(Builtin::Share, {std::move(dividend), std::move(total)});
}

static Term divide(const Access &dividend, Term total) {
  return divide(Term::of(dividend), std::move(total));
}

/// With `numbersRows`, the sparse indices that stay share one axis of M and Z.
/// `groups` may give the length of the axis that a key subscripts.
BracketLowering::Normalizer BracketLowering::normalize(Elements &scores,
                                                       const Term &reduction,
                                                       bool numbersRows,
                                                       OpFoldResult groups) {
  Mask *mask = scores.mask ? &*scores.mask : nullptr;
  Indices kept = work.tables.getIndices(reduction);
  Subscripts keys;
  for (const Subscript &subscript : reduction.access.subscripts) {
    if (subscript.kind == Subscript::Index)
      kept.erase(subscript.value);
    else
      keys.push_back(subscript);
  }
  Normalizer result;
  Subscripts cells, &rows = result.rows;
  if (mask) {
    for (const Subscript &mode : work.getModes(mask->factor))
      if (kept.erase(mode.value))
        result.modes.push_back(mode);
    const Subscript entry = mask->entries->entry;
    Value pattern = work.getPattern(mask->factor);
    if (!numbersRows) {
      cells = rows = result.modes;
    } else if (result.modes == work.getModes(mask->factor)) {
      result.pattern = pattern;
      cells = rows = {entry};
    } else {
      Shape modes = algebra::findModes(mask->factor, result.modes);
      result.pattern = work.create<UnionOp>(work.getPatternType(modes.size()),
                                            pattern, modes);
      Value labelled = work.create<LabelOp>(
          work.getPatternType(1), ValueRange(pattern), modes, 0, Shape());
      Value list = work.create<CoordinatesOp>(work.getListType(), labelled, 0);
      rows = {work.addLookup("rows", work.wrap(list, work.getShape({entry})),
                             {entry}, {})};
      cells = {work.addIndex("p", work.countEntries(result.pattern))};
    }
  }
  for (const Subscript &key : keys) {
    rows.push_back(key);
    cells.push_back(work.addIndex("g", groups ? groups : work.getRange(key)));
  }
  for (const Subscript &axis : orderAxes(reduction, kept)) {
    rows.push_back(axis);
    cells.push_back(axis);
  }
  std::vector<Access> padding = scores.padding;
  if (mask) {
    Access row{0, rows};
    mask->entries->replace(row);
    rows = row.subscripts;
    for (Access &factor : padding)
      mask->entries->replace(factor);
    llvm::append_range(padding, scores.gaps);
  }

  auto addRows = [&](const char *name) {
    return work.addDense(
        name, work.allocate(work.accumulator, work.getShape(cells)), cells);
  };
  auto reduce = [&](const Access &into, Statement::Combiner combiner,
                    const Term &term) {
    Product product{1, padding};
    product.factors.push_back(work.addBracket(term));
    return work.emit({into.tensor, rows}, combiner, product,
                     /*fresh=*/combiner == Statement::Add);
  };
  Term score = Term::of(materialize(scores.term, mask));
  double lowest = work.accumulator == DType::F64 ? -DBL_MAX : -FLT_MAX;
  result.top = addRows("top");
  work.emit(result.top, Statement::Assign, {-HUGE_VAL}, /*fresh=*/true);
  Term finite = Term::call(Builtin::Maximum, {score, Term::multiply(lowest)});
  // A bracket that does not exist is 0, which a maximum would count.
  llvm::erase_if(padding, [&](const Access &factor) {
    if (!work.brackets.count(factor.tensor))
      return false;
    Term present{Term::Add, {work.getTerm({1, {factor}}), Term::multiply(0)}};
    finite =
        Term::call(Builtin::Where,
                   {Term::call(Builtin::Same, {present, Term::multiply(0)}),
                    getInfinity(-1), finite});
    return true;
  });
  reduce(result.top, Statement::Max, finite)
      ->setAttr(kDetachedAttrName, work.b.getUnitAttr());
  Term shift = Term::multiply(-1, {Term::of({result.top.tensor, rows})});
  result.weights = materialize(Elements{
      Term::call(Builtin::Weight, {Term::call(Builtin::Plus, {score, shift})}),
      scores.mask, scores.padding, scores.gaps});
  result.total = addRows("total");
  reduce(result.total, Statement::Add, Term::of(result.weights));
  return result;
}

/// W / F for each term, and Z / F for each row, which is 1 if that is empty.
std::pair<Term, Term> BracketLowering::divideByFixed(const Normalizer &sums) {
  const Subscripts &cells = sums.total.subscripts;
  Access fixed = work.addDense(
      "fixed_total", work.allocate(work.accumulator, work.getShape(cells)),
      cells);
  work.emit(fixed, Statement::Assign, {1, {sums.total}}, /*fresh=*/true)
      ->setAttr(kDetachedAttrName, work.b.getUnitAttr());
  auto orOne = [&](const Access &total) {
    return choose(sums.top, getInfinity(-1), Term::multiply(1),
                  Term::of(total));
  };
  return {divide(sums.weights, Term::of({fixed.tensor, sums.rows})),
          divide(orOne(sums.total), orOne(fixed))};
}

/// How many of a term's sparse indices a softmax does not run along.
static size_t countKept(std::optional<Indices> modes, const Term &softmax) {
  for (const Subscript &subscript : softmax.access.subscripts)
    if (modes && subscript.kind == Subscript::Index)
      modes->erase(subscript.value);
  return modes ? modes->size() : 0;
}

Product BracketLowering::lowerSoftmax(const Term &softmax) {
  Retarget retarget(work, getType(softmax), /*sparse=*/false);
  Elements elements = flatten(softmax.operands[0]);
  Normalizer sums =
      normalize(elements, softmax, countKept(findModes(softmax), softmax) > 1);
  elements.term =
      divide(sums.weights, Term::of({sums.total.tensor, sums.rows}));
  llvm::append_range(elements.padding,
                     addPadding({Term::Softmax, {}, 1, {}, softmax.access}));
  return store(elements);
}

/// The summand with its softmax summed first and divided afterwards, if it sums
/// along just that softmax.
std::optional<Term> BracketLowering::divideLast(const Term &summand) {
  const Term &body = summand.getBody();
  auto isSummed = [&](const Term &operand) {
    return operand.kind == Term::Softmax &&
           countKept(findModes(operand), operand) < 2 &&
           llvm::all_of(
               operand.access.subscripts,
               [&](Subscript each) {
                 return each.kind == Subscript::Index &&
                        summand.indices.count(each.value);
               });
  };
  auto softmax = llvm::find_if(body.operands, isSummed);
  if (body.kind != Term::Product || softmax == body.operands.end() ||
      work.outputModes > 0 || work.statement.combiner > Statement::Add)
    return std::nullopt;
  Indices along = work.getIndices(softmax->access), inner = summand.indices;
  for (int64_t index : work.tables.getIndices(*softmax))
    if (!along.count(index))
      inner.erase(index);
  std::vector<Term> inside, outside;
  for (const Term &operand : body.operands) {
    if (&operand == &*softmax)
      continue;
    Indices own = work.tables.getIndices(operand);
    bool isInside = own.empty() || llvm::any_of(along, [&](int64_t index) {
                      return own.count(index);
                    });
    // It must be absent only where the softmax is.
    if (isInside && mayLack(operand) &&
        (!isElementwise(work, operand) ||
         !isPaddedOnlyBy(operand, listRequired(softmax->operands[0]))))
      return std::nullopt;
    (isInside ? inside : outside).push_back(operand);
    for (int64_t index : isInside ? Indices() : own)
      inner.erase(index);
  }

  Retarget retarget(work, getType(body), /*sparse=*/false);
  Elements elements = flatten(softmax->operands[0]);
  Normalizer sums = normalize(elements, *softmax, /*numbersRows=*/false);
  auto [shares, one] = divideByFixed(sums);
  elements.term = shares;
  inside.insert(inside.begin(), work.getTerm(store(elements)));
  Access weighed =
      sumToDense(Term::sum(inner, Term::multiply(body.scale, inside)),
                 /*keepsAbsence=*/false);
  // An empty row must not meet an Inf among the other factors.
  Access divisor = materialize(one);
  Term quotient =
      divide(weighed, Term::of(!outside.empty() && mayLack(*softmax)
                                   ? guard(divisor, sums.top, -HUGE_VAL)
                                   : divisor));
  Indices rest = summand.indices;
  for (int64_t index : inner)
    rest.erase(index);
  if (rest.empty() && outside.empty())
    return quotient;
  Product whole{1, addPadding(quotient)};
  whole.factors.push_back(materialize(quotient));
  outside.insert(outside.begin(), work.getTerm(whole));
  return Term::sum(rest, Term::multiply(1, outside));
}

std::optional<Term> BracketLowering::divideGroupsLast(const Term &term,
                                                      Access &output) {
  const Term &body = term.getBody();
  Subscripts others = output.subscripts;
  auto key = llvm::find_if(
      others, [](Subscript each) { return each.kind == Subscript::Indirect; });
  auto softmax = llvm::find_if(body.operands, [&](const Term &operand) {
    return operand.kind == Term::Softmax && key != others.end() &&
           llvm::is_contained(operand.access.subscripts, *key);
  });
  if (body.kind != Term::Product || softmax == body.operands.end() ||
      countSparse(body) > 0 || mayLack(body))
    return std::nullopt;
  int64_t axis = key - others.begin();
  Indices along = work.getIndices({0, {*key}}),
          free = work.tables.getIndices(*softmax);
  others.erase(key);
  if (!hasPlainModes({0, others}, others.size()) ||
      softmax->access.subscripts.size() != along.size() + 1 ||
      along != work.getIndices(softmax->access) ||
      llvm::any_of(others,
                   [&](Subscript each) { return along.count(each.value); }) ||
      llvm::any_of(free, [&](int64_t index) {
        return !along.count(index) &&
               !llvm::is_contained(others, Subscript{Subscript::Index, index});
      }))
    return std::nullopt;

  Retarget retarget(work, getType(body), /*sparse=*/false);
  Lengths shape = work.getBuffer(output)->shape;
  Elements elements = flatten(softmax->operands[0]);
  Normalizer sums =
      normalize(elements, *softmax, /*numbersRows=*/false, shape[axis]);
  Term inner = body;
  auto [shares, one] = divideByFixed(sums);
  inner.operands[softmax - body.operands.begin()] =
      Term::of(materialize(shares));
  Access weighed =
      work.addDense(work.nameTemporary(),
                    work.allocate(work.accumulator, shape), output.subscripts);
  assign(work, weighed,
         lowerSum(Term::sum(&term == &body ? Indices() : term.indices, inner),
                  weighed));
  output.subscripts[axis] = weighed.subscripts[axis] = sums.top.subscripts[0];
  return divide(weighed, Term::of(materialize(one)));
}

static Statement::Combiner getCombiner(const Term &reduction) {
  return reduction.is(Builtin::Max)   ? Statement::Max
         : reduction.is(Builtin::Min) ? Statement::Min
                                      : Statement::Mean;
}

static Term getLogSum(const Access &top, const Access &total) {
  Term sum =
      Term::call(Builtin::Plus,
                 {Term::of(top), Term::call(Builtin::Log, {Term::of(total)})});
  return choose(top, getInfinity(-1), Term::multiply(0),
                choose(top, getInfinity(1), Term::of(top), sum));
}

/// The terms of each cell, if the types tell, or else 0.
static double countStatically(Decomposition &work, const Product &terms,
                              const Access &cell) {
  Indices reduced;
  for (const Access &factor : terms.factors) {
    if (work.isSparse(factor) || work.mayBePadding(factor))
      return 0;
    reduced.merge(work.getIndices(factor));
  }
  double count = hasPlainModes(cell, cell.subscripts.size());
  for (int64_t index : reduced)
    if (!work.getIndices(cell).count(index))
      count *= double(getConstantIntValue(work.extents[index]).value_or(0));
  return count;
}

void BracketLowering::reduceInto(const Access &temporary,
                                 const Term &reduction) {
  if (!reduction.is(Builtin::LogSumExp)) {
    Product terms = lowerEachTerm(reduction.operands[0]);
    double count = reduction.is(Builtin::Mean)
                       ? countStatically(work, terms, temporary)
                       : 0;
    if (count == 0) {
      work.emit(temporary, getCombiner(reduction), terms, /*fresh=*/true);
      return;
    }
    // A sum and a quotient can be fused with their neighbours.
    const Subscripts &cells = temporary.subscripts;
    Access total = work.addDense(
        "total", work.allocate(work.accumulator, work.getShape(cells)), cells);
    work.emit(total, Statement::Assign, terms, /*fresh=*/true);
    Term divisor = Term::call(Builtin::Reciprocal, {Term::multiply(count)});
    work.emit(
        temporary, Statement::Assign,
        {1, {work.addBracket(Term::multiply(1, {Term::of(total), divisor}))}},
        /*fresh=*/true);
    return;
  }
  Elements elements = flatten(reduction.operands[0]);
  Normalizer sums = normalize(elements, reduction, /*numbersRows=*/false);
  work.emit(temporary, Statement::Assign,
            {1, {work.addBracket(getLogSum(sums.top, sums.total))}},
            /*fresh=*/true);
}

Access BracketLowering::reduceToSparse(const Term &reduction,
                                       const Subscripts &modes,
                                       const Subscripts &dense) {
  if (!reduction.is(Builtin::LogSumExp))
    return sumToSparse(work, {lowerEachTerm(reduction.operands[0])}, modes,
                       dense, work.accumulator, getCombiner(reduction));
  Elements elements = flatten(reduction.operands[0]);
  Normalizer sums = normalize(elements, reduction, /*numbersRows=*/true);
  const Subscripts &cells = sums.top.subscripts;
  std::string name = work.nameTemporary();
  Buffer values = work.allocate(work.accumulator, work.getShape(cells));
  work.emit(work.addDense(name + "_values", values, cells), Statement::Assign,
            {1, {work.addBracket(getLogSum(sums.top, sums.total))}},
            /*fresh=*/true);
  Subscripts subscripts = sums.modes.empty() ? work.addUnitIndex() : sums.modes;
  llvm::append_range(subscripts, ArrayRef(cells).drop_front());
  return work.addSparse(name, {sums.pattern, values}, subscripts);
}

} // namespace mlir::insum::algebra
