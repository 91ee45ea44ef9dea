//===- InsumOps.cpp - Verifiers, folders and effects ----------------------===//

#include "Verifiers.h"
#include "insum/Dialect/Insum/IR/Accesses.h"
#include "insum/Dialect/Insum/IR/Bitmap.h"
#include "insum/Dialect/Insum/IR/Numbers.h"
#include "mlir/Dialect/LLVMIR/LLVMTypes.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/OpImplementation.h"

using namespace mlir;
using namespace mlir::insum;

/// The term's region is empty if only a finish follows.
static ParseResult
parseBodies(OpAsmParser &parser,
            SmallVectorImpl<std::unique_ptr<Region>> &bodies) {
  static constexpr const char *kKeywords[] = {"term", "finish"};
  for (auto [position, keyword] : llvm::enumerate(ArrayRef(kKeywords))) {
    if (failed(parser.parseOptionalKeyword(keyword)))
      continue;
    while (bodies.size() <= position)
      bodies.push_back(std::make_unique<Region>());
    if (parser.parseRegion(*bodies.back()))
      return failure();
  }
  return success();
}

static void printBodies(OpAsmPrinter &printer, Operation *,
                        MutableArrayRef<Region> bodies) {
  for (Region &body : bodies) {
    if (body.empty())
      continue;
    printer << (body.getRegionNumber() == 0 ? " term " : " finish ");
    printer.printRegion(body);
  }
}

#define GET_OP_CLASSES
#include "insum/Dialect/Insum/IR/InsumOps.cpp.inc"

LogicalResult mlir::insum::verifyMap(Operation *op, const Twine &what,
                                     AffineMap map, size_t dims, size_t symbols,
                                     size_t results) {
  if (map.getNumDims() != dims || map.getNumSymbols() != symbols ||
      map.getNumResults() != results)
    return op->emitOpError("expected ")
           << what << " to have " << dims << " dimensions, " << symbols
           << " symbols and " << results << " results, found "
           << AffineMapAttr::get(map);
  bool isPlain = isa<EinsumOp>(op);
  for (auto [axis, expr] : llvm::enumerate(map.getResults())) {
    std::optional<::insum::Affine> affine = toAffine(expr);
    if (!Subscript::of(expr, /*mayCut=*/!isPlain) &&
        !(isPlain && affine && !affine->steps.empty()))
      return op->emitOpError("expected subscript ")
             << axis << " of " << what << " to be a constant, d, s"
             << (isPlain ? ", multiples of indices plus a constant," : "")
             << " or s * c + d, found " << AffineMapAttr::get(map);
  }
  return success();
}

LogicalResult mlir::insum::verifyLength(Operation *op, StringRef what,
                                        size_t found, size_t expected) {
  if (found == expected)
    return success();
  return op->emitOpError("expected ")
         << expected << " " << what << ", found " << found;
}

//===----------------------------------------------------------------------===//
// Sparse tensors and their arrays
//===----------------------------------------------------------------------===//

static LogicalResult verifyParts(Operation *op, Type sparse, TypeRange parts) {
  SparseFormat format = *SparseFormat::of(sparse);
  if (!format.isChosen())
    return op->emitOpError("expected a sparse type with a group and a mode");
  SmallVector<Type> expected = format.getPartTypes();
  if (!llvm::equal(expected, parts))
    return op->emitOpError("expected the parts ")
           << expected << ", found " << parts;
  return success();
}

LogicalResult PackOp::verify() {
  return verifyParts(*this, getType(), getOperandTypes());
}

LogicalResult UnpackOp::verify() {
  return verifyParts(*this, getSource().getType(), getResultTypes());
}

LogicalResult UnpackOp::fold(FoldAdaptor,
                             SmallVectorImpl<OpFoldResult> &results) {
  auto pack = getSource().getDefiningOp<PackOp>();
  if (!pack)
    return failure();
  llvm::append_range(results, pack.getOperands());
  return success();
}

//===----------------------------------------------------------------------===//
// Tiles and lanes
//===----------------------------------------------------------------------===//

template <typename Op>
static LogicalResult verifyTileAccess(Op op) {
  auto tile = cast<ShapedType>(op.getTile().getType());
  if (failed(verifyMap(op, "the map", op.getMap(), tile.getRank(),
                       op.getIndices().size(),
                       op.getBuffer().getType().getRank())) ||
      failed(verifyLength(op, "entries in the origin", op.getOrigin().size(),
                          tile.getRank())) ||
      failed(verifyLength(op, "limits", op.getLimits().size(),
                          op.getRagged().size())))
    return failure();
  for (int64_t index : op.getRagged())
    if (index < 0 || index >= tile.getRank())
      return op.emitOpError("expected ragged indices below ")
             << tile.getRank() << ", found " << index;
  if (!llvm::isPowerOf2_64(op.getAlignment()))
    return op.emitOpError("expected an alignment that is a power of two");
  for (Type type : op.getIndices().getTypes()) {
    ArrayRef<int64_t> shape = cast<ShapedType>(type).getShape();
    auto fits = [](int64_t part, int64_t whole) {
      return part == 1 || part == whole;
    };
    if (type.getTypeID() != tile.getTypeID() ||
        !llvm::equal(shape, tile.getShape(), fits))
      return op.emitOpError("expected index tiles that broadcast to ")
             << tile << ", found " << type;
  }
  return success();
}

LogicalResult GatherOp::verify() {
  Type element = getBuffer().getType().getElementType();
  if (getElementTypeOrSelf(getTile()) != element ||
      getFill().getType() != element)
    return emitOpError("expected a tile and a fill of type ") << element;
  if (bool(getBound()) != bool(getStatus()) ||
      (getBound() && !element.isInteger()))
    return emitOpError("expected a check to have integers, a bound and a "
                       "status word");
  if (getLayout() &&
      failed(verifyLength(*this, "axes in the layout",
                          getLayout()->getLanes().size(), getOrigin().size())))
    return failure();
  return verifyTileAccess(*this);
}

void GatherOp::getEffects(Effects &effects) {
  effects.emplace_back(MemoryEffects::Read::get(), &getBufferMutable());
  for (OpOperand &status : getStatusMutable()) {
    effects.emplace_back(MemoryEffects::Read::get(), &status);
    effects.emplace_back(MemoryEffects::Write::get(), &status);
  }
}

LogicalResult ScatterOp::verify() {
  Type cell = getBuffer().getType().getElementType();
  Type sum = getElementTypeOrSelf(getTile());
  if (getCombiner() == Combiner::Check || getCombiner() >= Combiner::Mean)
    return emitOpError("expected the combiner assign, add, max or min");
  if (cell.getIntOrFloatBitWidth() > sum.getIntOrFloatBitWidth())
    return emitOpError("expected a tile at least as wide as ") << cell;
  if (cell.isInteger() != sum.isInteger())
    return emitOpError("expected integers on both sides or neither");
  if (getAtomic() && (getCombiner() == Combiner::Assign || cell != sum))
    return emitOpError(
        "expected an atomic scatter to combine without rounding");
  return verifyTileAccess(*this);
}

LogicalResult SliceOp::verify() {
  auto source = cast<ShapedType>(getSource().getType());
  auto result = cast<ShapedType>(getType());
  SmallVector<int64_t> shape(source.getShape());
  if (source.getRank() == result.getRank() && getAxis() < shape.size())
    shape[getAxis()] = std::min(shape[getAxis()], result.getDimSize(getAxis()));
  if (getAxis() >= shape.size() || source.getTypeID() != result.getTypeID() ||
      !llvm::equal(shape, result.getShape()))
    return emitOpError("expected a result that is no longer along the axis "
                       "and otherwise the same");
  return success();
}

LogicalResult MergeOp::verify() {
  if (getCombiner() != Combiner::Add && !isExtreme(getCombiner()))
    return emitOpError("expected the combiner add, max or min");
  return success();
}

LogicalResult ExpandOp::verify() {
  auto result = cast<ShapedType>(getType());
  SmallVector<int64_t> shape(result.getShape());
  if (getAxis() >= shape.size() || shape[getAxis()] % kBitmapCells != 0)
    return emitOpError("expected a multiple of 32 elements along the axis");
  for (auto [part, share] : {std::pair<Value, int64_t>(getValues(), 2),
                             {getBitmap(), kBitmapCells}}) {
    shape[getAxis()] = result.getDimSize(getAxis()) / share;
    if (Type type = result.clone(shape, getElementTypeOrSelf(part));
        part.getType().getTypeID() != type.getTypeID() ||
        !llvm::equal(shape, getShapedType(part.getType()).getShape()))
      return emitOpError("expected an operand of type ")
             << type << ", found " << part.getType();
  }
  return success();
}

static LogicalResult verifyWgmmaSums(Operation *op) {
  auto sums = dyn_cast<LLVM::LLVMStructType>(op->getResult(0).getType());
  ArrayRef<Type> body = sums ? sums.getBody() : ArrayRef<Type>();
  if (body.empty() || body.size() % 4 != 0 || body.size() > 128 ||
      !llvm::all_of(body, llvm::IsaPred<Float32Type>))
    return op->emitOpError("expected a struct of 4 to 128 f32, in fours");
  return success();
}

LogicalResult SparseWgmmaOp::verify() {
  if (!getElement().isF16() && !getElement().isBF16())
    return emitOpError("expected matrices of f16 or bf16");
  return verifyWgmmaSums(*this);
}

LogicalResult HeldWgmmaOp::verify() {
  if (getA().getType().getShape() != ArrayRef<int64_t>{4, 2})
    return emitOpError("expected four registers of two elements");
  return verifyWgmmaSums(*this);
}

LogicalResult AtomicAddOp::verify() {
  MemRefType buffer = getBuffer().getType();
  VectorType value = getValue().getType();
  if (buffer.getElementType() != value.getElementType() || value.getRank() != 1)
    return emitOpError("expected a 1-D vector of ") << buffer.getElementType();
  if (value.getNumElements() > 1 &&
      (buffer.getRank() == 0 || !buffer.isLastDimUnitStride()))
    return emitOpError("expected a buffer whose last axis is contiguous");
  return verifyLength(*this, "indices", getIndices().size(), buffer.getRank());
}

LogicalResult TensorMapOp::verify() {
  MemRefType buffer = getBuffer().getType();
  if (!isa<LLVM::LLVMPointerType>(getType()))
    return emitOpError("expected a result of type !llvm.ptr");
  if (!buffer.getLayout().isIdentity() || buffer.getRank() < 1 ||
      buffer.getRank() > 5)
    return emitOpError("expected a row-major buffer with 1 to 5 axes");
  if (failed(verifyLength(*this, "sizes in the box", getBox().size(),
                          buffer.getRank())))
    return failure();
  if (llvm::any_of(getBox(),
                   [](int64_t size) { return size < 1 || size > 256; }) ||
      !llvm::is_contained({32, 64, 128}, getBox().back() * getBytes(buffer)))
    return emitOpError("expected a box of sizes from 1 to 256, whose rows have "
                       "32, 64 or 128 bytes");
  return success();
}
