//===- insum-lsp-server.cpp - MLIR's language server, with our dialects ---===//

#include "insum/Embedding/Embedding.h"
#include "mlir/InitAllDialects.h"
#include "mlir/InitAllExtensions.h"
#include "mlir/Tools/mlir-lsp-server/MlirLspServerMain.h"

int main(int argc, char **argv) {
  mlir::DialectRegistry registry;
  mlir::registerAllDialects(registry);
  mlir::registerAllExtensions(registry);
  mlir::insum::registerEverything(registry);
  return failed(mlir::MlirLspServerMain(argc, argv, registry));
}
