//===- Chain.cpp - A term as products of matrices -------------------------===//

#include "Chain.h"
#include "Schedules.h"
#include "insum/Dialect/Insum/Transforms/Passes.h"
#include "mlir/Analysis/SliceAnalysis.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir::insum {

SmallVector<Value> listMultiplied(Value scalar) {
  auto product = scalar.getDefiningOp<arith::MulFOp>();
  if (!product)
    return {scalar};
  SmallVector<Value> all = listMultiplied(product.getLhs());
  all.append(listMultiplied(product.getRhs()));
  return all;
}

namespace {
class Matcher {
public:
  Matcher(const Accesses &accesses, unsigned row, unsigned column)
      : accesses(accesses), chain{row, column} {
    chain.features.resize(accesses.getNumIndices());
  }
  std::optional<Chain> run(Block &term, Combiner combiner);

private:
  bool isFeature(int64_t index) const;
  std::optional<unsigned> findMatrix(Value scalar, unsigned along);
  bool matchScore(AcrossOp across);
  Chain::Product matchSum(Value scalar);

  const Accesses &accesses;
  Chain chain;
};
} // namespace

bool Matcher::isFeature(int64_t index) const {
  return index != chain.row && index != chain.column &&
         Chain::canHold(accesses.getStaticExtent(index)) &&
         llvm::none_of(accesses.getTensors(), [&](const Access &tensor) {
           return accesses.getIndices(tensor)[index];
         });
}

/// The factor that `scalar` widens, if of the row and the column it has only
/// the one.
std::optional<unsigned> Matcher::findMatrix(Value scalar, unsigned along) {
  auto widened = scalar.getDefiningOp<arith::ExtFOp>();
  auto element = widened ? dyn_cast<BlockArgument>(widened.getIn()) : nullptr;
  if (!element || !isa<Float16Type, BFloat16Type>(element.getType()) ||
      (chain.element && chain.element != element.getType()))
    return std::nullopt;
  IndexSet used = accesses.getIndices(scalar);
  if (!used[along] || used[chain.row + chain.column - along])
    return std::nullopt;
  chain.element = element.getType();
  return element.getArgNumber();
}

bool Matcher::matchScore(AcrossOp across) {
  if (across.getMax() || across.getIndices().size() != 1 ||
      !isFeature(across.getIndices()[0]) || !across.getType().isF32())
    return false;
  Chain::Product score;
  score.feature = across.getIndices()[0];
  SmallVector<Value> sides;
  for (Value factor : listMultiplied(across.getSource()))
    (accesses.getIndices(factor)[score.feature] ? sides : score.others)
        .push_back(factor);
  if (sides.size() != 2)
    return false;
  if (accesses.getIndices(sides[1])[chain.row])
    std::swap(sides[0], sides[1]);
  std::optional<unsigned> left = findMatrix(sides[0], chain.row);
  std::optional<unsigned> right = findMatrix(sides[1], chain.column);
  if (!left || !right)
    return false;
  score.left = *left;
  score.right = *right;
  chain.features.set(score.feature);
  chain.scores.emplace_back(across, score);
  return true;
}

Chain::Product Matcher::matchSum(Value scalar) {
  SmallVector<Value> all = listMultiplied(scalar);
  for (auto [at, factor] : llvm::enumerate(all)) {
    std::optional<unsigned> right = findMatrix(factor, chain.column);
    if (!right)
      continue;
    Chain::Product sum{0, *right, -1, all};
    sum.others.erase(sum.others.begin() + at);
    IndexSet own = accesses.getIndices(factor) & accesses.getDirect();
    for (Value other : sum.others)
      own.reset(accesses.getIndices(other));
    int64_t contiguous = getContiguousIndex(accesses.getFactors()[*right]);
    for (unsigned index : own.set_bits())
      if (isFeature(index) && (sum.feature < 0 || sum.feature != contiguous))
        sum.feature = index;
    if (sum.feature >= 0)
      return sum;
  }
  return {0, 0, -1, {scalar}};
}

std::optional<Chain> Matcher::run(Block &term, Combiner combiner) {
  for (AcrossOp across : term.getOps<AcrossOp>())
    if (!matchScore(across))
      return std::nullopt;
  ValueRange scalars = term.back().getOperands();
  bool isSoftmax = combiner == Combiner::Softmax;
  if (chain.scores.empty() || !scalars[0].getType().isF32() ||
      (isSoftmax && !matchPattern(scalars[1], m_OneFloat())))
    return std::nullopt;
  int64_t held = 0;
  for (auto [number, scalar] : llvm::enumerate(scalars)) {
    bool isPlain = isSoftmax ? number < 2 : combiner > Combiner::Add;
    const Chain::Product &sum = chain.sums.emplace_back(
        isPlain ? Chain::Product{0, 0, -1, {scalar}} : matchSum(scalar));
    if (sum.feature < 0)
      continue;
    chain.features.set(sum.feature);
    held += llvm::PowerOf2Ceil(accesses.getStaticExtent(sum.feature));
  }
  // No other tile may have a feature, and each weight must be a whole tile.
  auto hasFeature = [&](Value scalar) {
    return accesses.getIndices(scalar).anyCommon(chain.features);
  };
  SmallVector<IndexSet> varying = accesses.getSumIndices(&term, combiner);
  for (auto [number, sum] : llvm::enumerate(chain.sums)) {
    IndexSet used(accesses.getNumIndices());
    for (Value other : sum.others)
      used |= accesses.getIndices(other);
    if (isSoftmax)
      used |= accesses.getIndices(scalars[0]);
    IndexSet kept = (varying[number] | accesses.getIndices(scalars[number])) &
                    chain.features;
    if (!used[chain.row] || !used[chain.column] ||
        used.anyCommon(chain.features) || kept.count() != (sum.feature >= 0))
      return std::nullopt;
  }
  for (auto &[across, score] : chain.scores)
    if (hasFeature(across))
      return std::nullopt;
  return held <= Chain::kMostFeatures ? std::optional(chain) : std::nullopt;
}

bool mayRoundWeights(EinsumOp op, Type element) {
  SetVector<Operation *> reached;
  getForwardSlice(op.getOperation(), &reached);
  reached.insert(op);
  bool isNarrow = false, isWide = false;
  for (Value result : op->getBlock()->back().getOperands()) {
    if (!reached.contains(result.getDefiningOp()))
      continue;
    Type own = getElementTypeOrSelf(result);
    isNarrow |= own == element;
    isWide |= own != element && !own.isIntOrIndex();
  }
  // A gradient is no more accurate than the result that it comes from.
  return op.getZeroFill() ||
         (isNarrow &&
          (!isWide || op->getParentOp()->hasAttr(kGradientsAttrName)));
}

std::optional<Chain> Chain::find(const Accesses &accesses, Block *term,
                                 Combiner combiner, const IndexSet &allowed) {
  if (!term || accesses.held.empty() || combiner == Combiner::Mean ||
      (accesses.getScattered().any() && !accesses.getSortedRowTensor()))
    return std::nullopt;
  IndexSet rows = accesses.getDirect() & allowed;
  IndexSet columns = accesses.getReduced() & allowed;
  std::optional<Chain> best;
  int64_t largest = 0;
  for (unsigned row : rows.set_bits()) {
    for (unsigned column : columns.set_bits()) {
      auto [height, width] =
          std::pair(accesses.getEstimate(row), accesses.getEstimate(column));
      int64_t size =
          std::min<int64_t>(height, 128) * std::min<int64_t>(width, 128);
      if (std::min(height, width) < 16 || size < largest)
        continue;
      if (auto found = Matcher(accesses, row, column).run(*term, combiner)) {
        best = found;
        largest = size;
      }
    }
  }
  return best;
}

std::optional<Chain> Chain::of(IndirectEinsumOp op, const Accesses &accesses) {
  IndexSet tiled(accesses.getNumIndices());
  for (auto [index, size] : llvm::enumerate(op.getScheduleAttr().getTile()))
    tiled[index] = size > 1;
  std::optional<Chain> chain =
      find(accesses, op.getTermBlock(), op.getCombiner(), tiled);
  if (!chain)
    return chain;
  tiled.reset(chain->row).reset(chain->column);
  return tiled == chain->features ? chain : std::nullopt;
}

Chain Chain::substitute(const Accesses &from, const Accesses &to) const {
  SmallVector<int64_t> places(from.getNumIndices(), -1);
  for (auto [old, now] :
       llvm::zip(llvm::reverse(from.all), llvm::reverse(to.all)))
    if (old.value == now.value)
      for (auto [before, after] : llvm::zip(old.subscripts, now.subscripts))
        if (before.isPlainIndex())
          places[before.index] = after.index;
  Chain moved = *this;
  moved.row = places[row];
  moved.column = places[column];
  moved.features = IndexSet(to.getNumIndices());
  for (unsigned index : features.set_bits())
    moved.features.set(places[index]);
  for (auto &[across, score] : moved.scores)
    score.feature = places[score.feature];
  for (Product &sum : moved.sums)
    sum.feature = sum.feature < 0 ? -1 : places[sum.feature];
  return moved;
}

} // namespace mlir::insum
