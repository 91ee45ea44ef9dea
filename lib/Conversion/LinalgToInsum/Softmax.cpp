//===- Softmax.cpp - A softmax that is written with two scatters ----------===//

#include "Foreign.h"
#include "Writer.h"
#include "insum/Dialect/Insum/IR/Formats.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "llvm/Support/SaveAndRestore.h"

namespace mlir::insum::raising {

using ::insum::Statement;
using Term = Statement::Term;
using Kind = Statement::Subscript;

/// An element of a sum of gathered values, as a sum within the statement.
std::optional<Term> Writer::writeSum(Ref element) {
  auto op = element->value.getDefiningOp<linalg::LinalgOp>();
  if (!op || op->getNumResults() != 1 ||
      llvm::any_of(op->getOperands(), isSparse) ||
      !op.getIndexingMapsArray().back().isProjectedPermutation() ||
      !isFilledWith(elements, op.getDpsInits()[0], 0))
    return std::nullopt;
  Refs loops(op.getNumLoops());
  for (auto [axis, subscript] : llvm::enumerate(element->operands))
    loops[op.getIndexingMapsArray().back().getDimPosition(axis)] = subscript;
  ::insum::Indices summed;
  for (auto [loop, length] : llvm::zip(loops, op.getStaticLoopRanges())) {
    if (!loop && ShapedType::isDynamic(length))
      return std::nullopt;
    if (!loop)
      summed.insert((loop = elements.addIndex({length}))->getIndex());
  }
  Ref body = elements.readBody(op, 0, loops);
  std::optional<Update> update = body ? Update::of(op, 0, body) : std::nullopt;
  if (!update || update->combiner != Statement::Add || update->isSubtracted ||
      !elements.gathers(update->term))
    return std::nullopt;
  MaybeTerm term = write(update->term);
  // Only a subscript gives such an index its length.
  ::insum::Indices unmeasured = summed;
  if (term)
    term->visit([&](const Statement::Access &access) {
      for (auto [kind, value] : access.subscripts)
        if (kind == Kind::Index)
          unmeasured.erase(value);
    });
  if (!term || !unmeasured.empty())
    return std::nullopt;
  elements.absorbed.insert(op);
  return Term::sum(summed, *term);
}

/// If `element` is the cell of a scatter to which the present edge goes, gives
/// what that edge brings, and sets `key` to the subscript.
static Ref findContribution(Elements &elements, Ref element,
                            Statement::Combiner combiner, double start,
                            Ref &key) {
  Operation *op =
      element->isGathered() ? element->value.getDefiningOp() : nullptr;
  std::string obstacle;
  auto scatter =
      op && Scatter::is(op) ? Scatter::read(op, obstacle) : std::nullopt;
  if (!scatter || scatter->combiner != combiner || scatter->isSubtracted ||
      !isFilledWith(elements, scatter->start, start))
    return nullptr;
  Refs loops(getShapedType(scatter->updates.getType()).getRank()), keys,
      position;
  for (auto [subscript, node] : llvm::zip(scatter->cell, element->operands)) {
    if (subscript.loop >= 0 && node->kind != Node::Affine)
      return nullptr;
    (subscript.loop >= 0 ? loops[subscript.loop] : keys.emplace_back()) = node;
  }
  if (keys.size() != 1 || keys[0]->getIndices().size() != 1 ||
      (key && key != keys[0]))
    return nullptr;
  key = keys[0];
  int64_t edges = *key->getIndices().begin(), count = 0;
  for (auto [loop, node] : llvm::enumerate(loops)) {
    int64_t length = Extent::of(scatter->updates, loop).length;
    if (!node && length != 1 &&
        (count++ > 0 || length < 0 || length != elements.extents[edges].length))
      return nullptr;
    node = node          ? node
           : length == 1 ? elements.getNumber(0)
                         : elements.getIndex(edges);
  }
  for (Scatter::Subscript subscript : scatter->position)
    position.push_back(subscript.loop >= 0 ? loops[subscript.loop]
                                           : elements.getNumber(0));
  // Those that this scatter drops must be the ones that the statement drops.
  int64_t axis = llvm::find(element->operands, key) - element->operands.begin();
  if (elements.getElement(scatter->indices, position) != key ||
      (scatter->drops && elements.getRange(key).second !=
                             Extent::of(scatter->start, axis).length - 1))
    return nullptr;
  elements.absorbed.insert(op);
  return elements.getElement(scatter->updates, loops);
}

/// Finds a softmax over the edges of each node in
///
///     w = exp(s - scatter_max(s, T)[T])
///     w / (scatter_add(w, T) + 1e-16)[T]
///
/// The totals are at least 1, so a number that small changes none.
std::optional<Term> Writer::writeSoftmax(Ref weight, Ref total) {
  if (Ref sum = elements.expand(total); sum->is<arith::AddFOp>()) {
    double small = sum->operands[1]->getReal().value_or(-1);
    int bits = cast<FloatType>(sum->getType()).getFPMantissaWidth();
    total =
        small >= 0 && small <= std::ldexp(1, -bits) ? sum->operands[0] : total;
  }
  Ref key = nullptr, power = elements.expand(weight);
  if (!power->is<math::ExpOp>())
    return std::nullopt;
  Ref shifted = elements.expand(power->operands[0]);
  if (!shifted->is<arith::SubFOp>() ||
      findContribution(elements, total, Statement::Add, 0, key) != weight ||
      findContribution(elements, shifted->operands[1], Statement::Max,
                       -INFINITY, key) != shifted->operands[0])
    return std::nullopt;
  llvm::SaveAndRestore inside(isScore, true);
  int64_t edges = *key->getIndices().begin();
  MaybeTerm score = write(shifted->operands[0]);
  std::optional<Kind> by = writeSubscript(key, ShapedType::kDynamic);
  if (!score || !by || !statement.getIndices(*score).count(edges))
    return std::nullopt;
  Term softmax{Term::Softmax, {*score}};
  softmax.access.subscripts = {{Kind::Index, edges}, *by};
  return softmax;
}

} // namespace mlir::insum::raising
