//===- ControlOps.cpp - Registers, barriers, calls and traps --------------===//

#include "Emitter.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::insum::simulator;

static Lowerings::Lowering readRegister(sim::SpecialRegister which) {
  return [which](Operation *, Emitter &b) {
    return b.replaceWith(b.call(INSUM_SIM(ReadRegister), {b.i32(which)}));
  };
}

static Lowerings::Lowering readConstant(int value) {
  return
      [value](Operation *, Emitter &b) { return b.replaceWith(b.i32(value)); };
}

static LogicalResult lowerBarrier(Operation *op, Emitter &b) {
  if (auto partial = dyn_cast<NVVM::BarrierOp>(op);
      partial && partial.getNumberOfThreads() && !partial.getRes()) {
    b.call(INSUM_SIM(PartialBarrier), {partial.getNumberOfThreads(), b.site()});
    return b.replaceWith();
  }
  if (op->getNumOperands() != 0)
    return b.unsupported() << " with operands";
  b.call(INSUM_SIM(Barrier), {b.site()});
  return b.replaceWith();
}

static LogicalResult lowerTrap(Operation *, Emitter &b) {
  b.faultIf(b.constant(b.getI1Type(), 1), "the kernel trapped");
  return b.replaceWith();
}

static LogicalResult lowerUnreachable(LLVM::UnreachableOp, Emitter &b) {
  b.faultIf(b.constant(b.getI1Type(), 1),
            "the kernel reached unreachable code");
  return success();
}

/// The host raises a signal where a GPU would compute an arbitrary quotient.
static LogicalResult guardDivision(Operation *op, Emitter &b) {
  APInt known;
  if (matchPattern(op->getOperand(1), m_ConstantInt(&known)) &&
      known.isStrictlyPositive())
    return success();

  // Frozen, an undefined operand is the same to the test and the division.
  Type type = op->getResult(0).getType();
  Value dividend = LLVM::FreezeOp::create(b, op->getOperand(0));
  Value divisor = LLVM::FreezeOp::create(b, op->getOperand(1));
  auto equals = [&](Value value, auto constant) -> Value {
    return LLVM::ICmpOp::create(b, LLVM::ICmpPredicate::eq, value,
                                b.constant(type, constant));
  };
  // Code generation may move a division above the call that reports it, so the
  // divisor is also made harmless.
  auto forbid = [&](Value condition, StringRef message) {
    Value any = condition;
    if (isa<VectorType>(type))
      any = LLVM::vector_reduce_or::create(b, b.getI1Type(), condition);
    b.faultIf(any, message);
    divisor =
        LLVM::SelectOp::create(b, condition, b.constant(type, 1), divisor);
  };

  forbid(equals(divisor, 0), "integer division by zero");
  if (isa<LLVM::SDivOp, LLVM::SRemOp>(op)) {
    unsigned width = getElementTypeOrSelf(type).getIntOrFloatBitWidth();
    Value lowest = equals(dividend, APInt::getSignedMinValue(width));
    forbid(LLVM::AndOp::create(b, lowest, equals(divisor, -1)),
           "integer division overflows");
  }
  op->setOperands({dividend, divisor});
  return success();
}

static LLVM::LLVMFuncOp findCallee(LLVM::CallOp call) {
  if (!call.getCalleeAttr())
    return nullptr;
  return SymbolTable::lookupNearestSymbolFrom<LLVM::LLVMFuncOp>(
      call, call.getCalleeAttr());
}

static bool reaches(LLVM::LLVMFuncOp from, Operation *target,
                    SmallPtrSetImpl<Operation *> &visited) {
  if (from == target)
    return true;
  if (!from || !visited.insert(from).second)
    return false;
  return llvm::any_of(from.getBody().getOps<LLVM::CallOp>(),
                      [&](LLVM::CallOp call) {
                        return reaches(findCallee(call), target, visited);
                      });
}

static LogicalResult lowerCall(LLVM::CallOp op, Emitter &b) {
  LLVM::LLVMFuncOp callee = findCallee(op);
  if (!callee)
    return b.unsupported() << " with an indirect callee";
  if (callee.isExternal()) {
    if (callee.getName() != "__assertfail" || op.getNumResults() != 0 ||
        op.getNumOperands() == 0)
      return b.unsupported()
             << " with the external callee '" << callee.getName() << "'";
    b.call(INSUM_SIM(AssertFail), {op.getOperand(0), b.site()});
    return b.replaceWith();
  }
  // Recursion could overflow a lane's stack, and escapes the loop budget.
  SmallPtrSet<Operation *, 8> visited;
  if (reaches(callee, op->getParentOp(), visited))
    return b.unsupported() << " with recursion";
  // A new call sheds the promises that the old one made about its callee.
  return b.replaceWith(
      LLVM::CallOp::create(b, callee, op.getArgOperands()).getResults());
}

void mlir::insum::simulator::populateControlLowerings(Lowerings &lowerings) {
  using namespace NVVM;
  using sim::SpecialRegister;
  lowerings.addForEach<ThreadIdXOp>(readRegister(SpecialRegister::Thread));
  lowerings.addForEach<BlockDimXOp>(readRegister(SpecialRegister::Threads));
  lowerings.addForEach<BlockIdXOp>(readRegister(SpecialRegister::Block));
  lowerings.addForEach<GridDimXOp>(readRegister(SpecialRegister::Blocks));
  lowerings.addForEach<LaneIdOp>(readRegister(SpecialRegister::Lane));
  // Grids and blocks have one dimension.
  lowerings.addForEach<ThreadIdYOp, ThreadIdZOp, BlockIdYOp, BlockIdZOp>(
      readConstant(0));
  lowerings.addForEach<BlockDimYOp, BlockDimZOp, GridDimYOp, GridDimZOp>(
      readConstant(1));

  lowerings.addForEach<Barrier0Op, BarrierOp>(lowerBarrier);
  // Launches run one after another.
  lowerings.addErased<GriddepcontrolOp>();
  lowerings.addErased<SetMaxRegisterOp>();
  // A false assumption would let the host's optimiser remove a check.
  lowerings.addErased<LLVM::AssumeOp>();

  lowerings.addForEach<LLVM::Trap, LLVM::DebugTrap, LLVM::UBSanTrap>(lowerTrap);
  lowerings.add(lowerUnreachable);
  lowerings.addForEach<LLVM::SDivOp, LLVM::UDivOp, LLVM::SRemOp, LLVM::URemOp>(
      guardDivision);
  lowerings.add(lowerCall);
}
