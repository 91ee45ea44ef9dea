//===- InsumToLoops.cpp - Indirect einsums in upstream ops alone ----------===//

#include "insum/Dialect/Insum/IR/Accesses.h"
#include "insum/Dialect/Insum/IR/Bitmap.h"
#include "insum/Dialect/Insum/IR/Numbers.h"
#include "insum/Embedding/Passes.h"
#include "insum/Support/LongSums.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/SparseTensor/IR/SparseTensor.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::insum {
#define GEN_PASS_DEF_CONVERTINSUMTOLOOPSPASS
#include "insum/Embedding/Passes.h.inc"

namespace {
/// The loops over every index of a statement, which carry its output.
class LoopNest {
public:
  /// Gives the new value of a cell, from its old one and the factors' elements.
  using Update = function_ref<Value(Value, ValueRange)>;

  LoopNest(ImplicitLocOpBuilder &b, const Accesses &accesses, ValueRange limits,
           Update update)
      : b(b), accesses(accesses), limits(limits), update(update) {}
  Value build(Value output);

private:
  Value index(int64_t value) {
    return arith::ConstantIndexOp::create(b, value);
  }
  Value isBelow(Value value, Value length) {
    return arith::CmpIOp::create(b, arith::CmpIPredicate::ult, value, length);
  }
  Value evaluate(const Subscript &subscript);
  SmallVector<Value> evaluate(const Access &access);
  Value read(const Access &access, double fill, Value *found = nullptr);
  SmallVector<std::pair<Subscript, Value>> getUses(unsigned tensor);
  Value lookUp(unsigned tensor, Value output);
  Value contribute(Value output);

  ImplicitLocOpBuilder &b;
  const Accesses &accesses;
  ValueRange limits;
  Update update;
  SmallVector<Value> loops, lookups;
};
} // namespace

Value LoopNest::evaluate(const Subscript &subscript) {
  if (subscript.divisor > 0)
    return arith::DivUIOp::create(b, loops[subscript.index],
                                  index(subscript.divisor));
  if (subscript.modulus > 0)
    return arith::RemUIOp::create(b, loops[subscript.index],
                                  index(subscript.modulus));
  if (subscript.tensor < 0)
    return subscript.index < 0 ? index(subscript.constant)
                               : loops[subscript.index];
  Value value = lookups[subscript.tensor];
  if (!subscript.isBlocked())
    return value;
  return arith::AddIOp::create(
      b, arith::MulIOp::create(b, value, index(subscript.scale)),
      loops[subscript.index]);
}

SmallVector<Value> LoopNest::evaluate(const Access &access) {
  return llvm::map_to_vector(
      access.subscripts, [&](const Subscript &each) { return evaluate(each); });
}

/// An element, or `fill` where a subscript that reads zero is padding.
Value LoopNest::read(const Access &access, double fill, Value *found) {
  SmallVector<Value> place = evaluate(access);
  Value exists;
  for (auto [axis, subscript] : llvm::enumerate(access.subscripts)) {
    if (!accesses.readsZero(subscript))
      continue;
    Value inside =
        isBelow(place[axis], b.createOrFold<tensor::DimOp>(access.value, axis));
    exists = exists ? arith::AndIOp::create(b, exists, inside) : inside;
  }
  if (found)
    *found = exists;
  if (!exists)
    return tensor::ExtractOp::create(b, access.value, place);
  Type element = access.type.getElementType();
  auto branch = scf::IfOp::create(b, element, exists, /*withElseRegion=*/true);
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(branch.thenBlock());
  scf::YieldOp::create(
      b, tensor::ExtractOp::create(b, access.value, place).getResult());
  b.setInsertionPointToStart(branch.elseBlock());
  scf::YieldOp::create(b, createNumber(b, b.getLoc(), element, fill));
  return branch.getResult(0);
}

/// The subscripts that hold an index tensor, with the lengths of their axes.
SmallVector<std::pair<Subscript, Value>> LoopNest::getUses(unsigned tensor) {
  SmallVector<std::pair<Subscript, Value>> uses;
  for (const Access &access : accesses.all)
    for (auto [axis, subscript] : llvm::enumerate(access.subscripts))
      if (subscript.tensor == tensor)
        uses.emplace_back(subscript,
                          b.createOrFold<tensor::DimOp>(access.value, axis));
  for (auto [guard, limit] : llvm::zip_equal(accesses.guards, limits))
    if (guard.tensor == tensor)
      uses.emplace_back(guard, limit);
  return uses;
}

/// Reads the index tensors from `tensor` on, each under the test of the last.
Value LoopNest::lookUp(unsigned tensor, Value output) {
  if (tensor == accesses.numTensors)
    return contribute(output);
  const Access &access = accesses.all[tensor];
  Value found, value = read(access, -1, &found);
  if (int64_t bits = access.getBitmapIndex(); bits >= 0)
    value = findInBitmap(b, value, loops[bits]);
  value = arith::IndexCastOp::create(b, b.getIndexType(), value);
  lookups.push_back(value);
  Value exists = arith::ConstantIntOp::create(b, 1, 1), valid = exists;
  for (auto [subscript, length] : getUses(tensor)) {
    // Padding is negative, and so fails an unsigned comparison.
    if (!access.facts.getReadsZero() ||
        llvm::is_contained(accesses.getOutput().subscripts, subscript))
      exists = b.createOrFold<arith::AndIOp>(
          isBelow(evaluate(subscript), length), exists);
    if (!access.facts.getInBounds())
      valid = b.createOrFold<arith::AndIOp>(
          isBelow(value, b.createOrFold<arith::CeilDivUIOp>(
                             length, index(subscript.scale))),
          valid);
  }
  if (!access.facts.getInBounds()) {
    if (access.facts.getPadded())
      valid = arith::OrIOp::create(
          b, valid,
          arith::CmpIOp::create(b, arith::CmpIPredicate::eq, value, index(-1)));
    if (found)
      valid = arith::SelectOp::create(b, found, valid,
                                      arith::ConstantIntOp::create(b, 1, 1));
    cf::AssertOp::create(b, valid,
                         "index out of range in '" + access.name.str() + "'");
  }
  auto branch =
      scf::IfOp::create(b, output.getType(), exists, /*withElseRegion=*/true);
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(branch.thenBlock());
  scf::YieldOp::create(b, lookUp(tensor + 1, output));
  b.setInsertionPointToStart(branch.elseBlock());
  scf::YieldOp::create(b, output);
  return branch.getResult(0);
}

Value LoopNest::contribute(Value output) {
  SmallVector<Value> elements;
  for (const Access &factor : accesses.getFactors())
    elements.push_back(read(factor, 0));
  SmallVector<Value> cell = evaluate(accesses.getOutput());
  Value old = tensor::ExtractOp::create(b, output, cell);
  return tensor::InsertOp::create(b, update(old, elements), output, cell);
}

Value LoopNest::build(Value output) {
  SmallVector<Value> extents;
  for (unsigned loop = 0; loop < accesses.getNumIndices(); ++loop) {
    auto axis = accesses.findAxis(loop);
    extents.push_back(axis ? b.createOrFold<tensor::DimOp>(
                                 accesses.all[axis->first].value, axis->second)
                           : index(accesses.getStaticExtent(loop)));
  }
  SmallVector<Value> zeros(extents.size(), index(0));
  SmallVector<Value> ones(extents.size(), index(1));
  return scf::buildLoopNest(
             b, b.getLoc(), zeros, extents, ones, output,
             [&](OpBuilder &, Location, ValueRange point, ValueRange carried) {
               loops = point;
               return scf::ValueVector{lookUp(0, carried[0])};
             })
      .results[0];
}

/// Writes into each cell of `to` what `compute` makes of those of `from`.
static Value mapInto(ImplicitLocOpBuilder &b, ValueRange from, Value to,
                     function_ref<Value(ValueRange)> compute) {
  auto type = cast<RankedTensorType>(to.getType());
  return linalg::GenericOp::create(
             b, TypeRange(type), from, to,
             SmallVector<AffineMap>(from.size() + 1,
                                    b.getMultiDimIdentityMap(type.getRank())),
             SmallVector<utils::IteratorType>(type.getRank(),
                                              utils::IteratorType::parallel),
             [&](OpBuilder &, Location loc, ValueRange elements) {
               linalg::YieldOp::create(
                   b, convertScalarToDtype(b, loc, compute(elements),
                                           type.getElementType(),
                                           /*isUnsignedCast=*/false));
             })
      .getResult(0);
}

/// The statement that visits the cells which the output's access addresses.
static Accesses getAddressedCells(Accesses accesses) {
  accesses.all.erase(accesses.all.begin() + accesses.numTensors,
                     accesses.all.end() - 1);
  accesses.guards.clear();
  accesses.prune();
  return accesses;
}

/// Whether a cell may take more terms, one after another, than f32 can.
static bool mayBeLong(const Accesses &accesses) {
  double terms = 1;
  IndexSet meeting = ~accesses.getDirect();
  for (unsigned index : meeting.set_bits()) {
    int64_t extent = accesses.getStaticExtent(index);
    terms *= ShapedType::isDynamic(extent) ? HUGE_VAL : double(extent);
  }
  return terms > ::insum::kMostAdditions;
}

static LogicalResult lower(IndirectEinsumOp op) {
  Combiner combiner = op.getCombiner();
  bool mean = combiner == Combiner::Mean;
  bool assigns = mean || combiner == Combiner::Assign;
  if (!op.getResult())
    return op.emitError("expected tensors, found buffers");
  if (op.getFinishBlock() || op.isWide())
    return op.emitError("expected no fused einsum; leave out insum-fuse");
  if (!assigns && combiner != Combiner::Add && !isExtreme(combiner))
    return op.emitError(
               "expected the combiner assign, add, max, min or mean, found ")
           << stringifyCombiner(combiner);
  ImplicitLocOpBuilder b(op.getLoc(), op);
  Accesses accesses(op);
  Type sum = op.getAccumulatorType();
  if (sum.isF32() && !isExtreme(combiner) && !op.isClear() &&
      mayBeLong(accesses))
    sum = b.getF64Type();
  auto constant = [&](double value) -> Value {
    return createNumber(b, b.getLoc(), sum, value);
  };
  auto count = [&](int64_t value) -> Value {
    return arith::ConstantIntOp::create(b, value, 64);
  };
  auto createEmpty = [&](Type element) -> Value {
    return tensor::EmptyOp::create(
        b, tensor::getMixedSizes(b, b.getLoc(), op.getOutput()), element);
  };
  auto first = [](ValueRange elements) { return elements[0]; };

  Value sums = op.getOutput();
  bool rounds = getElementTypeOrSelf(sums) != sum;
  if (rounds)
    sums = mapInto(b, sums, createEmpty(sum), first);
  if (op.getOverwrite())
    sums = mapInto(b, {}, sums,
                   [&](ValueRange) { return constant(getIdentity(combiner)); });
  if (assigns)
    sums = LoopNest(b, getAddressedCells(accesses), {}, [&](Value, ValueRange) {
             return constant(0);
           }).build(sums);
  auto addTerm = [&](Value old, ValueRange elements) {
    IRMapping mapping;
    mapping.map(op.getBody().getArguments(), elements);
    for (Operation &scalar : op.getBody().front().without_terminator())
      b.clone(scalar, mapping);
    return createCombination(
        b, b.getLoc(), combiner, old,
        convertNumber(b, b.getLoc(), mapping.lookup(op.getTerm()), sum));
  };
  if (!op.isClear())
    sums = LoopNest(b, accesses, op.getLimits(), addTerm).build(sums);

  if (mean || op.getOverwrite()) {
    Value counts = mapInto(b, {}, createEmpty(b.getI64Type()),
                           [&](ValueRange) { return count(0); });
    counts = LoopNest(b, accesses, op.getLimits(),
                      [&](Value old, ValueRange) -> Value {
                        return arith::AddIOp::create(b, old, count(1));
                      })
                 .build(counts);
    sums = mapInto(b, counts, sums, [&](ValueRange cell) -> Value {
      Value any =
          arith::CmpIOp::create(b, arith::CmpIPredicate::ne, cell[0], count(0));
      if (!mean)
        return arith::SelectOp::create(b, any, cell[1], constant(0));
      Value terms = arith::SIToFPOp::create(b, sum, cell[0]);
      return arith::SelectOp::create(
          b, any, arith::DivFOp::create(b, cell[1], terms), cell[1]);
    });
  }
  op.getResult().replaceAllUsesWith(
      rounds ? mapInto(b, sums, op.getOutput(), first) : sums);
  op.erase();
  return success();
}

namespace {
struct ConvertInsumToLoopsPass
    : impl::ConvertInsumToLoopsPassBase<ConvertInsumToLoopsPass> {
  void runOnOperation() override {
    WalkResult result = getOperation()->walk([](Operation *op) -> WalkResult {
      if (auto einsum = dyn_cast<IndirectEinsumOp>(op))
        return lower(einsum);
      // Upstream's sparsifier can still take it, so this is no error.
      if (isa<sparse_tensor::AssembleOp>(op) &&
          llvm::any_of(op->getUsers(), llvm::IsaPred<linalg::LinalgOp>))
        emitWarning(op->getLoc(),
                    "the ops on this assembled tensor are left for upstream's "
                    "sparsifier; only --insum-export compiles them as einsums");
      if (isa<CallOp, MultiplyOp>(op))
        return op->emitError(
            "expected a statement that needs no runtime, but this "
            "one has patterns, plans or views; use insum-export");
      if (!isa_and_present<InsumDialect>(op->getDialect()) || isa<YieldOp>(op))
        return success();
      return op->emitError("expected what insum-apply-formats leaves, found ")
             << op->getName();
    });
    if (result.wasInterrupted())
      signalPassFailure();
  }
};
} // namespace
} // namespace mlir::insum
