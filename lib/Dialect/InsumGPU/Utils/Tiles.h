//===- Tiles.h - Kernels, and where their tiles come from -----------------===//

#ifndef INSUM_LIB_DIALECT_INSUMGPU_UTILS_TILES_H
#define INSUM_LIB_DIALECT_INSUMGPU_UTILS_TILES_H

#include "Emit.h"
#include "insum/Dialect/InsumGPU/IR/InsumGPU.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "llvm/ADT/SetVector.h"

namespace mlir::insum {

/// A function with a schedule, as insum-outline-kernels leaves.
struct TileKernel {
  FunctionOpInterface function;
  ScheduleAttr schedule;

  Block &getBody() { return function.getFunctionBody().front(); }
  /// Whether its worker is a whole thread block.
  bool isBlock() const {
    return schedule.getFamily() == Family::Tiles ||
           schedule.getLayout().getTeamSize() > kWarpSize;
  }
};

/// What a pass expects of a kernel's tiles.
enum class TileForm { Any, WithoutLayouts, WithLayouts };

/// Fails, with a diagnostic, at the first kernel that has another form.
LogicalResult forEachKernel(ModuleOp module, TileForm form,
                            function_ref<LogicalResult(TileKernel)> visit);

SmallVector<gpu::LaunchFuncOp> findLaunches(gpu::GPUFuncOp kernel);

inline bool variesAlong(Value tile, int64_t axis) {
  return getTileShape(tile)[axis] > 1;
}
/// The axes along which the tile varies, with the last one first.
Coordinates listAxes(Value tile);
RankedTensorType withLayout(Value tile, LinearLayoutAttr layout);

/// Whether each element of the result follows from its coordinates and from the
/// operands' elements there.
bool isElementwise(Operation *op);
/// Whether `op` gives the same anywhere in its kernel: it is free of effects,
/// or reads a buffer that nothing writes. It has no regions.
bool isRepeatable(Operation *op);
/// Whether any part of `op`'s tile can be computed anywhere, in any layout.
bool isRecomputable(Operation *op);

/// Adds the ops that compute `tile`, as far as those that `isLeaf` accepts.
/// Fails unless the rest are recomputable, or loops of such ops.
LogicalResult collectSources(Value tile, SetVector<Operation *> &ops,
                             function_ref<bool(Operation *)> isLeaf = nullptr);
/// Erases `op`, and the tiles and scalars that only it has used.
void eraseWithSources(Operation *op);
void eraseDeadOps(TileKernel kernel);

/// How many neighbours along `axis` are sure to be equal in each of the tiles.
int64_t getGranule(ValueRange tiles, int64_t axis);

/// The attribute of a loop that upstream passes on to LLVM.
constexpr llvm::StringLiteral kLoopHintsAttrName = "loop_annotation";
/// Stops LLVM from unrolling a rare loop, whose loads would push the values of
/// the usual path out of registers.
void keepRolled(scf::ForOp loop);

Value createThreadId(Emit &b);
/// The number of the thread's warp, which ptxas knows to be the same in all its
/// lanes.
Value createWarpId(Emit &b);
/// A list of `count` elements in shared memory.
Value allocateShared(Emit &b, Type element, int64_t count,
                     int64_t alignment = 16);
/// A variable of the thread's own, which LLVM will keep in a register.
Value allocatePrivate(Emit &b, Type type);
/// Lets wgmma and TMA see what ordinary accesses have written.
void fenceAsyncProxy(Emit &b);

} // namespace mlir::insum

#endif // INSUM_LIB_DIALECT_INSUMGPU_UTILS_TILES_H
