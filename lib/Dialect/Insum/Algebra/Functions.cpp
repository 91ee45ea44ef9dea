//===- Functions.cpp - A function of sparse values, at their entries ------===//
//
// It exists where all its arguments do, so it is computed over one list of
// entries, on which each sparse argument is a dense array:
//
//     exp(A[i,j] * x[j])    is    T[e] = exp(V[e] * x[J[e]])
//
// A temporary cannot say where padding has dropped a term. Factors of 1 with
// the same lookups go with it for that.
//
//===----------------------------------------------------------------------===//

#include "Brackets.h"
#include "llvm/ADT/SetOperations.h"

namespace mlir::insum::algebra {

//===----------------------------------------------------------------------===//
// Padding
//===----------------------------------------------------------------------===//

static bool needs(const Term &term, Subscript lookup) {
  auto has = [&](const Term &operand) { return needs(operand, lookup); };
  return term.kind == Term::Add
             ? llvm::all_of(term.operands, has)
             : llvm::is_contained(term.access.subscripts, lookup) ||
                   llvm::any_of(term.operands, has);
}

/// The subscripts whose padding may drop all of `term` at once, as they have
/// none of the indices that are `bound` around it or within it.
Subscripts BracketLowering::listPadded(const Term &term, Indices bound) const {
  bound.insert(term.indices.begin(), term.indices.end());
  Subscripts padded;
  for (const Subscript &subscript : term.access.subscripts)
    if (Access alone{0, {subscript}};
        work.mayBePadding(alone) &&
        llvm::none_of(work.getIndices(alone),
                      [&](int64_t index) { return bound.count(index); }))
      padded.push_back(subscript);
  for (const Term &operand : term.operands) {
    Subscripts own = listPadded(operand, bound);
    if (own.empty() && term.kind == Term::Add)
      return {};
    llvm::append_range(padded, own);
  }
  return padded;
}

/// Those of them that each drop it alone, as those of one summand do not.
Subscripts BracketLowering::listRequired(const Term &term) const {
  Subscripts padded = listPadded(term);
  llvm::erase_if(padded, [&](Subscript each) { return !needs(term, each); });
  return padded;
}

bool BracketLowering::isPaddedOnlyBy(const Term &term,
                                     const Subscripts &padded) const {
  return !term.any([&](const Term &node) {
    return llvm::any_of(node.access.subscripts, [&](Subscript each) {
      return work.mayBePadding({0, {each}}) &&
             !llvm::is_contained(padded, each);
    });
  });
}

std::vector<Access> BracketLowering::addPadding(const Term &term,
                                                Indices bound) {
  std::vector<Access> factors;
  if (listPadded(term, bound).empty())
    return factors;
  bound.insert(term.indices.begin(), term.indices.end());
  auto addOnce = [&](const Access &factor) {
    if (llvm::none_of(factors, [&](const Access &known) {
          return known.subscripts == factor.subscripts &&
                 !work.brackets.count(known.tensor);
        }))
      factors.push_back(factor);
  };
  Lengths axes =
      term.kind == Term::Factor ? work.getDenseShape(term.access) : Lengths();
  for (const Subscript &subscript :
       listPadded({Term::Position, {}, 1, {}, term.access}, bound)) {
    const Subscripts &all = term.access.subscripts;
    OpFoldResult length =
        axes.empty() ? work.getRange(subscript)
                     : axes.end()[llvm::find(all, subscript) - all.end()];
    addOnce(work.addDense("ones", work.getOnes({length}), {subscript}));
  }
  std::vector<Term> summands;
  for (const Term &operand : term.operands) {
    std::vector<Access> own = addPadding(operand, bound);
    if (term.kind == Term::Add)
      summands.push_back(work.getTerm({1, own}));
    else
      llvm::for_each(own, addOnce);
  }
  if (!summands.empty())
    factors.push_back(work.addBracket(
        Term::call(Builtin::Power, {Term::add(summands), Term::multiply(0)})));
  return factors;
}

Term BracketLowering::hidePaddedRows(Term term, const Access &output) {
  Subscripts lookups = listRequired(term.getBody());
  llvm::copy_if(output.subscripts, std::back_inserter(lookups),
                [&](Subscript each) { return work.mayBePadding({0, {each}}); });
  auto hide = [&](Access &factor, Subscript lookup) {
    DType dtype = work.getType(factor);
    if (work.isSparse(factor) || !isFloat(dtype) ||
        ::insum::getBytes(dtype) < 2 ||
        !hasPlainModes(factor, factor.subscripts.size()) ||
        !llvm::set_is_subset(work.getIndices({0, {lookup}}),
                             work.getIndices(factor)))
      return;
    Product rows{
        1,
        {factor, work.addDense("ones", work.getOnes({work.getRange(lookup)}),
                               {lookup})}};
    factor =
        work.addDense(work.getName(factor) + "_used",
                      work.allocate(dtype, work.getShape(factor.subscripts)),
                      factor.subscripts);
    work.emit(factor, Statement::Assign, rows, /*fresh=*/true);
  };
  // Unless it drops those terms itself, a reduction uses all that it runs
  // along.
  std::function<void(Term &, Subscript, bool)> visit =
      [&](Term &node, Subscript lookup, bool isInner) {
        Indices along = node.kind == Term::Softmax
                            ? work.getIndices(node.access)
                            : node.indices;
        bool drops = needs(node, lookup);
        if (!drops &&
            llvm::any_of(work.getIndices({0, {lookup}}),
                         [&](int64_t index) { return along.count(index); }))
          return;
        if (node.kind == Term::Factor && isInner)
          hide(node.access, lookup);
        for (Term &operand : node.operands)
          visit(operand, lookup, along.empty() ? isInner : !drops);
      };
  for (Subscript lookup : lookups)
    visit(term.kind == Term::Sum ? term.operands[0] : term, lookup, false);
  return term;
}

//===----------------------------------------------------------------------===//
// Entries
//===----------------------------------------------------------------------===//

size_t BracketLowering::countSparse(const Term &term) const {
  size_t count = 0;
  term.visit([&](const Access &access) { count += work.isSparse(access); });
  return count;
}

bool BracketLowering::hasEntriesOf(const Access &factor, const Access &other) {
  return work.getModes(factor) == work.getModes(other) &&
         work.getPattern(factor) == work.getPattern(other);
}

/// The same tensor with each entry once.
Access BracketLowering::addDuplicates(const Access &factor) {
  if (!work.isSparse(factor) || work.isDistinct(factor))
    return factor;
  std::string key = concat("distinct ", factor.tensor);
  if (!work.computed.count(key)) {
    Subscripts modes = work.getModes(factor);
    Subscripts axes = work.addIndices(work.getDenseShape(factor)), all = modes;
    llvm::append_range(all, axes);
    Retarget retarget(work, getType(Term::of(factor)), /*sparse=*/true);
    Access sums = sumToSparse(work, {{1, {{factor.tensor, all}}}}, modes, axes,
                              work.accumulator);
    work.computed[key] = sums;
  }
  return {work.computed[key].tensor, factor.subscripts};
}

/// That changes no sum, and keeps all the steps of a score on one pattern.
void BracketLowering::addDuplicatesWithin(Term &term) {
  if (term.kind == Term::Factor)
    term.access = addDuplicates(term.access);
  if (term.kind != Term::Reduce && findModes(term))
    for (Term &operand : term.operands)
      addDuplicatesWithin(operand);
}

static bool needsAllOperands(const Term &term) {
  return term.kind == Term::Product || term.kind == Term::Call;
}

/// The sparse values that must all exist for the term to.
size_t BracketLowering::countLeaves(const Term &term) const {
  if (!needsAllOperands(term))
    return findModes(term).has_value();
  size_t count = 0;
  for (const Term &operand : term.operands)
    count += countLeaves(operand);
  return count;
}

/// Makes each of those a factor, and lists them.
Term BracketLowering::isolateSparse(Term term, bool addsDuplicates,
                                    std::vector<Access> &leaves) {
  if (!findModes(term))
    return term;
  if (needsAllOperands(term)) {
    addsDuplicates |= term.kind == Term::Call && !term.is(Builtin::Plus);
    for (Term &operand : term.operands)
      operand = isolateSparse(operand, addsDuplicates, leaves);
    return term;
  }
  if (addsDuplicates)
    addDuplicatesWithin(term);
  if (term.kind != Term::Factor)
    term = lowerSparsely(term);
  term.visit([&](const Access &access) {
    if (work.isSparse(access))
      leaves.push_back(access);
  });
  return term;
}

/// A factor with the entries at which all the leaves have one.
Access BracketLowering::intersect(const std::vector<Access> &leaves) {
  std::vector<Access> different;
  for (const Access &leaf : leaves)
    if (llvm::none_of(different, [&](const Access &known) {
          return hasEntriesOf(leaf, known);
        }))
      different.push_back(leaf);
  if (different.size() == 1)
    return different[0];
  Term product;
  for (const Access &leaf : different)
    product.operands.push_back(Term::of(
        addOnes(work, work.getPattern(leaf), {}, work.getModes(leaf))));
  Retarget retarget(work, DType::I32, /*sparse=*/true);
  Subscripts modes = getAxes(product);
  return sumToDistinct(work, lowerSum(product, {0, modes}), modes, {},
                       DType::I32);
}

Elements BracketLowering::flatten(const Term &term, bool addsDuplicates) {
  Elements elements;
  if (!findModes(term)) {
    elements.term = makeDense(term, /*keepsAbsence=*/true, nullptr);
    elements.padding = addPadding(elements.term);
    return elements;
  }
  std::vector<Access> leaves;
  Term isolated =
      isolateSparse(term, addsDuplicates || countLeaves(term) > 1, leaves);
  elements.padding = addPadding(isolated);
  Mask &mask = elements.mask.emplace(Mask{intersect(leaves)});
  mask.entries.emplace(work, mask.factor);

  // Only the leaves are taken entry by entry, and not the same tensor in a sum.
  std::function<Term(Term)> convert = [&](Term node) {
    if (needsAllOperands(node) && findModes(node)) {
      for (Term &operand : node.operands)
        operand = convert(operand);
      return node;
    }
    mask.isPerEntry = node.kind == Term::Factor;
    Indices indices = work.tables.getIndices(node);
    bool isWide =
        llvm::count_if(work.getModes(mask.factor), [&](Subscript mode) {
          return indices.count(mode.value);
        }) > 1;
    if (!isWide && !findModes(node))
      node = makeDense(node, /*keepsAbsence=*/true, nullptr);
    return makeDense(atEntries(node, mask), !findModes(node), nullptr);
  };
  elements.term = convert(isolated);
  if (isolated.any([&](const Term &node) {
        return node.kind == Term::Add && countSparse(node) > 0;
      }))
    elements.gaps = addPadding(elements.term);
  return elements;
}

Access BracketLowering::materialize(const Term &term, const Mask *mask) {
  Indices indices = work.tables.getIndices(term);
  if (mask)
    indices.erase(mask->entries->entry.value);
  Subscripts axes = orderAxes(term, indices);
  if (mask)
    axes.insert(axes.begin(), mask->entries->entry);
  if (term.kind == Term::Factor && term.access.subscripts == axes)
    return term.access;
  Access temporary =
      work.addDense(work.nameTemporary(),
                    work.allocate(getType(term), work.getShape(axes)), axes);
  work.emit(temporary, Statement::Assign, {1, {work.addBracket(term)}},
            /*fresh=*/true);
  return temporary;
}

Access BracketLowering::materialize(Elements elements) {
  auto &[term, mask, padding, gaps] = elements;
  llvm::append_range(padding, gaps);
  std::vector<Term> factors = {term};
  for (Access &factor : padding) {
    if (mask)
      mask->entries->replace(factor);
    factors.push_back(work.getTerm({1, {factor}}));
  }
  // A tensor is read only beside its padding anyway.
  bool isBare = padding.empty() || term.kind == Term::Factor;
  return materialize(isBare ? term : Term{Term::Product, factors},
                     mask ? &*mask : nullptr);
}

Product BracketLowering::store(const Elements &elements) {
  const Mask *mask = elements.mask ? &*elements.mask : nullptr;
  Access values = materialize(elements);
  if (mask) {
    Subscripts subscripts = work.getModes(mask->factor);
    llvm::append_range(subscripts, ArrayRef(values.subscripts).drop_front());
    values = work.addSparse(
        work.getName(values),
        {work.getPattern(mask->factor), work.getBuffer(values)}, subscripts);
  }
  Product product{1, {values}};
  llvm::append_range(product.factors, elements.padding);
  return product;
}

Term BracketLowering::shrink(Term term) {
  constexpr size_t kMostInPart = kMostAccesses / 2;
  for (Term &operand : term.operands)
    operand = shrink(operand);
  auto replace = [&](Term &part) {
    bool isCondition =
        part.kind == Term::Call &&
        getInfo(part.builtin).kind == ::insum::BuiltinInfo::Comparison;
    for (Term &each :
         isCondition ? MutableArrayRef(part.operands) : MutableArrayRef(part))
      if (countAccesses(each) > 1 && isElementwise(work, each))
        each = work.getTerm(store({each, std::nullopt, addPadding(each)}));
  };
  std::vector<Term> &operands = term.operands;
  for (Term &operand : operands)
    if (countAccesses(term) > kMostInPart)
      replace(operand);
  while (operands.size() > kMostInPart) {
    Term first = term;
    first.scale = 1;
    first.operands.resize(kMostInPart);
    replace(first);
    operands.erase(operands.begin() + 1, operands.begin() + kMostInPart);
    operands[0] = first;
  }
  return term;
}

Product BracketLowering::lowerEachTerm(const Term &term) {
  if (!findModes(term))
    return {1,
            {work.addBracket(makeDense(term, /*keepsAbsence=*/true, nullptr))}};
  return store(flatten(term, /*addsDuplicates=*/false));
}

} // namespace mlir::insum::algebra
