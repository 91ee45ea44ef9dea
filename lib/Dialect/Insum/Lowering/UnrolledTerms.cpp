//===- UnrolledTerms.cpp - Constant tables as straight-line code ----------===//
//
// Terms that differ only in their narrow factors are added before the widest
// multiplies them: Z[0,w] += (5 * X[2,u] * Y[0] + 6 * X[0,u] * Y[1]) *
// W[3,u,w].
//
//===----------------------------------------------------------------------===//

#include "Dialect/Insum/Analysis/Statements.h"
#include "Terms.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include <map>

namespace mlir::insum {

/// The terms that share a wide factor and a cell, by those two.
using Groups = std::map<std::pair<unsigned, unsigned>,
                        SmallVector<const Unrolling::Term *>>;

static Groups groupBy(const Unrolling &unrolling, unsigned factor) {
  Groups groups;
  for (const Unrolling::Term &term : unrolling.terms)
    groups[{term.factors[factor], term.cell}].push_back(&term);
  return groups;
}

/// The sum of the terms without their factor `wide`, and zero where masked.
Value TermBuilder::createCoefficient(Window &window,
                                     ArrayRef<const Unrolling::Term *> terms,
                                     unsigned wide, ValueRange masks) {
  SmallVector<Value> tiles;
  for (const Unrolling::Term *term : terms)
    for (auto [number, factor] : llvm::enumerate(term->factors))
      if (number != wide)
        tiles.push_back(getTile(window, factor));
  llvm::append_range(tiles, masks);
  size_t others = terms.front()->factors.size() - 1;
  auto addUp = [&](ValueRange elements) {
    Value total;
    for (const Unrolling::Term *term : terms) {
      // The constant comes last, or its product with a factor that the loop
      // does not change would be hoisted, and take a register for each term.
      Value product =
          multiply(b, b.getLoc(), elements.take_front(others), sum, 1);
      Value scale = createNumber(b, b.getLoc(), sum, term->scale);
      total = total ? math::FmaOp::create(b, product, scale, total)
                    : createMultiply(b, b.getLoc(), product, scale);
      elements = elements.drop_front(others);
    }
    return applyMasks(total, elements);
  };
  return map(tiles, SmallVector<int64_t>(window.sizes.size(), 1), sum, addUp);
}

SmallVector<Value> TermBuilder::accumulate(Window &window,
                                           const Unrolling &unrolling,
                                           ValueRange sums) {
  SmallVector<Value> updated = sums;
  if (unrolling.terms.empty())
    return updated;
  ArrayRef<unsigned> example = unrolling.terms.front().factors;
  auto rank = [&](unsigned factor) {
    return std::pair(countElements(window, example[factor]),
                     -int64_t(groupBy(unrolling, factor).size()));
  };
  unsigned wide = 0;
  for (unsigned factor = 1; factor < example.size(); ++factor)
    if (rank(factor) > rank(wide))
      wide = factor;
  Groups groups = groupBy(unrolling, wide);

  // All the wide loads are in flight before the first is needed.
  DenseMap<unsigned, Value> sides;
  for (auto &[key, terms] : groups)
    if (!sides.contains(key.first))
      sides[key.first] =
          createSide(window, key.first, /*always=*/false, nullptr);
  SmallVector<Value> masks;
  for (const Mask &mask : getMasks(window, {}, /*always=*/true))
    masks.push_back(createMaskTile(window, mask));
  for (auto &[key, terms] : groups)
    updated[key.second] = sumInto(
        {createCoefficient(window, terms, wide, masks), sides[key.first]},
        updated[key.second]);
  return updated;
}

} // namespace mlir::insum
