//===- Accesses.h - The subscripts of a statement -------------------------===//
//
// Passes reason about a statement through this view of its maps. For
//
//     C[AM[p],n] += AV[p,q] * B[AK[p,q],n]
//
// the accesses are AM, AK, AV, B and C, in that order. B's subscripts are
// {tensor 1} and {index n}, and it depends on p, q and n. Of the indices, n is
// direct, p is scattered and q is reduced.
//
//===----------------------------------------------------------------------===//

#ifndef INSUM_DIALECT_INSUM_IR_ACCESSES_H
#define INSUM_DIALECT_INSUM_IR_ACCESSES_H

#include "insum/Dialect/Insum/IR/Formats.h"
#include "insum/Support/Affine.h"
#include "llvm/ADT/SmallBitVector.h"

namespace mlir::insum {

using IndexSet = llvm::SmallBitVector;

/// Whether every member of `part` is in `whole`.
inline bool isSubset(const IndexSet &part, const IndexSet &whole) {
  return !part.test(whole);
}

/// `scale * (value of index tensor) + index + constant`; -1 marks a missing
/// part. An index alone may instead be divided by `divisor`, or be taken modulo
/// `modulus`.
struct Subscript {
  int64_t index = -1;
  int64_t tensor = -1;
  int64_t scale = 1;
  int64_t constant = 0;
  int64_t divisor = 0;
  int64_t modulus = 0;
  /// Any other multiples of indices plus a constant, which only an einsum that
  /// is yet to be decomposed has. The other fields are then unset.
  AffineExpr arithmetic = nullptr;

  /// Returns nothing for a form that `insum.einsum` does not allow, unless it
  /// cuts an index into parts and `mayCut`.
  static std::optional<Subscript> of(AffineExpr expr, bool mayCut = false);
  AffineExpr getExpr(MLIRContext *context) const;

  bool isPlainIndex() const { return index >= 0 && tensor < 0 && !isCut(); }
  /// Whether this is a position within a block.
  bool isBlocked() const { return index >= 0 && tensor >= 0; }
  bool isCut() const { return divisor > 0 || modulus > 0; }
  bool operator==(const Subscript &other) const {
    return index == other.index && tensor == other.tensor &&
           scale == other.scale && constant == other.constant &&
           divisor == other.divisor && modulus == other.modulus &&
           arithmetic == other.arithmetic;
  }
};

/// Returns nothing unless `expr` is a constant plus multiples of dimensions.
std::optional<::insum::Affine> toAffine(AffineExpr expr);
AffineExpr toExpr(const ::insum::Affine &affine, MLIRContext *context);

/// The subscripts of a verified map.
SmallVector<Subscript> getSubscripts(AffineMap map);

struct Access {
  /// Null for an operand that does not exist yet.
  Value value;
  ShapedType type;
  SmallVector<Subscript> subscripts;
  FactsAttr facts;
  StringAttr name;

  /// The index whose values are the bits of a `bitmap`, or else -1.
  int64_t getBitmapIndex() const;
};

/// A statement as plain data, which passes inspect, edit and build ops from.
struct Accesses {
  Accesses() = default;
  explicit Accesses(EinsumOp op);
  explicit Accesses(IndirectEinsumOp op);

  /// Index tensors, then factors, then the output.
  SmallVector<Access, 6> all;
  unsigned numTensors = 0;
  /// The inputs of a finish, and its outputs after the first.
  SmallVector<Access, 0> late, further;
  /// The indices of any insum.across.
  SmallVector<int64_t, 0> held;
  SmallVector<Subscript> guards;
  /// One name for each index.
  SmallVector<StringAttr> indexNames;
  /// One estimate for each index, or `ShapedType::kDynamic` for none.
  SmallVector<int64_t> estimates;
  /// As in #insum.statistics.
  int64_t targets = 0;
  /// Indices that have been replaced by each of their values, and so have one.
  SmallVector<int64_t, 0> unrolled;

  unsigned getNumIndices() const { return indexNames.size(); }
  ArrayRef<Access> getTensors() const {
    return ArrayRef(all).take_front(numTensors);
  }
  ArrayRef<Access> getFactors() const {
    return ArrayRef(all).drop_front(numTensors).drop_back();
  }
  const Access &getOutput() const { return all.back(); }

  /// Every access, in the order of the op's operands.
  SmallVector<Access> listOperands() const;
  /// The first output and the further ones.
  SmallVector<Access> listOutputs() const;

  /// The indices that subscripts depend on, through index tensors too.
  IndexSet getIndices(ArrayRef<Subscript> subscripts) const;
  IndexSet getIndices(const Access &access) const {
    return getIndices(access.subscripts);
  }
  /// Whether padding in `subscript` reads 0 instead of dropping the term.
  bool readsZero(const Subscript &subscript) const {
    return subscript.tensor >= 0 && all[subscript.tensor].facts.getReadsZero();
  }
  /// Whether it is a position in a window that other windows may overlap.
  bool slides(const Subscript &subscript) const {
    return subscript.isBlocked() && all[subscript.tensor].facts.getCounts();
  }
  /// Whether `access`, or an index tensor under it, has the subscript.
  bool reaches(const Access &access, const Subscript &subscript) const;

  /// The indices along which a value of the term varies.
  IndexSet getIndices(Value scalar) const;
  /// Those of the output along which each of the op's sums may vary. `term` may
  /// be null.
  SmallVector<IndexSet> getSumIndices(Block *term, Combiner combiner) const;

  /// Indices whose different values address different cells of the output.
  IndexSet getDirect() const;
  /// The other indices that the output depends on.
  IndexSet getScattered() const;
  /// Indices that the output does not depend on.
  IndexSet getReduced() const { return ~getIndices(getOutput()); }
  /// The index tensor that subscripts the output, if there is just one, it
  /// depends on the first index alone, and it is sorted and in bounds.
  std::optional<unsigned> getSortedRowTensor() const;

  /// Returns `ShapedType::kDynamic` if the types do not tell.
  int64_t getStaticExtent(unsigned index) const;
  /// The static extent, else the estimate, else a large default.
  int64_t getEstimate(unsigned index) const;
  /// An access and an axis of it that `index` subscripts alone.
  std::optional<std::pair<unsigned, unsigned>> findAxis(unsigned index) const;

  AffineMap getMap(ArrayRef<Subscript> subscripts, MLIRContext *context) const;
  /// Drops the index tensors and the indices that nothing refers to.
  void prune();
  /// The statement in the front end's notation. Unless it `isProduct`, its
  /// term is a function of the factors.
  std::string str(Combiner combiner, bool isProduct = true,
                  bool hasFinish = false) const;
};

} // namespace mlir::insum

#endif // INSUM_DIALECT_INSUM_IR_ACCESSES_H
