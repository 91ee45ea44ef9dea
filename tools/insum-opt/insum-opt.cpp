//===- insum-opt.cpp - Runs Insum's passes on MLIR files ------------------===//

#include "insum/Embedding/Embedding.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/InitAllDialects.h"
#include "mlir/InitAllExtensions.h"
#include "mlir/InitAllPasses.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"

int main(int argc, char **argv) {
  mlir::DialectRegistry registry;
  mlir::registerAllDialects(registry);
  mlir::registerAllExtensions(registry);
  mlir::registerAllPasses();
  mlir::insum::registerEverything(registry);
  mlir::insum::registerPasses();
  // Raising reads StableHLO and others in the generic form.
  registry.addExtension(
      +[](mlir::MLIRContext *context, mlir::func::FuncDialect *) {
        context->allowUnregisteredDialects();
      });
  return mlir::asMainReturnCode(
      mlir::MlirOptMain(argc, argv, "Insum's optimizer\n", registry));
}
