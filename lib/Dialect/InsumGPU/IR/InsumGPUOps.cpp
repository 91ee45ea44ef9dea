//===- InsumGPUOps.cpp - The rules of ops on tiles ------------------------===//

#include "insum/Dialect/Insum/IR/Bitmap.h"
#include "insum/Dialect/Insum/IR/Numbers.h"
#include "insum/Dialect/InsumGPU/IR/InsumGPU.h"
#include "mlir/IR/OpImplementation.h"

using namespace mlir;
using namespace mlir::insum;

#define GET_OP_CLASSES
#include "insum/Dialect/InsumGPU/IR/InsumGPUOps.cpp.inc"

static bool broadcastsTo(ArrayRef<int64_t> part, ArrayRef<int64_t> whole) {
  return llvm::equal(part, whole, [](int64_t size, int64_t other) {
    return size == 1 || size == other;
  });
}

/// Whether the first `threads` hold the whole of each axis that is reduced.
static bool holdsReducedAxes(const Distribution &whole,
                             ArrayRef<int64_t> result, int64_t threads) {
  return llvm::all_of(llvm::seq<int64_t>(result.size()), [&](int64_t axis) {
    return result[axis] > 1 ||
           whole.getThreadMap(axis).getInputBits() < threads;
  });
}

LogicalResult IotaOp::verify() {
  if (getAxis() >= uint64_t(getType().getRank()))
    return emitOpError("expected an axis below ") << getType().getRank();
  return success();
}

LogicalResult BroadcastOp::verify() {
  if (!broadcastsTo(getTileShape(getSource()), getType().getShape()) ||
      getLayout(getSource()) != getLayout(getResult()))
    return emitOpError("expected a source that broadcasts to the result, in "
                       "the same layout");
  return success();
}

LogicalResult AnyOp::verify() {
  if (LinearLayoutAttr layout = getLayout(getSource());
      layout && layout.getNumThreads() > kWarpSize)
    return emitOpError("expected a tile that one warp holds");
  return success();
}

static LogicalResult verifyNumbers(Operation *op) {
  if (llvm::all_of(op->getOperandTypes(), [](Type type) {
        return getElementTypeOrSelf(type).isIntOrFloat();
      }))
    return success();
  return op->emitOpError("expected tiles of integers or floats");
}

LogicalResult ContractOp::verify() {
  if (failed(verifyNumbers(*this)))
    return failure();
  Coordinates shape(getType().getShape());
  for (Value tile : getOperands())
    for (auto [size, other] : llvm::zip(shape, getTileShape(tile)))
      size = std::max(size, other);
  LinearLayoutAttr layout = getLayout(getResult());
  for (Value tile : getOperands())
    if (!broadcastsTo(getTileShape(tile), shape) || getLayout(tile) != layout)
      return emitOpError("expected tiles that broadcast to one shape, in one "
                         "layout");
  if (!layout)
    return success();
  Distribution terms(shape, layout);
  if (!holdsReducedAxes(terms, getType().getShape(), 1) ||
      terms.getWidth() != Distribution(getResult()).getWidth())
    return emitOpError("expected no contraction across threads or vectors");
  return success();
}

LogicalResult ReduceOp::verify() {
  if (failed(verifyNumbers(*this)))
    return failure();
  if (getCombiner() != Combiner::Add && !isExtreme(getCombiner()))
    return emitOpError("expected the combiner add, max or min");
  ArrayRef<int64_t> shape = getType().getShape();
  LinearLayoutAttr layout = getLayout(getSource());
  if (!broadcastsTo(shape, getTileShape(getSource())) ||
      bool(layout) != bool(getLayout(getResult())))
    return emitOpError("expected an accumulator that broadcasts to the source");
  if (layout &&
      ((!getPairwise() &&
        !holdsReducedAxes(Distribution(getSource()), shape, kWarpSize)) ||
       !Distribution(shape, layout).isLike(Distribution(getResult()))))
    return emitOpError("expected no reduction across warps, and layouts that "
                       "agree along the other axes");
  return success();
}

LogicalResult WarpPartOp::verify() {
  ArrayRef<int64_t> whole = getTileShape(getSource());
  LinearLayoutAttr layout = getLayout(getSource());
  bool valid =
      getOffsets().size() == whole.size() &&
      getType().getRank() == int64_t(whole.size()) &&
      getLayout(getResult()) == (layout ? layout.getWarpLayout() : nullptr);
  for (size_t axis = 0; valid && axis < whole.size(); ++axis) {
    int64_t size = getType().getDimSize(axis), offset = getOffsets()[axis];
    LinearMap threads =
        layout ? layout.getThreadMap(axis, whole[axis]) : LinearMap();
    valid = offset >= 0 && offset <= whole[axis] - size && size > 0 &&
            offset % size == 0 &&
            threads.restrictTo(kWarpSize - 1).getOutputBits() < size &&
            (threads.restrictTo(-kWarpSize).getOutputBits() &
             (offset + size - 1)) == 0;
  }
  if (!valid)
    return emitOpError("expected an aligned part that one warp holds whole");
  return success();
}

LogicalResult SharedViewOp::verify() {
  MemRefType buffer = getBuffer().getType();
  if (!nvgpu::NVGPUDialect::hasSharedMemoryAddressSpace(buffer) ||
      !buffer.getLayout().isIdentity() ||
      buffer.getElementType() != getType().getElementType())
    return emitOpError("expected a plain buffer of ")
           << getType().getElementType() << " in shared memory";
  if (buffer.hasStaticShape() && buffer.getNumElements() < getType().getSize())
    return emitOpError("expected a buffer of at least ")
           << getType().getSize() << " elements";
  return success();
}

template <typename Op>
static LogicalResult verifySharedAccess(Op op) {
  RankedTensorType part = op.getTile().getType();
  SharedTileType whole = op.getShared().getType();
  if (part.getElementType() != whole.getElementType() ||
      op.getOrigin().size() != whole.getShape().size() ||
      !llvm::equal(part.getShape(), whole.getShape(), std::less_equal()))
    return op.emitOpError("expected a part of ")
           << whole.getTile() << ", and an origin with as many axes";
  return success();
}

LogicalResult SharedLoadOp::verify() { return verifySharedAccess(*this); }
LogicalResult SharedStoreOp::verify() { return verifySharedAccess(*this); }

//===----------------------------------------------------------------------===//
// Tensor cores
//===----------------------------------------------------------------------===//

int64_t MatmulOp::getDepth() { return getTileShape(getRhs())[getK()]; }

Type MatmulOp::getElementType() {
  return getTileType(getRhs()).getElementType();
}

bool MatmulOp::sumsApart() {
  return !getScales().empty() || getElementType().isFloat(8);
}

MatmulOp MatmulOp::getPrevious() {
  auto previous = getAccumulator().getDefiningOp<MatmulOp>();
  return previous && previous->getBlock() == (*this)->getBlock() ? previous
                                                                 : nullptr;
}

bool MatmulOp::takesLhsAsItIs() {
  LinearLayoutAttr own = isTile(getLhs()) ? getLayout(getLhs()) : nullptr;
  int64_t m = getM(), k = getK();
  return own && getBytes(getElementType()) == 2 && !getBitmap() &&
         own.getWarpLayout() ==
             LinearLayoutAttr::get(getContext(), k, 2,
                                   {{k, 2}, {k, 4}, {m, 1}, {m, 2}, {m, 4}}) &&
         own.getWarps() == getLayout(getResult()).getWarps() &&
         llvm::all_of(own.getWarps(), [&](ThreadBit bit) {
           return bit.step == 0 || bit.axis == m;
         });
}

int64_t MatmulOp::getInstructionWidth() {
  auto share = int64_t(8 * Distribution(getResult()).getStarts(getN()).size());
  return getWidth().value_or(std::min<int64_t>(share, sumsApart() ? 128 : 256));
}

int64_t MatmulOp::countRegisters() {
  Distribution sums(getResult());
  int64_t count = sums.getNumRegisters() * 2 * getBytes(getType()) / 4;
  auto rows = int64_t(8 * sums.getStarts(getM()).size());
  return (count << sumsApart()) + (getHold() ? rows * getDepth() / 64 : 0);
}

static LogicalResult verifyMatmulShapes(MatmulOp op) {
  ArrayRef<int64_t> axes = op.getAxes(), result = op.getType().getShape();
  auto rank = int64_t(result.size());
  if (axes.size() != 3 || getTileType(op.getRhs()).getRank() != rank ||
      llvm::any_of(axes, [&](int64_t axis) {
        return axis < 0 || axis >= rank || llvm::count(axes, axis) > 1;
      }))
    return op.emitOpError("expected three different axes");
  int64_t m = result[op.getM()], n = result[op.getN()], k = op.getDepth();
  auto has = [&](Value tile, int64_t rows, int64_t columns, int64_t depth) {
    Coordinates shape(rank, 1);
    shape[op.getM()] = rows, shape[op.getN()] = columns;
    shape[op.getK()] = depth;
    return llvm::equal(getTileShape(tile), shape);
  };
  auto isScale = [&](Value tile) {
    return getTileType(tile).getElementType().isF32() &&
           (has(tile, m, 1, 1) || has(tile, 1, n, 1) || has(tile, 1, 1, 1));
  };
  Value bitmap = op.getBitmap();
  if (!has(op.getLhs(), m, 1, bitmap ? k / 2 : k) ||
      !has(op.getRhs(), 1, n, k) || !has(op.getResult(), m, n, 1) ||
      (bitmap && (!has(bitmap, m, 1, k / kBitmapCells) ||
                  !getTileType(bitmap).getElementType().isInteger(32))) ||
      !llvm::all_of(op.getScales(), isScale))
    return op.emitOpError(
        "expected M by K, K by N and M by N tiles, and scales "
        "of f32 along M or N");
  int64_t least = std::max<int64_t>(16, 32 / getBytes(op.getElementType()));
  if (m < 16 || n < 16 || k < least || !llvm::isPowerOf2_64(m * n * k))
    return op.emitOpError("expected sizes that are powers of two, and at least "
                          "16 by 16 by ")
           << least;
  return success();
}

LogicalResult MatmulOp::verify() {
  Type element = getElementType(), sum = getType().getElementType();
  bool isHalf = element.isF16() || element.isBF16();
  bool isFp8 = isa<Float8E4M3FNType, Float8E5M2Type>(element);
  bool suits = element.isInteger(8) ? sum.isInteger(32)
               : element.isF64() ? sum.isF64() && !getWarpgroups()
                                 : sum.isF32() && (isHalf || element.isF32() ||
                                                   (isFp8 && getWarpgroups()));
  if (!suits || getTileType(getLhs()).getElementType() != element ||
      (sumsApart() && !sum.isF32()) || ((getBitmap() || getHold()) && !isHalf))
    return emitOpError("has no instruction for ")
           << getTileType(getLhs()).getElementType() << " times " << element
           << " into " << sum;
  if ((!getWarpgroups() &&
       (getParts() || getWidth() || getHold() || getPending() > 0)) ||
      (getHold() && (getBitmap() || sumsApart())) ||
      (getWidth() && (*getWidth() < 8 || !llvm::isPowerOf2_64(*getWidth()))))
    return emitOpError("expected parts, a width, hold and pending only for "
                       "warpgroups, and hold only for a plain product");
  return verifyMatmulShapes(*this);
}

int64_t DescriptorOp::locate(MemRefType matrix, int64_t row, int64_t column) {
  return matrix.getLayout().getAffineMap().compose({row, column})[0];
}

int64_t DescriptorOp::getSlabWidth() {
  MemRefType matrix = getType().getTensor();
  return std::max(locate(matrix, 1, 0), locate(matrix, 0, 1));
}

LogicalResult DescriptorOp::verify() {
  MemRefType matrix = getType().getTensor();
  AffineMap map = matrix.getLayout().getAffineMap();
  if (matrix.getRank() != 2 || map.getNumResults() != 1 ||
      map.getNumSymbols() > 0 ||
      !getBuffer().getType().getElementType().isIntOrFloat() ||
      (matrix.getElementType() != getBuffer().getType().getElementType() &&
       !matrix.getElementType().isTF32()) ||
      !llvm::is_contained({32, 64, 128},
                          getSlabWidth() * getBytes(getBuffer().getType())))
    return emitOpError("expected a matrix in slabs whose rows have 32, 64 or "
                       "128 bytes");
  return success();
}

LogicalResult WarpgroupMmaOp::verify() {
  VectorType sums = getType().getFragmented();
  MemRefType right = getDescriptorB().getType().getTensor();
  if (sums.getRank() != 2 || right.getRank() != 2 || !right.hasStaticShape() ||
      sums.getDimSize(0) % 64 != 0 || sums.getDimSize(1) != right.getDimSize(1))
    return emitOpError("expected a K by N matrix, and sums of N columns and a "
                       "multiple of 64 rows");
  size_t rows = sums.getDimSize(0) / 64, depth = right.getDimSize(0);
  bool held = llvm::all_of(getMatrixA().getTypes(), llvm::IsaPred<VectorType>);
  if (getMatrixA().size() != (held ? rows * depth / 16 : 1) ||
      (!getMetadata().empty() &&
       (held || getMetadata().size() != rows * llvm::divideCeil(depth, 64))))
    return emitOpError("expected one descriptor of A or all its registers, and "
                       "all of any metadata");
  Type element = right.getElementType();
  auto suits = [&](Type left) {
    if (held)
      return left == VectorType::get({4, 2}, element);
    MemRefType matrix =
        cast<nvgpu::WarpgroupMatrixDescriptorType>(left).getTensor();
    return matrix.getElementType() == element &&
           matrix.getShape() ==
               ArrayRef<int64_t>{sums.getDimSize(0),
                                 int64_t(depth) >> !getMetadata().empty()};
  };
  int64_t bits = element.isTF32()         ? 32
                 : element.isIntOrFloat() ? element.getIntOrFloatBitWidth()
                                          : 0;
  if (!llvm::all_of(getMatrixA().getTypes(), suits) || bits < 8 ||
      depth * bits % 256 != 0)
    return emitOpError("expected an M by K matrix of the same elements, where "
                       "K is a multiple of 32 bytes");
  return success();
}

static LogicalResult verifyAccumulator(Operation *op,
                                       nvgpu::WarpgroupAccumulatorType type) {
  VectorType sums = type.getFragmented();
  if (sums.getRank() != 2 || sums.getDimSize(0) % 64 != 0 ||
      sums.getDimSize(1) % 8 != 0)
    return op->emitOpError("expected a multiple of 64 rows and of 8 columns");
  return success();
}

LogicalResult AccumulatorPackOp::verify() {
  return verifyAccumulator(*this, getType());
}

LogicalResult AccumulatorUnpackOp::verify() {
  return verifyAccumulator(*this, getAccumulator().getType());
}
