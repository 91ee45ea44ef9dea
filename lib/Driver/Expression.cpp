//===- Expression.cpp - A statement that can be called --------------------===//

#include "Expression.h"
#include "Driver/Steps/Steps.h"

namespace insum {

static bool findBracket(const Term &term) {
  std::vector<Term> summands = term.getSummands();
  return std::any_of(summands.begin(), summands.end(), [](const Term &each) {
    return !each.getBody().isPlainProduct();
  });
}

/// Whether its first addition is exact, even in a result of floats.
static bool startsWithIntegers(const Term &term,
                               const std::vector<OperandType> &types) {
  auto hasFloats = [&](const Term &node) {
    return !node.scale.isInteger() ||
           (node.kind == Term::Factor &&
            !isInteger(types[node.access.tensor].dtype));
  };
  return term.kind == Term::Add && !term.operands[0].any(hasFloats) &&
         !term.operands[1].any(hasFloats);
}

Expression::Expression(Statement parsed, Options given)
    : whole(std::move(parsed), std::move(given)),
      isSimple(statement.isSimple() &&
               (statement.conditions > 0 ||
                countAccesses(statement.term) <= kMostAccesses)),
      hasBrackets(findBracket(statement.term)),
      reorders(mayReorder(statement, options) &&
               statement.term.kind == Term::Sum &&
               std::count_if(statement.factors.begin(), statement.factors.end(),
                             [](const Statement::Access &factor) {
                               return !factor.subscripts.empty();
                             }) > 2) {
  options.check(statement);
}

InsumCosts Expression::getCosts() const {
  const Costs &costs = *whole.costs;
  return {costs.compileNanoseconds / 1e9, costs.planNanoseconds / 1e9,
          costs.compilations};
}

bool Expression::isOneEinsum(const Operands &operands,
                             const Machine &machine) const {
  const Operand &output = operands[0];
  if (!isSimple || isComplex(output.array.dtype))
    return false;
  int sparseFactors = 0;
  for (const Statement::Access &factor : statement.factors) {
    const Sparse *sparse = operands[factor.tensor].sparse;
    if (isComplex(sparse ? sparse->dtype
                         : operands[factor.tensor].array.dtype) ||
        (sparse && (++sparseFactors > 1 ||
                    !hasPlainModes(factor, sparse->pattern->getNumModes()))))
      return false;
  }
  if (!reorders && sparseFactors == 0)
    return true;
  Shape key = describe(operands);
  key.push_back(machine.isCpu());
  return !*splits.get(key, [&] {
    if (!isOneTerm(statement.term,
                   [&](int tensor) { return countModes(operands[tensor]); }))
      return std::make_shared<bool>(true);
    const InsumQueue queue{};
    Place nowhere{machine, kHost, queue};
    Workspace workspace(*this, operands, nowhere);
    const Term &body = statement.term.getBody();
    Product product;
    for (const Term &operand :
         body.kind == Term::Product ? body.operands : std::vector{body}) {
      // No order would take a sparse factor out of its bracket.
      if (operand.kind != Term::Factor && !isElementwise(workspace, operand))
        return std::make_shared<bool>(false);
      product.factors.push_back(workspace.addBracket(operand));
    }
    return std::make_shared<bool>(
        (reorders && findSplit(workspace, product, statement.output)) ||
        separateRemainder(workspace, product, statement.output).size() > 1);
  });
}

std::optional<Operands> Expression::convertIntegers(const Operands &operands,
                                                    DType output,
                                                    const InsumQueue &queue,
                                                    Conversions &held) const {
  std::optional<Operands> converted;
  for (size_t tensor = 1; tensor < operands.size() && !isInteger(output);
       ++tensor) {
    const Sparse *sparse = operands[tensor].sparse;
    if (!sparse || !isInteger(sparse->dtype) || hasBrackets ||
        startsWithIntegers(statement.term, getTypes(operands)))
      continue;
    // Both kinds of 16-bit float hold every integer of 8 bits.
    DType type =
        getBytes(sparse->dtype) == 1 && getBytes(output) == 2
            ? output
            : getAccumulatorType(statement, getTypes(operands), output);
    if (!converted)
      converted = operands;
    (*converted)[tensor].sparse =
        held.emplace_back(sparse->convert(type, queue)).get();
  }
  return converted;
}

void Expression::launch(const Operands &given, const Place &place) const {
  bool sparse = given[0].kind == InsumOperandAbsent;
  DType dtype = sparse ? infer(statement, options, given).output.dtype
                       : given[0].array.dtype;
  Conversions held;
  std::optional<Operands> converted =
      convertIntegers(given, dtype, place.queue, held);
  const Operands &operands = converted ? *converted : given;
  if (!sparse && isOneEinsum(operands, place.machine))
    return whole.launch(operands, place);
  Workspace workspace(*this, operands, place, dtype);
  if (sparse)
    computeSparse(workspace);
  else
    computeDense(workspace);
}

void Expression::run(const Operands &operands, const InsumQueue &queue,
                     sim::Counters *counters) const {
  if (operands[0].kind == InsumOperandAbsent)
    fail("the output '", statement.tensors[0], "' has no memory");
  runInPlace(statement, options, operands, queue,
             [&](const Operands &staged, Place &place) {
               place.counters = counters;
               launch(staged, place);
             });
}

SparseResult Expression::runSparse(const Operands &operands, DType dtype,
                                   const InsumQueue &queue) const {
  SparseResult result;
  runInPlace(statement, options, operands, queue,
             [&](const Operands &staged, const Place &place) {
               Conversions held;
               Workspace workspace(
                   *this,
                   convertIntegers(staged, dtype, queue, held).value_or(staged),
                   place, dtype);
               if (workspace.output.modes == 0)
                 fail("the output '", statement.tensors[0], "' is dense");
               workspace.keepsResult = !place.waits;
               result = computeSparse(workspace);
               if (place.waits)
                 result.values = cuda::copyTo(kHost, result.values, queue);
             });
  return result;
}

} // namespace insum
