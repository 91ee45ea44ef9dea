//===- Canonicalization.cpp - The canonical forms of both einsums ---------===//

#include "insum/Dialect/Insum/IR/Accesses.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/PatternMatch.h"

namespace mlir::insum {

/// A schedule and a format were chosen for the op as it is.
template <typename Op>
static bool isOpen(Op op) {
  return op.getResult() && !op.getScheduleAttr() && !op.getFinishBlock() &&
         !op.isWide();
}

/// Adding to zeros in every cell is assigning, which needs no zeros.
template <typename Op>
static LogicalResult assignToZeros(Op op, PatternRewriter &rewriter) {
  if (!isOpen(op) || op.getCombiner() != Combiner::Add || op.getOverwrite())
    return failure();
  if (ArrayAttr facts = op.getFactsAttr();
      facts && !cast<FactsAttr>(facts.getValue().back()).getLonger().empty())
    return failure();
  Value zeros = op.getOutput();
  auto fill = zeros.getDefiningOp<linalg::FillOp>();
  Value number = fill ? fill.value() : zeros;
  auto map = cast<AffineMapAttr>(op.getMaps().getValue().back()).getValue();
  if (!matchPattern(number, m_PosZeroFloat()) &&
      !matchPattern(number, m_Zero()))
    return failure();
  IndexSet seen(map.getNumDims());
  for (AffineExpr subscript : map.getResults()) {
    auto index = dyn_cast<AffineDimExpr>(subscript);
    if (!index || seen[index.getPosition()])
      return failure();
    seen.set(index.getPosition());
  }
  Value blank = fill ? fill.output()
                     : tensor::EmptyOp::create(rewriter, op.getLoc(),
                                               zeros.getType(), ValueRange());
  rewriter.modifyOpInPlace(op, [&] {
    op.getOutputMutable().assign(blank);
    op.setCombiner(Combiner::Assign);
  });
  return success();
}

/// Two index tensors that read the same element are one.
template <typename Op>
static LogicalResult mergeLookups(Op op, PatternRewriter &rewriter) {
  Block *term = op.getTermBlock();
  if (!isOpen(op) || (term && !term->getOps<SoftmaxOp>().empty()))
    return failure();
  if constexpr (std::is_same_v<Op, IndirectEinsumOp>)
    if (op.getRuns() || op.getGuardsAttr())
      return failure();
  Accesses accesses(op);
  ArrayRef<Access> lookups = accesses.getTensors();
  for (auto [copy, own] : llvm::enumerate(lookups)) {
    size_t first = llvm::find_if(lookups,
                                 [&, &own = own](const Access &each) {
                                   return each.value == own.value &&
                                          each.subscripts == own.subscripts &&
                                          each.facts == own.facts;
                                 }) -
                   lookups.begin();
    if (first == copy)
      continue;
    SmallVector<AffineExpr> symbols;
    for (size_t symbol : llvm::seq(lookups.size()))
      symbols.push_back(rewriter.getAffineSymbolExpr(
          symbol == copy ? first : symbol - (symbol > copy)));
    auto drop = [&, copy = copy](ArrayAttr list) -> ArrayAttr {
      if (!list)
        return list;
      SmallVector<Attribute> rest(list.getValue());
      rest.erase(rest.begin() + copy);
      for (Attribute &each : rest)
        if (auto map = dyn_cast<AffineMapAttr>(each))
          each = AffineMapAttr::get(map.getValue().replaceDimsAndSymbols(
              {}, symbols, accesses.getNumIndices(), lookups.size() - 1));
      return rewriter.getArrayAttr(rest);
    };
    rewriter.modifyOpInPlace(op, [&, copy = copy] {
      op.getIndicesMutable().erase(copy);
      op.setMapsAttr(drop(op.getMapsAttr()));
      op.setFactsAttr(drop(op.getFactsAttr()));
      op.setNamesAttr(drop(op.getNamesAttr()));
    });
    return success();
  }
  return failure();
}

void EinsumOp::getCanonicalizationPatterns(RewritePatternSet &patterns,
                                           MLIRContext *) {
  patterns.add(assignToZeros<EinsumOp>);
  patterns.add(mergeLookups<EinsumOp>);
}

void IndirectEinsumOp::getCanonicalizationPatterns(RewritePatternSet &patterns,
                                                   MLIRContext *) {
  patterns.add(assignToZeros<IndirectEinsumOp>);
  patterns.add(mergeLookups<IndirectEinsumOp>);
}

} // namespace mlir::insum
