//===- StorageCost.cpp - What a product costs in each kind of format ------===//
//
// A time is a fixed part, the values read from memory, and the slowest of
// multiplying and gathering.
//
//===----------------------------------------------------------------------===//

#include "StorageCost.h"
#include "Chooser.h"
#include <algorithm>
#include <cmath>

namespace mlir::insum {

using ::insum::Rates;
using ::insum::Shape;

/// The part of a GPU's L2 that gathered rows can count on.
static constexpr double kCachedShare = 0.48;

static bool has(const Access &access, const Subscript &index) {
  return llvm::is_contained(access.subscripts, index);
}

/// As the compiler's choice of an instruction, in brief.
static int64_t getMatrixBytes(DType left, DType right, DType sum, bool fast) {
  int64_t widest = std::max(getBytes(left), getBytes(right));
  if (sum == DType::F64)
    return 8;
  if (isInteger(sum))
    return sum == DType::I32 && widest == 1;
  if (widest <= 2 && (left == right || getBytes(left) + getBytes(right) < 4))
    return 2;
  return fast ? 4 : 0;
}

std::optional<MatrixUse> MatrixUse::of(EinsumOp op, unsigned sparse,
                                       const Target &target,
                                       const char *&obstacle) {
  Accesses accesses(op);
  const Access &matrix = accesses.all[sparse], &output = accesses.getOutput();
  obstacle = "it is not a matrix of numbers";
  if (matrix.type.getRank() != 2 ||
      SparseFormat::of(matrix.value.getType())->denseAxes > 0)
    return std::nullopt;
  obstacle = "the output has both of its indices or neither";
  int64_t rowMode = has(output, matrix.subscripts[1]);
  if (has(output, matrix.subscripts[0]) == bool(rowMode))
    return std::nullopt;
  Subscript row = matrix.subscripts[rowMode];
  Subscript column = matrix.subscripts[1 - rowMode];

  obstacle = "its rows share no rows of a dense factor";
  const Access *gathered = nullptr;
  int count = 0;
  for (const Access &factor : accesses.getFactors()) {
    if (&factor == &matrix || !has(factor, column))
      continue;
    if (has(factor, row))
      return std::nullopt;
    ++count;
    if (!gathered || factor.subscripts.size() > gathered->subscripts.size())
      gathered = &factor;
  }
  if (!gathered)
    return std::nullopt;
  obstacle = "the statement has index tensors, or sums over a further index";
  if (accesses.numTensors > 0 || accesses.getReduced().count() > 1)
    return std::nullopt;

  MatrixUse use{target, target.isGpu(), rowMode};
  use.valueBytes = getBytes(matrix.type);
  use.gatheredBytes = getBytes(gathered->type);
  use.outputBytes = getBytes(output.type);
  use.sumBytes = getBytes(op.getAccumulatorType());
  for (const Subscript &subscript : output.subscripts)
    if (subscript.isPlainIndex() && !(subscript == row))
      use.widths.emplace_back(subscript.index, has(*gathered, subscript));
  auto getType = [](Type type) {
    return *findDType(getElementTypeOrSelf(type));
  };
  DType sum = getType(op.getAccumulatorType());
  if (use.onGpu)
    use.matrixBytes = getMatrixBytes(getType(matrix.type),
                                     count > 1 ? sum : getType(gathered->type),
                                     sum, op.getZeroFill());
  use.converts = count > 1 || use.matrixBytes != use.gatheredBytes ||
                 ((use.matrixBytes == 1 || use.matrixBytes == 4) &&
                  getContiguousIndex(*gathered) != column.index);
  use.allowsHoles = accesses.getFactors().size() == 2 && use.valueBytes > 1 &&
                    isa<FloatType>(matrix.type.getElementType());
  use.allowsParts = target.hasWarpgroups() && sum == DType::F32;
  use.transposes = {
      getContiguousIndex(*gathered) == column.index && !use.widths.empty(),
      getContiguousIndex(output) == row.index && !use.widths.empty()};
  return use;
}

void MatrixUse::measure(const Shape &shape, int64_t count,
                        const Shape &extents) {
  rows = shape[rowMode];
  columns = shape[1 - rowMode];
  entries = count;
  width = longest = 1;
  for (auto [index, isGathered] : widths) {
    width *= extents[index];
    if (isGathered)
      longest = std::max<double>(longest, extents[index]);
  }
  if (longest <= 4)
    matrixBytes = 0;
}

Shape MatrixUse::getKey() const {
  return {onGpu,
          rowMode,
          int64_t(width),
          int64_t(longest),
          valueBytes,
          gatheredBytes,
          outputBytes,
          sumBytes,
          matrixBytes,
          converts,
          allowsHoles,
          allowsParts,
          transposes[0],
          transposes[1],
          target.hasWarpgroups(),
          target.cacheBytes};
}

double MatrixUse::timeFixed() const {
  const Rates &rates = target.getRates();
  return rates.launch +
         width *
             (std::min(columns, entries) * gatheredBytes + rows * outputBytes) /
             rates.memory;
}

double MatrixUse::timeCopies() const {
  const Rates &rates = target.getRates();
  double seconds = 0;
  for (auto [copies, bytes] :
       {std::pair(transposes[0], columns * gatheredBytes),
        {transposes[1], rows * outputBytes}})
    if (copies && longest >= 4)
      seconds += rates.launch / 3 + 2.4 * width * bytes / rates.memory;
  return seconds;
}

/// It reads and writes the sums again, and they may need a copy to be rounded.
double MatrixUse::timeSecondPart() const {
  const Rates &rates = target.getRates();
  double passes = outputBytes == sumBytes ? 2 : 4;
  return passes * (rates.launch / 2 + rows * width * sumBytes / rates.memory);
}

double MatrixUse::timeScattered(double count) const {
  const Rates &rates = target.getRates();
  // A GPU waits for the rows that it gathers, and a CPU for its arithmetic.
  double bytes = onGpu ? (sumBytes + 3.0 * gatheredBytes) / 4 : sumBytes;
  // It finds in L1 those that a neighbouring row has gathered, unless the rows
  // are so long that they have left it.
  if (onGpu)
    bytes *= 1 - 0.4 * repeats * std::min(1.0, 128 * rows / entries);
  return count * (rates.entry + (valueBytes + 4) / rates.memory +
                  width * bytes / 4 / rates.scattered);
}

double MatrixUse::timeBlocks(double blocks, int64_t height,
                             int64_t depth) const {
  const Rates &rates = target.getRates();
  double cells = blocks * height * depth;
  double reading = cells * valueBytes / rates.memory;
  // A column of a few rows is one entry, with more sums to add to.
  if (sharesInRegisters() && depth == 1 && height <= 4)
    return timeScattered(blocks) *
           ((gatheredBytes < 4 ? 0.85 : 0.7) + 0.32 * height);
  // With rows too short for a vector, no load serves several sums.
  if (matrixBytes == 0 || height < 8)
    return reading + blocks * rates.block +
           cells * width * sumBytes / 4 /
               (longest < 8 ? rates.scattered : rates.blocked);

  // The blocks of a panel share what they gather.
  double sharing = std::min<double>(height, 128), panel = 128 / sharing;
  double density = std::min(1.0, cells / rows / columns);
  if (target.hasWarpgroups() && !converts && height >= 16 && depth >= 16 &&
      density * panel >= 0.5)
    sharing = 128 * density / (1 - std::pow(1 - density, panel));
  // A block of one column is a slot in a group, which fills a step.
  double steps = depth == 1 ? blocks / 32 + rows / height / 2
                            : blocks * std::ceil(depth / 64.0);
  double padded =
      depth == 1 ? steps * 32 * height : cells * std::max(1.0, 16.0 / depth);
  double terms = padded * width * std::max(1.0, 16 / longest);
  // Under 64 rows, an instruction waits for shared memory.
  double multiplying = terms * std::max(1.0, 0.5 + 32.0 / height) /
                       rates.matrix *
                       (matrixBytes == 8 ? 16 : matrixBytes / 2.0) *
                       (target.hasWarpgroups() && longest > 32 ? 1 : 2);
  double gathering =
      terms * gatheredBytes / sharing / rates.cache * (converts ? 3 : 1);
  return rates.pipelineStart + reading + blocks * rates.block / 4 +
         std::max(
             {multiplying, gathering,
              steps * width / std::min(longest, 256.0) * rates.pipelineStep});
}

double MatrixUse::timeDense() const {
  constexpr int64_t kSide = 256;
  // Too few tiles share a long sum, and then meet in a cleared output.
  bool splits = onGpu && rows * width <= 32 * 64 * 64 && columns >= 4096;
  const Rates &rates = target.getRates();
  // Splitting pays once both sides fill a tile.
  double rate = allowsParts && std::min(rows, longest) >= 128 ? rates.matrix / 9
                                                              : rates.staged;
  if (matrixBytes == 0 && allowsHoles && std::min(rows, longest) >= 16)
    return rows * columns *
               (valueBytes / rates.memory +
                std::max(width, 32.0) * (onGpu ? 4 : sumBytes) / 4 / rate) +
           rates.pipelineStart + (splits ? timeSecondPart() : 0);
  return timeBlocks(std::max(rows, 16.0) * columns / kSide / kSide, kSide,
                    kSide) +
         (splits ? timeSecondPart() : 0);
}

int64_t countCachedRows(const Target &target, double bytes) {
  return int64_t((target.isGpu() ? kCachedShare : 1) * target.cacheBytes /
                 std::max(1.0, bytes));
}

} // namespace mlir::insum
