//===- Sliding.cpp - Windows of an output that overlap --------------------===//

#include "Sliding.h"
#include "Schedules.h"

namespace mlir::insum {

Accesses slideWindows(Accesses accesses) {
  auto countUses = [&](int64_t tensor) {
    int64_t count = 0;
    for (const Access &access : accesses.listOperands())
      count += llvm::count_if(access.subscripts, [&](const Subscript &each) {
        return each.tensor == tensor;
      });
    return count;
  };
  if (!accesses.guards.empty())
    return accesses;
  for (Subscript &subscript : accesses.all.back().subscripts) {
    if (subscript.tensor < 0 || subscript.isBlocked() || subscript.scale != 1)
      continue;
    Access &table = accesses.all[subscript.tensor];
    int64_t axis = getContiguousAxis(table), index = getContiguousIndex(table);
    // Some factor must still give the index its extent.
    if (!table.facts.getCounts() || !table.facts.getInBounds() ||
        table.facts.getUnique() || countUses(subscript.tensor) > 1 ||
        index < 0 || llvm::count(table.subscripts, Subscript{index}) != 1 ||
        llvm::count_if(
            accesses.getOutput().subscripts,
            [&](const Subscript &each) {
              return accesses.getIndices(each)[index];
            }) > 1 ||
        llvm::none_of(accesses.getFactors(), [&](const Access &factor) {
          return llvm::is_contained(factor.subscripts, Subscript{index});
        }))
      continue;
    table.subscripts[axis] = Subscript();
    subscript.index = index;
  }
  return accesses;
}

} // namespace mlir::insum
