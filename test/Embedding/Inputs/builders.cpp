#include "insum/Dialect/Insum/IR/Insum.h"

using namespace mlir;

void buildWithoutSelector(OpBuilder &b, Location loc, Value descriptor,
                          Value metadata, Value sums) {
  auto build = [&](auto result, auto element, auto... flags) {
    insum::SparseWgmmaOp::create(b, loc, result, element, descriptor,
                                 descriptor, metadata, sums, flags...);
  };
  auto buildAll = [&](auto result) {
    Type element = b.getF16Type();
    build(result, element);
    build(result, element, true, false);
    build(result, TypeAttr::get(element));
    build(result, TypeAttr::get(element), b.getUnitAttr(), UnitAttr());
  };
  buildAll(sums.getType());
  buildAll(TypeRange(ValueRange(sums)));
}
