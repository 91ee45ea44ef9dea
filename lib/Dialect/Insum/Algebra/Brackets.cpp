//===- Brackets.cpp - Computing a bracket before it is used ---------------===//
//
// A bracket of dense tensors stays in its product's kernel. One that holds a
// sum or a sparse tensor needs temporaries. With A and B sparse:
//
//     d[i] * (b[i] - A[i,k] * x[k])    T[i] = A[i,k] * x[k] is dense, as the
//                                      bracket exists wherever b does
//     (A[i,j] + B[i,j]) * x[j]         T[i,j] = A[i,j] + B[i,j] is sparse, so
//                                      an absent entry meets no Inf in x
//     A[i,j] * (X[i,c] * Y[j,c] - 1)   T[e] = X[I[e],c] * Y[J[e],c] is only
//                                      computed at the entries of A
//
// Where no pattern can say whether a temporary exists, as under padding, an
// index tensor does: it is read as T[P[i],i], with P[i] either 0 or -1.
//
//===----------------------------------------------------------------------===//

#include "Brackets.h"
#include "insum/Dialect/Insum/Transforms/Passes.h"
#include "llvm/ADT/SetOperations.h"

namespace mlir::insum::algebra {

size_t countAccesses(const Term &term) {
  std::vector<Access> seen;
  term.visit([&](const Access &access) {
    if (!std::count(seen.begin(), seen.end(), access))
      seen.push_back(access);
  });
  return seen.size();
}

bool isElementwise(const Decomposition &work, const Term &term) {
  return !term.any([&](const Term &node) {
    return !node.indices.empty() || node.kind == Term::Softmax ||
           (node.kind == Term::Factor && work.isSparse(node.access));
  });
}

/// Whether an absent entry or padding may leave it without a value.
bool BracketLowering::mayLack(const Term &term) const {
  auto lacks = [&](const Term &operand) { return mayLack(operand); };
  const std::vector<Term> &operands = term.operands;
  if (term.kind == Term::Factor)
    return work.isSparse(term.access) || work.mayBePadding(term.access);
  if (term.isFilled)
    return !listPadded(term).empty();
  if (work.mayBePadding(term.access))
    return true;
  return term.kind == Term::Add
             ? std::all_of(operands.begin(), operands.end(), lacks)
             : std::any_of(operands.begin(), operands.end(), lacks);
}

/// A bracket of integers is exact, whatever it meets afterwards.
DType BracketLowering::getType(const Term &term) const {
  bool hasFloats = term.anyValue([&](const Term &node) {
    return !node.scale.fits(DType::I64) || node.givesFloat() ||
           (node.kind == Term::Factor && !isInteger(work.getType(node.access)));
  });
  if (hasFloats != isInteger(work.accumulator))
    return work.accumulator;
  if (!hasFloats)
    return DType::I64;
  // Only a comparison has floats within an integer.
  bool isWide = term.any([&](const Term &node) {
    return node.kind == Term::Factor && work.getType(node.access) == DType::F64;
  });
  return isWide ? DType::F64 : DType::F32;
}

/// An index along which a dense factor is contiguous goes last.
Subscripts BracketLowering::orderAxes(const Term &term,
                                      const Indices &indices) const {
  Indices contiguous;
  term.visit([&](const Access &access) {
    Subscripts axes = work.getDenseAxes(access);
    if (access.subscripts.size() > 1 && !axes.empty() &&
        axes.back().kind == Subscript::Index)
      contiguous.insert(axes.back().value);
  });
  Subscripts axes;
  for (bool last : {false, true})
    for (int64_t index : indices)
      if (contiguous.count(index) == last)
        axes.push_back({Subscript::Index, index});
  return axes;
}

/// Equal for two terms that differ only in the names of the indices they sum.
static std::string identify(Decomposition &work, const Term &term,
                            const Subscripts &axes) {
  work.tables.output = {0, axes};
  work.tables.term = term;
  Statement own = prune(work.tables);
  for (size_t index = 0; index < own.indices.size(); ++index)
    own.indices[index] =
        index < axes.size() ? concat(axes[index].value) : concat("#", index);
  return own.str(own.output) + own.str(own.term);
}

//===----------------------------------------------------------------------===//
// Temporaries
//===----------------------------------------------------------------------===//

Access addOnes(Decomposition &work, Value pattern, const Lengths &axes,
               Subscripts subscripts) {
  Lengths shape = axes;
  shape.insert(shape.begin(), work.countEntries(pattern));
  Buffer values = work.allocate(DType::I32, shape);
  work.emit(work.addDense("ones_values", values, work.addIndices(shape)),
            Statement::Assign, {}, /*fresh=*/true);
  return work.addSparse("ones", {pattern, values}, std::move(subscripts));
}

/// The same term with 1 for every value, so it is 0 just where that is absent.
Term BracketLowering::countTerms(Term term) {
  if (!mayLack(term))
    return Term::multiply(1);
  if (term.isFilled)
    return work.getTerm({1, addPadding(term)});
  term.scale = 1;
  for (Term &operand : term.operands)
    operand = countTerms(operand);
  if (term.kind == Term::Reduce)
    return Term::sum(term.indices, term.operands[0]);
  if (term.kind == Term::Softmax)
    for (const Access &key :
         addPadding({Term::Softmax, {}, 1, {}, term.access}))
      term.operands.push_back(Term::of(key));
  if (term.kind > Term::Equal)
    return Term::multiply(1, term.operands);
  if (term.kind != Term::Factor)
    return term;
  const Access &access = term.access;
  Lengths shape = work.getDenseShape(access);
  return Term::of(
      work.isSparse(access)
          ? addOnes(work, work.getPattern(access), shape, access.subscripts)
          : work.addDense("ones", work.getOnes(shape), access.subscripts));
}

/// It is 0 where the term is absent, unless it `keepsAbsence`.
Access BracketLowering::sumToDense(const Term &term, bool keepsAbsence) {
  Subscripts axes = getAxes(term);
  std::string key = identify(work, term, axes);
  if (!work.computed.count(key)) {
    Retarget retarget(work, getType(term), /*sparse=*/false);
    Buffer array =
        work.allocate(work.accumulator, work.getShape(axes),
                      ", to hold " + work.tables.str(term) +
                          ", as a bracket is computed before it is used");
    Access temporary = work.addDense(work.nameTemporary(), array, axes);
    if (term.kind == Term::Reduce)
      reduceInto(temporary, term);
    else
      assign(work, temporary, lowerSum(term, temporary));
    work.computed[key] = temporary;
  }
  Access values = work.computed[key];
  // Integers have no Inf, so in a product, 0 is as good as absent.
  if (!keepsAbsence || !mayLack(term) ||
      (isInteger(work.accumulator) && work.statement.term.isPolynomial()))
    return values;
  return guard(values, sumToDense(countTerms(term), /*keepsAbsence=*/false), 0);
}

Access BracketLowering::guard(const Access &values, const Access &flags,
                              Number absent) {
  Subscripts axes = values.subscripts;
  Buffer present = work.allocate(DType::I32, work.getShape(flags.subscripts));
  std::string name = work.getName(values);
  work.emit(work.addDense(name + "_absent", present, flags.subscripts),
            Statement::Assign,
            {-1,
             {work.addBracket(
                 {Term::Equal, {Term::of(flags), Term::multiply(absent)}})}},
            /*fresh=*/true);
  // The temporary gains a first axis of length 1, for that to subscript.
  Lengths shape = work.getShape(axes);
  shape.insert(shape.begin(), work.b.getIndexAttr(1));
  std::vector<::insum::Affine> map;
  for (int64_t axis : llvm::seq<int64_t>(1, shape.size()))
    map.push_back({{{axis, 1}}});
  axes.insert(
      axes.begin(),
      work.addLookup(name + "_present", present, flags.subscripts,
                     {/*inBounds=*/true, /*unique=*/false, /*padded=*/true}));
  return work.addDense(name, work.view(work.getBuffer(values), map, shape),
                       axes);
}

/// The term with the mask's entry in place of its sparse indices. A sparse axis
/// takes no lookup, so a sparse factor is multiplied by a tensor that has a 1
/// at the number and the coordinates of each entry.
Term BracketLowering::atEntries(Term term, Mask &mask) {
  // These need more of their operand than its values at the mask's entries.
  Indices along = work.getIndices(term.access);
  if (term.kind == Term::Softmax
          ? llvm::any_of(
                work.getModes(mask.factor),
                [&](Subscript mode) { return along.count(mode.value); })
          : term.kind == Term::Reduce && countSparse(term) > 0)
    term = findModes(term) ? lowerSparsely(term)
                           : makeDense(term, /*keepsAbsence=*/true, nullptr);
  for (Term &operand : term.operands)
    operand = atEntries(operand, mask);
  if (term.kind != Term::Factor)
    return term;
  if (!work.isSparse(term.access)) {
    mask.entries->replace(term.access);
    return term;
  }
  if (hasEntriesOf(term.access, mask.factor) &&
      (mask.isPerEntry || work.isDistinct(term.access))) {
    Subscripts axes = work.getDenseAxes(term.access);
    axes.insert(axes.begin(), mask.entries->entry);
    Access values = work.addDense(work.getName(term.access) + "_values",
                                  work.getBuffer(term.access), axes);
    mask.entries->replace(values);
    return Term::of(values);
  }
  Indices own = work.tables.getIndices(term.access), summed;
  Subscripts shared, subscripts = {mask.entries->entry};
  std::map<int64_t, Subscript> renamed;
  for (const Subscript &mode : work.getModes(mask.factor)) {
    if (!own.count(mode.value))
      continue;
    shared.push_back(mode);
    subscripts.push_back(work.addIndex(work.tables.indices[mode.value],
                                       work.extents[mode.value]));
    renamed[mode.value] = subscripts.back();
    summed.insert(subscripts.back().value);
  }
  if (shared.empty())
    return term;
  substitute(work.tables, term.access.subscripts, renamed);
  Value numbered = work.create<NumberOp>(
      work.getPatternType(subscripts.size()), work.getPattern(mask.factor),
      algebra::findModes(mask.factor, shared));
  Term ones = Term::of(addOnes(work, numbered, {}, subscripts));
  return Term::sum(summed, Term::multiply(1, {ones, term}));
}

/// New values for the one sparse factor of a product, with its entries.
Access BracketLowering::multiplyEntries(const Product &product,
                                        EntryList &entries) {
  Product values = product;
  Access &sparse = values.factors[findSparseFactor(work, product)];
  const Access factor = sparse;
  Subscripts modes = work.getModes(factor), axes = {entries.entry};
  for (const Subscript &given : work.getDenseAxes(factor)) {
    bool isOwn = given.kind == Subscript::Index &&
                 !std::count(modes.begin(), modes.end(), given) &&
                 !std::count(axes.begin(), axes.end(), given);
    axes.push_back(isOwn ? given
                         : work.addIndex("d", work.getDenseShape(
                                                  factor)[axes.size() - 1]));
  }
  sparse = work.addDense(work.getName(factor) + "_values",
                         work.getBuffer(factor), axes);
  for (Access &other : values.factors)
    entries.replace(other);
  Term term = work.getTerm(values);
  Indices further = work.tables.getIndices(term);
  for (const Subscript &axis : axes)
    further.erase(axis.value);
  Subscripts subscripts = factor.subscripts;
  for (const Subscript &axis : orderAxes(term, further)) {
    axes.push_back(axis);
    subscripts.push_back(axis);
  }
  std::string name = work.nameTemporary();
  Buffer result = work.allocate(getType(term), work.getShape(axes));
  work.emit(work.addDense(name + "_values", result, axes), Statement::Assign,
            values, /*fresh=*/true);
  return work.addSparse(name, {work.getPattern(factor), result}, subscripts);
}

//===----------------------------------------------------------------------===//
// Products
//===----------------------------------------------------------------------===//

/// The term with a dense temporary in place of each part that no kernel could
/// compute from one element of each tensor.
Term BracketLowering::makeDense(Term term, bool keepsAbsence, Mask *mask) {
  if (isElementwise(work, term))
    return term;
  if (term.kind == Term::Softmax && !findModes(term))
    return work.getTerm(lowerSoftmax(term));
  if (term.indices.empty() && !findModes(term)) {
    keepsAbsence = term.kind != Term::Add || (keepsAbsence && mayLack(term));
    for (Term &operand : term.operands)
      operand = makeDense(operand, keepsAbsence, mask);
    return term;
  }
  Indices indices = work.tables.getIndices(term);
  Subscripts modes = mask ? work.getModes(mask->factor) : Subscripts();
  if (std::count_if(modes.begin(), modes.end(), [&](const Subscript &mode) {
        return indices.count(mode.value);
      }) > 1) {
    if (!mask->entries)
      mask->entries.emplace(work, mask->factor);
    return makeDense(atEntries(term, *mask), keepsAbsence, nullptr);
  }
  if (!term.isFilled)
    return Term::of(sumToDense(term, keepsAbsence));
  Product filled{1, addPadding(term)};
  term.isFilled = false;
  filled.factors.push_back(sumToDense(term, /*keepsAbsence=*/false));
  return work.getTerm(filled);
}

/// Whether it is a function of one operand's elements, each of which a product
/// over `all` these indices would otherwise compute many times.
bool BracketLowering::isReused(const Term &bracket, const Indices &all) const {
  Indices indices = work.tables.getIndices(bracket);
  bool isSmall = false;
  bracket.visit([&](const Access &access) {
    isSmall |= work.getIndices(access) == indices &&
               hasPlainModes(access, access.subscripts.size());
  });
  return !bracket.isPolynomial() && isElementwise(work, bracket) && isSmall &&
         indices != all;
}

/// Adds such a bracket as a temporary. The `whole` product may not use every
/// cell of that, and the others must pass no gradient on.
void BracketLowering::storeReused(const Term &bracket, const Term &whole,
                                  Product &product) {
  Elements elements{bracket, std::nullopt, addPadding(bracket)};
  Indices own = work.tables.getIndices(bracket);
  for (Subscript lookup : listRequired(whole))
    if (llvm::set_is_subset(work.getIndices({0, {lookup}}), own) &&
        !llvm::is_contained(listRequired(bracket), lookup))
      elements.padding.push_back(work.addDense(
          "ones", work.getOnes({work.getRange(lookup)}), {lookup}));
  Product stored = store(elements);
  if (work.isForGradient &&
      (mayLack(whole) || work.mayBePadding(work.statement.output)))
    work.getBuffer(stored.factors[0])
        ->value.getDefiningOp()
        ->setAttr(kPartlyUsedAttrName, work.b.getUnitAttr());
  llvm::append_range(product.factors, stored.factors);
}

/// Adds a bracket that has a summand without sparse factors. If it does not
/// `fit` in the product's kernel, all of it is a temporary.
void BracketLowering::lowerDense(const Term &bracket, const Term &summand,
                                 bool fits, Product &product) {
  Indices indices = work.tables.getIndices(bracket);
  bool isDroppedWhole =
      countSparse(bracket) == 0 && isPaddedOnlyBy(bracket, listPadded(bracket));
  Access *widest = nullptr;
  size_t most = 1;
  for (Access &factor : product.factors) {
    Subscripts modes = work.getModes(factor);
    size_t count =
        std::count_if(modes.begin(), modes.end(), [&](const Subscript &mode) {
          return indices.count(mode.value);
        });
    if (count > most && (!mayLack(bracket) || isDroppedWhole)) {
      widest = &factor;
      most = count;
    }
  }
  if (!fits)
    return product.factors.push_back(
        sumToDense(bracket, /*keepsAbsence=*/true));
  Mask mask{widest ? *widest : Access()};
  Term dense =
      makeDense(bracket, /*keepsAbsence=*/true, widest ? &mask : nullptr);
  if (!mask.entries && summand.kind == Term::Sum &&
      isReused(dense, work.tables.getIndices(summand.getBody())))
    return storeReused(dense, summand.getBody(), product);
  Access factor = work.addBracket(dense);
  if (!mask.entries)
    return product.factors.push_back(factor);
  *widest = multiplyEntries({1, {*widest, factor}}, *mask.entries);
  llvm::append_range(product.factors, addPadding(bracket));
}

/// Adds a bracket that has a sparse factor in each summand.
void BracketLowering::lowerSparse(const Term &bracket, Product &product) {
  Indices modes = *findModes(bracket), others = work.tables.getIndices(bracket);
  for (int64_t index : modes)
    others.erase(index);
  Subscripts sparseAxes = orderAxes(bracket, modes),
             denseAxes = orderAxes(bracket, others);
  Access output{0, getAxes(bracket)};
  // Where padding drops a whole sum, factors of 1 beside it can say so.
  bool dropsWhole = bracket.kind == Term::Sum && !bracket.has(Term::Add) &&
                    isPaddedOnlyBy(bracket, listRequired(bracket));
  // A sum over different sparse indices is dense, and padded where it is
  // absent.
  bool hasPadding = !dropsWhole && bracket.any([&](const Term &node) {
    return work.mayBePadding(node.access) ||
           (node.kind == Term::Add && findModes(node) &&
            llvm::any_of(node.operands, [&](const Term &operand) {
              return findModes(operand) != findModes(node);
            }));
  });
  auto lowerTerms = [&](const Term &term) {
    Retarget retarget(work, getType(term), /*sparse=*/true);
    return lowerSum(term, output);
  };

  if (bracket.kind == Term::Call || bracket.kind == Term::Softmax)
    return llvm::append_range(product.factors, (bracket.kind == Term::Call
                                                    ? store(flatten(bracket))
                                                    : lowerSoftmax(bracket))
                                                   .factors);
  if (bracket.kind == Term::Product) {
    // Each entry stays a term of its own, as max=, min= and mean= need.
    Product own = lowerTerms(bracket)[0];
    if (hasPadding) {
      product.scale = product.scale * own.scale;
      product.factors.insert(product.factors.end(), own.factors.begin(),
                             own.factors.end());
      return;
    }
    EntryList entries(work, own.factors[findSparseFactor(work, own)]);
    return product.factors.push_back(multiplyEntries(own, entries));
  }

  std::vector<Term> summands = bracket.getSummands();
  if (!hasPadding &&
      std::all_of(summands.begin(), summands.end(),
                  [&](const Term &each) { return findModes(each) == modes; })) {
    std::string key = "sparse " + identify(work, bracket, output.subscripts);
    if (!work.computed.count(key)) {
      Retarget retarget(work, getType(bracket), /*sparse=*/true);
      Access temporary =
          bracket.kind == Term::Reduce
              ? reduceToSparse(bracket, sparseAxes, denseAxes)
              : sumToDistinct(work, lowerSum(bracket, output), sparseAxes,
                              denseAxes, work.accumulator);
      work.computed[key] = temporary;
    }
    product.factors.push_back(work.computed[key]);
    return llvm::append_range(product.factors, addPadding(bracket));
  }

  // A sparse result still needs a factor that has the pattern.
  product.factors.push_back(sumToDense(bracket, /*keepsAbsence=*/true));
  if (work.outputModes == 0)
    return;
  std::vector<Access> factors;
  for (const Product &own : lowerTerms(countTerms(bracket)))
    factors.push_back(own.factors[findSparseFactor(work, own)]);
  product.factors.push_back(
      addOnes(work, placeEntries(work, factors, sparseAxes).pattern, {},
              sparseAxes.empty() ? work.addUnitIndex() : sparseAxes));
}

Term BracketLowering::lowerSparsely(const Term &bracket) {
  Retarget retarget(work, getType(bracket), /*sparse=*/true);
  Product product;
  lowerSparse(bracket, product);
  return work.getTerm(product);
}

Product BracketLowering::lowerProduct(const Term &given) {
  const Term summand = divideLast(given).value_or(given);
  Term body = summand.getBody();
  // Nothing multiplies it, so 0 is as good as absent.
  if (std::optional<Indices> modes = findModes(body);
      body.kind == Term::Reduce && modes && modes->size() < 2 &&
      work.outputModes == 0)
    body = Term::of(sumToDense(body, /*keepsAbsence=*/false));
  if (body.kind != Term::Product)
    body = {Term::Product, {body}};
  Product product{body.scale};
  std::vector<const Term *> dense;
  for (const Term &operand : body.operands) {
    if (operand.kind == Term::Factor)
      product.factors.push_back(operand.access);
    else if (findModes(operand))
      lowerSparse(operand, product);
    else
      dense.push_back(&operand);
  }
  bool fits = countAccesses(body) <= kMostAccesses || body.has(Term::Equal) ||
              !body.isPolynomial();
  for (const Term *bracket : dense)
    lowerDense(*bracket, summand, fits, product);

  // A sum repeats its term along an index that no factor has.
  Indices missing;
  if (&summand != &summand.getBody())
    missing = summand.indices;
  for (const Access &factor : product.factors)
    for (int64_t index : work.getIndices(factor))
      missing.erase(index);
  for (int64_t index : missing)
    product.factors.push_back(work.addDense("ones",
                                            work.getOnes({work.extents[index]}),
                                            {{Subscript::Index, index}}));
  return product;
}

Sum BracketLowering::lowerSum(const Term &term, const Access &output) {
  std::vector<Term> summands = term.getSummands();
  auto bracketFirst = [&](auto suits) {
    Term first{Term::Add};
    for (const Term &summand : summands) {
      first.operands.push_back(summand);
      if (!suits(first)) {
        first.operands.pop_back();
        break;
      }
    }
    if (first.operands.size() < 2)
      return;
    summands.erase(summands.begin() + 1,
                   summands.begin() + first.operands.size());
    summands[0] = first;
  };
  // The first summands are exact for as long as they are integers, and share a
  // kernel for as long as they sum nothing.
  bracketFirst(
      [&](const Term &first) { return getType(first) != work.accumulator; });
  bracketFirst([&](const Term &first) {
    return isElementwise(work, first) && countAccesses(first) <= kMostAccesses;
  });
  Sum sum;
  for (const Term &summand : summands)
    contract(work, sum.emplace_back(lowerProduct(summand)), output);
  return sum;
}

Sum lowerBrackets(Decomposition &work, Term term, Access &output) {
  BracketLowering lowering(work);
  if (!term.isPolynomial() && countAccesses(term) > kMostAccesses)
    term = lowering.shrink(term);
  if (work.isForGradient)
    term = lowering.hidePaddedRows(term, output);
  // Dividing last writes every row, but `=` must leave a given output alone in
  // the rows that the list does not name.
  bool adds =
      work.statement.combiner == Statement::Add ||
      (work.statement.combiner == Statement::Assign && work.op.getOverwrite());
  if (adds && work.outputModes == 0 && !isComplex(work.getType(output)))
    term = lowering.divideGroupsLast(term, output).value_or(term);
  const Term &body = term.getBody();
  if (work.statement.combiner > Statement::Add &&
      (!body.isPolynomial() || lowering.countSparse(body) > 1))
    return {lowering.lowerEachTerm(body)};
  return lowering.lowerSum(term, output);
}

} // namespace mlir::insum::algebra
