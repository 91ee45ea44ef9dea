//===- Decompose.cpp - Any einsum as ones that a kernel can compute -------===//

#include "Decompose.h"
#include "Dialect/Insum/Analysis/Statements.h"
#include "Steps.h"
#include "insum/Dialect/Insum/Transforms/Passes.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::insum {
#define GEN_PASS_DEF_DECOMPOSEPASS
#include "insum/Dialect/Insum/Transforms/Passes.h.inc"

namespace algebra {

/// Whether one kernel can compute the statement, and no order would save much.
static bool isBestWhole(Decomposition &work) {
  const Statement &statement = work.statement;
  if (!statement.isSimple() || !findObstacleInOperands(work.op).empty() ||
      (!statement.term.has(Term::Equal) &&
       countAccesses(statement.term) > kMostAccesses) ||
      !isOneTerm(statement.term,
                 [&](int tensor) { return work.countModes(tensor); }))
    return false;
  if (statement.term.kind != Term::Sum || !mayReorder(work.op))
    return true;
  const Term &body = statement.term.getBody();
  if (!body.isPolynomial())
    return false;
  Product product;
  for (const Term &operand :
       body.kind == Term::Product ? body.operands : std::vector{body}) {
    // No order would take a sparse factor out of its bracket.
    if (operand.kind != Term::Factor && !isElementwise(work, operand))
      return true;
    product.factors.push_back(work.addBracket(operand));
  }
  bool splits = gainsByOrder(work, product, statement.output);
  work.forgetRemarks();
  return !splits;
}

/// Two factors have an order only if one is gathered, and they sum some index.
static bool mayHaveOrder(EinsumOp op) {
  size_t count = op.getFactors().size();
  return count > 2 || (count == 2 && !op.getIndices().empty() &&
                       Accesses(op).getReduced().any());
}

static LogicalResult decompose(EinsumOp op, const Target &target,
                               Oracle *oracle, bool isForGradient) {
  bool isKernel = findObstacle(op).empty();
  if (isKernel && (op.getTermBlock() || op.getFinishBlock() ||
                   !mayHaveOrder(op) || !mayReorder(op) || !canLift(op)))
    return success();
  FailureOr<LiftedEinsum> lifted = liftEinsum(op);
  if (failed(lifted))
    return failure();
  Decomposition work(op, std::move(*lifted), target, oracle);
  work.isForGradient = isForGradient;
  if (!isBestWhole(work)) {
    work.finish(work.outputModes > 0 ? computeSparse(work)
                                     : computeDense(work));
  } else if (isKernel) {
    work.finish(op);
  } else {
    work.emitWhole();
    work.finish(work.getBuffer(work.statement.output)->value);
  }
  return success();
}

} // namespace algebra

static bool isComplexTensor(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  return tensor && isa<ComplexType>(tensor.getElementType());
}

/// Gives a complex tensor a last axis of two reals, and its users a cast.
static void retypeAsPairs(Value value) {
  Type complex = value.getType();
  value.setType(getPairsType(complex));
  OpBuilder builder(value.getContext());
  builder.setInsertionPointAfterValue(value);
  auto cast = UnrealizedConversionCastOp::create(builder, value.getLoc(),
                                                 complex, value);
  value.replaceUsesWithIf(cast.getResult(0), [&](OpOperand &use) {
    return use.getOwner() != cast && !isa<tensor::DimOp>(use.getOwner());
  });
}

static void retypeComplex(func::FuncOp function) {
  constexpr llvm::StringLiteral kLayout = "bufferization.buffer_layout";
  auto isForEinsums = [](Value value) {
    return isComplexTensor(value.getType()) &&
           llvm::any_of(value.getUsers(),
                        llvm::IsaPred<EinsumOp, NonzerosOp, tensor::DimOp>);
  };
  // Canonicalization leaves these where it has found a result's shape.
  function.walk([](tensor::CastOp op) {
    if (!isComplexTensor(op.getType()) ||
        !op.getSource().getDefiningOp<EinsumOp>() ||
        !llvm::all_of(op->getUsers(), llvm::IsaPred<func::ReturnOp>))
      return;
    op.replaceAllUsesWith(op.getSource());
    op.erase();
  });
  for (BlockArgument argument : function.getArguments()) {
    if (!isForEinsums(argument))
      continue;
    retypeAsPairs(argument);
    unsigned position = argument.getArgNumber();
    if (auto layout =
            function.getArgAttrOfType<StridedLayoutAttr>(position, kLayout)) {
      auto twice = [](int64_t count) {
        return ShapedType::isDynamic(count) ? count : 2 * count;
      };
      auto strides = llvm::map_to_vector(layout.getStrides(), twice);
      strides.push_back(1);
      function.setArgAttr(position, kLayout,
                          StridedLayoutAttr::get(function.getContext(),
                                                 twice(layout.getOffset()),
                                                 strides));
    }
  }
  function.walk([&](tensor::EmptyOp op) {
    if (isForEinsums(op))
      retypeAsPairs(op);
  });
}

/// Removes the casts, which only lengths and results may still have.
static LogicalResult finishComplex(func::FuncOp function) {
  WalkResult result = function.walk([&](UnrealizedConversionCastOp cast) {
    if (cast.getNumResults() != 1 || cast.getNumOperands() != 1 ||
        !isComplexTensor(cast.getType(0)) ||
        cast.getOperand(0).getType() != getPairsType(cast.getType(0)))
      return WalkResult::advance();
    for (Operation *user : cast->getUsers())
      if (!isa<func::ReturnOp, NonzerosOp, tensor::DimOp>(user))
        return WalkResult(emitError(user->getLoc(),
                                    "expected only einsums to use a complex "
                                    "tensor that one uses, found ")
                          << user->getName());
    cast.replaceAllUsesWith(cast.getInputs());
    cast.erase();
    return WalkResult::advance();
  });
  return failure(result.wasInterrupted());
}

/// An argument with an encoding of upstream's becomes one of our sparse types.
static LogicalResult adoptEncodings(EinsumOp op) {
  for (Value factor : op.getFactors()) {
    auto tensor = dyn_cast<RankedTensorType>(factor.getType());
    if (!tensor || !tensor.getEncoding())
      continue;
    std::optional<SparseFormat> format = findFormatOfEncoding(tensor);
    auto argument = dyn_cast<BlockArgument>(factor);
    if (!format || !argument ||
        !isa<func::FuncOp>(argument.getOwner()->getParentOp()) ||
        !llvm::all_of(factor.getUses(), [](OpOperand &use) {
          auto user = dyn_cast<EinsumOp>(use.getOwner());
          return user && use.getOperandNumber() - user.getIndices().size() <
                             user.getFactors().size();
        }))
      return op.emitError("expected a factor with an encoding to be a "
                          "sparse_tensor argument that only einsums multiply");
    factor.setType(format->getType());
  }
  return success();
}

void resolveLengths(func::FuncOp function) {
  function.walk([](DimOp dim) {
    auto assembled = dim->getOperand(0).getDefiningOp<AssembleOp>();
    if (!assembled)
      return;
    Value values = assembled.getValues();
    int64_t modes = assembled.getPattern().getType().getModes();
    if (!isa<TensorType>(values.getType())) {
      if (values.getType() == assembled.getType())
        dim->setOperand(0, values);
      return;
    }
    if (int64_t(dim.getAxis()) < modes)
      return;
    OpBuilder builder(dim);
    dim.replaceAllUsesWith(builder.createOrFold<tensor::DimOp>(
        dim.getLoc(), values, dim.getAxis() - modes + 1));
    dim.erase();
  });
  function.walk([](PatternOp op) {
    if (auto assembled = op->getOperand(0).getDefiningOp<AssembleOp>()) {
      op.replaceAllUsesWith(assembled.getPattern());
      op.erase();
    }
  });
  SmallVector<tensor::DimOp> dims;
  function.walk([&](tensor::DimOp dim) { dims.push_back(dim); });
  for (tensor::DimOp dim : dims) {
    Value source = dim.getSource();
    while (isa_and_present<EinsumOp, MultiplyOp>(source.getDefiningOp())) {
      auto product = source.getDefiningOp<MultiplyOp>();
      source = product
                   ? product.getOutput()
                   : source.getDefiningOp<EinsumOp>()
                         .getOuts()[cast<OpResult>(source).getResultNumber()];
    }
    dim.getSourceMutable().assign(source);
    auto empty = source.getDefiningOp<tensor::EmptyOp>();
    if (std::optional<int64_t> axis = dim.getConstantIndex();
        empty && axis && size_t(*axis) < empty.getType().getShape().size()) {
      OpBuilder builder(dim);
      dim.replaceAllUsesWith(getValueOrCreateConstantIndexOp(
          builder, dim.getLoc(), empty.getMixedSizes()[*axis]));
      dim.erase();
    }
  }
}

/// The names that a function's einsums give its arguments.
static llvm::MapVector<unsigned, StringAttr> listNames(func::FuncOp function) {
  llvm::MapVector<unsigned, StringAttr> names;
  function.walk([&](EinsumOp op) {
    if (!op.getNamesAttr())
      return;
    for (auto [operand, name] : llvm::zip(op->getOperands(), op.getNamesAttr()))
      if (llvm::is_contained(function.getArguments(), operand))
        names.try_emplace(cast<BlockArgument>(operand).getArgNumber(),
                          cast<StringAttr>(name));
  });
  return names;
}

LogicalResult decompose(func::FuncOp function, const Target &target,
                        Oracle *oracle, bool isForGradient) {
  if (failed(catchErrors(function.getLoc(), oracle,
                         [&] { return substituteTemporaries(function); })))
    return failure();
  SmallVector<EinsumOp> ops;
  function.walk([&](EinsumOp op) { ops.push_back(op); });
  if (ops.empty())
    return success();
  auto names = listNames(function);
  retypeComplex(function);
  // Only the pattern itself says whether 32 bits hold its coordinates.
  if (oracle && failed(catchErrors(function.getLoc(), oracle, [&] {
        function.walk(
            [&](CoordinatesOp op) { algebra::fitLists(op, *oracle); });
        return success();
      })))
    return failure();
  for (EinsumOp op : ops)
    if (failed(adoptEncodings(op)) ||
        failed(catchErrors(op.getLoc(), oracle, [&] {
          return algebra::decompose(op, target, oracle, isForGradient);
        })))
      return failure();
  if (failed(finishComplex(function)))
    return failure();
  resolveLengths(function);
  auto shown = listNames(function);
  for (auto [position, name] : names)
    if (shown.lookup(position) != name &&
        !function.getArgAttr(position, kNameAttrName))
      function.setArgAttr(position, kNameAttrName, name);
  FunctionType type = function.getFunctionType();
  function.walk([&](func::ReturnOp end) {
    type =
        type.clone(function.front().getArgumentTypes(), end.getOperandTypes());
  });
  if (type != function.getFunctionType() &&
      !function.symbolKnownUseEmpty(function->getParentOp()))
    return function.emitError("expected a function with complex or encoded "
                              "tensors to have no callers; run --inline first");
  function.setType(type);
  return success();
}

namespace {
struct DecomposePass : impl::DecomposePassBase<DecomposePass> {
  using Base::Base;
  void runOnOperation() override {
    FailureOr<Target> target =
        oracle ? oracle->target : lookUpTarget(arch, getOperation().getLoc());
    if (failed(target))
      return signalPassFailure();
    SmallVector<func::FuncOp> functions;
    getOperation().walk([&](func::FuncOp op) { functions.push_back(op); });
    for (func::FuncOp function : functions)
      if (failed(decompose(function, *target, oracle)))
        return signalPassFailure();
  }
  Oracle *oracle = nullptr;
};
} // namespace

std::unique_ptr<Pass> createDecomposePass(Oracle &oracle) {
  auto pass = std::make_unique<DecomposePass>();
  pass->oracle = &oracle;
  return pass;
}

} // namespace mlir::insum
