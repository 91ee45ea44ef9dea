//===- Warps.cpp - A matmul on mma.sync -----------------------------------===//

#include "Distributor.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

namespace mlir::insum {

/// A matrix of fragments, from its rows.
static Value stack(Emit &b, ValueRange rows) {
  auto row = cast<VectorType>(rows[0].getType());
  Value matrix = b.zero(VectorType::get(
      {int64_t(rows.size()), row.getNumElements()}, row.getElementType()));
  for (auto [number, each] : llvm::enumerate(rows))
    matrix = vector::InsertOp::create(b, each, matrix, number);
  return matrix;
}

static Values unstack(Emit &b, Value matrix) {
  return llvm::map_to_vector<6>(
      llvm::seq(cast<VectorType>(matrix.getType()).getDimSize(0)),
      [&](int64_t row) -> Value {
        return vector::ExtractOp::create(b, matrix, row);
      });
}

/// This warp's operands for the instructions at one depth.
Values Distributor::loadFragments(MatmulOp op, bool isLeft, int64_t depth) {
  Value matrix = isLeft ? op.getLhs() : op.getRhs();
  int64_t free = isLeft ? op.getM() : op.getN(), k = op.getK();
  Values fragments;
  for (int64_t first : createTile(op).distribution->getStarts(free)) {
    if (op.getElementType().isF64()) {
      SharedOffsets offsets = locate(
          matrix,
          withLanes(op, {{k, 1}, {k, 2}, {free, 1}, {free, 2}, {free, 4}}),
          getTileShape(matrix));
      Values rows;
      for (int64_t row = first; row < first + (isLeft ? 16 : 8); row += 8)
        if (!isLeft || first % 16 == 0)
          rows.push_back(vector::BroadcastOp::create(
              b, VectorType::get(1, op.getElementType()),
              memref::LoadOp::create(
                  b, getBuffer(matrix),
                  offsets.at(getCoordinates(op, row, row, depth)))));
      if (!rows.empty())
        fragments.push_back(stack(b, rows));
    } else if (first % 16 == 0 && isLeft) {
      fragments.push_back(loadFragment(op, isLeft, first, depth));
    } else if (first % 16 == 0) {
      Values four = unstack(b, loadFragment(op, isLeft, first, depth));
      fragments.push_back(stack(b, ArrayRef(four).take_front(2)));
      fragments.push_back(stack(b, ArrayRef(four).take_back(2)));
    }
  }
  return fragments;
}

void Distributor::multiplyInWarps(MatmulOp op) {
  Tile totals = getTile(op.getAccumulator());
  ArrayRef<int64_t> rows = totals.distribution->getStarts(op.getM());
  ArrayRef<int64_t> columns = totals.distribution->getStarts(op.getN());
  Type element = op.getElementType();
  bool sparse = bool(op.getBitmap());
  std::array<int64_t, 3> shape = {16, 8, (32 << sparse) / getBytes(element)};
  // An instruction's sums are a register for each eight of its rows.
  size_t height = shape[0] / 8;
  auto getRegister = [&](size_t instruction, size_t half) {
    size_t position = instruction * height + half;
    return getCoordinates(op, rows[position % rows.size()],
                          columns[position / rows.size()], 0);
  };
  Values sums;
  for (size_t number = 0; number < totals.registers.size() / height; ++number) {
    Values pairs;
    for (size_t half = 0; half < height; ++half)
      pairs.push_back(op.sumsApart() ? b.zero(totals.registers[0].getType())
                                     : totals.at(getRegister(number, half)));
    sums.push_back(stack(b, pairs));
  }

  for (int64_t depth = 0; depth < op.getDepth(); depth += shape[2]) {
    Values lefts = loadFragments(op, true, depth >> sparse), metadata;
    for (size_t m = 0; sparse && m < lefts.size(); ++m)
      metadata.push_back(vector::BitCastOp::create(
          b, VectorType::get(2, b.getI16Type()),
          vector::BroadcastOp::create(
              b, VectorType::get(1, b.getI32Type()),
              loadMetadata(op, rows[2 * m], depth, /*andNext=*/false))));
    Values rights = loadFragments(op, false, depth);
    // A 2:4 matrix meets two depths of the other.
    Values further = sparse ? loadFragments(op, false, depth + 16) : Values();
    for (auto [right, more] : llvm::zip(rights, further)) {
      Values four = unstack(b, right);
      four.append(unstack(b, more));
      right = stack(b, four);
    }
    for (auto [number, sum] : llvm::enumerate(sums)) {
      size_t m = number % lefts.size();
      Value right = rights[number / lefts.size()];
      sum = sparse ? Value(nvgpu::MmaSparseSyncOp::create(
                         b, lefts[m], right, sum, metadata[m], shape))
                   : nvgpu::MmaSyncOp::create(b, lefts[m], right, sum, shape,
                                              /*tf32Enabled=*/element.isF32());
    }
  }

  for (auto [number, sum] : llvm::enumerate(sums)) {
    for (auto [half, pair] : llvm::enumerate(unstack(b, sum))) {
      Coordinates at = getRegister(number, half);
      totals.at(at) =
          op.sumsApart() ? addScaled(op, at, totals.at(at), pair) : pair;
    }
  }
  tiles[op] = {totals.distribution, totals.registers};
}

} // namespace mlir::insum
