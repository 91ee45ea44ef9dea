//===- ExportAssemblies.cpp - Sparse tensors that a function packs itself -===//
//
// Only an argument can have its format chosen. So the result of each
// sparse_tensor.assemble is one until it has become buffers, and then those are
// temporaries that the runtime fills at the place of the op.
//
//===----------------------------------------------------------------------===//

#include "Conversion/Common/RuntimeCalls.h"
#include "Export.h"
#include "insum/Dialect/Insum/IR/Formats.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SparseTensor/IR/SparseTensor.h"
#include "mlir/Dialect/SparseTensor/IR/SparseTensorType.h"

namespace mlir::insum {

/// A call that keeps the place of an op, and its attribute that numbers it.
static constexpr llvm::StringLiteral kPlace = "insum.assemble";

static Value createWord(ImplicitLocOpBuilder &b, int64_t value) {
  return arith::ConstantIndexOp::create(b, value);
}

/// Hands the runtime a list, or one column of a matrix.
static LogicalResult addArray(ImplicitLocOpBuilder &b, ModuleOp module,
                              Value tensor, int64_t column = 0) {
  auto type = cast<RankedTensorType>(tensor.getType());
  std::optional<::insum::DType> dtype = findDType(type.getElementType());
  if (!dtype || ::insum::getBytes(*dtype) == 1 || type.getRank() == 0)
    return b.emitError("expected lists of 32-bit or 64-bit positions and "
                       "coordinates, and of f16, bf16, f32 or f64 values, "
                       "found ")
           << type;
  Value buffer = bufferization::ToBufferOp::create(
      b, MemRefType::get(type.getShape(), type.getElementType()), tensor,
      /*read_only=*/true);
  Value address = b.createOrFold<arith::AddIOp>(
      memref::ExtractAlignedPointerAsIndexOp::create(b, buffer),
      createWord(b, column * ::insum::getBytes(*dtype)));
  Value stride = type.getRank() == 1 ? createWord(b, 1)
                                     : b.createOrFold<memref::DimOp>(buffer, 1);
  callRuntime(b, module, "insumPlanAddArray",
              {address, b.createOrFold<memref::DimOp>(buffer, 0), stride,
               createWord(b, int64_t(*dtype))});
  return success();
}

static LogicalResult addLevels(ImplicitLocOpBuilder &b, ModuleOp module,
                               sparse_tensor::AssembleOp op) {
  auto type = sparse_tensor::getSparseTensorType(op.getResult());
  AffineMap map = type.getExpandedDimToLvl();
  if (!map.isPermutation() && !sparse_tensor::isBlockSparsity(map))
    return b.emitError("expected levels that are modes or their blocks, found ")
           << AffineMapAttr::get(map);
  auto next = op.getLevels().begin();
  for (auto [level, expr] : llvm::enumerate(map.getResults())) {
    if (!type.isDenseLvl(level) && !type.isCompressedLvl(level) &&
        !type.isSingletonLvl(level))
      return b.emitError("expected dense, compressed and singleton levels, "
                         "found ")
             << type.getLvlType(level).toMLIRString();
    if (type.isWithPos(level)) {
      if (failed(addArray(b, module, *next)))
        return failure();
      ++next;
    }
    if (type.isWithCrd(level)) {
      // The last levels of COO share one matrix of coordinates.
      int64_t column = int64_t(level) - int64_t(type.getAoSCOOStart());
      if (failed(addArray(b, module, *next, std::max<int64_t>(column, 0))))
        return failure();
      if (column < 0)
        ++next;
    }
    auto part = dyn_cast<AffineBinaryOpExpr>(expr);
    int64_t mode =
        cast<AffineDimExpr>(part ? part.getLHS() : expr).getPosition();
    int64_t scale = expr.getKind() == AffineExprKind::FloorDiv
                        ? cast<AffineConstantExpr>(part.getRHS()).getValue()
                        : 1;
    callRuntime(b, module, "insumPlanAddLevel",
                {createWord(b, mode), createWord(b, scale),
                 createWord(b, type.getLvlShape()[level])});
  }
  return addArray(b, module, op.getValues());
}

FailureOr<unsigned> passAssembliesAsArguments(func::FuncOp function) {
  auto module = function->getParentOfType<ModuleOp>();
  unsigned count = 0;
  auto replace = [&](sparse_tensor::AssembleOp op) -> WalkResult {
    ImplicitLocOpBuilder b(op.getLoc(), op);
    if (failed(addLevels(b, module, op)) ||
        failed(function.insertArgument(function.getNumArguments(), op.getType(),
                                       {}, op.getLoc())))
      return failure();
    callRuntime(b, module, kPlace, {})
        ->setAttr(kPlace, b.getIndexAttr(count++));
    op.replaceAllUsesWith(function.getArguments().back());
    op.erase();
    return success();
  };
  if (function.walk(replace).wasInterrupted())
    return failure();
  return count;
}

/// Defines `parts`, the extents and the buffers of a tensor in `format`.
static void assemble(ImplicitLocOpBuilder &b, ModuleOp module,
                     const SparseFormat &format, ValueRange parts) {
  SymbolTable symbols(module);
  auto attempt = [&](StringRef name, ValueRange operands) {
    Type message = LLVM::LLVMPointerType::get(b.getContext());
    createStop(b, module,
               callRuntime(b, module, name, operands, message).getResult(0));
  };
  attempt("insumPlanAssemble", createText(b, symbols, format.str()));
  int64_t modes = format.getNumModes();
  for (int64_t mode = 0; mode < modes; ++mode)
    parts[mode].replaceAllUsesWith(
        createWord(b, format.tensor.getDimSize(mode)));
  for (auto [number, part] : llvm::enumerate(parts.drop_front(modes))) {
    auto type = cast<MemRefType>(part.getType());
    SmallVector<Value> sizes;
    for (int64_t axis = 0; axis < type.getRank(); ++axis)
      if (type.isDynamicDim(axis))
        sizes.push_back(
            callRuntime(b, module, "insumPlanGetLength",
                        {createWord(b, number), createWord(b, axis)},
                        b.getIndexType())
                .getResult(0));
    Value buffer = memref::AllocOp::create(b, type, sizes);
    Value(part).replaceAllUsesWith(buffer);
    attempt("insumPlanTakeArray",
            {createWord(b, number),
             memref::ExtractAlignedPointerAsIndexOp::create(b, buffer)});
  }
}

LogicalResult assembleAtRunTime(func::FuncOp function, TypeRange assemblies) {
  SmallVector<ValueRange> parts(assemblies.size());
  ValueRange arguments = function.getArguments();
  for (size_t number = assemblies.size(); number-- > 0;) {
    size_t count = SparseFormat::of(assemblies[number])->getPartTypes().size();
    parts[number] = arguments.take_back(count);
    arguments = arguments.drop_back(count);
  }
  function.walk([&](func::CallOp place) {
    auto number = place->getAttrOfType<IntegerAttr>(kPlace);
    if (!number)
      return;
    ImplicitLocOpBuilder b(place.getLoc(), place);
    assemble(b, function->getParentOfType<ModuleOp>(),
             *SparseFormat::of(assemblies[number.getInt()]),
             parts[number.getInt()]);
    place.erase();
  });
  BitVector dropped(function.getNumArguments(), true);
  dropped.reset(0, arguments.size());
  return function.eraseArguments(dropped);
}

} // namespace mlir::insum
