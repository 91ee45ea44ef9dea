//===- NVVMToSimulator.cpp - Kernels rewritten to run on the CPU ----------===//

#include "insum/Conversion/NVVMToSimulator.h"

#include "Emitter.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::insum::simulator;

/// Whether `op` means on the host what it means on a GPU, and cannot fault.
static bool isPortable(Operation *op) {
  if (isa<LLVM::BrOp, LLVM::CondBrOp, LLVM::SwitchOp, LLVM::ReturnOp>(op))
    return true;
  if (!isa_and_present<LLVM::LLVMDialect>(op->getDialect()) ||
      !isMemoryEffectFree(op))
    return false;
  // Intrinsics do not all declare what they do with a pointer.
  return !op->getName().getStringRef().starts_with("llvm.intr.") ||
         llvm::none_of(op->getOperandTypes(), [](Type type) {
           return isa<LLVM::LLVMPointerType>(getElementTypeOrSelf(type));
         });
}

/// Makes the kernel fault on a block size that the driver would refuse.
static void checkBlockSize(LLVM::LLVMFuncOp function, Emitter &b) {
  auto check = [&](StringRef name, LLVM::ICmpPredicate violation,
                   StringRef relation) {
    auto sizes = function->getAttrOfType<DenseI32ArrayAttr>(name);
    if (!sizes)
      return;
    int64_t bound = 1;
    for (int32_t size : sizes.asArrayRef())
      bound *= size;
    Value threads =
        b.call(INSUM_SIM(ReadRegister), {b.i32(sim::SpecialRegister::Threads)});
    b.faultIf(LLVM::ICmpOp::create(b, violation, threads, b.i32(bound)),
              "the kernel needs blocks of " + relation + " " + Twine(bound) +
                  " threads");
  };
  b.setLoc(function.getLoc());
  b.setInsertionPointToStart(&function.front());
  check("nvvm.maxntid", LLVM::ICmpPredicate::ugt, "at most");
  check("nvvm.reqntid", LLVM::ICmpPredicate::ne, "exactly");
}

/// Drops what only NVPTX understands, and the promises about memory that would
/// let the host's optimiser assume what the simulator is there to check.
static LogicalResult convertAttributes(LLVM::LLVMFuncOp function) {
  for (unsigned i = 0; i < function.getNumArguments(); ++i)
    if (function.getArgAttr(i, LLVM::LLVMDialect::getByValAttrName()) &&
        !function.getArgAttr(i, "nvvm.grid_constant"))
      return function.emitOpError(
          "is not supported by the simulator with a byval argument");
  for (NamedAttribute attribute : llvm::to_vector(function->getAttrs()))
    if (attribute.getName().getValue().starts_with("nvvm."))
      function->removeAttr(attribute.getName());
  function.removeArgAttrsAttr();
  function.removeResAttrsAttr();
  function.removeMemoryEffectsAttr();
  function.removeWillReturnAttr();
  function.removeTargetCpuAttr();
  function.removeTargetFeaturesAttr();
  function.setCConv(LLVM::CConv::C);
  return success();
}

static LogicalResult convertBody(LLVM::LLVMFuncOp function,
                                 const Lowerings &lowerings, Emitter &b) {
  bool converted = true;
  // Every cycle has a branch to a block that is already in this map. Structured
  // control flow is laid out in order, so such a branch closes a loop that
  // spans the sites made since then.
  DenseMap<Block *, size_t> firstSites;
  for (Block &block : function.getBody()) {
    firstSites[&block] = b.nextSite();
    for (Operation &op : llvm::make_early_inc_range(block)) {
      b.moveTo(&op);
      std::optional<size_t> header;
      for (Block *successor : op.getSuccessors())
        if (auto found = firstSites.find(successor); found != firstSites.end())
          header = std::min(found->second, header.value_or(SIZE_MAX));
      if (header)
        b.call(INSUM_SIM(Loop), {b.textAt(*header), b.site()});

      if (const Lowerings::Lowering *lower = lowerings.find(&op)) {
        converted &= succeeded((*lower)(&op, b));
      } else if (!isPortable(&op)) {
        b.unsupported().report();
        converted = false;
      }
    }
  }
  return success(converted);
}

static bool isDynamicSharedMemory(LLVM::GlobalOp global) {
  auto array = dyn_cast<LLVM::LLVMArrayType>(global.getType());
  return global.getAddrSpace() == sharedAddressSpace && array &&
         array.getNumElements() == 0;
}

/// Assertions keep their messages in constant strings.
static bool isMessage(LLVM::GlobalOp global) {
  return global.getAddrSpace() == 0 && global.getConstant() &&
         isa_and_present<StringAttr>(global.getValueOrNull());
}

LogicalResult mlir::insum::convertNVVMToSimulator(gpu::GPUModuleOp module) {
  Lowerings lowerings;
  populateControlLowerings(lowerings);
  populateMemoryLowerings(lowerings);
  populateWarpLowerings(lowerings);
  populateWarpgroupLowerings(lowerings);

  Emitter emitter(*module.getBody(), module.getName());
  bool converted = true;
  SmallVector<Operation *> obsolete;
  for (Operation *op :
       llvm::to_vector(llvm::make_pointer_range(*module.getBody()))) {
    emitter.moveTo(op);
    if (auto function = dyn_cast<LLVM::LLVMFuncOp>(op)) {
      if (function.isExternal()) {
        // Calls to it are either replaced or refused.
        if (function.getName() == "__assertfail")
          obsolete.push_back(op);
        continue;
      }
      converted &= succeeded(convertBody(function, lowerings, emitter));
      checkBlockSize(function, emitter);
      converted &= succeeded(convertAttributes(function));
    } else if (auto global = dyn_cast<LLVM::GlobalOp>(op)) {
      if (isDynamicSharedMemory(global)) {
        obsolete.push_back(op);
      } else if (!isMessage(global)) {
        emitter.unsupported()
            << " except for dynamic shared memory and constant strings";
        converted = false;
      }
    } else {
      emitter.unsupported().report();
      converted = false;
    }
  }
  emitter.finish();
  if (!converted)
    return failure();

  for (Operation *op : obsolete)
    op->erase();
  module.removeTargetsAttr();
  return success();
}
