//===- Order.cpp - The order in which factors are contracted --------------===//
//
// Summing an index early takes the factors that have it, and leaves a temporary
// over their other indices. For `C[i,m] = A[i,k] * X[k,c] * W[c,m]`, with A
// sparse, one kernel has entries * c * m terms. Summing c first has k * c * m
// and then entries * m. The best such split is taken, for as long as one pays.
//
// Two more kinds of split are weighed. In X[S[e],c] * W[c,m], the sum may be
// taken for every row of X, and gathered afterwards. In X[i,j,k] * U[j,r] *
// V[k,r], U and V may meet though nothing is summed, which leaves a product of
// matrices.
//
//===----------------------------------------------------------------------===//

#include "Brackets.h"
#include "Groups.h"
#include "insum/Dialect/Insum/Transforms/Passes.h"

namespace mlir::insum::algebra {

bool mayReorder(EinsumOp op) {
  bool hasConstants = llvm::any_of(Accesses(op).all, [](const auto &access) {
    return access.facts.getValues() || access.facts.getReadsZero() ||
           access.facts.getHoles();
  });
  bool hasConditions =
      op.getConditions() > 0 ||
      (op.getTermBlock() && !op.getTermBlock()->getOps<EqualOp>().empty());
  return (op.getCombiner() == Combiner::Assign ||
          op.getCombiner() == Combiner::Add) &&
         !op.getScheduleAttr() && !hasConstants && !hasConditions;
}

/// A row that nothing gathers has a gradient of 0, which must not meet an Inf.
/// So such rows become zeros, and pass no gradient on.
static void hideUnusedRows(Decomposition &work, Group &table, int64_t axis,
                           const Access *reader) {
  Subscript row = table.dense[axis];
  Product counted{1};
  if (reader)
    counted.factors = {
        addOnes(work, work.getPattern(*reader), {}, work.getModes(*reader))};
  Access uses = work.addDense(
      "uses", work.allocate(DType::I32, work.getShape({row})), {row});
  work.emit({uses.tensor, {table.read[axis]}}, Statement::Add, counted,
            /*fresh=*/true)
      ->setAttr(kDetachedAttrName, work.b.getUnitAttr());
  for (Access &factor : table.product.factors) {
    if (!work.getIndices(factor).count(row.value))
      continue;
    Subscripts axes;
    for (int64_t index :
         orderAxes(work, {1, {factor}}, work.getIndices(factor)))
      axes.push_back({Subscript::Index, index});
    Term zero = Term::multiply(0);
    Access chosen = work.addBracket(Term::call(
        Builtin::Where, {Term::call(Builtin::Different, {Term::of(uses), zero}),
                         Term::of(factor), zero}));
    DType dtype = ::insum::getBytes(work.getType(factor)) > 1
                      ? work.getType(factor)
                      : work.accumulator;
    factor = work.addDense(work.getName(factor) + "_used",
                           work.allocate(dtype, work.getShape(axes)), axes);
    work.emit(factor, Statement::Assign, {1, {chosen}}, /*fresh=*/true);
  }
}

/// Replaces a group with at most one sparse factor by its temporary.
static void sumEarly(Decomposition &work, Product &product,
                     const Access &output, Group group) {
  if (work.isForGradient) {
    auto [reader, axes] = findSparseReader(work, product, group);
    if (group.isTable && axes != Shape{0})
      hideUnusedRows(work, group, 0, nullptr);
    if (reader)
      hideUnusedRows(work, group, axes[0], reader);
  }
  Subscripts lost = listLostPadding(work, product, output, group),
             all = group.modes;
  all.insert(all.end(), group.dense.begin(), group.dense.end());
  // Where no entry is absent, nothing is lost by being dense.
  bool dense = group.sparse.empty() ||
               (work.outputModes == 0 &&
                work.assume(Property::Full, group.space.pattern,
                            findModes(group.sparse[0], group.modes)));
  Access temporary;
  if (dense) {
    temporary =
        work.addDense(work.nameTemporary(),
                      work.allocate(group.dtype, work.getShape(all)), all);
    work.emit(temporary, Statement::Assign, group.product, /*fresh=*/true);
    llvm::copy(group.read, temporary.subscripts.begin() + group.modes.size());
  } else {
    temporary = sumToSparse(work, {group.product}, group.modes, group.dense,
                            work.accumulator);
  }
  for (size_t at = group.positions.size(); at-- > 1;)
    product.factors.erase(product.factors.begin() + group.positions[at]);
  product.factors[group.positions[0]] = temporary;
  for (const Subscript &lookup : lost)
    product.factors.push_back(work.addDense(
        "present", work.getOnes({work.getRange(lookup)}), {lookup}));
  // Over a list of its rows, the rest may be a product of matrices.
  if (dense || group.modes.size() != 1 || group.dense.empty() ||
      product.factors.size() != 2 ||
      work.getIndices(output).count(group.modes[0].value))
    return;
  Access &other = product.factors[1 - group.positions[0]];
  if (work.isSparse(other) || work.brackets.count(other.tensor))
    return;
  EntryList rows(work, temporary);
  rows.replace(other);
  all[0] = rows.entry;
  product.factors[group.positions[0]] = work.addDense(
      work.getName(temporary) + "_values", work.getBuffer(temporary), all);
}

/// Among several sparse factors, one that can be summed against dense factors
/// costs its entries alone, where a join may make many more.
static std::optional<Group> findCheapGroup(Decomposition &work,
                                           const Product &product,
                                           const Access &output) {
  Indices modes;
  for (const Access &factor : product.factors)
    modes.merge(work.getIndices({0, work.getModes(factor)}));
  std::vector<Group> groups;
  std::vector<Lengths> counts;
  for (int64_t index : getSummedIndices(work, product, output)) {
    Group group(work, product, output, findFactors(work, product, index));
    if (group.sparse.size() == 1 && group.positions.size() > 1 &&
        !group.hasLookups &&
        llvm::none_of(group.dense, [&](const Subscript &axis) {
          return modes.count(axis.value);
        })) {
      groups.push_back(group);
      counts.push_back(group.space.getLengths(work));
    }
  }
  auto best = work.decide(counts, [](const std::vector<double> &terms) {
    std::optional<size_t> found;
    // A sum over an empty index has no term, which a temporary would hide.
    for (size_t at = 0; at < terms.size(); ++at)
      if (terms[at] > 0 && (!found || terms[at] < terms[*found]))
        found = at;
    return found;
  });
  return best ? std::optional(groups[*best]) : std::nullopt;
}

void contract(Decomposition &work, Product &product, const Access &output) {
  auto isSparse = [&](const Access &factor) { return work.isSparse(factor); };
  while (std::count_if(product.factors.begin(), product.factors.end(),
                       isSparse) > 1) {
    if (work.statement.term.has(Term::Equal))
      fail("expected at most one sparse factor beside insum.equal");
    if (std::optional<Group> group = findCheapGroup(work, product, output))
      sumEarly(work, product, output, *group);
    else
      joinTwo(work, product, output);
  }
  if (!mayReorder(work.op))
    return;
  while (std::optional<Group> group = findSplit(work, product, output))
    sumEarly(work, product, output, *group);
}

} // namespace mlir::insum::algebra
