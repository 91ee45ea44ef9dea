//===- Finishes.cpp - A finish that its kernel turns out unable to do -----===//

#include "Finishes.h"
#include "Dialect/Insum/Analysis/Statements.h"
#include "insum/Dialect/Insum/Analysis/Oracle.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::insum {

bool holdsWholeSums(const Problem &problem, ScheduleAttr schedule,
                    const SparseFormat &format) {
  const Accesses &accesses = problem.accesses;
  IndexSet reduced = accesses.getReduced();
  if (!schedule.getUnroll().empty() ||
      llvm::any_of(reduced.set_bits(), [&](unsigned index) {
        return schedule.getRun()[index] != 0;
      }))
    return false;
  if (accesses.guards.empty())
    return accesses.getScattered().none();
  return problem.hasRuns && format.complete &&
         (schedule.getFamily() == Family::Tiles ? format.run == 1
                                                : schedule.getSegment() == 0);
}

SmallVector<EinsumOp> separateFinish(EinsumOp &op) {
  const Accesses whole(op);
  OpBuilder builder(op);
  Location loc = op.getLoc();
  Access sums = whole.getOutput();
  sums.value = tensor::EmptyOp::create(
      builder, loc, tensor::getMixedSizes(builder, loc, sums.value),
      op.getAccumulatorType());
  sums.type = cast<ShapedType>(sums.value.getType());
  sums.name = builder.getStringAttr("sums");
  sums.facts = FactsAttr::getEmpty(op.getContext())
                   .withAlignment(getRowMajorAlignment(sums.type));
  Accesses plain = whole;
  plain.late.clear();
  plain.further.clear();
  plain.all.back() = sums;
  auto bare = EinsumOp::create(builder, loc, sums.type, op->getOperands(),
                               op.getProperties(), op.getTermBlock() ? 1 : 0);
  setAccesses(bare, plain);
  bare.setCombiner(Combiner::Assign);
  if (op.getTermBlock())
    bare->getRegion(0).takeBody(op->getRegion(0));
  sums.value = bare;

  SmallVector<EinsumOp> finishes;
  Block *finish = op.getFinishBlock();
  for (auto [number, output] : llvm::enumerate(whole.listOutputs())) {
    Accesses own = whole;
    own.all.truncate(whole.numTensors);
    own.all.push_back(sums);
    own.all.append(std::exchange(own.late, {}));
    own.all.push_back(output);
    own.further.clear();
    own.prune();
    Location step =
        createStepLocation(own.str(op.getCombiner(), /*isProduct=*/false), loc);
    EinsumOp made = createEinsum(builder, step, own, op.getCombiner(), 1);
    fillRegion(made->getRegion(0), finish->getArgumentTypes(),
               [&, number = number](OpBuilder &inner, ValueRange elements) {
                 return SmallVector<Value>{
                     cloneBlock(inner, *finish, elements)[number]};
               });
    op->getResult(number).replaceAllUsesWith(made);
    finishes.push_back(made);
  }
  std::exchange(op, bare).erase();
  return finishes;
}

} // namespace mlir::insum
