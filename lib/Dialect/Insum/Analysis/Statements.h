//===- Statements.h - Deriving and building indirect einsums --------------===//

#ifndef INSUM_LIB_DIALECT_INSUM_ANALYSIS_STATEMENTS_H
#define INSUM_LIB_DIALECT_INSUM_ANALYSIS_STATEMENTS_H

#include "insum/Dialect/Insum/IR/Accesses.h"
#include "insum/Dialect/Insum/IR/Numbers.h"

namespace mlir::insum {

/// What one kernel would need of the op and does not find, or else nothing.
std::string findObstacle(EinsumOp op);
/// The same, apart from its term.
std::string findObstacleInOperands(EinsumOp op);

/// What an encoding of the sparse_tensor dialect stands for, if it is one.
std::optional<SparseFormat> findFormatOfEncoding(RankedTensorType type);

/// The position among the accesses of the op's sparse factor, if it has one.
/// Fails with a diagnostic unless one kernel can compute the op.
FailureOr<std::optional<unsigned>> findSparseFactor(EinsumOp op);

/// The indirect statement that `plain` becomes when the access at `sparse` is
/// stored in `format`. The indices are the group, the slot, the dense ones and
/// those within a block; the format's coordinates are the first index tensors,
/// and the guards. The format's arrays have no values yet.
Accesses substituteFormat(const Accesses &plain, unsigned sparse,
                          const SparseFormat &format);

/// The number by which a status word names an index tensor.
int64_t getStatusTag(Value tensor);

/// What the values of the index tensor at this position must be below.
Value createBound(ImplicitLocOpBuilder &b, IndirectEinsumOp op,
                  const Accesses &accesses, unsigned tensor);

/// The modes of `format` in the order of its coordinate arrays.
SmallVector<unsigned> getModeOrder(const SparseFormat &format);

/// `scale` times the elements, in `type`.
Value multiply(OpBuilder &builder, Location loc, ValueRange elements, Type type,
               double scale);

/// Gives what a region yields, from its arguments.
using RegionBody = function_ref<SmallVector<Value>(OpBuilder &, ValueRange)>;
void fillRegion(Region &region, TypeRange arguments, RegionBody body);
SmallVector<Type> getElementTypes(ArrayRef<Access> accesses);

/// Builds an op whose `regions` are still empty.
EinsumOp createEinsum(OpBuilder &builder, Location loc,
                      const Accesses &accesses, Combiner combiner,
                      unsigned regions = 0);

/// Builds the op with a copy of `finish`, if that is not null.
IndirectEinsumOp createFinished(OpBuilder &builder, Location loc,
                                const Accesses &accesses, Combiner combiner,
                                RegionBody term, Block *finish);

/// Builds the op whose region is `term` of an element of each factor.
IndirectEinsumOp createStatement(OpBuilder &builder, Location loc,
                                 const Accesses &accesses, Combiner combiner,
                                 function_ref<Value(ValueRange)> term);

/// Copies the ops of a region, on these elements, and gives what it yields.
SmallVector<Value> cloneBlock(OpBuilder &builder, Block &block,
                              ValueRange elements);

/// The term of `op`, from its region or else from its scale and conditions.
Value createTerm(OpBuilder &builder, EinsumOp op, ValueRange elements);

/// The same for an op with any number of sums.
SmallVector<Value> createTerms(OpBuilder &builder, EinsumOp op,
                               ValueRange elements);

/// Replaces `op` by one with its attributes, over these accesses, whose region
/// is `term` of an element of each factor.
EinsumOp replaceTerm(EinsumOp op, const Accesses &accesses,
                     function_ref<Value(OpBuilder &, ValueRange)> term);

EinsumOp replaceTerms(EinsumOp op, const Accesses &accesses, RegionBody terms);

/// Has an op with these regions keep its sums in f64. `finish` may be null.
void widenSums(Block &term, Block *finish);

/// Drops the dense factors that the op's region has no use for.
void dropUnusedFactors(EinsumOp op);

/// Makes these the operands of `op`, with their maps, facts and names.
void setAccesses(EinsumOp op, const Accesses &accesses);
void setAccesses(IndirectEinsumOp op, const Accesses &accesses);

/// Builds the op that has the term of `source`, over these accesses.
IndirectEinsumOp createLike(OpBuilder &builder, EinsumOp source,
                            const Accesses &accesses, Combiner combiner);

/// Builds the op whose term is `scale` times its factors, in the type `sum`.
IndirectEinsumOp createProduct(OpBuilder &builder, Location loc,
                               const Accesses &accesses, Combiner combiner,
                               Type sum, double scale = 1);

/// Builds the op that zeroes the cells which the output's access addresses.
IndirectEinsumOp createClear(OpBuilder &builder, Location loc,
                             Accesses accesses);

/// Whether an absent factor makes a term absent, which a contraction needs.
bool dropsPadding(const Accesses &accesses);

/// If the op's term is a finite constant times each factor once, in any order,
/// the constant.
std::optional<double> matchProduct(IndirectEinsumOp op);

/// The indices that subscript the partials of a sum, after the slot.
SmallVector<unsigned> getPartialIndices(const Accesses &accesses,
                                        const IndexSet &varying);

/// The alignment of a row-major array that starts on 16 bytes.
int64_t getRowMajorAlignment(ShapedType type);

} // namespace mlir::insum

#endif // INSUM_LIB_DIALECT_INSUM_ANALYSIS_STATEMENTS_H
