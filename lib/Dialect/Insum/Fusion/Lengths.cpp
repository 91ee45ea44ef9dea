//===- Lengths.cpp - Which axes of a function are as long, and how long ---===//

#include "Lengths.h"
#include "Dialect/Insum/Analysis/Destination.h"
#include "insum/Dialect/Insum/IR/Numbers.h"

namespace mlir::insum::fusion {

static constexpr double kUsualLength = 1 << 16, kUsualEntries = 1 << 20;

int64_t Lengths::find(Source source) {
  int64_t number = llvm::find(sources, source) - sources.begin();
  if (size_t(number) == sources.size()) {
    sources.push_back(source);
    classes.grow(sources.size());
  }
  return number;
}

int64_t Lengths::ofEntries(Value pattern) { return find({pattern, 0}); }

int64_t Lengths::ofValue(Value length) {
  if (auto count = length.getDefiningOp<CountOp>())
    return ofEntries(count.getPattern());
  auto dim = length.getDefiningOp<tensor::DimOp>();
  return dim && dim.getConstantIndex()
             ? ofAxis(dim.getSource(), *dim.getConstantIndex())
             : find({length, 0});
}

int64_t Lengths::ofAxis(Value tensor, int64_t axis) {
  auto type = cast<ShapedType>(tensor.getType());
  if (!type.isDynamicDim(axis))
    return find({nullptr, type.getDimSize(axis)});
  tensor = getDestination(tensor);
  if (auto empty = tensor.getDefiningOp<tensor::EmptyOp>())
    return ofValue(empty.getDynamicSize(axis));
  if (auto list = tensor.getDefiningOp<CoordinatesOp>())
    return ofEntries(list.getPattern());
  return find({tensor, axis});
}

double Lengths::measure(int64_t length) {
  unsigned leader = classes.findLeader(length);
  auto [value, axis] = sources[leader];
  if (!value)
    return double(axis);
  bool isPattern = isa<PatternType>(value.getType());
  if (!oracle)
    return isPattern ? kUsualEntries : kUsualLength;
  if (!estimates.contains(leader))
    estimates[leader] = oracle->ask(
        {value}, [isPattern, axis = axis, isIndex = value.getType().isIndex()](
                     const ::insum::Data &found) {
          int64_t exact = isPattern ? found[0].pattern->getNumEntries()
                          : isIndex ? found[0].number
                                    : found[0].array.shape[axis];
          // Coarse, so that the graphs of one workload get the same kernels.
          return std::exp2(2 * std::round(std::log2(double(exact)) / 2));
        });
  return estimates[leader];
}

int64_t Lengths::findBlockSide(Value pattern) {
  if (oracle && isa<PatternType>(pattern.getType()) && !sides.contains(pattern))
    sides[pattern] = oracle->ask(
        {pattern}, [device = oracle->getDevice()](const ::insum::Data &found) {
          ::insum::Shape block = found[0].pattern->findLargeBlocks(device);
          return block.size() == 2 ? std::min(block[0], block[1]) : 0;
        });
  return sides.lookup(pattern);
}

bool Lengths::isBound(int64_t length) const {
  return llvm::any_of(llvm::enumerate(sources), [&](auto each) {
    Value value = each.value().first;
    return value && value.getDefiningOp<BoundOp>() &&
           areEqual(each.index(), length);
  });
}

double Lengths::estimateBytes(Value tensor) {
  double bytes = getBytes(tensor.getType());
  for (int64_t axis : llvm::seq(cast<ShapedType>(tensor.getType()).getRank()))
    bytes *= estimate(ofAxis(tensor, axis));
  return bytes;
}

} // namespace mlir::insum::fusion
