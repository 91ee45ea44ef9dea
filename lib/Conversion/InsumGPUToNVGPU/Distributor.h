//===- Distributor.h - The code of one thread, from that of its tiles -----===//
//
// Each op of a kernel is emitted again for one thread. A tile becomes the
// registers that its layout gives that thread: an 8x128 tile on 32 lanes, four
// elements wide, is eight registers of vector<4xf32>. A CPU is one thread with
// wider registers.
//
//===----------------------------------------------------------------------===//

#ifndef INSUM_LIB_CONVERSION_INSUMGPUTONVGPU_DISTRIBUTOR_H
#define INSUM_LIB_CONVERSION_INSUMGPUTONVGPU_DISTRIBUTOR_H

#include "Dialect/InsumGPU/Utils/Addressing.h"
#include "Dialect/InsumGPU/Utils/Offsets.h"

namespace mlir::insum {

/// One thread's part of a tile.
struct Tile {
  const Distribution *distribution;
  /// In the distribution's order.
  Values registers = {};
  /// The same as warpgroups have it, with one for each instruction along N. A
  /// tile that only they use has no registers.
  Values accumulators = {};

  int64_t getWidth() const { return distribution->getWidth(); }
  /// The register that has an element of thread 0, in any tile that this one
  /// broadcasts to.
  Value &at(ArrayRef<int64_t> coordinates) {
    return registers[distribution->find(coordinates)];
  }
};

/// A tile of integers that rise evenly along each axis, as positions do.
struct Ramp {
  /// This thread's first element, as an index.
  Value base;
  SmallVector<double> slopes;
  /// No element's magnitude is above this.
  double largest;

  bool isLevel() const {
    return llvm::count(slopes, 0) == int64_t(slopes.size());
  }
  std::optional<int64_t> getConstant() const;
};

/// Lanes of a warp that hold neighbours along some axis.
struct LaneRun {
  int64_t count = 1, stride = 1;

  /// Gives nothing if the threads along `axis` are arranged in any other way.
  static std::optional<LaneRun> of(const Distribution &tile, int64_t axis);
};

class Distributor {
public:
  /// Emits the kernel's ops into `body`, which has the same arguments.
  Distributor(TileKernel kernel, Block &body);
  /// Fails with a diagnostic.
  LogicalResult run();

private:
  /// A piece of a register that one access moves.
  struct Piece {
    int64_t number;
    /// Where it starts in thread 0, and in this thread.
    Coordinates coordinates;
    Site site;
  };

  LogicalResult emitBlock(Block &block);
  LogicalResult emit(Operation *op);
  static InFlightDiagnostic refuse(Operation *op);
  /// A tile for `value`, with no registers yet.
  Tile createTile(Value value);
  Tile &getTile(Value value) { return tiles.find(value)->second; }
  /// Where this thread's first element is along `axis`.
  Value getOffset(const Distribution &tile, int64_t axis);
  /// Whether this thread is the first of those with copies, or null if all are.
  Value isFirstCopy(const Distribution &tile);
  Value getWarp();
  Value shuffleInTeam(const Distribution &tile, Value value, Value operand,
                      bool butterfly = false);

  // Arithmetic.cpp
  LogicalResult emitElementwise(Operation *op);
  void emitIota(IotaOp op);
  LogicalResult emitSlice(SliceOp op);
  LogicalResult emitRenaming(Operation *op, ArrayRef<int64_t> offsets);
  void emitContraction(ContractOp op);
  void emitReduction(ReduceOp op);
  void emitPairwise(ReduceOp op);
  void emitAny(AnyOp op);

  // Ramps.cpp
  std::optional<Ramp> findRamp(Value value);
  /// Notes whether the result of an op that has been emitted is a ramp.
  void noteRamp(Operation *op);
  /// Emits nothing that matters, and gives false, unless it compares ramps.
  bool compareRamps(arith::CmpIOp op);

  // ControlFlow.cpp
  Values flatten(ValueRange values, ValueRange targets);
  void bind(ValueRange values, ValueRange registers);
  LogicalResult emitLoop(scf::ForOp op);
  LogicalResult emitWhile(scf::WhileOp op);
  LogicalResult emitBranch(scf::IfOp op);

  // GlobalMemory.cpp
  void forEachPiece(Addressing &addressing, const Distribution &tile,
                    ValueRange indices,
                    function_ref<void(ArrayRef<Piece>)> visit);
  LogicalResult emitGather(GatherOp op);
  Values readTile(GatherOp op, Addressing &addressing,
                  const Distribution &tile);
  bool gatherAcross(GatherOp op, Addressing &addressing, Tile &tile);
  LogicalResult emitScatter(ScatterOp op);
  Values addUpNeighbours(ScatterOp op, Tile &tile, int64_t axis, LaneRun lanes);

  // SharedMemory.cpp
  Value getBuffer(Value shared);
  /// Where a tile in shared memory has this thread's elements under `layout`.
  SharedOffsets locate(Value shared, LinearLayoutAttr layout,
                       ArrayRef<int64_t> shape, ValueRange origin = {});
  /// The register at these coordinates, as `offsets` has located them.
  Value loadRegister(Value shared, SharedOffsets &offsets,
                     const Distribution &tile, Coordinates coordinates);
  void emitLoad(SharedLoadOp op);
  void emitStore(SharedStoreOp op);
  LogicalResult emitCopy(SharedStoreOp op);
  LogicalResult emitMerge(MergeOp op);
  /// The registers of the thread whose number differs in this bit. Each `alike`
  /// consecutive threads hold the same values.
  Values exchangeWithWarp(Operation *op, ValueRange registers, int64_t bit,
                          int64_t alike);

  // Matmul.cpp
  /// The layout with these lanes, in which warps are as in the accumulator.
  static LinearLayoutAttr withLanes(MatmulOp op, ArrayRef<ThreadBit> lanes);
  static Coordinates getCoordinates(MatmulOp op, int64_t m, int64_t n,
                                    int64_t k);
  /// A warp's 16 rows of A or columns of B from `first`, and 32 bytes from
  /// `depth`: one A, or two Bs.
  Value loadFragment(MatmulOp op, bool isLeft, int64_t first, int64_t depth);
  /// This lane's metadata for the 16 rows from `m`, and 32 terms from `depth`.
  /// With `andNext`, the last two lanes of each four have the 32 after those.
  Value loadMetadata(MatmulOp op, int64_t m, int64_t depth, bool andNext);
  /// Adds a register that was summed apart, times its scales, to `total`.
  Value addScaled(MatmulOp op, ArrayRef<int64_t> at, Value total, Value part);

  // Warps.cpp
  Values loadFragments(MatmulOp op, bool isLeft, int64_t depth);
  void multiplyInWarps(MatmulOp op);

  // Warpgroups.cpp
  Values getAccumulators(Value value, MatmulOp op);
  Values unpack(Value accumulator);
  void defineAccumulators(Value value, MatmulOp op, ValueRange accumulators);
  Value describe(MatmulOp op, bool isLeft, int64_t first, int64_t count);
  void multiplyInWarpgroups(MatmulOp op);

  TileKernel kernel;
  Block &body;
  Emit b;
  /// Null on a CPU.
  Value thread, warp;
  IRMapping scalars;
  DenseMap<Value, Tile> tiles;
  DenseMap<Value, Ramp> ramps;
  DenseMap<Type, std::unique_ptr<Distribution>> distributions;
  /// Whether the teams of a warp all reach the code being emitted, together.
  bool converged = true;
};

/// The matmul whose accumulators `value` carries through control flow, if any.
MatmulOp findWarpgroupMatmul(Value value);
/// All such matmuls, from the nearest.
SmallVector<MatmulOp, 1> findWarpgroupMatmuls(Value value);

/// These report a matmul that no instruction suits.
LogicalResult checkMatmul(MatmulOp op);
LogicalResult checkWarpgroups(MatmulOp op);

} // namespace mlir::insum

#endif // INSUM_LIB_CONVERSION_INSUMGPUTONVGPU_DISTRIBUTOR_H
