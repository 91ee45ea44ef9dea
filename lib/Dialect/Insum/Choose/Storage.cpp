//===- Storage.cpp - Scattered entries, blocks, both, or a dense array ----===//
//
// Under precision="exact" an absent entry must touch nothing, so only blocks
// that are full are chosen, and a dense array only if the matrix is, or if it
// can mark its holes. Duplicates would be added up in the values' type, so they
// always stay scattered.
//
//===----------------------------------------------------------------------===//

#include "Storage.h"
#include "Measurements.h"
#include "StorageCost.h"
#include "insum/Dialect/Insum/IR/Numbers.h"
#include "insum/Support/Error.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include <algorithm>
#include <cmath>
#include <utility>

namespace mlir::insum {

using ::insum::BlockSurvey;
using ::insum::concat;
using ::insum::Datum;
using ::insum::fail;
using ::insum::Format;
using ::insum::Shape;
using ::insum::SharedPattern;
using ::insum::Storage;

/// The model is rough, so scattered entries lose only by this factor.
static constexpr double kMargin = 1.2;
/// The most cells that zero fill may store for each entry.
static constexpr double kMostCells = 128;
/// Past these bytes, it may store only this many.
static constexpr double kManyBytes = 1 << 28, kMostCellsOfMany = 8;

namespace {
struct Candidate {
  Format format;
  double seconds, rank;
};

class StorageChooser {
public:
  StorageChooser(SharedPattern &pattern, const MatrixUse &use, bool fast,
                 bool inParts)
      : pattern(pattern), use(use), fast(fast), inParts(inParts),
        scattered(use.timeFixed() + use.timeCopies() +
                  use.timeScattered(use.entries)) {}
  Storage choose();

private:
  Shape getBlock(int64_t height, int64_t depth) const {
    return use.rowMode == 0 ? Shape{height, depth} : Shape{depth, height};
  }
  double estimate(const Format &format, double blocks, double rest) const;
  bool hasRoomFor(double cells) const;
  void consider(const Format &format, double seconds, double blocks,
                double cells);
  void considerBlocks(int64_t height, int64_t depth);
  bool confirm(Candidate &candidate);
  std::string describe(const Candidate &candidate) const;

  SharedPattern &pattern;
  MatrixUse use;
  bool fast, inParts, mayBeDense = false;
  double scattered;
  std::vector<Candidate> candidates;
};
} // namespace

double StorageChooser::estimate(const Format &format, double blocks,
                                double rest) const {
  return use.timeFixed() + (use.matrixBytes > 0 ? 0 : use.timeCopies()) +
         use.timeBlocks(blocks, format.block[use.rowMode],
                        format.block[1 - use.rowMode]) +
         (rest > 0 ? use.timeSecondPart() + use.timeScattered(rest) : 0);
}

bool StorageChooser::hasRoomFor(double cells) const {
  return cells <= use.entries * (cells * use.valueBytes > kManyBytes
                                     ? kMostCellsOfMany
                                     : kMostCells);
}

void StorageChooser::consider(const Format &format, double seconds,
                              double blocks, double cells) {
  // The sample is noisy, so a near tie goes to fewer blocks and cells.
  if (seconds * kMargin < scattered)
    candidates.push_back(
        {format, seconds, seconds * std::pow(blocks * cells, 0.007)});
}

void StorageChooser::considerBlocks(int64_t height, int64_t depth) {
  Format format{getBlock(height, depth)};
  // The columns that a window of rows has are contracted in groups.
  if (depth == 1 && use.matrixBytes > 0 && height >= 8)
    format.group = 32;
  auto add = [&](int64_t fill) {
    format.fill = fill;
    auto [blocks, rest] = pattern.getSurvey().estimate(format.block, fill);
    double cells = blocks * height * depth;
    if (blocks > 0 && (rest == 0 || inParts) && hasRoomFor(cells) &&
        !(mayBeDense && (fast || use.rows * use.columns <= use.entries) &&
          cells > 0.9 * use.rows * use.columns))
      consider(format, estimate(format, blocks, rest), blocks, cells);
  };
  add(100);
  if (!fast)
    return;
  add(0);
  // A block pays for itself if it is as full as this.
  double many = use.entries / height / depth;
  double breakEven = (use.timeBlocks(2 * many, height, depth) -
                      use.timeBlocks(many, height, depth)) /
                     use.timeScattered(use.entries);
  add(int64_t(std::clamp(std::ceil(100 * breakEven), 1.0, 100.0)));
}

/// Counts what was only estimated. A candidate that has no remainder after all
/// loses its `fill`.
bool StorageChooser::confirm(Candidate &candidate) {
  Format &format = candidate.format;
  if (format.dense)
    return pattern.getParts(pattern.shape, fast || format.holes ? 0 : 100)
               .rest == 0;
  const auto &[blocks, rest, parts] =
      pattern.getParts(format.block, format.fill);
  candidate.seconds = estimate(format, blocks, rest);
  // With no fill, only duplicates remain.
  if (rest > 0 && (format.fill == 0 || !inParts))
    return false;
  if (rest == 0)
    format.fill = 0;
  return blocks > 0 && candidate.seconds * kMargin < scattered;
}

static std::string formatTime(double seconds) {
  return concat(std::llround(1e6 * seconds), " us");
}

std::string StorageChooser::describe(const Candidate &candidate) const {
  const Format &format = candidate.format;
  std::string text =
      format.dense
          ? concat("it has ",
                   std::round(1e3 * use.entries / use.rows / use.columns) / 10,
                   "% of its cells, so a dense product")
      : format.fill == 100
          ? "with its full blocks apart from the other entries, the product"
      : format.fill > 0
          ? concat("with its blocks that are ", format.fill,
                   "% full apart from the other entries, the product")
      : fast && pattern.getSurvey().estimate(format.block, 100).rest > 0
          ? "with zeros filling its blocks, the product"
          : "its blocks are full, so the product";
  return concat(text, " should take ", formatTime(candidate.seconds),
                ", against ", formatTime(scattered), " for scattered entries");
}

Storage StorageChooser::choose() {
  if (use.timeFixed() * kMargin >= scattered)
    return {{},
            "moving the dense operands takes most of the time in any format"};
  use.repeats =
      1 - pattern.getSurvey().estimate(getBlock(16, 1), 0).blocks / use.entries;
  scattered =
      use.timeFixed() + use.timeCopies() + use.timeScattered(use.entries);
  double cells = use.rows * use.columns;
  Format dense;
  dense.dense = true;
  dense.holes =
      !fast && cells > use.entries && use.allowsHoles && !use.usedOnce;
  mayBeDense =
      (fast || dense.holes ? hasRoomFor(cells) : cells <= use.entries) &&
      cells <= INT32_MAX;
  if (mayBeDense)
    consider(dense, use.timeFixed() + use.timeDense(), 1, cells);
  // Any full block that is weighed below is made of these.
  int64_t lowest = use.sharesInRegisters() ? 2 : 4;
  Shape least = getBlock(lowest, 1);
  bool mayHaveBlocks = fast || pattern.getSurvey().estimate(least, 100).rest <=
                                   use.entries / kMargin;
  for (int64_t height = BlockSurvey::kLargest;
       height >= lowest && mayHaveBlocks; height /= 2)
    for (int64_t depth = BlockSurvey::kLargest; depth >= 1; depth /= 2)
      if ((std::min(height, depth) >= 4 || depth == 1) &&
          height < 2 * use.rows && depth < 2 * use.columns)
        considerBlocks(height, depth);
  std::sort(candidates.begin(), candidates.end(),
            [](const Candidate &left, const Candidate &right) {
              return left.rank < right.rank;
            });
  // Each check sorts the entries.
  candidates.resize(std::min<size_t>(candidates.size(), 3));
  for (Candidate &candidate : candidates)
    if (confirm(candidate))
      return {candidate.format, describe(candidate)};
  return {{},
          !candidates.empty() ? "its blocks have duplicates or holes"
          : fast || pattern.getSurvey().estimate(least, 100).rest == 0
              ? "blocks or a dense product would save little"
              : "too few entries lie in full blocks; precision=fast "
                "would allow zero fill"};
}

/// Blocks for a 2:4 matrix, or none if the sparse instructions cannot take it.
static Shape getBlockFor24(const Shape &shape,
                           const std::optional<MatrixUse> &use) {
  if (!use || use->matrixBytes != 2 || use->valueBytes != 2 || shape[0] < 5)
    return {};
  int64_t height = 16;
  while (height < std::min<int64_t>(shape[0], 256))
    height *= 2;
  return {height, height >= 128 && shape[1] > 64 ? 128 : 64};
}

static bool isUniform(const Datum &tensor) {
  return tensor.sparse && tensor.sparse->uniform &&
         tensor.sparse->pattern == tensor.pattern;
}

/// Throws unless the format can hold the tensor.
static void checkSuits(const Format &format, const std::string &name,
                       const Datum &sparse) {
  int64_t modes = sparse.pattern->getNumModes();
  if ((!format.block.empty() && int64_t(format.block.size()) != modes) ||
      format.mode >= modes)
    fail("the format ", format.str(), " does not suit '", name, "', which has ",
         modes, " sparse axes");
  if (modes == 1 && (format.group > 1 || format.complete))
    fail("'", name, "' has one sparse axis, so its groups cannot be padded");
  if (format.uniform && !isUniform(sparse))
    fail("the format ", format.str(), " does not suit '", name,
         "', whose values are not known to be all the same");
  if (format.twoOfFour && int64_t(sparse.array.shape.size()) > modes)
    fail("the format 2:4 does not suit '", name, "', which has dense axes");
  if (format.twoOfFour)
    sparse.pattern->requireTwoOfFour(name);
}

namespace {
/// What a kernel of any term gathers by the columns of a matrix.
struct Gathering {
  static std::optional<Gathering> of(const Accesses &accesses, unsigned sparse);
  double countBytes(const Shape &extents) const;

  int64_t rowMode;
  /// For each gathered factor, the bytes of an element and its other indices.
  std::vector<std::pair<int64_t, IndexSet>> factors;
};

/// All that the choice takes from the op.
struct Question {
  Storage operator()(const ::insum::Data &operands) const;

  unsigned position;
  std::string name;
  Format wanted;
  Extents extents;
  Target target;
  bool onGpu, sums, isScheduled, deterministic, fast, inParts;
  /// Why there is no `product`.
  const char *cause;
  std::optional<MatrixUse> product;
  std::optional<Gathering> gathering;
  int device;
  int64_t mode;
  bool isChain;
};
} // namespace

std::optional<Gathering> Gathering::of(const Accesses &accesses,
                                       unsigned sparse) {
  const Access &matrix = accesses.all[sparse];
  if (SparseFormat::of(matrix.value.getType())->getNumModes() != 2)
    return std::nullopt;
  IndexSet kept = accesses.getIndices(accesses.getOutput());
  Gathering gathering{!kept[matrix.subscripts[0].index]};
  int64_t row = matrix.subscripts[gathering.rowMode].index;
  int64_t column = matrix.subscripts[1 - gathering.rowMode].index;
  if (!kept[row] || kept[column])
    return std::nullopt;
  for (const Access &factor : accesses.getFactors())
    if (IndexSet own = accesses.getIndices(factor); own[column] && !own[row])
      gathering.factors.emplace_back(getBytes(factor.type), own.reset(column));
  return gathering;
}

double Gathering::countBytes(const Shape &extents) const {
  double total = 0;
  for (const auto &[element, indices] : factors) {
    double bytes = double(element);
    for (unsigned index : indices.set_bits())
      bytes *= double(extents[index]);
    total += bytes;
  }
  return total;
}

Storage Question::operator()(const ::insum::Data &operands) const {
  const Datum &sparse = operands[position];
  SharedPattern &pattern = *sparse.pattern;
  Storage storage{wanted, "it was asked for"};
  Format &format = storage.format;
  checkSuits(format, name, sparse);
  // A CPU has no thread blocks for gangs to be.
  if (!onGpu && std::exchange(format.gang, 0) > 0)
    format.ordered = deterministic && format.split > 0;

  const char *obstacle = cause;
  std::optional<MatrixUse> use = product;
  if (use && pattern.isWide) {
    obstacle = "its coordinates need 64 bits";
    use.reset();
  } else if (use) {
    use->measure(pattern.shape, pattern.getNumEntries(), extents(operands));
    use->usedOnce = pattern.isUsedOnce();
  }
  bool open = format == Format() && !isScheduled;
  // With zero fill or a fixed order of sums, a later plan would show.
  const ::insum::Arrival *arrival = pattern.getArrival(device);
  storage.isUnplanned = arrival && open && !deterministic &&
                        !pattern.isPart() && (!fast || arrival->isCaptured);
  if (storage.isUnplanned) {
    storage.reason =
        "it is new, so its own arrays serve until a plan would pay";
    storage.isInPlace =
        arrival->sortedMode == mode && !(onGpu && pattern.blocks) &&
        (onGpu || arrival->occupied <
                      (pattern.blocks ? *pattern.blocks : pattern).shape[mode]);
    format.loose = onGpu;
  } else if (!sums && (format.dense || (!format.block.empty() &&
                                        format.block != pattern.block))) {
    storage = {{}, obstacle};
  } else if (format.twoOfFour && format.block.empty()) {
    format.block = getBlockFor24(pattern.shape, use);
    if (format.block.empty())
      storage = {{},
                 "it is 2:4, but the sparse instructions need a GPU, and a "
                 "product of two matrices of f16 or bf16 whose sides exceed 4"};
  } else if (format.fill > 0) {
    const auto &parts = pattern.getParts(format.block, format.fill);
    if (parts.rest == 0)
      format.fill = 0;
    else if (parts.blocks == 0)
      storage = {{}, "none of its blocks is full enough"};
    else if (!inParts)
      storage = {{}, "this product takes no remainder"};
  } else if (pattern.isPart()) {
    storage.reason = open ? "these are the other entries"
                          : "these are the blocks that are full enough";
  } else if (open && !pattern.block.empty()) {
    storage.reason = "it came in blocks";
  } else if (open && use) {
    Shape key = use->getKey();
    key.insert(key.end(), {fast, inParts});
    storage = pattern.getStorage(key, [&] {
      return StorageChooser(pattern, *use, fast, inParts).choose();
    });
  } else if (open) {
    storage.reason = concat("blocks are not weighed, as ", obstacle);
  }

  if (format.dense)
    return storage;
  Shape large = isChain && open ? pattern.findLargeBlocks(device) : Shape();
  if (!large.empty() && large != pattern.block) {
    format.block = large;
    storage.reason = "its blocks are full, so tensor cores can take them";
  }
  if (format.block.empty() && format.group == 0)
    format.block = pattern.block;
  if (!format.block.empty()) {
    format.uniform = !large.empty() && isUniform(sparse);
  } else if (format.mode < 0) {
    format.uniform = isUniform(sparse) && pattern.getNumModes() > 1;
    // Shorter rows share cache lines, which another order would tear apart.
    if (storage.isUnplanned)
      format.reordered = false;
    else if (use && use->width * use->outputBytes >= 128)
      format.reordered |= pattern.shouldReorder(
          use->rowMode,
          countCachedRows(target, use->width * use->gatheredBytes), onGpu);
    else if (double bytes =
                 gathering ? gathering->countBytes(extents(operands)) : 0;
             bytes >= 128 && !pattern.isWide)
      format.reordered |= pattern.shouldReorder(
          gathering->rowMode, countCachedRows(target, bytes), onGpu);
    if (format.reordered && !wanted.reordered)
      storage.reason += "; another order of the rows suits the cache better";
  }
  if (pattern.isWide || pattern.getNumEntries() > INT32_MAX / 2)
    format.bits = 64;
  return storage;
}

int64_t chooseMode(const Accesses &plain, const Access &sparse) {
  int64_t modes = SparseFormat::of(sparse.value.getType())->getNumModes();
  for (const IndexSet &preferred : {plain.getDirect(), plain.getScattered()})
    for (int64_t mode = 0; mode < modes; ++mode)
      if (preferred[sparse.subscripts[mode].index])
        return mode;
  return 0;
}

std::optional<Chain> findChain(EinsumOp op, const Accesses &plain,
                               const Target &target) {
  IndexSet allowed(plain.getNumIndices(), true);
  for (const Access &factor : plain.getFactors()) {
    if (auto format = factor.value ? SparseFormat::of(factor.value.getType())
                                   : std::nullopt) {
      if (format->getNumModes() != 2)
        return std::nullopt;
      allowed = plain.getIndices(ArrayRef(factor.subscripts).take_front(2));
    }
  }
  std::optional<Chain> chain =
      Chain::find(plain, op.getTermBlock(), op.getCombiner(), allowed);
  if (!chain || !target.isGpu())
    return std::nullopt;
  bool rounds = llvm::any_of(
      chain->sums, [](const Chain::Product &sum) { return sum.feature >= 0; });
  return !rounds || mayRoundWeights(op, chain->element) ? chain : std::nullopt;
}

Storage chooseStorage(EinsumOp op, unsigned sparse, const Format &wanted,
                      bool inParts, Oracle &oracle) {
  Accesses accesses(op);
  Question question{sparse,
                    accesses.all[sparse].name.str(),
                    wanted,
                    Extents(accesses),
                    oracle.target,
                    oracle.target.isGpu(),
                    !isExtreme(op.getCombiner()) &&
                        op.getCombiner() != Combiner::Mean,
                    bool(op.getScheduleAttr()),
                    op.getDeterministic(),
                    op.getZeroFill(),
                    inParts,
                    "each entry is one term under max=, min= and mean="};
  question.device = oracle.getDevice();
  question.isChain = findChain(op, accesses, oracle.target).has_value();
  question.mode = chooseMode(accesses, accesses.all[sparse]);
  if (op.isWide())
    question.cause = "the kernel is fused";
  else if (question.sums && op.getTermBlock())
    question.cause = "the product has a bracket";
  else if (question.sums)
    question.product = MatrixUse::of(op, sparse, oracle.target, question.cause);
  if (op.isWide() || (question.sums && op.getTermBlock()))
    question.gathering = Gathering::of(accesses, sparse);
  return oracle.ask(listValues(accesses), question);
}

} // namespace mlir::insum
