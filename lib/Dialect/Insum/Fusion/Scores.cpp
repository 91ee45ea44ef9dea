//===- Scores.cpp - Temporaries that a chain of products could do without -===//

#include "Scores.h"
#include "Dialect/Insum/Analysis/Chain.h"
#include "insum/Dialect/Insum/IR/Numbers.h"

namespace mlir::insum::fusion {

bool isScore(const Kernel &kernel, Lengths &lengths) {
  RefSet summed = kernel.getSummed(), nodes = kernel.listNodes();
  if (!kernel.isSum() || !arePlain(kernel.getCell()) || summed.size() != 1 ||
      !Chain::canHold(summed[0]->extent))
    return false;
  Refs sides = llvm::filter_to_vector<6>(nodes, [&](Ref node) {
    return node->kind == Node::Load && node->uses(summed[0]);
  });
  if (sides.size() != 2 || getBytes(sides[0]->type) != 2 ||
      sides[0]->type != sides[1]->type)
    return false;
  for (Ref node : listNodes(sides))
    if (auto list = node->tensor ? node->tensor.getDefiningOp<CoordinatesOp>()
                                 : nullptr)
      return lengths.findBlockSide(list.getPattern()) > 0;
  auto isReusedBy = [&](Ref own, Ref other) {
    return llvm::any_of(other->free, [&](Ref index) {
      return !own->uses(index) && (ShapedType::isStatic(index->extent)
                                       ? double(index->extent)
                                       : lengths.estimate(index->number)) >= 16;
    });
  };
  return isReusedBy(sides[0], sides[1]) && isReusedBy(sides[1], sides[0]);
}

bool haveSameAxes(ArrayRef<Ref> left, ArrayRef<Ref> right,
                  const Lengths &lengths) {
  return arePlain(left) && arePlain(right) &&
         std::is_permutation(left.begin(), left.end(), right.begin(),
                             right.end(), [&](Ref first, Ref second) {
                               return ShapedType::isStatic(first->extent)
                                          ? first->extent == second->extent
                                          : lengths.areEqual(first->number,
                                                             second->number);
                             });
}

} // namespace mlir::insum::fusion
