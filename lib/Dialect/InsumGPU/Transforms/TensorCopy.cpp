//===- TensorCopy.cpp - Copies of a matrix by TMA -------------------------===//

#include "TensorCopy.h"
#include "Dialect/InsumGPU/Utils/Addressing.h"
#include "Dialect/InsumGPU/Utils/Offsets.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"

namespace mlir::insum {

static constexpr int64_t kLargestBox = 256, kMostBoxAxes = 5;

std::optional<TensorCopy> TensorCopy::plan(RingTile &tile) {
  MatmulOp matmul = tile.getWarpgroupUser();
  std::optional<SharedMatrix> matrix = SharedMatrix::of(tile.type);
  auto gather = tile.getTile().getDefiningOp<GatherOp>();
  if (!matmul || !matrix || !Addressing::canCopyAsynchronously(gather) ||
      !isa<BlockArgument>(gather.getBuffer()))
    return std::nullopt;
  int64_t k = matmul.getK(), bytes = getBytes(tile.type.getTile());
  int64_t axis = matrix->rowAxis == k ? matrix->columnAxis : matrix->rowAxis;
  MemRefType buffer = gather.getBuffer().getType();
  SmallVector<Subscript> subscripts = getSubscripts(gather.getMap());
  ArrayRef<int64_t> shape = tile.type.getShape();
  int64_t free = std::min(
      {shape[axis], kLargestBox, getGranule(gather.getIndices(), axis)});
  if (!buffer.getLayout().isIdentity() || buffer.getRank() > kMostBoxAxes ||
      subscripts.empty() || gather.getAlignment() < kChunkBytes || free < 16 ||
      getGranule(gather.getIndices(), k) < shape[k] ||
      subscripts.back().index != matrix->columnAxis ||
      (subscripts.back().isBlocked() &&
       subscripts.back().scale * bytes % kChunkBytes != 0))
    return std::nullopt;
  int64_t found = 0;
  for (const Subscript &subscript : subscripts) {
    if (subscript.index != k && subscript.index != axis)
      continue;
    // Past the end of a block, a box would bring in terms of the next one.
    bool overruns = subscript.index == k && !subscript.isPlainIndex() &&
                    subscript.scale % shape[k] != 0;
    if (overruns || subscript.divisor > 0 || subscript.modulus % free != 0)
      return std::nullopt;
    ++found;
  }
  TensorCopy copy;
  copy.tile = &tile;
  copy.gather = gather;
  copy.freeAxis = axis;
  copy.contractedAxis = k;
  bool transposed = matrix->rowAxis == k;
  copy.width = transposed ? std::min(matrix->slab, free) : free;
  copy.depth = transposed ? std::min(shape[k], kLargestBox) : matrix->slab;
  if (found != 2 ||
      shape[axis] * shape[k] > kWarpSize * copy.width * copy.depth)
    return std::nullopt;
  matrix->slab = transposed ? copy.width : copy.depth;
  tile.type = matrix->getType(tile.type.getTile());
  for (const Subscript &subscript : subscripts)
    copy.box.push_back(subscript.index == k      ? copy.depth
                       : subscript.index == axis ? copy.width
                                                 : 1);
  return copy;
}

void TensorCopy::passDescriptor(gpu::GPUFuncOp kernel) {
  using namespace nvgpu;
  Type element = tile->type.getElementType();
  int64_t row = box.back() * getBytes(element);
  Type type = TensorMapDescriptorType::get(
      kernel.getContext(),
      MemRefType::get(box, element, AffineMap(),
                      cast<MemRefType>(tile->ring.getType()).getMemorySpace()),
      row == 32   ? TensorMapSwizzleKind::SWIZZLE_32B
      : row == 64 ? TensorMapSwizzleKind::SWIZZLE_64B
                  : TensorMapSwizzleKind::SWIZZLE_128B,
      TensorMapL2PromoKind::L2PROMO_128B, TensorMapOOBKind::OOB_ZERO,
      TensorMapInterleaveKind::INTERLEAVE_NONE);
  for (gpu::LaunchFuncOp launch : findLaunches(kernel)) {
    Emit host(gather.getLoc(), launch);
    Value buffer = memref::CastOp::create(
        host,
        UnrankedMemRefType::get(element,
                                gather.getBuffer().getType().getMemorySpace()),
        launch.getKernelOperand(
            cast<BlockArgument>(gather.getBuffer()).getArgNumber()));
    Values sizes = llvm::map_to_vector<6>(
        box, [&](int64_t size) { return host.index(size); });
    launch.getKernelOperandsMutable().append(
        TmaCreateDescriptorOp::create(host, type, buffer, sizes).getResult());
  }
  (void)kernel.insertArgument(kernel.getNumArguments(), type, {},
                              gather.getLoc());
  descriptor = kernel.getArguments().back();
}

Value TensorCopy::start(Emit &b, const TileCloner &step, Value stage,
                        Value barriers, Value barrier, Value *parts) {
  b.setLoc(gather.getLoc());
  ArrayRef<int64_t> shape = tile->type.getShape();
  int64_t across = shape[freeAxis] / width;
  int64_t count = across * shape[contractedAxis] / depth;
  Value lane = b.rem(createThreadId(b), kWarpSize);
  Site site{Values(shape.size(), b.index(0)), {}};
  site.offsets[freeAxis] = b.mul(b.rem(lane, across), width);
  TileCloner corner = step.atElement(site.offsets);
  for (Value operand : gather.getOperands())
    if (isTile(operand))
      site.indices.push_back(corner.getElement(operand));
    else
      corner.get(operand);
  Addressing addressing(b, gather, corner.scalars, /*onGpu=*/true);
  Value exists = addressing.getGuard(site);
  site.offsets[contractedAxis] =
      b.mul(b.div(b.rem(lane, count), across), depth);
  Values place = addressing.getPlace(site);

  Value starts = b.less(lane, b.index(count)), number = b.i32(count);
  if (parts) {
    starts = b.both(starts, exists);
    Value started = NVVM::VoteSyncOp::create(
        b, b.getI32Type(), b.i32(-1), starts, NVVM::VoteSyncKind::ballot);
    number = LLVM::CtPopOp::create(b, started);
    *parts = arith::OrIOp::create(
        b, arith::AndIOp::create(b, started, b.i32((1 << across) - 1)), *parts);
  } else {
    // A box that lies outside the buffer is filled with zeros.
    place.front() = b.select(exists, place.front(), b.index(-kLargestBox));
  }
  b.when(starts, [&] {
    Coordinates sizes(shape.size(), 1);
    sizes[freeAxis] = width;
    sizes[contractedAxis] = depth;
    Value first = SharedOffsets(b, tile->type, b.mul(stage, tile->stride))
                      .addOrigin(site.offsets, sizes)
                      .at();
    Value destination = memref::ReinterpretCastOp::create(
        b, tile->ring, first, getAsIndexOpFoldResult(b.getContext(), box),
        getAsIndexOpFoldResult(b.getContext(), computeStrides(box)));
    nvgpu::TmaAsyncLoadOp::create(b, destination, barriers, descriptor,
                                  llvm::to_vector(llvm::reverse(place)),
                                  barrier, Value(), Value());
  });
  return b.createOrFold<arith::MulIOp>(
      number, b.i32(width * depth * getBytes(tile->type.getTile())));
}

} // namespace mlir::insum
