//===- HoldTables.cpp - The sums of a small scatter, on chip --------------===//
//
// Atomics on a few cells take turns in L2, where shared memory serves a whole
// warp in a few cycles. A small tensor that is only gathered stays in L1, which
// is as fast as a copy here would be.
//
//===----------------------------------------------------------------------===//

#include "Dialect/InsumGPU/Utils/Tiles.h"
#include "insum/Dialect/InsumGPU/Transforms/Passes.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::insum {
#define GEN_PASS_DEF_HOLDTABLESPASS
#include "insum/Dialect/InsumGPU/Transforms/Passes.h.inc"

/// Atomics on one cell of shared memory try again until each has had its turn.
/// So the lanes of a warp get their own copies of the sums, up to these bytes.
static constexpr int64_t kBytesOfCopies = 32 << 10;

namespace {
/// An output's cells in row-major order, in shared memory.
class Table {
public:
  Table(Emit &b, Value output, ScheduleAttr schedule)
      : b(b), output(output), element(getElementTypeOrSelf(output)),
        threads(schedule.getThreads()),
        copies(std::clamp<int64_t>(kBytesOfCopies / getBytes(element) /
                                       llvm::PowerOf2Ceil(schedule.getTable()),
                                   1, kWarpSize)),
        gap(schedule.getTable() | 1),
        sizes(memref::getMixedSizes(b, b.getLoc(), output)) {}

  /// Gives this thread's copy, which is to take the output's place.
  Value clear();
  void addToOutput();

private:
  void forEach(Value count, function_ref<void(Value)> body);
  Value getSize(size_t axis) {
    return getValueOrCreateConstantIndexOp(b, b.getLoc(), sizes[axis]);
  }

  Emit &b;
  Value output, shared, cells;
  Type element;
  int64_t threads, copies;
  /// From one copy to the next. It is odd, so a cell's copies are in different
  /// banks.
  int64_t gap;
  SmallVector<OpFoldResult> sizes;
};
} // namespace

void Table::forEach(Value count, function_ref<void(Value)> body) {
  b.loop(createThreadId(b), count, b.index(threads), {},
         [&](Value at, ValueRange) {
           body(at);
           return Values();
         });
}

Value Table::clear() {
  shared = allocateShared(b, element, copies * gap);
  forEach(b.index(copies * gap), [&](Value at) {
    memref::StoreOp::create(b, createNumber(b, b.getLoc(), element, -0.0),
                            shared, at);
  });
  gpu::BarrierOp::create(b);
  SmallVector<OpFoldResult> strides(sizes.size());
  cells = b.index(1);
  for (size_t axis = sizes.size(); axis-- > 0;) {
    strides[axis] = getAsOpFoldResult(cells);
    cells = b.createOrFold<arith::MulIOp>(cells, getSize(axis));
  }
  OpFoldResult offset = b.mul(b.rem(createThreadId(b), copies), gap);
  return memref::ReinterpretCastOp::create(b, shared, offset, sizes, strides);
}

void Table::addToOutput() {
  gpu::BarrierOp::create(b);
  forEach(cells, [&](Value at) {
    Values place(sizes.size(), at);
    for (size_t axis = sizes.size(); axis-- > 1;) {
      place[axis - 1] = arith::DivUIOp::create(b, place[axis], getSize(axis));
      place[axis] = arith::RemUIOp::create(b, place[axis], getSize(axis));
    }
    Value total = memref::LoadOp::create(b, shared, at);
    for (int64_t copy = 1; copy < copies; ++copy)
      total = createCombination(
          b, b.getLoc(), Combiner::Add, total,
          memref::LoadOp::create(b, shared, b.add(at, copy * gap)));
    memref::AtomicRMWOp::create(b,
                                element.isInteger()
                                    ? arith::AtomicRMWKind::addi
                                    : arith::AtomicRMWKind::addf,
                                total, output, place);
  });
}

static LogicalResult holdTable(TileKernel kernel) {
  SmallVector<ScatterOp> scatters;
  if (kernel.schedule.getTable() > 0)
    kernel.function.walk([&](ScatterOp op) { scatters.push_back(op); });
  if (scatters.empty())
    return success();
  Value output = scatters[0].getBuffer();
  auto loops = kernel.getBody().getOps<scf::ForOp>();
  if (!llvm::hasSingleElement(loops) || !isa<BlockArgument>(output) ||
      !llvm::all_of(scatters, [&](ScatterOp op) {
        return op.getBuffer() == output && op.getAtomic() &&
               op.getCombiner() == Combiner::Add;
      }))
    return kernel.function.emitError(
        "expected a kernel with a table to be a loop over workers, which add "
        "atomically to one argument");
  Emit b(kernel.function.getLoc(), *loops.begin());
  Table table(b, output, kernel.schedule);
  Value own = table.clear();
  b.setInsertionPoint(kernel.getBody().getTerminator());
  table.addToOutput();
  for (ScatterOp op : scatters) {
    op.getBufferMutable().assign(own);
    op.setAlignment(1);
  }
  return success();
}

namespace {
struct HoldTablesPass : impl::HoldTablesPassBase<HoldTablesPass> {
  void runOnOperation() override {
    if (failed(forEachKernel(getOperation(), TileForm::Any, holdTable)))
      signalPassFailure();
  }
};
} // namespace
} // namespace mlir::insum
