//===- CodeGen.cpp - From the llvm dialect to PTX and to object code ------===//

#include "insum/Target/CodeGen.h"
#include "mlir/Conversion/NVVMToLLVM/NVVMToLLVM.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/ExecutionEngine/OptUtils.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/GPU/GPUToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/NVVM/NVVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "mlir/Transforms/WalkPatternRewriteDriver.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"
#include "llvm/TargetParser/Host.h"
#include <mutex>

namespace mlir::insum {

void registerTranslations(DialectRegistry &registry) {
  registerBuiltinDialectTranslation(registry);
  registerGPUDialectTranslation(registry);
  registerLLVMDialectTranslation(registry);
  registerNVVMDialectTranslation(registry);
}

static FailureOr<std::string> generate(Operation *op, StringRef tripleName,
                                       StringRef processor, StringRef features,
                                       bool optimize) {
  static std::once_flag once;
  std::call_once(once, [] {
    llvm::InitializeNativeTarget();
    llvm::InitializeNativeTargetAsmPrinter();
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
  });
  llvm::Triple triple(tripleName);
  std::string problem;
  const llvm::Target *target =
      llvm::TargetRegistry::lookupTarget(triple, problem);
  if (!target)
    return op->emitError(problem);
  // LLVM would warn, and then abort on a processor without 64-bit mode.
  if (!triple.isNVPTX() && !std::unique_ptr<llvm::MCSubtargetInfo>(
                                target->createMCSubtargetInfo(triple, "", ""))
                                ->isCPUStringValid(processor))
    return op->emitError("expected a processor that LLVM knows, found '")
           << processor << "'";
  std::unique_ptr<llvm::TargetMachine> machine(target->createTargetMachine(
      triple, processor, features, {}, llvm::Reloc::PIC_, std::nullopt,
      optimize ? llvm::CodeGenOptLevel::Default : llvm::CodeGenOptLevel::None));

  llvm::LLVMContext context;
  std::unique_ptr<llvm::Module> module =
      translateModuleToLLVMIR(op, context, "insum");
  if (!module)
    return failure();
  module->setTargetTriple(triple);
  module->setDataLayout(machine->createDataLayout());
  if (optimize)
    if (llvm::Error error = makeOptimizingTransformer(
            /*optLevel=*/1, /*sizeLevel=*/0, machine.get())(module.get()))
      return op->emitError(llvm::toString(std::move(error)));

  SmallString<0> code;
  llvm::raw_svector_ostream stream(code);
  llvm::legacy::PassManager passes;
  if (machine->addPassesToEmitFile(passes, stream, nullptr,
                                   triple.isNVPTX()
                                       ? llvm::CodeGenFileType::AssemblyFile
                                       : llvm::CodeGenFileType::ObjectFile))
    return op->emitError("LLVM cannot emit code for ") << tripleName;
  passes.run(*module);
  return std::string(code);
}

FailureOr<std::string> translateToPTX(gpu::GPUModuleOp module) {
  ArrayAttr targets = module.getTargetsAttr();
  auto target = targets ? dyn_cast<NVVM::NVVMTargetAttr>(targets[0]) : nullptr;
  if (!target)
    return module.emitError(
        "expected an NVVM target; run convert-insum-to-nvvm "
        "first");
  for (LLVM::LLVMFuncOp function : module.getOps<LLVM::LLVMFuncOp>())
    if (function.getName().starts_with("__nv_"))
      return function.emitError("expected no call of libdevice, found ")
             << function.getName();
  // Upstream writes PTX itself for the ops that LLVM has no intrinsic for.
  RewritePatternSet patterns(module.getContext());
  populateNVVMToLLVMConversionPatterns(patterns);
  walkAndApplyPatterns(module, std::move(patterns));
  return generate(module, target.getTriple(), target.getChip(),
                  target.getFeatures(), /*optimize=*/true);
}

static std::string getHostFeatures() {
  SmallVector<std::string> features;
  for (const auto &[name, present] : llvm::sys::getHostCPUFeatures())
    // The instructions that round to bf16 flush subnormal numbers to zero.
    features.push_back(
        (present && name != "avx512bf16" && name != "avxneconvert" ? "+"
                                                                   : "-") +
        name.str());
  llvm::sort(features);
  return llvm::join(features, ",");
}

FailureOr<std::string> translateToObject(ModuleOp module, bool optimize,
                                         StringRef processor) {
  if (!processor.empty())
    return generate(module, llvm::sys::getProcessTriple(), processor, "",
                    optimize);
  return generate(module, llvm::sys::getProcessTriple(),
                  llvm::sys::getHostCPUName(), getHostFeatures(), optimize);
}

std::string describeHostProcessor() {
  return llvm::sys::getHostCPUName().str() + " " + getHostFeatures();
}

} // namespace mlir::insum
