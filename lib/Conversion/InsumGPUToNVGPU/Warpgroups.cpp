//===- Warpgroups.cpp - A matmul on wgmma ---------------------------------===//

#include "Dialect/InsumGPU/Utils/Swizzles.h"
#include "Distributor.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

namespace mlir::insum {

/// Where each register of the accumulator of the `part`th instruction along N
/// starts, in wgmma's order.
static SmallVector<Coordinates> listFragments(MatmulOp op, int64_t part) {
  Distribution sums(op);
  ArrayRef<int64_t> rows = sums.getStarts(op.getM());
  int64_t count = op.getInstructionWidth() / 8;
  SmallVector<Coordinates> registers;
  for (; !rows.empty(); rows = rows.drop_front(2)) {
    for (int64_t column :
         sums.getStarts(op.getN()).slice(part * count, count)) {
      for (int64_t row : rows.take_front(2)) {
        Coordinates &at = registers.emplace_back(op.getType().getRank(), 0);
        at[op.getM()] = row;
        at[op.getN()] = column;
      }
    }
  }
  return registers;
}

/// The rows and the columns of each warpgroup.
static std::pair<int64_t, int64_t> getShare(MatmulOp op) {
  Distribution sums(op);
  return {32 * sums.getStarts(op.getM()).size(),
          8 * sums.getStarts(op.getN()).size()};
}

static nvgpu::WarpgroupAccumulatorType getAccumulatorType(MatmulOp op) {
  return nvgpu::WarpgroupAccumulatorType::get(
      op.getContext(),
      VectorType::get({getShare(op).first, op.getInstructionWidth()},
                      op.getType().getElementType()));
}

Values Distributor::getAccumulators(Value value, MatmulOp op) {
  nvgpu::WarpgroupAccumulatorType type = getAccumulatorType(op);
  Tile tile = getTile(value);
  if (!tile.accumulators.empty() && tile.accumulators[0].getType() == type)
    return tile.accumulators;
  Values accumulators;
  for (int64_t part = 0; part < getShare(op).second / op.getInstructionWidth();
       ++part) {
    if (isPositiveZero(value) && op.getType().getElementType().isF32()) {
      accumulators.push_back(
          nvgpu::WarpgroupMmaInitAccumulatorOp::create(b, type));
      continue;
    }
    Values elements;
    for (const Coordinates &at : listFragments(op, part))
      elements.append({b.extract(tile.at(at), 0), b.extract(tile.at(at), 1)});
    accumulators.push_back(AccumulatorPackOp::create(b, type, elements));
  }
  return accumulators;
}

/// The registers of an accumulator that has been waited for. To LLVM it was
/// ready at once, so their uses must be kept from moving before the wait.
Values Distributor::unpack(Value accumulator) {
  VectorType sums = cast<nvgpu::WarpgroupAccumulatorType>(accumulator.getType())
                        .getFragmented();
  Type element = sums.getElementType();
  Values elements =
      AccumulatorUnpackOp::create(
          b, SmallVector<Type>(sums.getNumElements() / kWarpgroupSize, element),
          accumulator)
          .getResults();
  for (Value &each : elements)
    each = b.createOrFold<arith::BitcastOp>(
        element, SettleOp::create(
                     b, b.getF32Type(),
                     b.createOrFold<arith::BitcastOp>(b.getF32Type(), each)));
  Values registers;
  for (size_t first = 0; first < elements.size(); first += 2)
    registers.push_back(b.concatenate(ArrayRef(elements).slice(first, 2)));
  return registers;
}

/// Whether `use` takes a tile as the accumulators of `op` are.
static bool takesAccumulators(OpOperand &use, MatmulOp op) {
  Operation *user = use.getOwner();
  auto matmul = dyn_cast<MatmulOp>(user);
  if (!matmul)
    return isa<MatmulWaitOp, scf::ForOp, scf::WhileOp, scf::YieldOp,
               scf::ConditionOp>(user);
  return matmul.getWarpgroups() && !matmul.sumsApart() &&
         getAccumulatorType(matmul) == getAccumulatorType(op);
}

void Distributor::defineAccumulators(Value value, MatmulOp op,
                                     ValueRange accumulators) {
  Tile tile = createTile(value);
  tile.accumulators = accumulators;
  if (!llvm::all_of(value.getUses(), [&](OpOperand &use) {
        return takesAccumulators(use, op);
      })) {
    tile.registers.resize(tile.distribution->getNumRegisters());
    for (auto [part, accumulator] : llvm::enumerate(accumulators))
      for (auto [at, pair] :
           llvm::zip_equal(listFragments(op, part), unpack(accumulator)))
        tile.at(at) = pair;
  }
  tiles[value] = std::move(tile);
}

/// The descriptor of `count` of this warpgroup's rows of A or columns of B,
/// from `first`. The hardware applies the swizzle.
Value Distributor::describe(MatmulOp op, bool isLeft, int64_t first,
                            int64_t count) {
  Value matrix = isLeft ? op.getLhs() : op.getRhs();
  auto type = cast<SharedTileType>(matrix.getType());
  SharedMatrix slabs = *SharedMatrix::of(type);
  SmallVector<ThreadBit> groups(getLayout(op).getThreads());
  std::fill_n(groups.begin(), llvm::Log2_64(kWarpgroupSize), ThreadBit());
  Value start =
      SharedOffsets(
          b, type,
          scalars.lookup(matrix.getDefiningOp<SharedViewOp>().getFirst()))
          .addThread(LinearLayoutAttr::get(b.getContext(), -1, 1, groups),
                     type.getShape(), b.mul(getWarp(), kWarpSize))
          .at(getCoordinates(op, first, first, 0));

  // A is M by K, and B is K by N.
  int64_t shape[] = {count, type.getShape()[op.getK()]};
  AffineExpr row = b.getAffineDimExpr(0), column = b.getAffineDimExpr(1);
  if (!isLeft)
    std::swap(shape[0], shape[1]);
  if (isLeft == (slabs.rowAxis == op.getK()))
    std::swap(row, column);
  AffineExpr offset = column.floorDiv(slabs.slab) *
                          (type.getShape()[slabs.rowAxis] * slabs.slab) +
                      row * slabs.slab + column % slabs.slab;
  Type element =
      type.getElementType().isF32() ? b.getTF32Type() : type.getElementType();
  Value buffer = getBuffer(matrix);
  return DescriptorOp::create(
      b,
      b.getType<nvgpu::WarpgroupMatrixDescriptorType>(
          MemRefType::get(shape, element, AffineMap::get(2, 0, offset),
                          cast<MemRefType>(buffer.getType()).getMemorySpace())),
      buffer, start);
}

/// Whether the warps of a group take 16 rows in turn, and each group has one
/// rectangle.
static bool suitsWarpgroups(MatmulOp op) {
  auto [rows, columns] = getShare(op);
  ArrayRef<ThreadBit> warps = getLayout(op).getWarps();
  Distribution sums(op);
  return warps.size() >= 2 && warps[0] == ThreadBit{op.getM(), 16} &&
         warps[1] == ThreadBit{op.getM(), 32} && rows >= 64 &&
         sums.getStarts(op.getM()).back() < rows &&
         sums.getStarts(op.getN()).back() < columns &&
         op.getInstructionWidth() <= std::min<int64_t>(columns, 256) &&
         (isTile(op.getLhs()) ||
          SharedMatrix::of(cast<SharedTileType>(op.getLhs().getType()))) &&
         SharedMatrix::of(cast<SharedTileType>(op.getRhs().getType()));
}

LogicalResult checkWarpgroups(MatmulOp op) {
  if (!suitsWarpgroups(op))
    return op.emitOpError("expected the layouts of its instruction");
  if (op.getPending() > 0 && !llvm::all_of(op->getUses(), [&](OpOperand &use) {
        return takesAccumulators(use, op);
      }))
    return op.emitOpError(
        "expected a pending result to go only to a matmul or a wait");
  SmallVector<MatmulOp, 1> earlier = findWarpgroupMatmuls(op.getAccumulator());
  if (!llvm::all_equal(llvm::map_range(
          earlier, [](MatmulOp each) { return each.getInstructionWidth(); })))
    return op.emitOpError(
        "expected one width for all that a loop or a branch passes to it");
  return success();
}

void Distributor::multiplyInWarpgroups(MatmulOp op) {
  int64_t height = getShare(op).first, width = op.getInstructionWidth();
  int64_t parts = getShare(op).second / width;
  // No register of an instruction may be written once the first has started.
  // Half of the lanes give an instruction's metadata, so a register serves two.
  Values left, metadata;
  bool holds = op.getHold() || isTile(op.getLhs());
  for (int64_t depth = 0; depth < op.getDepth(); depth += 16) {
    for (int64_t m = 0; m < height; m += 64) {
      if (holds)
        left.push_back(loadFragment(op, true, m, depth));
      else if (op.getBitmap() && depth % 64 == 0)
        metadata.push_back(loadMetadata(op, m, depth, op.getDepth() > 32));
    }
  }
  auto multiply = [&](int64_t part, Value sums, int64_t pending) -> Value {
    Values a = holds ? left : Values{describe(op, true, 0, height)};
    Value right = describe(op, false, part * width, width);
    if (holds || op.getBitmap() || op.getElementType().isInteger())
      return WarpgroupMmaOp::create(b, sums.getType(), a, right, sums, metadata,
                                    pending);
    return nvgpu::WarpgroupMmaOp::create(b, sums.getType(), a[0], right,
                                         pending, UnitAttr(), UnitAttr(), sums);
  };
  auto isPresent = [&](int64_t part) {
    return op.getParts()
               ? b.equal(b.bitAnd(scalars.lookup(op.getParts()), 1 << part),
                         1 << part)
               : Value();
  };

  if (op.sumsApart()) {
    Tile totals = getTile(op.getAccumulator());
    for (int64_t part = 0; part < parts; ++part) {
      SmallVector<Coordinates> places = listFragments(op, part);
      Values before = llvm::map_to_vector<6>(
          places, [&](const Coordinates &at) { return totals.at(at); });
      Values after = b.when(isPresent(part), before, [&] {
        Values sums =
            unpack(multiply(part,
                            nvgpu::WarpgroupMmaInitAccumulatorOp::create(
                                b, getAccumulatorType(op)),
                            0));
        for (auto [at, total, sum] : llvm::zip_equal(places, before, sums))
          sum = addScaled(op, at, total, sum);
        return sums;
      });
      for (auto [at, total] : llvm::zip_equal(places, after))
        totals.at(at) = total;
    }
    tiles[op] = {totals.distribution, totals.registers};
    return;
  }

  // Each part is a group of its own, and the wait comes after the last.
  Values sums = getAccumulators(op.getAccumulator(), op);
  bool isOne = parts == 1 && !op.getParts();
  for (int64_t part = 0; part < parts; ++part)
    sums[part] = b.when(isPresent(part), sums[part], [&] {
      return Values{multiply(part, sums[part],
                             isOne ? op.getPending() : MatmulOp::kAnyPending)};
    })[0];
  if (!isOne && op.getPending() < MatmulOp::kAnyPending)
    NVVM::WgmmaWaitGroupSyncOp::create(b, op.getPending());
  defineAccumulators(op, op, sums);
}

} // namespace mlir::insum
