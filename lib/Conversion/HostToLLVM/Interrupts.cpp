//===- Interrupts.cpp - Kernels that ask whether to stop ------------------===//

#include "Conversion/Common/Lowering.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"

namespace mlir::insum {

static constexpr llvm::StringLiteral kAsk = "insumIsInterrupted";
static constexpr int64_t kStepsPerQuestion = 256;

/// Cuts the loop into pieces, and asks between them. Once the answer is yes,
/// the pieces are empty. The loop itself gains no call, which would cost it its
/// registers.
static void askBetweenPieces(scf::ForOp loop) {
  ImplicitLocOpBuilder b(loop.getLoc(), loop);
  Type flag = b.getI32Type();
  auto module = loop->getParentOfType<ModuleOp>();
  auto ask = module.lookupSymbol<func::FuncOp>(kAsk);
  if (!ask) {
    ask = func::FuncOp::create(b.getLoc(), kAsk, b.getFunctionType({}, flag));
    ask.setPrivate();
    module.push_back(ask);
  }
  Value length = arith::MulIOp::create(
      b, loop.getStep(), arith::ConstantIndexOp::create(b, kStepsPerQuestion));
  auto pieces = scf::ForOp::create(
      b, loop.getLowerBound(), loop.getUpperBound(), length, loop.getInitArgs(),
      [](OpBuilder &, Location, Value, ValueRange) {});
  loop->replaceAllUsesWith(pieces);

  b.setInsertionPointToStart(pieces.getBody());
  Value first = pieces.getInductionVar();
  Value isLater = arith::CmpIOp::create(b, arith::CmpIPredicate::ne, first,
                                        loop.getLowerBound());
  auto question = scf::IfOp::create(b, flag, isLater, /*withElseRegion=*/true);
  b.setInsertionPointToStart(question.thenBlock());
  scf::YieldOp::create(b, func::CallOp::create(b, ask).getResults());
  b.setInsertionPointToStart(question.elseBlock());
  scf::YieldOp::create(b, arith::ConstantIntOp::create(b, 0, 32).getResult());
  b.setInsertionPointAfter(question);
  Value stops =
      arith::TruncIOp::create(b, b.getI1Type(), question.getResult(0));
  Value last = arith::MinSIOp::create(
      b, arith::AddIOp::create(b, first, length), loop.getUpperBound());
  loop.setLowerBound(first);
  loop.setUpperBound(arith::SelectOp::create(b, stops, first, last));
  loop.getInitArgsMutable().assign(pieces.getRegionIterArgs());
  loop->moveBefore(scf::YieldOp::create(b, loop.getResults()));
}

/// Whether it is known to fit in one piece.
static bool isShort(scf::ForOp loop) {
  if (std::optional<APInt> steps = loop.getStaticTripCount())
    return steps->ule(kStepsPerQuestion);
  // A worker's share of an axis ends at the lesser of two bounds.
  auto end = loop.getUpperBound().getDefiningOp<arith::MinSIOp>();
  auto whole = end ? end.getLhs().getDefiningOp<arith::AddIOp>() : nullptr;
  if (!whole || whole.getLhs() != loop.getLowerBound())
    return false;
  std::optional<int64_t> length = getConstantIntValue(whole.getRhs()),
                         step = getConstantIntValue(loop.getStep());
  return length && step && *length <= *step * kStepsPerQuestion;
}

void makeInterruptible(Operation *kernel) {
  SmallVector<scf::ForOp> loops;
  kernel->walk<WalkOrder::PreOrder>([&](scf::ForOp loop) {
    // A loop with none inside it is only as long as one axis.
    bool isNest = loop.getBody()
                      ->walk([](scf::ForOp) { return WalkResult::interrupt(); })
                      .wasInterrupted();
    if (!isNest || !loop.getStep().getType().isIndex() || isShort(loop))
      return WalkResult::advance();
    loops.push_back(loop);
    return WalkResult::skip();
  });
  llvm::for_each(loops, askBetweenPieces);
}

} // namespace mlir::insum
