//===- Terms.h - The tiles of one step, and their contraction -------------===//

#ifndef INSUM_LIB_DIALECT_INSUM_LOWERING_TERMS_H
#define INSUM_LIB_DIALECT_INSUM_LOWERING_TERMS_H

#include "Dialect/Insum/Analysis/Chain.h"
#include "Dialect/Insum/Analysis/MatrixProduct.h"
#include "Dialect/Insum/Analysis/Unrolling.h"
#include "mlir/IR/Builders.h"

namespace mlir::insum {

/// A box in the space of the indices, and the tiles already loaded for it.
struct Window {
  SmallVector<Value> origin;
  SmallVector<int64_t> sizes;
  /// Where an index ends, if the box may reach past that; else null.
  SmallVector<Value> limits;
  /// Set on a fetch, whose tiles do not have the schedule's layout.
  LayoutAttr layout;
  llvm::SmallDenseMap<unsigned, Value> tiles{0};

  /// The window that this one is part of, from `offset` along `axis`.
  const Window *parent = nullptr;
  unsigned axis = 0;
  Value offset;

  /// The same box without its tiles, which may not dominate a new region.
  Window getBox() const { return {origin, sizes, limits}; }
};

/// Emits the tile-level ops of one indirect einsum.
class TermBuilder {
public:
  TermBuilder(ImplicitLocOpBuilder &builder, IndirectEinsumOp op,
              const Accesses &accesses);

  /// The tile of the access at `position`: sliced from an enclosing window if
  /// one holds it, else gathered.
  Value getTile(Window &window, unsigned position);
  /// The same, in the type of the sums.
  Value getWidened(Window &window, unsigned position);
  Type getSumType() const { return sum; }
  /// The tile of a buffer that is no operand. `subscripts` are plain indices.
  Value read(Window &window, Value buffer, ArrayRef<Subscript> subscripts);
  /// Has every window use these tiles, which no step changes.
  void fix(const llvm::SmallDenseMap<unsigned, Value> &tiles) { fixed = tiles; }
  bool isFixed(unsigned position) const { return fixed.contains(position); }
  /// Adds the terms of `window` to each of the op's sums.
  SmallVector<Value> accumulate(Window &window, ValueRange sums);
  /// The same for each cell of `unrolling`, whose accesses this builder has.
  SmallVector<Value> accumulate(Window &window, const Unrolling &unrolling,
                                ValueRange sums);
  /// Adds the product of the two matrices of `window` to `sums`.
  Value multiplyMatrices(Window &window, const MatrixProduct &product,
                         Value sums);
  /// Brings in the outer factors, and falls back on `sumExactly` for the sums
  /// that may be wrong.
  Value finishMatrices(Window &window, const MatrixProduct &product, Value sums,
                       function_ref<Value()> sumExactly);
  /// What the steps of a chain carry, from its sums, and the reverse.
  SmallVector<Value> startChain(const Window &window, const Chain &chain,
                                ValueRange sums);
  SmallVector<Value> endChain(const Chain &chain, ValueRange carried);
  SmallVector<Value> maskRows(Window &window, const Chain &chain,
                              SmallVector<Value> sums);
  /// As `accumulate` and `collapse`, on tensor cores.
  SmallVector<Value> multiplyChain(Window &window, const Chain &chain,
                                   ValueRange sums);
  SmallVector<Value> collapseChain(ValueRange sums);
  /// As `accumulate`, with each hole as the 0 that it holds. That is right if
  /// the sums are finite.
  Value addOverHoles(Window &window, Value sums);
  /// An i1 that says whether some element is Inf or NaN.
  Value isAnyUnbounded(Value sums);
  /// As `accumulate`, with one product for each term and no contraction.
  Value addEachTerm(Window &window, Value sums);
  /// Adds up the axes of `sums` along which the output does not vary.
  SmallVector<Value> collapse(ValueRange sums);
  /// Sums that have no term yet. Those of a score count from -Inf.
  Value createStart(ArrayRef<int64_t> shape, bool isScore = false);
  /// The indices along which each sum's tile is as large as a step's.
  SmallVector<IndexSet> getSumIndices() const;
  /// What the op's finish gives each output, from whole sums. `rows` are as the
  /// `indices` of `scatter`.
  SmallVector<Value> finish(const Window &window, ValueRange sums,
                            ValueRange rows);

  /// Writes `sums` to `buffer`. `indices` holds a tile for each index tensor
  /// that `subscripts` has, in the order of `getTensors`.
  void scatter(const Window &window, Value sums, Value buffer,
               ArrayRef<Subscript> subscripts, ValueRange indices,
               int64_t alignment, Combiner combiner, bool atomic);
  /// The output's bucket for each row, or -1 for a negative one.
  Value findBuckets(Value rows);
  /// The tile that a list of 0, 1, 2 and so on would give, with no load.
  Value countPositions(Window &window, const Access &access);

  /// The index tensors that `subscripts` has at its top level, each once.
  static SmallVector<unsigned> getTensors(ArrayRef<Subscript> subscripts);

private:
  /// Something that can make a term not exist: an index that runs past its
  /// limit, or a subscript that is padding or outside its axis.
  struct Mask {
    Subscript subscript;
    Value buffer;
    unsigned axis = 0;
    /// Set instead of the buffer for a guard of the op.
    Value limit;
  };
  using Body = function_ref<Value(ValueRange)>;

  SmallVector<Mask> getMasks(const Window &window, ArrayRef<unsigned> factors,
                             bool always);
  bool isLone();
  SmallVector<Value> addTerms(Window &window, ValueRange sums);
  Value addProducts(Window &window, Value sums, double scale);

  // RegionTerms.cpp
  /// The tile of each scalar of a region that has been needed so far.
  using Tiles = DenseMap<Value, Value>;
  Value evaluate(Window &window, Value scalar, Tiles &tiles);
  Value sumAcross(Window &window, AcrossOp across, Tiles &known);
  Value keepExisting(Window &window, Value scalar, Tiles &tiles,
                     double instead);
  Value spread(const Window &window, Value tile, Value scalar);
  Value addValues(Window &window, Value scalar, Tiles &tiles, Value sums,
                  Value weights = nullptr);
  Value combine(ValueRange tiles, Body body);
  SmallVector<Value> addRegionTerms(Window &window, ValueRange sums);
  SmallVector<int64_t> getCollapsedShape(Value tile) const;
  Value addLanes(Value tile);

  // ChainTerms.cpp
  SmallVector<Mask> getChainMasks(const Window &window, const Chain &chain);
  bool padsRows(const Mask &mask, const Chain &chain);
  Value multiplyAll(Window &window, ArrayRef<Value> scalars, Tiles &tiles,
                    Value first = nullptr);
  SmallVector<Value> maskColumns(Window &window, const Chain &chain,
                                 ValueRange tiles, double instead);
  Value gatherSummed(Window &window, const Chain &chain,
                     const Chain::Product &own);
  bool isScaled(const Chain &chain, const Chain::Product &own);
  void rescale(Value &weights, Value &total, Value &unit);
  Value findAnyTerm(Window &window, const Chain &chain);

  // SoftmaxTerms.cpp
  Value createLowest();
  Value createWeights(Value scores, Value top);
  Value times(Value left, Value right);
  SmallVector<Value> addScored(Window &window, ValueRange sums);
  SmallVector<Value> collapseScored(ValueRange sums);

  bool canFail(const Subscript &subscript) const;
  Value createMaskTile(Window &window, const Mask &mask);
  Value createSide(Window &window, ArrayRef<unsigned> factors, bool always,
                   Body body, SmallVectorImpl<Value> *gates = nullptr);
  Value applyMasks(Value term, ValueRange masks, Value instead = nullptr);
  int64_t countElements(const Window &window, unsigned position) const;
  bool fitsMatrix(const Mask &mask, const MatrixProduct &product,
                  unsigned side);
  bool mayLeak(const Window &window, const MatrixProduct &product);
  Value createMatrix(Window &window, const MatrixProduct &product,
                     unsigned side);
  Value multiplyTiles(ValueRange tiles, ValueRange masks, Type element,
                      double scale);
  SmallVector<Value> split(Value matrix, int count);
  Value multiplyParts(ValueRange matrices, const MatrixProduct &product);
  Value createCoefficient(Window &window,
                          ArrayRef<const Unrolling::Term *> terms,
                          unsigned wide, ValueRange masks);
  Value createExpansion(Window &window, const MatrixProduct &product,
                        ValueRange masks);
  Value gather(Window &window, unsigned position, ValueRange masks);
  /// The elements as they are stored, with `access` for that at `position`.
  Value gatherStored(Window &window, unsigned position, const Access &access,
                     ValueRange masks);
  Value map(ValueRange tiles, SmallVector<int64_t> shape, Type element,
            Body body);
  Value sumInto(ValueRange tiles, Value sums,
                std::optional<Combiner> combiner = std::nullopt);
  Value sumWhere(ValueRange tiles, Value sums);

  template <typename Op>
  SmallVector<Value> describeAccess(const Window &window, const IndexSet &used,
                                    ArrayRef<Subscript> subscripts,
                                    unsigned numIndexTiles,
                                    typename Op::Properties &properties);

  ImplicitLocOpBuilder &b;
  IndirectEinsumOp op;
  const Accesses &accesses;
  Type sum;
  /// What a term that does not exist counts as.
  double nothing;
  llvm::SmallDenseMap<unsigned, Value> fixed{0};
};

} // namespace mlir::insum

#endif // INSUM_LIB_DIALECT_INSUM_LOWERING_TERMS_H
