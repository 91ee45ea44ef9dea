//===- Passes.h - Passes and interfaces within the dialect ----------------===//

#ifndef INSUM_DIALECT_INSUM_TRANSFORMS_PASSES_H
#define INSUM_DIALECT_INSUM_TRANSFORMS_PASSES_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace mlir::insum {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "insum/Dialect/Insum/Transforms/Passes.h.inc"

/// The attribute under which an `scf.forall` over workers keeps its schedule.
constexpr llvm::StringLiteral kScheduleAttrName = "insum.schedule";
/// Marks the argument of a host function that is its stream.
constexpr llvm::StringLiteral kStreamAttrName = "insum.stream";
/// Marks a function whose statistics come from a call's operands.
constexpr llvm::StringLiteral kMeasuredAttrName = "insum.measured";
/// The name of an argument that its function's steps no longer show.
constexpr llvm::StringLiteral kNameAttrName = "insum.name";
/// Marks an einsum whose result counts as a constant in any gradient, as the
/// maximum does that a softmax subtracts.
constexpr llvm::StringLiteral kDetachedAttrName = "insum.detached";
/// Marks an einsum of whose cells some may be unused. Their gradient of 0 then
/// passes nothing on, even through a derivative that is not finite.
constexpr llvm::StringLiteral kPartlyUsedAttrName = "insum.partly_used";
/// Marks an einsum that must have the same bits in a forward and in a backward
/// function, as a score must whose maximum is kept.
constexpr llvm::StringLiteral kRepeatedAttrName = "insum.repeated";
/// Marks a linalg op that gives 0, 1, 2 and so on.
constexpr llvm::StringLiteral kCountsAttrName = "insum.counts";
/// Marks a reduction of tiles that becomes a pairwise insum_gpu.reduce.
constexpr llvm::StringLiteral kPairwiseAttrName = "insum.pairwise";
/// Marks a kernel that writes no buffer which another argument overlaps.
constexpr llvm::StringLiteral kDisjointAttrName = "insum.disjoint";
/// Marks a statement, and then its workers, that may start before the launch
/// just before it has ended. If true, only its atomic updates need that launch.
constexpr llvm::StringLiteral kEarlyAttrName = "insum.early";
/// Says which indices of an einsum its schedule takes as one. See Merges.h.
constexpr llvm::StringLiteral kMergesAttrName = "insum.merges";
/// Marks a function whose results are gradients.
constexpr llvm::StringLiteral kGradientsAttrName = "insum.gradients";
/// Marks a statement that few calls run, so that the workspace need not hold
/// its sums.
constexpr llvm::StringLiteral kRareAttrName = "insum.rare";
/// Marks a statement that does nothing if its last index tensor, which has no
/// axes, is negative.
constexpr llvm::StringLiteral kConditionalAttrName = "insum.conditional";
/// On an indirect einsum whose table may have empty runs.
constexpr llvm::StringLiteral kLooseAttrName = "insum.loose";
/// On an indirect einsum whose terms of one cell are equal, and which stores
/// one.
constexpr llvm::StringLiteral kIdempotentAttrName = "insum.idempotent";
/// On a scatter whose output is a list of 2^n buckets: an index value of any
/// size goes to the bucket of its hash.
constexpr llvm::StringLiteral kHashedAttrName = "insum.hashed";
/// On a fill of a list, which gives each element its position instead.
constexpr llvm::StringLiteral kNumberingAttrName = "insum.numbering";
/// The thread blocks with a table that a multiprocessor gets. They come out
/// even if it holds two or three at once.
constexpr int kBlocksWithTables = 6;
/// Marks a loop of a worker whose steps past its end would change nothing.
constexpr llvm::StringLiteral kMaskedAttrName = "insum.masked";
/// On a launch whose kernel works with any number of blocks: how many are
/// enough for each multiprocessor.
constexpr llvm::StringLiteral kResidentAttrName = "insum.resident";

constexpr int64_t kCacheLineBytes = 64;
/// A CPU loads a vector whole if its elements are at most so far apart.
constexpr int64_t kMostInterleaved = 4;

class Oracle;
/// These ask about the operands of a call, and take its machine as their
/// target.
std::unique_ptr<Pass> createDecomposePass(Oracle &oracle);
std::unique_ptr<Pass> createDifferentiatePass(DifferentiatePassOptions options,
                                              Oracle &oracle);
std::unique_ptr<Pass> createKeepPass(KeepPassOptions options, Oracle &oracle);
std::unique_ptr<Pass> createFusePass(Oracle &oracle);
std::unique_ptr<Pass> createChoosePass(Oracle &oracle);

class IndirectEinsumOp;
/// The matrix instruction that the op's schedule uses, or why it uses none. It
/// is empty for the CPU, and for an op that multiplies nothing.
std::string describeInstruction(IndirectEinsumOp op);

class ScheduleAttr;
/// The schedules that are one doubling or halving away from the op's. Each is
/// well formed, but may not suit the op or the target.
std::vector<ScheduleAttr> listNeighbours(IndirectEinsumOp op);

void registerBufferizableOpInterfaceExternalModels(DialectRegistry &registry);
void registerTilingInterfaceExternalModels(DialectRegistry &registry);

/// Makes each constant tensor of one value a fill. A GPU cannot read the host's
/// constants, and no object should hold large ones.
void fillSplats(ModuleOp module);

} // namespace mlir::insum

#endif // INSUM_DIALECT_INSUM_TRANSFORMS_PASSES_H
