//===- StreamStores.cpp - Large outputs, written past a CPU's caches ------===//
//
// An ordinary store first reads its line from memory, and evicts a gathered row
// to hold it. A non-temporal store does neither, but is slow unless it fills
// the line, and leaves nothing in the caches for the next kernel. Whether the
// output is large and its rows start on lines is tested as the kernel runs.
//
//===----------------------------------------------------------------------===//

#include "insum/Dialect/Insum/Transforms/Passes.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/Matchers.h"

namespace mlir::insum {
#define GEN_PASS_DEF_STREAMSTORESPASS
#include "insum/Dialect/Insum/Transforms/Passes.h.inc"

/// A smaller output may stay in the last cache, which takes it twice as fast.
static constexpr int64_t kStreamedBytes = 32 << 20;

using Stores = SmallVector<vector::StoreOp>;

static int64_t getBytes(vector::StoreOp op) {
  VectorType type = op.getVectorType();
  return type.getNumElements() * type.getElementTypeBitWidth() / 8;
}

/// A position as a value, which may be null, plus a constant.
static std::pair<Value, int64_t> split(Value position) {
  if (std::optional<int64_t> constant = getConstantIntValue(position))
    return {Value(), *constant};
  if (auto sum = position.getDefiningOp<arith::AddIOp>())
    if (std::optional<int64_t> constant = getConstantIntValue(sum.getRhs()))
      return {sum.getLhs(), *constant};
  return {position, 0};
}

/// Whether `next` writes the elements that come after those of `previous`.
static bool continues(vector::StoreOp previous, vector::StoreOp next) {
  auto end = split(previous.getIndices().back());
  end.second += previous.getVectorType().getNumElements();
  return previous->getBlock() == next->getBlock() &&
         previous.getVectorType() == next.getVectorType() &&
         llvm::equal(previous.getIndices().drop_back(),
                     next.getIndices().drop_back()) &&
         end == split(next.getIndices().back());
}

/// The runs of stores that would fill whole lines of a buffer, if the kernel
/// does nothing else to it.
static SmallVector<Stores> findRows(func::FuncOp kernel, Value buffer) {
  auto type = dyn_cast<MemRefType>(buffer.getType());
  if (!type || type.getRank() == 0 || !type.getLayout().isIdentity() ||
      !llvm::all_of(buffer.getUsers(), [](Operation *user) {
        return isa<memref::DimOp, vector::StoreOp>(user);
      }))
    return {};
  SmallVector<Stores> rows;
  kernel.walk([&](vector::StoreOp op) {
    if (op.getBase() != buffer || op.getNontemporal() ||
        !llvm::isPowerOf2_64(getBytes(op)) || getBytes(op) > kCacheLineBytes)
      return;
    if (rows.empty() || !continues(rows.back().back(), op))
      rows.emplace_back();
    rows.back().push_back(op);
  });
  llvm::erase_if(rows, [](const Stores &row) {
    return row.size() * getBytes(row.front()) % kCacheLineBytes != 0;
  });
  return rows;
}

/// Gives whether `buffer` is large enough to be streamed.
static Value streamRows(Value buffer, ArrayRef<Stores> rows) {
  auto b = ImplicitLocOpBuilder::atBlockBegin(buffer.getLoc(),
                                              buffer.getParentBlock());
  auto index = [&](int64_t value) -> Value {
    return arith::ConstantIndexOp::create(b, value);
  };
  auto type = cast<MemRefType>(buffer.getType());
  SmallVector<Value> strides(type.getRank());
  Value bytes = index(type.getElementTypeBitWidth() / 8);
  for (int64_t axis = type.getRank(); axis-- > 0;) {
    strides[axis] = bytes;
    bytes = b.createOrFold<arith::MulIOp>(
        b.createOrFold<memref::DimOp>(buffer, axis), bytes);
  }
  Value large = b.createOrFold<arith::CmpIOp>(arith::CmpIPredicate::uge, bytes,
                                              index(kStreamedBytes));
  Value start = memref::ExtractAlignedPointerAsIndexOp::create(b, buffer);

  for (const Stores &row : rows) {
    vector::StoreOp first = row.front();
    b.setInsertionPointAfter(row.back());
    Value address = start;
    for (auto [position, stride] : llvm::zip_equal(first.getIndices(), strides))
      address = b.createOrFold<arith::AddIOp>(
          address, b.createOrFold<arith::MulIOp>(position, stride));
    Value aligned = arith::CmpIOp::create(
        b, arith::CmpIPredicate::eq,
        arith::AndIOp::create(b, address, index(kCacheLineBytes - 1)),
        index(0));
    auto branch = scf::IfOp::create(b, arith::AndIOp::create(b, large, aligned),
                                    /*withElseRegion=*/true);
    b.setInsertionPoint(branch.thenYield());
    for (vector::StoreOp op : row) {
      vector::StoreOp::create(b, op.getValueToStore(), buffer, op.getIndices(),
                              /*nontemporal=*/true, llvm::Align(getBytes(op)));
      op->moveBefore(branch.elseYield());
    }
  }
  return large;
}

static void streamStores(func::FuncOp kernel) {
  for (Value buffer : kernel.getArguments()) {
    SmallVector<Stores> rows = findRows(kernel, buffer);
    if (rows.empty())
      continue;
    Value large = streamRows(buffer, rows);
    // Other threads may otherwise see these stores after later ones.
    ImplicitLocOpBuilder b(kernel.getLoc(), kernel.front().getTerminator());
    b.setInsertionPoint(scf::IfOp::create(b, large).thenYield());
    LLVM::FenceOp::create(b, LLVM::AtomicOrdering::seq_cst);
  }
}

namespace {
struct StreamStoresPass : impl::StreamStoresPassBase<StreamStoresPass> {
  void runOnOperation() override {
    getOperation()->walk([](func::FuncOp kernel) {
      if (kernel->hasAttr(kDisjointAttrName) && kernel.getBody().hasOneBlock())
        streamStores(kernel);
    });
  }
};
} // namespace
} // namespace mlir::insum
