//===- Kernels.cpp - A step as an einsum that one kernel computes ---------===//

#include "Decomposition.h"
#include "ScalarTerms.h"

namespace mlir::insum::algebra {

Binding Decomposition::bind(int number) {
  const Tensor &tensor = tensors[number];
  const Buffer &buffer = tensor.buffer;
  if (tensor.source)
    return {tensor.source, tensor.facts};
  if (tensor.modes > 0)
    return {assemble({tensor.pattern, buffer}), tensor.facts};
  if (buffer->whole)
    return {buffer->whole->value, tensor.facts, buffer->part};
  // Index values are loaded one at a time.
  bool isIndex = llvm::any_of(tables.lookups, [&](const Access &lookup) {
    return lookup.tensor == number;
  });
  return {buffer->value, isIndex
                             ? tensor.facts
                             : tensor.facts.withAlignment(buffer->alignment)};
}

Location Decomposition::beginStep(const std::string &text) {
  if (op.getScheduleAttr())
    fail("a schedule is for one kernel, but this statement is computed in "
         "steps");
  Location loc = createStepLocation(text, op.getLoc());
  if (explains())
    oracle->notes[loc].before = std::exchange(remarks, "");
  return loc;
}

/// Gives a step the op's estimates, if they cover it. `indices` are its own.
void Decomposition::copyStatistics(EinsumOp step, ArrayRef<int64_t> indices) {
  StatisticsAttr given = op.getStatisticsAttr();
  Shape known;
  for (int64_t index : indices)
    if (auto found = estimates.find(extents[index]); found != estimates.end())
      known.push_back(int64_t(found->second));
  if (!given || known.size() < indices.size())
    return;
  auto sparse = llvm::make_filter_range(step.getFactors(), [](Value factor) {
    return !isa<TensorType>(factor.getType());
  });
  bool sharesSparse =
      !sparse.empty() && llvm::is_contained(op.getFactors(), *sparse.begin()) &&
      llvm::count_if(statement.factors, [&](const Access &factor) {
        return isSparse(factor);
      }) == 1;
  ArrayRef<int64_t> none;
  step.setStatisticsAttr(StatisticsAttr::get(
      b.getContext(), known, sharesSparse ? given.getOccupied() : none,
      sharesSparse ? given.getGroups() : none,
      sharesSparse ? given.getLongest() : none, given.getTargets()));
}

/// Builds the statement that `tables` holds.
EinsumOp Decomposition::createKernel(bool fresh, bool isStep) {
  // Pruning renumbers the indices, so their numbers go through it as names.
  std::vector<std::string> names;
  for (size_t index = 0; index < tables.indices.size(); ++index)
    names.push_back(std::exchange(tables.indices[index], concat(index)));
  Statement step = prune(tables);
  tables.indices = names;
  Shape indices;
  for (const std::string &number : std::exchange(step.indices, {}))
    ::insum::addName(step.indices,
                     names[indices.emplace_back(std::stoll(number))]);

  ImplicitLocOpBuilder at(isStep ? beginStep(step.str()) : op.getLoc(), b);
  std::vector<Binding> bindings;
  std::vector<::insum::OperandType> types;
  for (const std::string &name : step.tensors) {
    int tensor = tables.findTensor(name);
    bindings.push_back(bind(tensor));
    types.push_back({tensors[tensor].dtype});
  }
  if (fresh && !step.isExtreme())
    prepareFreshOutput(at, step, bindings[0]);
  DType sum = getAccumulatorType(step, types, types[0].dtype);
  SmallVector<int64_t> optional = findOptionalLookups(step, bindings);
  std::optional<double> scale = findScale(step.term, isInteger(sum));
  EinsumOp kernel = createEinsum(at, step, bindings, !scale, optional);
  if (!scale)
    createScalarTerm(kernel, step, optional,
                     getElementType(b.getContext(), sum));
  else if (*scale != 1)
    kernel.setScaleAttr(b.getF64FloatAttr(*scale));
  kernel.setOverwrite(fresh && step.isExtreme());
  kernel.setZeroFill(op.getZeroFill());
  kernel.setDeterministic(op.getDeterministic());
  copyStatistics(kernel, indices);

  for (const std::string &name : step.tensors)
    if (Value source = tensors[tables.findTensor(name)].source)
      directUses[source].push_back(kernel);
  const Buffer &output = tensors[tables.output.tensor].buffer;
  (output->whole ? output->whole : output)->value = kernel;
  return kernel;
}

EinsumOp Decomposition::emit(const Access &output, Statement::Combiner combiner,
                             const Product &product, bool fresh) {
  tables.output = output;
  tables.combiner = combiner;
  Term term = getTerm(product);
  Indices summed = tables.getIndices(term);
  for (int64_t index : getIndices(output))
    summed.erase(index);
  tables.term = Term::sum(summed, term);
  return createKernel(fresh, /*isStep=*/true);
}

void Decomposition::emitWhole() {
  tables.output = statement.output;
  tables.combiner = statement.combiner;
  tables.term = statement.term;
  createKernel(op.getOverwrite(), /*isStep=*/false)
      .setScheduleAttr(op.getScheduleAttr());
}

void Decomposition::copy(const std::string &fromName, const Buffer &from,
                         const std::string &toName, const Buffer &to) {
  Subscripts axes = addIndices(from->shape);
  Product source{1, {addDense(fromName, from, axes)}};
  emit(addDense(toName, to, axes), Statement::Assign, source, /*fresh=*/true);
}

} // namespace mlir::insum::algebra
