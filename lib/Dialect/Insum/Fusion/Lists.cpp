//===- Lists.cpp - Edge lists that a call may sort ------------------------===//
//
// With I the incidence matrix of T, which has an entry at each (T[e], e),
//
//     C[T[e],n] += v[e] * B[S[e],n]
//  is C[i,n] += I[i,e] * v[e] * B[S[e],n]
//
// and that has a plan, as any sparse product does.
//
//===----------------------------------------------------------------------===//

#include "Lists.h"
#include "Dialect/Insum/Analysis/Destination.h"
#include "insum/Dialect/Insum/IR/Numbers.h"
#include "insum/Runtime/Device.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::insum::fusion {

Ref findList(const Kernel &kernel) {
  Refs others = kernel.getCell();
  auto *found =
      llvm::find_if(others, [](Ref each) { return each->kind == Node::Load; });
  if (found == others.end() || (*found)->operands.empty() ||
      (*found)->operands.size() > 2)
    return nullptr;
  Ref list = *found;
  others.erase(found);
  others.append(list->operands);
  // `=` leaves the rows that the list lacks, which a plan would address.
  bool addresses =
      kernel.combiner == Combiner::Mean ||
      (kernel.combiner == Combiner::Assign && !kernel.outputs[0].blank);
  return arePlain(others) && !addresses && !list->facts.getUnique() &&
                 !list->tensor.getDefiningOp<CoordinatesOp>()
             ? list
             : nullptr;
}

static int64_t findRowAxis(const Kernel &kernel, const Output &output) {
  return llvm::find(output.cell, findList(kernel)) - output.cell.begin();
}

bool canSort(Value list, ArrayRef<const Kernel *> kernels, Lengths &lengths,
             Oracle *oracle) {
  SmallVector<OpFoldResult> tensors = {list};
  std::vector<int64_t> axes = {0}, numbers;
  auto note = [&](Value tensor, ArrayRef<Ref> subscripts) {
    for (auto [axis, subscript] : llvm::enumerate(subscripts)) {
      if (subscript->tensor != list)
        continue;
      tensors.push_back(tensor);
      axes.push_back(axis);
      numbers.push_back(lengths.ofAxis(tensor, axis));
    }
  };
  for (const Kernel *kernel : kernels) {
    for (const Output &output : kernel->outputs)
      note(output.start, output.cell);
    for (Ref node : kernel->listNodes())
      if (node->kind == Node::Load)
        note(node->tensor, node->operands);
  }
  bool areKnown = llvm::all_of(numbers, [&](int64_t each) {
    return lengths.areEqual(each, numbers[0]);
  });
  if (!oracle)
    return areKnown;
  // The oracle only guesses a length that comes from index values.
  if (!areKnown && llvm::any_of(numbers, [&](int64_t each) {
        return lengths.isBound(each);
      }))
    return false;
  return oracle->ask(tensors, [axes](const ::insum::Data &found) {
    auto measure = [&](size_t at) { return found[at].array.shape[axes[at]]; };
    return ::insum::canPlanList(::insum::countElements(found[0].array.shape),
                                measure(1), /*device=*/0) &&
           llvm::all_of(llvm::seq<size_t>(1, axes.size()),
                        [&](size_t at) { return measure(at) == measure(1); });
  });
}

bool needsOwnRows(const Kernel &kernel) {
  const Output &output = kernel.outputs[0];
  // An output that it took over from a copy has no clear before it.
  return kernel.isFinished() || kernel.terms.size() > 1 ||
         kernel.combiner == Combiner::Assign || output.blank == output.start;
}

double estimateSorting(const Kernel &kernel, Lengths &lengths) {
  // Four launches that each wait for the last, and the sectors of a position.
  constexpr double kFixed = 4e7, kPosition = 200, kRow = 64;
  const Output &output = kernel.outputs[0];
  Value list = findList(kernel)->tensor;
  double positions =
      lengths.estimateBytes(list) / double(getBytes(list.getType()));
  double rows = lengths.estimate(
      lengths.ofAxis(output.start, findRowAxis(kernel, output)));
  return (kFixed + kPosition * positions) * (kernel.isDeterministic() ? 6 : 1) +
         kRow * rows;
}

Value getIncidence(const Kernel &kernel, OpBuilder &builder) {
  Ref list = findList(kernel);
  for (Operation *user : list->tensor.getUsers())
    if (auto known = dyn_cast<IncidenceOp>(user);
        known && known->getBlock() == builder.getInsertionBlock() &&
        known.getStable() == kernel.isDeterministic() &&
        known.getPadded() == list->facts.getPadded())
      return known;
  Location loc = kernel.ops[0]->getLoc();
  const Output &output = kernel.outputs[0];
  Value rows = getValueOrCreateConstantIndexOp(
      builder, loc,
      tensor::getMixedSize(builder, loc, getDestination(output.start),
                           findRowAxis(kernel, output)));
  SparseFormat format{
      {},
      RankedTensorType::get(
          SmallVector<int64_t>(1 + list->operands.size(), ShapedType::kDynamic),
          builder.getI8Type())};
  format.uniform = format.loose = true;
  return IncidenceOp::create(builder, loc, format.getType(), list->tensor, rows,
                             list->facts.getPadded(), kernel.isDeterministic());
}

} // namespace mlir::insum::fusion
