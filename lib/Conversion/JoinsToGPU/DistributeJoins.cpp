//===- DistributeJoins.cpp - Kernels for sparse times sparse --------------===//

#include "Dialect/InsumGPU/Utils/Emit.h"
#include "insum/Dialect/Insum/IR/Join.h"
#include "insum/Dialect/Insum/IR/Numbers.h"
#include "insum/Dialect/Insum/Transforms/Passes.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

namespace mlir::insum {
#define GEN_PASS_DEF_DISTRIBUTEJOINSPASS
#include "insum/Dialect/Insum/IR/JoinPasses.h.inc"

/// The threads of a block that takes a chunk of pairs, and one that takes a
/// row.
static constexpr int64_t kChunkThreads = 256, kRowThreads = 64;
/// How many of the left's entries a CPU looks ahead.
static constexpr int64_t kEntriesAhead = 8;

namespace {
/// Writes the body of a kernel, whose arguments stand for the op's operands.
class JoinKernel {
public:
  JoinKernel(Emit &b, JoinOp op, ValueRange arguments)
      : b(b), op(arguments, op) {}

  void emitWorker(Value worker);
  void emitClear();
  void emitChunk();
  void emitRow();

private:
  Value load(Value buffer, ValueRange at) {
    // NVPTX would otherwise load 64 bits in two halves.
    return memref::LoadOp::create(b, buffer, at, /*nontemporal=*/false,
                                  llvm::Align(getBytes(buffer.getType())));
  }
  Value loadIndex(Value buffer, Value at) {
    return b.toIndex(load(buffer, at));
  }
  Value getThread() { return gpu::ThreadIdOp::create(b, gpu::Dimension::x); }
  Value getBlock() { return gpu::BlockIdOp::create(b, gpu::Dimension::x); }
  Value getZero() { return b.zero(getElementTypeOrSelf(op.getOutput())); }
  void loop(Value begin, Value end, int64_t step,
            function_ref<void(Value)> body);
  /// Loops over range `number` of `starts`, shared among `threads` if there are
  /// several.
  void loopOver(Value starts, Value number, int64_t threads,
                function_ref<void(Value)> body);
  /// Adds a pair's term to a cell that no other thread is using.
  void accumulate(Value left, Value right, Value buffer, ValueRange at);
  /// The last of `count` rising values from `first` that is at most `value`, or
  /// else the first.
  Value search(Value buffer, Value first, Value count, Value value);
  /// Calls `body` with the result's position for an entry of the right, if
  /// `row` has one.
  void lookUp(Value row, Value entry, function_ref<void(Value)> body);

  void prefetchAfter(Value entry);

  Emit &b;
  JoinOp::Adaptor op;
};
} // namespace

void JoinKernel::loop(Value begin, Value end, int64_t step,
                      function_ref<void(Value)> body) {
  b.loop(begin, end, b.index(step), {}, [&](Value at, ValueRange) {
    body(at);
    return Values();
  });
}

void JoinKernel::loopOver(Value starts, Value number, int64_t threads,
                          function_ref<void(Value)> body) {
  Value begin = loadIndex(starts, number);
  Value end = loadIndex(starts, b.add(number, 1));
  loop(threads > 1 ? b.add(begin, getThread()) : begin, end, threads, body);
}

void JoinKernel::accumulate(Value left, Value right, Value buffer,
                            ValueRange at) {
  Value sum = load(buffer, at);
  sum = isa<FloatType>(sum.getType())
            ? Value(math::FmaOp::create(b, left, right, sum))
            : b.add(sum, createMultiply(b, b.getLoc(), left, right));
  memref::StoreOp::create(b, sum, buffer, at);
}

/// Counts in 32 bits, and takes as many steps whatever the value is, so that
/// the lanes that search one range stay together.
Value JoinKernel::search(Value buffer, Value first, Value count, Value value) {
  Value one = b.toI32(b.index(1));
  Values start = {b.toI32(b.index(0)), b.toI32(count)};
  auto getPosition = [&](Value offset) {
    return b.add(first,
                 arith::IndexCastUIOp::create(b, b.getIndexType(), offset));
  };
  auto halving = scf::WhileOp::create(
      b, ValueRange(start).getTypes(), start,
      [&](OpBuilder &, Location, ValueRange range) {
        scf::ConditionOp::create(b, b.less(one, range[1]), range);
      },
      [&](OpBuilder &, Location, ValueRange range) {
        Value half = arith::ShRUIOp::create(b, range[1], one);
        Value middle = b.add(range[0], half);
        Value before = b.less(value, load(buffer, getPosition(middle)));
        scf::YieldOp::create(
            b, Values{arith::SelectOp::create(b, before, range[0], middle),
                      arith::SubIOp::create(b, range[1], half)});
      });
  return getPosition(halving.getResult(0));
}

void JoinKernel::lookUp(Value row, Value entry,
                        function_ref<void(Value)> body) {
  Value column = load(op.getColumns(), entry);
  Value first = loadIndex(op.getResultStarts(), row);
  Value end = loadIndex(op.getResultStarts(), b.add(row, 1));
  b.when(b.less(first, end), [&] {
    Value position = search(op.getResultColumns(), first,
                            arith::SubIOp::create(b, end, first), column);
    b.when(b.compare(arith::CmpIPredicate::eq, column,
                     load(op.getResultColumns(), position)),
           [&] { body(position); });
  });
}

/// A range of the right takes two loads from anywhere, one after the other, so
/// its start is asked for twice as early as its entries.
void JoinKernel::prefetchAfter(Value entry) {
  auto prefetch = [&](Value buffer, Value at) {
    memref::PrefetchOp::create(b, buffer, at, /*isWrite=*/false,
                               /*localityHint=*/3, /*isDataCache=*/true);
  };
  Value far = b.add(entry, 2 * kEntriesAhead);
  b.when(b.less(far, memref::DimOp::create(b, op.getKeys(), 0)), [&] {
    prefetch(op.getKeyStarts(), loadIndex(op.getKeys(), far));
    Value key = loadIndex(op.getKeys(), b.add(entry, kEntriesAhead));
    Value first = loadIndex(op.getKeyStarts(), key);
    prefetch(op.getColumns(), first);
    prefetch(op.getRight(), first);
  });
}

/// Only the sums that the result has are cleared and read. The others, which a
/// mask drops, may hold anything.
void JoinKernel::emitWorker(Value worker) {
  Value sums = op.getSums();
  loopOver(op.getParts(), worker, 1, [&](Value row) {
    auto forEachCell = [&](function_ref<void(Value, ValueRange)> body) {
      loopOver(op.getResultStarts(), row, 1, [&](Value position) {
        body(position, {worker, loadIndex(op.getResultColumns(), position)});
      });
    };
    forEachCell([&](Value, ValueRange cell) {
      memref::StoreOp::create(b, getZero(), sums, cell);
    });
    loopOver(op.getRowStarts(), row, 1, [&](Value entry) {
      prefetchAfter(entry);
      Value left = load(op.getLeft(), entry);
      loopOver(op.getKeyStarts(), loadIndex(op.getKeys(), entry), 1,
               [&](Value other) {
                 Value column = loadIndex(op.getColumns(), other);
                 accumulate(left, load(op.getRight(), other), sums,
                            {worker, column});
               });
    });
    forEachCell([&](Value position, ValueRange cell) {
      memref::StoreOp::create(b, load(sums, cell), op.getOutput(), position);
    });
  });
}

/// A block clears as many cells as it would take pairs.
void JoinKernel::emitClear() {
  Value first = arith::MulIOp::create(b, getBlock(), op.getSize());
  Value cells = memref::DimOp::create(b, op.getOutput(), 0);
  Value end = arith::MinSIOp::create(b, b.add(first, op.getSize()), cells);
  loop(b.add(first, getThread()), end, kChunkThreads, [&](Value position) {
    memref::StoreOp::create(b, getZero(), op.getOutput(), position);
  });
}

void JoinKernel::emitChunk() {
  Value block = getBlock(), starts = op.getPairStarts();
  Value first = arith::MulIOp::create(b, block, op.getSize());
  Value pairs = loadIndex(starts, memref::DimOp::create(b, op.getKeys(), 0));
  Value end = arith::MinSIOp::create(b, b.add(first, op.getSize()), pairs);
  Value lowest = loadIndex(op.getFirsts(), block);
  Value highest = loadIndex(op.getFirsts(), b.add(block, 1));
  Value candidates = b.add(arith::SubIOp::create(b, highest, lowest), 1);
  loop(b.add(first, getThread()), end, kChunkThreads, [&](Value pair) {
    Value entry = search(starts, lowest, candidates,
                         arith::IndexCastOp::create(b, b.getI64Type(), pair));
    Value skipped = arith::SubIOp::create(b, pair, loadIndex(starts, entry));
    Value other = b.add(
        loadIndex(op.getKeyStarts(), loadIndex(op.getKeys(), entry)), skipped);
    Value left = load(op.getLeft(), entry);
    Value term =
        createMultiply(b, b.getLoc(), left, load(op.getRight(), other));
    lookUp(loadIndex(op.getRows(), entry), other, [&](Value position) {
      if (!isa<FloatType>(term.getType())) {
        memref::AtomicRMWOp::create(b, arith::AtomicRMWKind::addi, term,
                                    op.getOutput(), position);
        return;
      }
      Value single = vector::BroadcastOp::create(
          b, VectorType::get(1, term.getType()), term);
      AtomicAddOp::create(b, single, op.getOutput(), position);
    });
  });
}

/// The pairs of one left entry have different columns, so they never collide.
void JoinKernel::emitRow() {
  Value row = getBlock();
  loopOver(op.getResultStarts(), row, kRowThreads, [&](Value position) {
    memref::StoreOp::create(b, getZero(), op.getOutput(), position);
  });
  loopOver(op.getRowStarts(), row, 1, [&](Value entry) {
    Value left = load(op.getLeft(), entry),
          key = loadIndex(op.getKeys(), entry);
    gpu::BarrierOp::create(b);
    loopOver(op.getKeyStarts(), key, kRowThreads, [&](Value other) {
      lookUp(row, other, [&](Value position) {
        accumulate(left, load(op.getRight(), other), op.getOutput(), position);
      });
    });
  });
}

/// How many ranges a buffer of their starts has.
static Value countRanges(Emit &b, Value starts) {
  return b.add(memref::DimOp::create(b, starts, 0), -1);
}

static void distributeToCores(JoinOp op, SymbolTable &symbols) {
  Emit b(op.getLoc(), op);
  auto calls = scf::ForallOp::create(
      b, ArrayRef<OpFoldResult>(countRanges(b, op.getParts())), ValueRange(),
      std::nullopt);
  Values operands = {calls.getInductionVar(0)};
  llvm::append_range(operands, op.getOperands());
  auto kernel = func::FuncOp::create(
      op.getLoc(), "insum_join_cores",
      b.getFunctionType(ValueRange(operands).getTypes(), {}));
  kernel.setPrivate();
  kernel->setAttr(kDisjointAttrName, b.getUnitAttr());
  symbols.insert(kernel);
  b.setInsertionPointToStart(calls.getBody());
  func::CallOp::create(b, kernel, operands);
  b.setInsertionPointToStart(kernel.addEntryBlock());
  JoinKernel(b, op, kernel.getArguments().drop_front())
      .emitWorker(kernel.getArgument(0));
  func::ReturnOp::create(b);
}

static LogicalResult distributeToGpu(JoinOp op, SymbolTable &symbols) {
  Value stream;
  if (auto host = op->getParentOfType<func::FuncOp>())
    for (BlockArgument argument : host.getArguments())
      if (host.getArgAttr(argument.getArgNumber(), kStreamAttrName))
        stream = argument;
  if (!stream)
    return op.emitError("expected a function with a stream");
  Emit b(op.getLoc(), op.getContext());
  auto kernels = symbols.lookup<gpu::GPUModuleOp>("kernels");
  if (!kernels) {
    kernels = gpu::GPUModuleOp::create(b, "kernels");
    symbols.insert(kernels);
    symbols.getOp()->setAttr(gpu::GPUDialect::getContainerModuleAttrName(),
                             b.getUnitAttr());
  }
  auto launch = [&](StringRef name, Value blocks, int64_t threads,
                    void (JoinKernel::*emit)()) {
    b.clearInsertionPoint();
    auto kernel = gpu::GPUFuncOp::create(
        b, name, b.getFunctionType(op.getOperandTypes(), {}));
    kernel->setAttr(gpu::GPUDialect::getKernelFuncAttrName(), b.getUnitAttr());
    // A promise that the output is private would let it cross a barrier.
    if (op.getSize())
      kernel->setAttr(kDisjointAttrName, b.getUnitAttr());
    SymbolTable(kernels).insert(kernel);
    b.setInsertionPointToStart(&kernel.front());
    (JoinKernel(b, op, kernel.getArguments()).*emit)();
    gpu::ReturnOp::create(b);
    b.setInsertionPoint(op);
    Value one = b.index(1);
    gpu::LaunchFuncOp::create(
        b,
        SymbolRefAttr::get(kernels.getSymNameAttr(),
                           FlatSymbolRefAttr::get(kernel.getNameAttr())),
        gpu::KernelDim3{blocks, one, one},
        gpu::KernelDim3{b.index(threads), one, one},
        arith::ConstantIntOp::create(b, 0, 32), op.getOperands(), stream);
  };
  b.setInsertionPoint(op);
  if (!op.getSize()) {
    launch("insum_join_rows", countRanges(b, op.getRowStarts()), kRowThreads,
           &JoinKernel::emitRow);
    return success();
  }
  Value cells = memref::DimOp::create(b, op.getOutput(), 0);
  launch("insum_join_clear", arith::CeilDivUIOp::create(b, cells, op.getSize()),
         kChunkThreads, &JoinKernel::emitClear);
  launch("insum_join_chunks", countRanges(b, op.getFirsts()), kChunkThreads,
         &JoinKernel::emitChunk);
  return success();
}

namespace {
struct DistributeJoinsPass
    : impl::DistributeJoinsPassBase<DistributeJoinsPass> {
  void runOnOperation() override {
    SymbolTable symbols(getOperation());
    SmallVector<JoinOp> joins;
    getOperation().walk([&](JoinOp op) { joins.push_back(op); });
    for (JoinOp op : joins) {
      if (op.getParts())
        distributeToCores(op, symbols);
      else if (failed(distributeToGpu(op, symbols)))
        return signalPassFailure();
      op.erase();
    }
  }
};
} // namespace
} // namespace mlir::insum
