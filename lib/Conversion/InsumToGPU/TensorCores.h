//===- TensorCores.h - A thread block that multiplies two matrices --------===//
//
// The loops round the contraction become a ring of stages in shared memory,
// each with one step's two matrices. The sums then take the ring's place, and
// the scatter reads them from there in wide pieces.
//
//===----------------------------------------------------------------------===//

#ifndef INSUM_LIB_CONVERSION_INSUMTOGPU_TENSORCORES_H
#define INSUM_LIB_CONVERSION_INSUMTOGPU_TENSORCORES_H

#include "Elements.h"

namespace mlir::insum {

/// What a kernel on tensor cores needs from its launch.
struct MatrixKernel {
  int64_t sharedBytes = 0;
  /// The registers in which a lane keeps its sums, and any A that it holds.
  int64_t sumRegisters = 0;
  /// Gives the kernel's descriptor of a buffer of the host function.
  function_ref<Value(Value buffer, ArrayRef<int64_t> box)> getTensorMap;
  /// Their number, if thread blocks are persistent.
  Value workers;
};

/// One operand of the instruction, as it lies in a stage: in slabs of `slab`
/// columns, each with every row.
struct Matrix : Plane {
  Value tile;
  /// Null unless the tile is gathered as it is.
  GatherOp gather;
  int64_t freeAxis;
  int64_t slab;
  /// Its first element within a stage.
  int64_t start;
};

/// A small tile of 32-bit words that each stage holds beside its matrices.
struct SideOperand {
  Value tile;
  /// The free axis along which it varies, or -1.
  int64_t axis = -1;
  /// It has `depth` rows of `count`.
  int64_t depth = 1, count = 1;
  Value stages;
};

/// What the rings of both kinds of instruction share.
class MatrixDistributor : public ElementDistributor {
public:
  MatrixDistributor(Emit &b, IRMapping &scalars, ScheduleAttr schedule,
                    Value thread, MatrixKernel &kernel)
      : ElementDistributor(b, scalars, schedule.getTile().size(), thread),
        schedule(schedule), kernel(kernel) {}

protected:
  /// Runs the two loops, and leaves the sums in shared memory by `stageSums`.
  virtual void emitRing() = 0;
  /// Whether the matrices must trade places to be the instruction's A and B.
  virtual bool shouldSwap(bool outputIsAlongFirst) const = 0;

  Value getPiece(Value tile, ArrayRef<Value> offsets, int64_t axis = -1,
                 int64_t width = 1) override;
  Value viewShared(Type element, int64_t count, int64_t firstByte = 0);
  /// Places the matrices in a stage, and makes the ring.
  void createRing();
  Value getAddress(const Matrix &matrix, Value stage, Value row, Value column);
  /// A warp's 16 rows from `first`, and 32 bytes from `depth`: one A or two Bs.
  Value loadFragment(unsigned side, Value stage, Value first, int64_t depth);
  /// Whether `copy` uses asynchronous copies, as opposed to stores.
  bool copiesAsynchronously(const Matrix &matrix);
  void copy(const Matrix &matrix, Value stage, ThreadRange range);

  // SideOperands.cpp
  void placeSideOperands();
  bool copiesAsynchronously(const SideOperand &operand) const;
  void copy(const SideOperand &operand, Value stage, ThreadRange range);
  /// This lane's metadata for the 16 rows from `m`, and 32 values from `depth`.
  /// With `andNext`, the last two lanes of each four have the 32 after those.
  Value loadMetadata(Value stage, Value m, int64_t depth, bool andNext = false);
  /// The scales of a lane's two sums in the 8x8 square at (m, n), or null.
  std::array<Value, 2> loadScales(Value stage, Value m, Value n);
  /// Adds one of a step's sums to its total.
  Value addStepSum(Value total, Value part, Value scale);

  /// Makes room for `copies` of m by n sums.
  void placeSums(int64_t m, int64_t n, int64_t copies, int64_t firstByte);
  virtual void scatterSums(ScatterOp op);
  /// Scatters the sums that are in shared memory.
  void scatterPieces(ScatterOp op, ThreadRange range);
  /// Stores the two sums that a lane holds of the 8x8 square at (m, n).
  void stageSums(Value m, Value n, Value first, Value second);
  int64_t getWarps(int64_t axis) const {
    return schedule.getLayout().getLanes()[axis];
  }
  int64_t getShare(int64_t axis) const {
    return schedule.getTile()[axis] / getWarps(axis);
  }

  ScheduleAttr schedule;
  MatrixKernel &kernel;
  scf::ForOp outer, inner;
  /// The instruction's A and B, whose free axes are its M and N.
  Matrix matrices[2];
  int64_t contracted = -1;
  Type element, sum;
  /// The bitmap of A if `isSparse`, and then the scales.
  SmallVector<SideOperand> sideOperands;
  bool isSparse = false;
  /// Whether each step has sums of its own.
  bool hasStepSums = false;
  Value ring;
  int64_t stageSize = 0;
  /// The sums in shared memory, whose rows are contiguous in the output.
  Plane sumPlane;

private:
  LogicalResult emit(Operation *op) override;
  LogicalResult matchLoops(scf::ForOp loop);
  LogicalResult matchMatrix(Value tile, Matrix &matrix);
  LogicalResult matchSideOperand(Value tile);
  Value locate(const SideOperand &operand, Value stage, Value offset,
               int64_t row = 0);
  bool isContiguous(Value tile, int64_t axis);
  Value locateSum(Value row, Value column);

  int64_t sumPitch = 0;
  Value stagedSums;
};

/// Each emits a worker that is a thread block, on mma.sync and on wgmma.
LogicalResult distributeToWarps(Emit &b, IRMapping &scalars,
                                ScheduleAttr schedule, Value thread,
                                Block &worker, MatrixKernel &kernel);
LogicalResult distributeToWarpgroups(Emit &b, IRMapping &scalars,
                                     ScheduleAttr schedule, Value thread,
                                     Block &worker, MatrixKernel &kernel);

} // namespace mlir::insum

#endif // INSUM_LIB_CONVERSION_INSUMTOGPU_TENSORCORES_H
