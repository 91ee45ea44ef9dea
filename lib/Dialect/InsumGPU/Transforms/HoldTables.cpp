//===- HoldTables.cpp - Small tensors in shared memory --------------------===//
//
// Lanes that look up single elements touch a line of L1 each, and atomics on a
// few cells take turns in L2. Shared memory serves a whole warp in a few
// cycles.
//
//===----------------------------------------------------------------------===//

#include "Dialect/InsumGPU/Utils/Tiles.h"
#include "insum/Dialect/Insum/Transforms/Passes.h"
#include "insum/Dialect/InsumGPU/Transforms/Passes.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/ADT/MapVector.h"

namespace mlir::insum {
#define GEN_PASS_DEF_HOLDTABLESPASS
#include "insum/Dialect/InsumGPU/Transforms/Passes.h.inc"

/// Atomics on one cell of shared memory try again until each has had its turn.
/// So the lanes of a warp get their own copies of the sums, up to these bytes.
static constexpr int64_t kBytesOfCopies = 32 << 10;

namespace {
/// A buffer in row-major order, in shared memory.
class Table {
public:
  Table(Emit &b, Value buffer, int64_t capacity, int64_t threads)
      : b(b), buffer(buffer), capacity(capacity), threads(threads),
        sizes(memref::getMixedSizes(b, b.getLoc(), buffer)),
        element(getElementTypeOrSelf(buffer)) {}

  /// These give the view that takes the buffer's place.
  Value load();
  Value clear();
  void addToBuffer();

private:
  Value view(OpFoldResult offset);
  void forEach(Value count, function_ref<void(Value)> body);
  void forEachCell(function_ref<void(Value, ValueRange)> body);
  Value getSize(size_t axis) {
    return getValueOrCreateConstantIndexOp(b, b.getLoc(), sizes[axis]);
  }

  Emit &b;
  Value buffer, shared;
  int64_t capacity, threads, copies = 1;
  SmallVector<OpFoldResult> sizes;
  Type element;
};
} // namespace

Value Table::view(OpFoldResult offset) {
  SmallVector<OpFoldResult> strides(sizes.size(), b.getIndexAttr(1));
  Value stride = b.index(1);
  for (size_t axis = sizes.size(); axis-- > 1;) {
    stride = b.createOrFold<arith::MulIOp>(stride, getSize(axis));
    strides[axis - 1] = getAsOpFoldResult(stride);
  }
  return memref::ReinterpretCastOp::create(b, shared, offset, sizes, strides);
}

void Table::forEach(Value count, function_ref<void(Value)> body) {
  b.loop(createThreadId(b), count, b.index(threads), {},
         [&](Value at, ValueRange) {
           body(at);
           return Values();
         });
}

void Table::forEachCell(function_ref<void(Value, ValueRange)> body) {
  Value count = b.index(1);
  for (size_t axis = 0; axis < sizes.size(); ++axis)
    count = b.createOrFold<arith::MulIOp>(count, getSize(axis));
  forEach(count, [&](Value at) {
    Values place(sizes.size(), at);
    for (size_t axis = sizes.size(); axis-- > 1;) {
      place[axis - 1] = arith::DivUIOp::create(b, place[axis], getSize(axis));
      place[axis] = arith::RemUIOp::create(b, place[axis], getSize(axis));
    }
    body(at, place);
  });
}

Value Table::load() {
  shared = allocateShared(b, element, capacity);
  forEachCell([&](Value at, ValueRange place) {
    memref::StoreOp::create(b, memref::LoadOp::create(b, buffer, place), shared,
                            at);
  });
  return view(b.getIndexAttr(0));
}

Value Table::clear() {
  copies = std::clamp<int64_t>(kBytesOfCopies / getBytes(element) /
                                   llvm::PowerOf2Ceil(capacity),
                               1, kWarpSize);
  // The copies of a cell then lie in different banks.
  capacity |= 1;
  shared = allocateShared(b, element, copies * capacity);
  forEach(b.index(copies * capacity), [&](Value at) {
    memref::StoreOp::create(b, createNumber(b, b.getLoc(), element, -0.0),
                            shared, at);
  });
  return view(b.mul(b.rem(createThreadId(b), copies), capacity));
}

void Table::addToBuffer() {
  forEachCell([&](Value at, ValueRange place) {
    Value total = memref::LoadOp::create(b, shared, at);
    for (int64_t copy = 1; copy < copies; ++copy)
      total = createCombination(
          b, b.getLoc(), Combiner::Add, total,
          memref::LoadOp::create(b, shared, b.add(at, copy * capacity)));
    memref::AtomicRMWOp::create(b,
                                element.isInteger()
                                    ? arith::AtomicRMWKind::addi
                                    : arith::AtomicRMWKind::addf,
                                total, buffer, place);
  });
}

/// What is left of an access's alignment once its rows are packed.
template <typename Op>
static void redirect(Op op, Value view) {
  auto type = cast<MemRefType>(op.getBuffer().getType());
  if (!type.isLastDimUnitStride())
    op.setAlignment(1);
  op.setAlignment(std::min<int64_t>(op.getAlignment(), 16));
  op.getBufferMutable().assign(view);
}

static LogicalResult holdTables(TileKernel kernel) {
  llvm::MapVector<Value, SmallVector<Operation *>> users;
  kernel.function.walk([&](Operation *op) {
    if (auto gather = dyn_cast<GatherOp>(op);
        gather && op->hasAttr(kTableAttrName))
      users[gather.getBuffer()].push_back(op);
    if (auto scatter = dyn_cast<ScatterOp>(op);
        scatter && op->hasAttr(kTableAttrName))
      users[scatter.getBuffer()].push_back(op);
  });
  if (users.empty())
    return success();
  auto loops = kernel.getBody().getOps<scf::ForOp>();
  if (kernel.schedule.getTables().empty() || !llvm::hasSingleElement(loops))
    return kernel.function.emitError(
        "expected tables only in a kernel whose schedule has them");
  scf::ForOp workers = *loops.begin();
  Emit b(kernel.function.getLoc(), workers);
  SmallVector<Table, 1> sums;
  for (auto &[buffer, ops] : users) {
    auto capacity = ops[0]->getAttrOfType<IntegerAttr>(kTableAttrName);
    bool adds = isa<ScatterOp>(ops[0]);
    auto suits = [&](Operation *op) {
      auto scatter = dyn_cast<ScatterOp>(op);
      return scatter ? adds && scatter.getAtomic() &&
                           scatter.getCombiner() == Combiner::Add
                     : !adds;
    };
    if (!capacity || capacity.getInt() < 1 || !isa<BlockArgument>(buffer) ||
        !llvm::all_of(ops, suits))
      return ops[0]->emitError(
          "expected a table to be an argument of some size, which is only "
          "gathered or only added to atomically");
    Table table(b, buffer, capacity.getInt(), kernel.schedule.getThreads());
    Value view = adds ? table.clear() : table.load();
    if (adds)
      sums.push_back(table);
    for (Operation *op : ops) {
      op->removeAttr(kTableAttrName);
      adds ? redirect(cast<ScatterOp>(op), view)
           : redirect(cast<GatherOp>(op), view);
    }
  }
  gpu::BarrierOp::create(b);
  b.setInsertionPointAfter(workers);
  if (!sums.empty())
    gpu::BarrierOp::create(b);
  for (Table &table : sums)
    table.addToBuffer();
  return success();
}

namespace {
struct HoldTablesPass : impl::HoldTablesPassBase<HoldTablesPass> {
  void runOnOperation() override {
    if (failed(forEachKernel(getOperation(), TileForm::Any, holdTables)))
      signalPassFailure();
  }
};
} // namespace
} // namespace mlir::insum
