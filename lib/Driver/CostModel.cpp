//===- CostModel.cpp - What a product would cost in each kind of format ---===//
//
// A time is a fixed part, the values read from memory, and the slowest of
// multiplying and gathering. The GPU's rates are fitted to the H100's times in
// docs/benchmarks.md, and the CPU's to two cores. Only their ratios matter.
//
//===----------------------------------------------------------------------===//

#include "CostModel.h"
#include <algorithm>
#include <cmath>

namespace insum {

using Subscript = Statement::Subscript;

namespace {
/// In seconds, bytes and terms, with sums of 32 bits.
struct Rates {
  double launch, memory, cache;
  /// Terms a second, of scattered entries and of blocks without tensor cores.
  double scattered, blocked;
  /// What an entry, or a block, costs whatever the width.
  double entry, block;
};
} // namespace

static constexpr Rates kGpu = {8e-6,   2.8e12, 24 << 20, 3.3e12,
                               6.6e12, 1e-12,  1e-10};
static constexpr Rates kCpu = {1e-5, 2e10, 4 << 20, 2e10, 4.4e10, 4e-10, 2e-9};

/// Terms a second on tensor cores in 16 bits, and bytes a second from L2.
static constexpr double kTensorRate = 410e12, kL2Rate = 9e12;
/// Starting a ring of stages, and passing one step through it.
static constexpr double kRingStart = 4e-6, kRingStep = 3e-10;

static bool has(const Statement::Access &access, const Subscript &index) {
  return std::count(access.subscripts.begin(), access.subscripts.end(), index);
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

std::optional<MatrixUse>
MatrixUse::of(const Statement &statement, const Options &options,
              const Operands &operands, const Inference &inference,
              const Machine &machine, const char *&obstacle) {
  const Statement::Access *matrix = nullptr;
  for (const Statement::Access &factor : statement.factors)
    if (operands[factor.tensor].sparse)
      matrix = &factor;
  const Sparse &sparse = *operands[matrix->tensor].sparse;
  obstacle = "it is not a matrix of numbers";
  if (sparse.shape.size() != 2 || sparse.pattern->getNumModes() != 2)
    return std::nullopt;
  obstacle = "its coordinates need 64 bits";
  if (sparse.pattern->isWide)
    return std::nullopt;
  obstacle = "the output has both of its indices or neither";
  int64_t rowMode = has(statement.output, matrix->subscripts[1]);
  if (has(statement.output, matrix->subscripts[0]) == bool(rowMode))
    return std::nullopt;
  Subscript row = matrix->subscripts[rowMode];
  Subscript column = matrix->subscripts[1 - rowMode];

  obstacle = "its rows share no rows of a dense factor";
  const Statement::Access *gathered = nullptr;
  int count = 0;
  for (const Statement::Access &factor : statement.factors) {
    if (&factor == matrix || !has(factor, column))
      continue;
    if (has(factor, row))
      return std::nullopt;
    ++count;
    if (!gathered || factor.subscripts.size() > gathered->subscripts.size())
      gathered = &factor;
  }
  if (!gathered)
    return std::nullopt;

  const Array &dense = operands[gathered->tensor].array;
  DType sum =
      getAccumulatorType(statement, getTypes(operands), inference.output.dtype);
  MatrixUse use{!machine.isCpu(),
                rowMode,
                double(sparse.shape[rowMode]),
                double(sparse.shape[1 - rowMode]),
                double(sparse.pattern->getNumEntries()),
                1,
                1,
                getBytes(sparse.dtype),
                getBytes(dense.dtype),
                getBytes(inference.output.dtype),
                getBytes(sum)};
  use.hasWarpgroups = machine.arch == "sm_90a";
  use.usedOnce = sparse.pattern->isUsedOnce();
  obstacle = "the statement has index tensors, or sums over a further index";
  for (const Statement::Access &factor : statement.factors)
    for (const Subscript &subscript : factor.subscripts)
      if (subscript.kind == Subscript::Indirect ||
          (subscript.kind == Subscript::Index && !(subscript == column) &&
           !has(statement.output, subscript)))
        return std::nullopt;
  for (const Subscript &subscript : statement.output.subscripts) {
    if (subscript.kind == Subscript::Indirect)
      return std::nullopt;
    if (subscript.kind != Subscript::Index || subscript == row)
      continue;
    auto extent = double(inference.extents[subscript.value]);
    use.width *= extent;
    if (has(*gathered, subscript))
      use.longest = std::max(use.longest, extent);
  }

  if (use.onGpu && use.longest > 4)
    use.matrixBytes = getMatrixBytes(
        sparse.dtype, count > 1 ? sum : dense.dtype, sum, options.fast);
  auto axis = std::find(gathered->subscripts.begin(),
                        gathered->subscripts.end(), column) -
              gathered->subscripts.begin();
  use.converts = count > 1 || use.matrixBytes != use.gatheredBytes ||
                 ((use.matrixBytes == 1 || use.matrixBytes == 4) &&
                  dense.strides[axis] != 1);
  return use;
}

Shape MatrixUse::getKey() const {
  return {onGpu,       rowMode,       int64_t(width), int64_t(longest),
          valueBytes,  gatheredBytes, outputBytes,    sumBytes,
          matrixBytes, converts,      hasWarpgroups};
}

static const Rates &getRates(const MatrixUse &use) {
  return use.onGpu ? kGpu : kCpu;
}

double MatrixUse::timeFixed() const {
  const Rates &rates = getRates(*this);
  return rates.launch +
         width *
             (std::min(columns, entries) * gatheredBytes + rows * outputBytes) /
             rates.memory;
}

/// It reads and writes the sums again, and they may need a copy to be rounded.
double MatrixUse::timeSecondPart() const {
  const Rates &rates = getRates(*this);
  double passes = outputBytes == sumBytes ? 2 : 4;
  return passes * (rates.launch / 2 + rows * width * sumBytes / rates.memory);
}

double MatrixUse::timeScattered(double count) const {
  const Rates &rates = getRates(*this);
  // A GPU waits for the rows that it gathers, and a CPU for its arithmetic.
  double bytes = onGpu ? (sumBytes + 3.0 * gatheredBytes) / 4 : sumBytes;
  // It finds in L1 those that a neighbouring row has gathered.
  if (onGpu)
    bytes *= 1 - 0.4 * repeats;
  return count * (rates.entry + (valueBytes + 4) / rates.memory +
                  width * bytes / 4 / rates.scattered);
}

double MatrixUse::timeBlocks(double blocks, int64_t height,
                             int64_t depth) const {
  const Rates &rates = getRates(*this);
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
  if (hasWarpgroups && !converts && height >= 16 && depth >= 16 &&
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
                       kTensorRate *
                       (matrixBytes == 8 ? 16 : matrixBytes / 2.0) *
                       (hasWarpgroups && longest > 32 ? 1 : 2);
  double gathering =
      terms * gatheredBytes / sharing / kL2Rate * (converts ? 3 : 1);
  return kRingStart + reading + blocks * rates.block / 4 +
         std::max({multiplying, gathering,
                   steps * width / std::min(longest, 256.0) * kRingStep});
}

double MatrixUse::timeDense() const {
  constexpr int64_t kSide = 256;
  // Too few tiles share a long sum, and then meet in a cleared output.
  bool splits = onGpu && rows * width <= 32 * 64 * 64 && columns >= 4096;
  return timeBlocks(std::max(rows, 16.0) * columns / kSide / kSide, kSide,
                    kSide) +
         (splits ? timeSecondPart() : 0);
}

int64_t MatrixUse::countCachedRows() const {
  return int64_t(getRates(*this).cache / std::max(1.0, width * gatheredBytes));
}

} // namespace insum
