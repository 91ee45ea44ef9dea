//===- DialectHandle.cpp - Registration from C ----------------------------===//

#include "insum-c/Dialect.h"
#include "insum/Dialect/Insum/IR/Insum.h"
#include "insum/Embedding/Embedding.h"
#include "mlir/CAPI/Registration.h"

MLIR_DEFINE_CAPI_DIALECT_REGISTRATION(Insum, insum, mlir::insum::InsumDialect)

void insumRegisterEverything(MlirDialectRegistry registry) {
  mlir::insum::registerEverything(*unwrap(registry));
}

void insumRegisterPasses() { mlir::insum::registerPasses(); }
