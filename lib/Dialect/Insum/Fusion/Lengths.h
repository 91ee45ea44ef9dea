//===- Lengths.h - Which axes of a function are as long, and how long -----===//
#ifndef INSUM_LIB_DIALECT_INSUM_FUSION_LENGTHS_H
#define INSUM_LIB_DIALECT_INSUM_FUSION_LENGTHS_H

#include "insum/Dialect/Insum/Analysis/Oracle.h"
#include "insum/Dialect/Insum/IR/Accesses.h"
#include "llvm/ADT/IntEqClasses.h"

namespace mlir::insum::fusion {

class Lengths {
public:
  /// `oracle` may be null.
  explicit Lengths(Oracle *oracle) : oracle(oracle) {}

  /// The number of the length of a dense tensor's axis.
  int64_t ofAxis(Value tensor, int64_t axis);
  int64_t ofEntries(Value pattern);
  int64_t ofValue(Value length);
  void join(int64_t left, int64_t right) { classes.join(left, right); }
  bool areEqual(int64_t left, int64_t right) const {
    return classes.findLeader(left) == classes.findLeader(right);
  }
  /// Its value, to within a factor of two. Without an oracle it is a guess.
  double estimate(int64_t length) { return std::max(1.0, measure(length)); }
  /// Whether it is 0, as far as can be known.
  bool isZero(int64_t length) { return measure(length) == 0; }
  /// Whether it is, or is as long as, an insum.bound.
  bool isBound(int64_t length) const;
  double estimateBytes(Value tensor);
  /// The shorter side of the blocks in which tensor cores could take a pattern,
  /// or 0.
  int64_t findBlockSide(Value pattern);

private:
  /// A tensor and an axis, a pattern, an index value, or null and a constant.
  using Source = std::pair<Value, int64_t>;
  double measure(int64_t length);
  int64_t find(Source source);

  Oracle *oracle;
  SmallVector<Source> sources;
  llvm::IntEqClasses classes;
  DenseMap<unsigned, double> estimates;
  DenseMap<Value, int64_t> sides;
};

} // namespace mlir::insum::fusion

#endif // INSUM_LIB_DIALECT_INSUM_FUSION_LENGTHS_H
