//===- insum-translate.cpp - Statements to MLIR, and MLIR to files --------===//

#include "insum/Conversion/Import.h"
#include "insum/Embedding/Passes.h"
#include "insum/Pipelines/Pipelines.h"
#include "insum/Target/CodeGen.h"
#include "insum/Target/Target.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/SparseTensor/IR/SparseTensor.h"
#include "mlir/Tools/mlir-translate/MlirTranslateMain.h"
#include "mlir/Tools/mlir-translate/Translation.h"
#include "llvm/Support/SourceMgr.h"

using namespace mlir;

static OwningOpRef<Operation *> importText(llvm::SourceMgr &sources,
                                           MLIRContext *context) {
  const llvm::MemoryBuffer &file =
      *sources.getMemoryBuffer(sources.getMainFileID());
  return mlir::insum::importProgram(context, file.getBuffer(),
                                    file.getBufferIdentifier());
}

static LogicalResult exportPTX(ModuleOp module, raw_ostream &output) {
  // A host's own kernels may still be in any dialect.
  SmallVector<gpu::GPUModuleOp> kernels;
  module.walk([&](gpu::GPUModuleOp each) { kernels.push_back(each); });
  if (kernels.size() > 1)
    llvm::erase_if(kernels, [](gpu::GPUModuleOp each) {
      return llvm::none_of(each.getOps<SymbolOpInterface>(), [](auto symbol) {
        return symbol.getName().starts_with("insum_");
      });
    });
  if (kernels.size() != 1)
    return module.emitError("expected one gpu.module, as insum-to-nvvm leaves");
  FailureOr<std::string> text = mlir::insum::translateToPTX(kernels[0]);
  if (succeeded(text))
    output << *text;
  return text;
}

static llvm::cl::opt<std::string> processor(
    "processor",
    llvm::cl::desc("The processor for --export-object, such as x86-64-v3. By "
                   "default this machine's, or any for code that uses a GPU"));

static FailureOr<StringRef> getExported(ModuleOp module, StringRef name) {
  if (auto text = module->getAttrOfType<StringAttr>(name))
    return text.getValue();
  return emitError(module.getLoc(),
                   "expected what insum-export leaves; run insum-opt "
                   "--insum-export on this file first");
}

static LogicalResult exportHeader(ModuleOp module, raw_ostream &output) {
  FailureOr<StringRef> text = getExported(module, mlir::insum::kHeaderAttrName);
  if (succeeded(text))
    output << *text;
  return text;
}

static LogicalResult exportObject(ModuleOp module, raw_ostream &output) {
  FailureOr<StringRef> arch = getExported(module, mlir::insum::kArchAttrName);
  if (failed(arch))
    return failure();
  StringRef fallback = *arch == "cpu"                  ? ""
                       : ::insum::Target::isCpu(*arch) ? *arch
                                                       : "generic";
  for (auto function : module.getOps<func::FuncOp>())
    return function.emitError("expected only the llvm dialect, found @")
           << function.getName()
           << ", which has no einsum; lower it, or take it out";
  FailureOr<std::string> object = mlir::insum::translateToObject(
      module, /*optimize=*/true, processor.empty() ? fallback : processor);
  if (succeeded(object))
    output << *object;
  return object;
}

/// A file that has not been exported must parse, to be told so.
static void registerExportable(DialectRegistry &registry) {
  mlir::insum::registerDialects(registry);
  registry.insert<sparse_tensor::SparseTensorDialect>();
}

int main(int argc, char **argv) {
  TranslateToMLIRRegistration importer(
      "import-einsum", "a statement and its tensors' types to a function",
      importText, mlir::insum::registerDialects);
  TranslateFromMLIRRegistration exporter(
      "nvvm-to-ptx", "the kernels of a module to PTX", exportPTX,
      mlir::insum::registerDialects);
  TranslateFromMLIRRegistration header("export-header",
                                       "what insum-export leaves to a C header",
                                       exportHeader, registerExportable);
  TranslateFromMLIRRegistration object(
      "export-object", "what insum-export leaves to an object file",
      exportObject, registerExportable);
  return failed(mlirTranslateMain(argc, argv, "Insum's translator\n"));
}
