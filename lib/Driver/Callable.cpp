//===- Callable.cpp - A function with its compiled code -------------------===//

#include "Callable.h"
#include "Regret.h"
#include "Tuner.h"
#include "insum/Support/Stopwatch.h"
#include "llvm/ADT/STLExtras.h"

namespace insum {

using Term = Statement::Term;

static constexpr size_t kMostExecutables = 256;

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

Callable::Callable(Function function)
    : Function(std::move(function)),
      hasBrackets(!program.isPolynomial() ||
                  findBracket(program.statements[0].term)) {}

InsumCosts Callable::getCosts() const {
  return {costs.compileNanoseconds / 1e9, costs.planNanoseconds / 1e9,
          costs.compilations};
}

std::optional<Operands> Callable::convertIntegers(const Operands &operands,
                                                  const InsumQueue &queue,
                                                  Conversions &held) const {
  std::optional<Operands> converted;
  DType output = operands[0].array.dtype;
  const Statement &statement = program.statements[0];
  for (size_t tensor = 1; tensor < program.numOperands && !isInteger(output);
       ++tensor) {
    const Sparse *sparse = operands[tensor].sparse;
    if (!sparse || !isInteger(sparse->dtype) || hasBrackets ||
        startsWithIntegers(statement.term, getTypes(program, operands)))
      continue;
    // Both kinds of 16-bit float hold every integer of 8 bits.
    DType type = getBytes(sparse->dtype) == 1 && getBytes(output) == 2
                     ? output
                     : getAccumulatorType(statement,
                                          getTypes(program, operands), output);
    if (!converted)
      converted = operands;
    (*converted)[tensor].sparse =
        held.emplace_back(sparse->convert(type, queue)).get();
  }
  return converted;
}

std::shared_ptr<const Executable>
Callable::findExecutable(const Operands &operands, const Place &place) const {
  Signature signature = specialize(*this, operands);
  Shape key = getKey(signature, operands);
  key.push_back(place.device);
  auto lock = lockBriefly();
  std::vector<std::shared_ptr<const Executable>> candidates;
  for (const auto &[own, executable] : executables)
    if (own == key)
      candidates.push_back(executable);
  lock.unlock();

  std::shared_ptr<const Executable> found, replaced;
  Data arguments = listArguments(operands);
  {
    Stopwatch stopwatch(costs.planNanoseconds);
    for (size_t at = 0; at < candidates.size() && !found; ++at)
      if (candidates[at]->suits(arguments, place.getSite()))
        found = candidates[at];
  }
  if (!found) {
    Stopwatch stopwatch(costs.compileNanoseconds);
    Source source{*this, signature, operands, place};
    Compilation compilation(source, tune(source));
    auto made = std::make_shared<Executable>(compilation, costs);
    for (const auto &known : candidates) {
      if (!replaced && known->code == made->code &&
          known->formats == made->formats &&
          known->statistics.size() == made->statistics.size() &&
          known->hasSameSteps(arguments, place.getSite())) {
        made->absorb(*known, arguments, place.getSite());
        replaced = known;
      }
    }
    found = made;
    costs.planNanoseconds += compilation.getPlanNanoseconds();
    costs.compileNanoseconds -= compilation.getPlanNanoseconds();
  }

  // Destroyed after the lock has gone.
  decltype(executables) dropped;
  auto again = lockBriefly();
  executables.remove({key, replaced ? replaced : found});
  executables.emplace_front(key, found);
  if (executables.size() > kMostExecutables)
    dropped.splice(dropped.end(), executables, std::prev(executables.end()));
  return found;
}

void Callable::compareMasks(const Operands &operands,
                            const InsumQueue &queue) const {
  for (const Operand &operand : operands)
    if (operand.sparse && !program.isPolynomial() &&
        llvm::any_of(operands, [](const Operand &each) {
          return !each.sparse && getBytes(each.array.dtype) == 2;
        }))
      operand.sparse->compareValues(queue);
}

Results Callable::launch(const Operands &given, const Place &place) const {
  chargeNewPatterns(*this, given, place);
  compareMasks(given, place.queue);
  Conversions held;
  std::optional<Operands> converted = convertIntegers(given, place.queue, held);
  const Operands &operands = converted ? *converted : given;
  std::shared_ptr<const Call> call =
      calls.get(describe(operands, place.device), [&] {
        return std::make_shared<Call>(*this, costs,
                                      findExecutable(operands, place), operands,
                                      place.machine);
      });
  return call->run(operands, place);
}

Results Callable::run(const Operands &operands, const InsumQueue &queue,
                      sim::Counters *counters, Sorts *sorts) const {
  Results results;
  runInPlace(*this, operands, queue, [&](const Operands &staged, Place &place) {
    place.counters = counters;
    place.sorts = place.waits ? nullptr : sorts;
    results = launch(staged, place);
    if (!place.waits)
      return;
    for (SparseResult &result : results.sparse)
      result.values = cuda::copyTo(kHost, result.values, queue);
    for (Array &array : results.kept)
      array = cuda::copyTo(kHost, array, queue);
  });
  return results;
}

} // namespace insum
