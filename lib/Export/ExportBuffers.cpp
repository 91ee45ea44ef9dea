//===- ExportBuffers.cpp - Buffers that come from a C caller --------------===//

#include "Conversion/Common/RuntimeCalls.h"
#include "Export.h"
#include "insum/Dialect/Insum/IR/Accesses.h"
#include "mlir/Dialect/Affine/Utils.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::insum {

static constexpr llvm::StringLiteral kRequireLength = "insumRequireLength";
/// On a copy that only says its buffers have one shape, until that is checked.
static constexpr llvm::StringLiteral kShapeOnly = "insum.shape_only";

bool isHostCode(Operation *op) {
  return !op->getParentOfType<linalg::LinalgOp>() &&
         !op->getParentOfType<IndirectEinsumOp>();
}

LogicalResult passResultsAsArguments(func::FuncOp function) {
  Operation *end = function.front().getTerminator();
  for (Value result : llvm::to_vector(end->getOperands())) {
    Value whole = result;
    while (auto cast = whole.getDefiningOp<memref::CastOp>())
      whole = cast.getSource();
    if (isa<MemRefType>(result.getType()) && isa<BlockArgument>(whole))
      continue;
    auto type = dyn_cast<MemRefType>(result.getType());
    if (!type)
      return emitError(end->getLoc(), "expected results that are ranked "
                                      "tensors or buffers, found ")
             << result.getType() << "; return a scalar as a tensor of rank 0";
    if (failed(function.insertArgument(
            function.getNumArguments(),
            MemRefType::get(type.getShape(), type.getElementType()), {},
            result.getLoc())))
      return failure();
    Value argument = function.getArguments().back();
    OpBuilder builder(end);
    auto made = result.getDefiningOp<memref::AllocOp>();
    if (!made || made.getType() != argument.getType() ||
        llvm::count(end->getOperands(), result) > 1) {
      memref::CopyOp::create(builder, end->getLoc(), result, argument);
      continue;
    }
    result.replaceAllUsesWith(argument);
    builder.setInsertionPointAfter(made);
    memref::CopyOp::create(builder, made.getLoc(), result, argument)
        ->setAttr(kShapeOnly, builder.getUnitAttr());
  }
  end->setOperands({});
  return function.eraseResults(BitVector(function.getNumResults(), true));
}

namespace {
class LengthChecker {
public:
  LengthChecker(func::FuncOp function, ArrayRef<std::string> names)
      : function(function), names(names), symbols(function->getParentOp()),
        b(function.getLoc(), function.getContext()) {}
  void run();

private:
  Value getLength(Value buffer, unsigned axis) {
    return b.createOrFold<memref::DimOp>(buffer, axis);
  }
  /// For sums and products that must not wrap round.
  Value toReal(OpFoldResult integer);
  std::string describe(Value buffer, unsigned axis);
  void require(Value buffer, unsigned axis, Value expected,
               bool orMore = false);
  void requireLength(StringRef what, Value found, Value expected, bool orMore);
  /// The first axis to come with an empty `extent` sets it.
  void unify(Value &extent, Value buffer, unsigned axis);
  void check(IndirectEinsumOp op);
  void check(linalg::LinalgOp op);
  void check(memref::CopyOp op);
  void check(memref::CastOp op);
  void check(memref::AllocOp op);
  void check(memref::SubViewOp op);
  void check(memref::ExpandShapeOp op);
  void checkElement(Value buffer, ValueRange place);
  void hoistChecks();

  func::FuncOp function;
  ArrayRef<std::string> names;
  SymbolTable symbols;
  ImplicitLocOpBuilder b;
};
} // namespace

Value LengthChecker::toReal(OpFoldResult integer) {
  Value value = getValueOrCreateConstantIndexOp(b, b.getLoc(), integer);
  return b.createOrFold<arith::SIToFPOp>(
      b.getF64Type(),
      b.createOrFold<arith::IndexCastOp>(b.getI64Type(), value));
}

std::string LengthChecker::describe(Value buffer, unsigned axis) {
  size_t position = llvm::find(function.getArguments(), buffer) -
                    function.getArguments().begin();
  return "axis " + std::to_string(axis) + " of " +
         (position < names.size() ? "'" + names[position] + "'"
                                  : "an intermediate tensor");
}

void LengthChecker::require(Value buffer, unsigned axis, Value expected,
                            bool orMore) {
  requireLength(describe(buffer, axis), getLength(buffer, axis), expected,
                orMore);
}

void LengthChecker::requireLength(StringRef what, Value found, Value expected,
                                  bool orMore) {
  if (getAsOpFoldResult(found) == getAsOpFoldResult(expected))
    return;
  auto word = [&](Value value) {
    return b.createOrFold<arith::IndexCastOp>(b.getI64Type(), value);
  };
  callRuntime(b, cast<ModuleOp>(symbols.getOp()), kRequireLength,
              {createText(b, symbols, what), word(found), word(expected),
               arith::ConstantIntOp::create(b, orMore, 32)});
}

void LengthChecker::unify(Value &extent, Value buffer, unsigned axis) {
  if (extent)
    require(buffer, axis, extent);
  else
    extent = getLength(buffer, axis);
}

void LengthChecker::check(IndirectEinsumOp op) {
  Accesses accesses(op);
  SmallVector<Value> extents(accesses.getNumIndices());
  for (const Access &access : accesses.listOperands()) {
    for (auto [axis, subscript] : llvm::enumerate(access.subscripts)) {
      if (subscript.isPlainIndex())
        unify(extents[subscript.index], access.value, axis);
      else if (subscript.tensor < 0)
        require(access.value, axis,
                arith::ConstantIndexOp::create(b, subscript.constant + 1),
                /*orMore=*/true);
      // A guard holds the extent of what was a sparse factor's index.
      for (auto [guard, limit] :
           llvm::zip_equal(accesses.guards, op.getLimits()))
        if (guard == subscript)
          require(access.value, axis, limit);
    }
  }
}

void LengthChecker::check(linalg::LinalgOp op) {
  SmallVector<Value> extents(op.getNumLoops());
  for (OpOperand &operand : op->getOpOperands())
    for (auto [axis, expr] :
         llvm::enumerate(op.getMatchingIndexingMap(&operand).getResults()))
      if (auto loop = dyn_cast<AffineDimExpr>(expr))
        unify(extents[loop.getPosition()], operand.get(), axis);
  if (llvm::is_contained(extents, Value()))
    return;
  // Any other subscript, as in a convolution, is largest at the last point.
  Value one = arith::ConstantIndexOp::create(b, 1);
  Value any = one;
  SmallVector<Value> last;
  for (Value extent : extents) {
    any = b.createOrFold<arith::MinSIOp>(any, extent);
    last.push_back(b.createOrFold<arith::SubIOp>(extent, one));
  }
  for (OpOperand &operand : op->getOpOperands())
    for (auto [axis, expr] :
         llvm::enumerate(op.getMatchingIndexingMap(&operand).getResults()))
      if (!isa<AffineDimExpr>(expr))
        require(operand.get(), axis,
                b.createOrFold<arith::MulIOp>(
                    affine::expandAffineExpr(b, b.getLoc(), expr + 1, last, {}),
                    any),
                /*orMore=*/true);
}

/// A cast that fixes a length hides it from every later check.
void LengthChecker::check(memref::CastOp op) {
  auto type = dyn_cast<MemRefType>(op.getType());
  for (int64_t axis = 0; type && axis < type.getRank(); ++axis)
    if (!type.isDynamicDim(axis))
      require(op.getSource(), axis,
              arith::ConstantIndexOp::create(b, type.getDimSize(axis)));
}

void LengthChecker::check(memref::CopyOp op) {
  auto source = dyn_cast<MemRefType>(op.getSource().getType());
  if (!source)
    return;
  for (int64_t axis = 0; axis < source.getRank(); ++axis)
    require(op.getTarget(), axis, getLength(op.getSource(), axis));
  if (!op->hasAttr(kShapeOnly))
    return;
  Operation *made = op.getSource().getDefiningOp();
  op.erase();
  made->erase();
}

void LengthChecker::check(memref::AllocOp op) {
  Value count = toReal(b.getIndexAttr(1));
  for (auto [axis, size] : llvm::enumerate(op.getMixedSizes())) {
    if (auto length = dyn_cast<Value>(size);
        length && !length.getDefiningOp<memref::DimOp>())
      requireLength(describe(op, axis), length,
                    arith::ConstantIndexOp::create(b, 0), /*orMore=*/true);
    count = b.createOrFold<arith::MulFOp>(count, toReal(size));
  }
  cf::AssertOp::create(
      b,
      b.createOrFold<arith::CmpFOp>(arith::CmpFPredicate::OLT, count,
                                    toReal(b.getIndexAttr(1LL << 56))),
      "expected an intermediate tensor to have fewer than 2^56 elements");
}

void LengthChecker::check(memref::SubViewOp op) {
  using Predicate = arith::CmpFPredicate;
  Value zero = toReal(b.getIndexAttr(0)), one = toReal(b.getIndexAttr(1));
  for (auto [axis, range] :
       llvm::enumerate(op.getOrCreateRanges(b, b.getLoc()))) {
    // Raising cuts operands to their loops in this way, so the message must
    // make sense to someone who wrote no slice.
    if (isZeroInteger(range.offset) && isOneInteger(range.stride))
      require(op.getSource(), axis,
              getValueOrCreateConstantIndexOp(b, b.getLoc(), range.size),
              /*orMore=*/true);
    Value first = toReal(range.offset), size = toReal(range.size);
    Value last = b.createOrFold<arith::AddFOp>(
        first,
        b.createOrFold<arith::MulFOp>(b.createOrFold<arith::SubFOp>(size, one),
                                      toReal(range.stride)));
    Value length = toReal(getLength(op.getSource(), axis));
    auto compare = [&](Predicate predicate, Value left, Value right) {
      return b.createOrFold<arith::CmpFOp>(predicate, left, right);
    };
    Value inside = compare(Predicate::OGT, size, zero);
    for (Value end : {first, last})
      for (Value holds : {compare(Predicate::OGE, end, zero),
                          compare(Predicate::OLT, end, length)})
        inside = b.createOrFold<arith::AndIOp>(inside, holds);
    cf::AssertOp::create(
        b,
        b.createOrFold<arith::OrIOp>(inside,
                                     compare(Predicate::OEQ, size, zero)),
        "expected a slice to lie within " + describe(op.getSource(), axis));
  }
}

void LengthChecker::check(memref::ExpandShapeOp op) {
  SmallVector<OpFoldResult> sizes = op.getMixedOutputShape();
  Value zero = toReal(b.getIndexAttr(0));
  for (auto [axis, group] : llvm::enumerate(op.getReassociationIndices())) {
    Value product = toReal(b.getIndexAttr(1)), least = zero;
    for (int64_t part : group) {
      product = b.createOrFold<arith::MulFOp>(product, toReal(sizes[part]));
      least = b.createOrFold<arith::MinimumFOp>(least, toReal(sizes[part]));
    }
    for (auto [found, expected] :
         {std::pair(product, toReal(getLength(op.getSrc(), axis))),
          std::pair(least, zero)})
      cf::AssertOp::create(b,
                           b.createOrFold<arith::CmpFOp>(
                               arith::CmpFPredicate::OEQ, found, expected),
                           "expected a reshape to keep the elements of " +
                               describe(op.getSrc(), axis));
  }
}

void LengthChecker::checkElement(Value buffer, ValueRange place) {
  for (auto [axis, position] : llvm::enumerate(place))
    cf::AssertOp::create(
        b,
        b.createOrFold<arith::CmpIOp>(arith::CmpIPredicate::ult, position,
                                      getLength(buffer, axis)),
        "expected an element to lie within " + describe(buffer, axis));
}

/// Moves each check that depends on the arguments alone to the start.
void LengthChecker::hoistChecks() {
  Operation *first = nullptr;
  DenseSet<Operation *> late;
  for (Operation &op :
       llvm::make_early_inc_range(function.front().without_terminator())) {
    auto call = dyn_cast<func::CallOp>(op);
    bool movable = call ? call.getCallee() == kRequireLength
                        : isa<cf::AssertOp>(op) ||
                              (op.getNumRegions() == 0 && isPure(&op));
    if (movable && llvm::none_of(op.getOperands(), [&](Value operand) {
          return late.contains(operand.getDefiningOp());
        })) {
      if (first)
        op.moveBefore(first);
      continue;
    }
    late.insert(&op);
    if (!first)
      first = &op;
  }
}

void LengthChecker::run() {
  function.walk([&](Operation *op) {
    if (!isHostCode(op))
      return;
    b.setLoc(op->getLoc());
    b.setInsertionPoint(op);
    TypeSwitch<Operation *>(op)
        .Case<IndirectEinsumOp, linalg::LinalgOp, memref::AllocOp,
              memref::CastOp, memref::CopyOp, memref::ExpandShapeOp,
              memref::SubViewOp>([&](auto op) { check(op); })
        .Case<memref::LoadOp, memref::StoreOp>(
            [&](auto op) { checkElement(op.getMemRef(), op.getIndices()); });
  });
  hoistChecks();
}

void checkLengths(func::FuncOp function, ArrayRef<std::string> names) {
  LengthChecker(function, names).run();
}

} // namespace mlir::insum
