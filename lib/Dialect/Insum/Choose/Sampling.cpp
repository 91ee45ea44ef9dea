//===- Sampling.cpp - A sampled product, computed in whole blocks ---------===//
//
// S[e] = A[e] * X[I[e],c] * Y[J[e],c]
//
// becomes, with BI and BJ the coordinates of the blocks that hold an entry,
//
//     T[p,i,j] = X[32*BI[p]+i,c] * Y[32*BJ[p]+j,c]
//     S[e] = A[e] * T[cell[e]]
//
// A cell without an entry is computed and dropped, so it changes no result.
//
//===----------------------------------------------------------------------===//

#include "Sampling.h"
#include "Dialect/Insum/Analysis/Schedules.h"
#include "Dialect/Insum/Analysis/Statements.h"
#include "Measurements.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::insum {

using ::insum::Shape;

/// The bytes of an element that tensor cores take.
static constexpr double kBytes = 2;

namespace {
/// An op whose two `sides` are all that its sum reaches.
struct Sampled {
  static std::optional<Sampled> of(EinsumOp op, const Accesses &accesses);

  Value pattern;
  int64_t entry = -1;
  /// For each mode of the pattern, the position of its list of coordinates.
  SmallVector<int64_t> lists;
  SmallVector<unsigned, 2> sides;
};

/// Gives the blocks to compute, if any, and whether the pattern came as those.
struct Question {
  std::pair<Shape, bool> operator()(const ::insum::Data &operands) const;
  double timeTerm(double height, double width) const;

  Extents extents;
  Target target;
  int device;
  /// The indices that the sum runs over, and those that only repeat it.
  Shape summed, repeated;
};
} // namespace

std::optional<Sampled> Sampled::of(EinsumOp op, const Accesses &accesses) {
  Sampled found;
  for (auto [position, tensor] : llvm::enumerate(accesses.getTensors())) {
    auto list = tensor.value.getDefiningOp<CoordinatesOp>();
    if (!list || !tensor.subscripts[0].isPlainIndex() ||
        !tensor.type.getElementType().isInteger(32) ||
        (found.pattern && (list.getPattern() != found.pattern ||
                           tensor.subscripts[0].index != found.entry)))
      return std::nullopt;
    found.pattern = list.getPattern();
    found.entry = tensor.subscripts[0].index;
    found.lists.resize(list.getPattern().getType().getModes(), -1);
    if (std::exchange(found.lists[list.getMode()], position) >= 0)
      return std::nullopt;
  }
  if (found.lists.size() < 2 || op.getTermBlock() || op.getScheduleAttr() ||
      op.getConditions() > 0 || op.getCombiner() > Combiner::Add ||
      op.getAccumulatorType().isInteger() || !accesses.getDirect()[found.entry])
    return std::nullopt;
  for (unsigned at = accesses.numTensors; at + 1 < accesses.all.size(); ++at)
    if (accesses.getIndices(accesses.all[at]).anyCommon(accesses.getReduced()))
      found.sides.push_back(at);
  if (found.sides.size() != 2)
    return std::nullopt;
  // Each has one of the last two modes, and reads the entry in no other way.
  auto count = [&](unsigned side, Subscript subscript) {
    return llvm::count(accesses.all[found.sides[side]].subscripts, subscript);
  };
  Subscript row{-1, found.lists.end()[-2]}, column{-1, found.lists.back()};
  if (row.tensor < 0 || column.tensor < 0)
    return std::nullopt;
  if (count(0, row) == 0)
    std::swap(found.sides[0], found.sides[1]);
  bool suits = count(0, row) == 1 && count(1, column) == 1 &&
               count(0, column) + count(1, row) + count(0, {found.entry}) +
                       count(1, {found.entry}) ==
                   0;
  return suits ? std::optional(found) : std::nullopt;
}

/// The seconds of one term in a block of these sides.
double Question::timeTerm(double height, double width) const {
  const ::insum::Rates &rates = target.getRates();
  bool isSmall = std::max(height, width) < 64;
  if (!target.isGpu())
    return (isSmall ? 1.5 : 1) / rates.staged;
  double gathered = (1 / std::min(height, 128.0) + 1 / std::min(width, 128.0)) *
                    kBytes * 1.5 / rates.cache;
  return std::max(1 / (rates.matrix / (isSmall ? 2 : 1)), gathered);
}

std::pair<Shape, bool>
Question::operator()(const ::insum::Data &operands) const {
  constexpr double kMargin = 1.3, kMostCells = 32, kMostTemporary = 1 << 28;
  ::insum::SharedPattern &pattern = *operands.back().pattern;
  Shape lengths = extents(operands);
  double depth = 1, copies = 1, entries = double(pattern.getNumEntries());
  for (int64_t index : summed)
    depth *= double(lengths[index]);
  for (int64_t index : repeated)
    copies *= double(lengths[index]);
  const ::insum::Rates &rates = target.getRates();
  double least =
      entries * copies * depth / kMargin *
      (target.isGpu() ? 2 * kBytes / rates.cache : 1 / rates.scattered);
  if (least < 2 * rates.launch || depth < 16)
    return {};
  Shape best;
  auto consider = [&](const Shape &block, double count) {
    auto [height, width] =
        std::pair<double, double>(block.end()[-2], block.back());
    double cells = count * height * width * copies;
    double seconds = rates.launch +
                     (cells + 3 * entries * copies) * 4 / rates.memory +
                     cells * depth * timeTerm(height, width);
    if (seconds < least &&
        cells <=
            std::max(entries * copies,
                     std::min(kMostCells * entries * copies, kMostTemporary))) {
      least = seconds;
      best = block;
    }
  };
  if (const Shape &own = pattern.block;
      pattern.blocks && std::min(own.back(), own.end()[-2]) >= 16 &&
      ::insum::countElements(own) == own.back() * own.end()[-2])
    consider(own, double(pattern.blocks->getNumEntries()));
  if (!best.empty())
    return {best, true};
  if (pattern.getNumModes() == 2 && !pattern.isWide &&
      !pattern.getArrival(device))
    for (int64_t side = 128; side >= 16; side /= 2)
      consider({side, side},
               pattern.getSurvey().estimate({side, side}, 0).blocks);
  return {best, false};
}

static void name(EinsumOp step, Location whole) {
  step->setLoc(
      createStepLocation(Accesses(step).str(step.getCombiner()), whole));
}

SmallVector<EinsumOp, 2> sampleByBlocks(EinsumOp op, Oracle &oracle) {
  const Accesses whole(op);
  std::optional<Sampled> sampled = Sampled::of(op, whole);
  if (!sampled)
    return {op};
  const Access &left = whole.all[sampled->sides[0]],
               &right = whole.all[sampled->sides[1]];
  IndexSet reduced = whole.getReduced();
  IndexSet repeated =
      (whole.getIndices(left) | whole.getIndices(right)) & ~reduced;
  repeated.reset(sampled->entry);
  Type element = left.type.getElementType(), sum = op.getAccumulatorType();
  if ((oracle.target.isGpu() && getBytes(element) != kBytes) ||
      element != right.type.getElementType())
    return {op};
  Question question{Extents(whole), oracle.target, oracle.getDevice()};
  llvm::append_range(question.summed, reduced.set_bits());
  llvm::append_range(question.repeated, repeated.set_bits());
  SmallVector<OpFoldResult> about = listValues(whole);
  about.push_back(sampled->pattern);
  auto [block, cameSo] = oracle.ask(about, question);
  if (block.empty())
    return {op};

  ImplicitLocOpBuilder b(op.getLoc(), op);
  // A clear stays straight before its statement.
  if (Operation *clear = op.getOutput().getDefiningOp<EinsumOp>();
      clear && clear == op->getPrevNode() && clear->getNumOperands() == 1)
    b.setInsertionPoint(clear);
  auto list = RankedTensorType::get({ShapedType::kDynamic}, b.getI32Type());
  auto cover = CoverOp::create(b, sampled->pattern.getType(),
                               cameSo ? Type() : list, sampled->pattern, block);

  // The entry becomes a block, and a row and a column in that.
  Accesses first = whole;
  first.late.clear();
  first.further.clear();
  first.all.truncate(whole.numTensors);
  for (auto [mode, position] : llvm::enumerate(sampled->lists))
    if (position >= 0)
      first.all[position].value =
          CoordinatesOp::create(b, list, cover.getBlocks(), mode);
  Access cells{
      nullptr, nullptr, {{sampled->entry}}, nullptr, b.getStringAttr("blocks")};
  SmallVector<OpFoldResult> sizes = {
      CountOp::create(b, b.getIndexType(), cover.getBlocks()).getResult()};
  for (unsigned side : {0, 1}) {
    int64_t index = first.getNumIndices(), size = block.end()[int(side) - 2];
    first.indexNames.push_back(b.getStringAttr(side == 0 ? "row" : "column"));
    first.estimates.push_back(size);
    Subscript old{-1, sampled->lists.end()[int(side) - 2]};
    Access &matrix = first.all.emplace_back(whole.all[sampled->sides[side]]);
    *llvm::find(matrix.subscripts, old) = {index, old.tensor, size};
    cells.subscripts.push_back({index});
    sizes.push_back(b.getIndexAttr(size));
  }
  for (unsigned index : repeated.set_bits()) {
    auto [position, axis] = *whole.findAxis(index);
    cells.subscripts.push_back({index});
    sizes.push_back(
        tensor::getMixedSize(b, b.getLoc(), whole.all[position].value, axis));
  }
  bool isCopied = whole.getFactors().size() == 2 && !op.getFinishBlock() &&
                  op.getCombiner() == Combiner::Assign &&
                  op.getScale().convertToDouble() == 1;
  cells.value = tensor::EmptyOp::create(
      b, sizes, isCopied ? whole.getOutput().type.getElementType() : sum);
  cells.type = cast<ShapedType>(cells.value.getType());
  cells.facts = FactsAttr::getEmpty(b.getContext())
                    .withAlignment(getRowMajorAlignment(cells.type));
  first.all.push_back(cells);
  first.prune();
  EinsumOp product = createEinsum(b, op.getLoc(), first, Combiner::Assign);
  product.setZeroFill(op.getZeroFill());
  product.setDeterministic(op.getDeterministic());
  name(product, op.getLoc());

  // The op now picks each entry's cell.
  Accesses second = whole;
  SmallVector<int64_t> flat(cells.type.getShape().drop_front(2));
  flat[0] = ShapedType::kDynamic;
  cells.type = cells.type.clone(flat);
  cells.value = FlattenOp::create(b, cells.type, product, /*axes=*/3);
  cells.facts = cells.facts.withAlignment(getRowMajorAlignment(cells.type));
  cells.subscripts.erase(cells.subscripts.begin() + 1,
                         cells.subscripts.begin() + 3);
  if (!cameSo)
    cells.subscripts[0] = {-1, second.numTensors};
  second.all[sampled->sides[0]] = cells;
  second.all.erase(second.all.begin() + sampled->sides[1]);
  if (!cameSo)
    second.all.insert(second.all.begin() + second.numTensors++,
                      {cover.getCells(),
                       list,
                       {{sampled->entry}},
                       FactsAttr::getEmpty(b.getContext()).withInBounds(),
                       b.getStringAttr("cells")});
  second.prune();
  setAccesses(op, second);
  name(op, op.getLoc());
  return {product, op};
}

} // namespace mlir::insum
