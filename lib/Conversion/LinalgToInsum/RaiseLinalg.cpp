//===- RaiseLinalg.cpp - Which ops of a function become einsums -----------===//
//
// Those that gather, scatter or have a sparse operand do, and so do the dense
// ones that are connected to them, so that they can be fused.
//
//===----------------------------------------------------------------------===//

#include "Foreign.h"
#include "Pipelines/Guest.h"
#include "Raising.h"
#include "SparseTypes.h"
#include "insum/Embedding/Passes.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Dominance.h"
#include "mlir/IR/Iterators.h"
#include "mlir/Transforms/CSE.h"

namespace mlir::insum {
#define GEN_PASS_DEF_RAISELINALGPASS
#include "insum/Embedding/Passes.h.inc"

using namespace raising;
using linalg::LinalgOp;

static bool mayGather(Operation *op) {
  return Scatter::is(op) || isa<tensor::GatherOp>(op) ||
         getHloName(op) == "gather" ||
         (isa<LinalgOp>(op) && op->walk([](tensor::ExtractOp) {
                                   return WalkResult::interrupt();
                                 }).wasInterrupted());
}

static bool isSeed(Operation *op) {
  return mayGather(op) || hasEncoding(op) ||
         isa<EinsumOp, IndirectEinsumOp>(op);
}

/// The private function of one block that a call names, if there is one.
static func::FuncOp findCallee(Operation *op, SymbolTableCollection &symbols) {
  auto call = dyn_cast<func::CallOp>(op);
  auto callee = call ? symbols.lookupNearestSymbolFrom<func::FuncOp>(
                           op, call.getCalleeAttr())
                     : nullptr;
  return callee && callee.isPrivate() && callee.getBody().hasOneBlock()
             ? callee
             : nullptr;
}

static bool hasSeed(func::FuncOp function, SymbolTableCollection &symbols,
                    DenseSet<Operation *> &seen) {
  return seen.insert(function).second &&
         function
             .walk([&](Operation *op) {
               func::FuncOp callee = findCallee(op, symbols);
               return isSeed(op) || (callee && hasSeed(callee, symbols, seen))
                          ? WalkResult::interrupt()
                          : WalkResult::advance();
             })
             .wasInterrupted();
}

/// Upstream's inliner leaves the ops of a dialect that it does not know.
static void inlineCalls(func::FuncOp function, SymbolTableCollection &symbols,
                        SetVector<Operation *> &inlined) {
  constexpr int kMostDepth = 8;
  for (int depth = 0; depth < kMostDepth; ++depth) {
    function.walk([&](func::CallOp call) {
      func::FuncOp callee = findCallee(call, symbols);
      if (!callee || callee == function || isReferenced(callee, callee))
        return;
      OpBuilder builder(call);
      IRMapping mapping;
      mapping.map(callee.getArguments(), call.getOperands());
      for (Operation &op : callee.front().without_terminator())
        builder.clone(op, mapping);
      for (auto [result, value] :
           llvm::zip(call.getResults(), callee.front().back().getOperands()))
        result.replaceAllUsesWith(mapping.lookup(value));
      call.erase();
      inlined.insert(callee);
    });
  }
}

/// The ops that tensors connect to the given ones.
static void addNeighbours(SetVector<Operation *> &ops) {
  auto add = [&](Operation *op) {
    if (op && (Raising::applies(op) ||
               isa<tensor::CastOp, tensor::CollapseShapeOp, tensor::ConcatOp,
                   tensor::ExpandShapeOp, tensor::ExtractSliceOp>(op)))
      ops.insert(op);
  };
  for (size_t at = 0; at < ops.size(); ++at) {
    Operation *op = ops[at];
    for (Value operand : op->getOperands())
      add(operand.getDefiningOp());
    op->walk(
        [&](tensor::ExtractOp read) { add(read.getTensor().getDefiningOp()); });
    if (!isa<linalg::FillOp>(op))
      llvm::for_each(op->getUsers(), add);
  }
}

/// Gives the ops that stay, though someone might expect them not to.
static Obstacles raise(func::FuncOp function, bool takesDense) {
  SmallVector<Operation *> ops;
  function.walk<WalkOrder::PreOrder>([&](Operation *op) {
    ops.push_back(op);
    return op->isRegistered() && getHloName(op).empty() && !isa<LinalgOp>(op)
               ? WalkResult::advance()
               : WalkResult::skip();
  });
  llvm::for_each(ops, rewriteAsLinalg);

  Obstacles left;
  retypeSparse(function, left);
  SetVector<Operation *> wanted;
  function.walk([&](Operation *op) {
    bool isSparseOp = llvm::any_of(
        llvm::concat<Value>(op->getOperands(), op->getResults()), isSparse);
    if (left.contains(op))
      return;
    if (!Raising::applies(op)) {
      if (isa<EinsumOp, IndirectEinsumOp>(op))
        wanted.insert(op);
      else if (!getHloName(op).empty() && op->getParentOp() == function)
        left[op] = explainHlo(op);
      return;
    }
    Raising raising(op);
    if (raising.matches() &&
        (isSparseOp || Scatter::is(op) || raising.gathers()))
      wanted.insert(op);
    else if (!raising.matches() && (isSparseOp || mayGather(op)))
      left[op] = raising.obstacle;
    else if (auto structured = dyn_cast<LinalgOp>(op);
             structured && structured.getNumReductionLoops() > 0)
      left[op] =
          raising.matches()
              ? "it is dense, and not beside an op that is sparse or gathers"
              : raising.obstacle;
  });
  if (takesDense)
    addNeighbours(wanted);
  if (wanted.empty())
    return left;

  // Consumers go first, so a producer that they have all absorbed is dead by
  // its turn.
  ops.clear();
  function.walk<WalkOrder::PostOrder, ReverseIterator>([&](Operation *op) {
    if (!op->getParentOfType<LinalgOp>() && op != function &&
        op->getParentOp()->isRegistered() && !Scatter::is(op->getParentOp()))
      ops.push_back(op);
  });
  DenseSet<Operation *> absorbed;
  for (Operation *op : ops) {
    bool isTensorOp = llvm::any_of(op->getResults(), [](Value result) {
      return isa<TensorType>(result.getType()) || isSparse(result);
    });
    bool isDead = op->use_empty() && isTensorOp &&
                  (absorbed.contains(op) || wouldOpBeTriviallyDead(op) ||
                   isa<bufferization::AllocTensorOp>(op));
    if (isDead) {
      op->walk([&](Operation *each) { left.erase(each); });
      op->erase();
    } else if (wanted.contains(op) && Raising::applies(op) &&
               !hasEncoding(op) &&
               (!isa<linalg::FillOp>(op) || isSparse(op->getResult(0)))) {
      Raising raising(op);
      if (!raising.matches())
        continue;
      op->walk([&](Operation *each) { left.erase(each); });
      absorbed.insert_range(raising.replace());
    }
  }
  function.setType(function.getFunctionType().clone(
      function.front().getArgumentTypes(),
      function.getBody().hasOneBlock()
          ? TypeRange(function.front().back().getOperandTypes())
          : TypeRange(function.getResultTypes())));
  return left;
}

namespace {
struct RaiseLinalgPass : impl::RaiseLinalgPassBase<RaiseLinalgPass> {
  using Base::Base;
  void runOnOperation() override {
    SymbolTableCollection symbols;
    SmallVector<func::FuncOp> functions;
    SetVector<Operation *> inlined;
    getOperation().walk([&](func::FuncOp function) {
      if (DenseSet<Operation *> seen; hasSeed(function, symbols, seen))
        functions.push_back(function);
    });
    DenseMap<Operation *, OwningOpRef<func::FuncOp>> originals;
    for (func::FuncOp function : functions)
      originals[function] = function.clone();
    for (func::FuncOp function : functions)
      inlineCalls(function, symbols, inlined);
    auto restore = [&](func::FuncOp function) {
      if (func::FuncOp original = *originals[function]) {
        function.getBody().takeBody(original.getBody());
        function.setType(original.getFunctionType());
      }
    };
    llvm::MapVector<Operation *, Block *> removed;
    for (Operation *callee : inlined) {
      if (isReferenced(callee, callee->getParentOp()))
        continue;
      llvm::erase(functions, cast<func::FuncOp>(callee));
      removed[callee] = callee->getBlock();
      callee->remove();
    }
    for (func::FuncOp function : functions) {
      for (auto &[op, reason] : raise(function, dense))
        if (explain)
          emitRemark(op->getLoc(), "not raised: ") << reason;
      // Statements that share a list must have one tensor of it.
      IRRewriter rewriter(function);
      DominanceInfo dominance;
      if (hasOwnOps(function))
        eliminateCommonSubExpressions(rewriter, dominance, function);
      else
        restore(function);
    }
    auto putBack = [&](std::pair<Operation *, Block *> each) {
      if (!isReferenced(each.first, each.second->getParentOp()))
        return false;
      each.second->push_front(each.first);
      restore(cast<func::FuncOp>(each.first));
      return true;
    };
    for (size_t count = 0;
         std::exchange(count, removed.size()) != removed.size();)
      removed.remove_if(putBack);
    for (Operation *callee : removed.keys())
      callee->erase();
  }
};
} // namespace
} // namespace mlir::insum
