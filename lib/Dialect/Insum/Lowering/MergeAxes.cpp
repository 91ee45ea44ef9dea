//===- MergeAxes.cpp - Buffers for indices that are taken as one ----------===//

#include "MergeAxes.h"
#include "Dialect/Insum/Analysis/Merges.h"
#include "Dialect/Insum/Analysis/Requests.h"
#include "insum/Dialect/Insum/IR/Numbers.h"
#include "insum/Dialect/Insum/Transforms/Passes.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

namespace mlir::insum {

static void requireEqual(ImplicitLocOpBuilder &b, Value left, Value right,
                         StringRef what) {
  if (left != right)
    createCall(b, b.getLoc(), {::insum::Routine::RequireLength, {}, what.str()},
               {}, {left, right});
}

/// Exported code may be given other operands.
static void requireAlignment(ImplicitLocOpBuilder &b, Value buffer, Value row,
                             int64_t alignment) {
  auto index = [&](int64_t value) -> Value {
    return arith::ConstantIndexOp::create(b, value);
  };
  Value bits = arith::OrIOp::create(
      b, memref::ExtractAlignedPointerAsIndexOp::create(b, buffer),
      arith::MulIOp::create(b, row, index(getBytes(buffer.getType()))));
  requireEqual(
      b, arith::AndIOp::create(b, bits, index(alignment - 1)), index(0),
      "what an address and its merged rows have beyond their alignment");
}

LogicalResult mergeAxes(IndirectEinsumOp op) {
  const Accesses plain(op);
  FailureOr<Merges> merges = Merges::of(op, plain);
  op->removeAttr(kMergesAttrName);
  if (failed(merges) || merges->isEmpty())
    return merges;
  const Accesses merged = merges->apply(plain);
  ImplicitLocOpBuilder b(op.getLoc(), op);
  SmallVector<Value> extents(plain.getNumIndices());
  SmallVector<Attribute> facts;
  for (auto [use, given, access] :
       llvm::zip(op->getOpOperands().take_front(merges->alignments.size()),
                 plain.listOperands(), merged.listOperands())) {
    facts.push_back(access.facts);
    if (!merges->changes(given))
      continue;
    if (!cast<MemRefType>(given.type).getLayout().isIdentity())
      return op.emitError("expected row-major operands for ")
             << kMergesAttrName;
    SmallVector<Value> lengths;
    Value carried = arith::ConstantIndexOp::create(b, 1), one = carried;
    for (auto [axis, own] : llvm::enumerate(given.subscripts)) {
      Value length = b.createOrFold<memref::DimOp>(given.value, axis);
      bool joins = own.isPlainIndex() && merges->into[own.index] != own.index;
      if (joins && extents[own.index])
        requireEqual(b, length, extents[own.index], "a merged axis");
      else if (joins)
        extents[own.index] = length;
      carried = b.createOrFold<arith::MulIOp>(carried, length);
      lengths.push_back(joins ? one : std::exchange(carried, one));
    }
    if (access.facts.getAlignment() > given.facts.getAlignment())
      requireAlignment(b, given.value, lengths.back(),
                       access.facts.getAlignment());

    auto type = cast<MemRefType>(access.type);
    SmallVector<OpFoldResult> sizes, strides(type.getRank());
    SmallVector<int64_t> known = type.getStridesAndOffset().first;
    auto choose = [&](int64_t fixed, Value value) {
      return ShapedType::isStatic(fixed) ? OpFoldResult(b.getIndexAttr(fixed))
                                         : value;
    };
    for (auto [fixed, length] : llvm::zip_equal(type.getShape(), lengths))
      sizes.push_back(choose(fixed, length));
    for (int64_t axis : llvm::reverse(llvm::seq(type.getRank()))) {
      strides[axis] = choose(known[axis], carried);
      carried = b.createOrFold<arith::MulIOp>(carried, lengths[axis]);
    }
    use.set(memref::ReinterpretCastOp::create(
        b, type, given.value, b.getIndexAttr(0), sizes, strides));
  }
  op.setFactsAttr(b.getArrayAttr(facts));
  if (op.getStatisticsAttr())
    op.setStatisticsAttr(
        StatisticsAttr::get(b.getContext(), merged.estimates, {}, {}, {}, 0));
  return success();
}

} // namespace mlir::insum
