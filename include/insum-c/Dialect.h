//===- Dialect.h - The dialect and its passes, for MLIR's C API ---*- C -*-===//
//
// These are in libInsumMLIR.so.
//
//===----------------------------------------------------------------------===//

#ifndef INSUM_C_DIALECT_H
#define INSUM_C_DIALECT_H

#include "mlir-c/IR.h"

#ifdef __cplusplus
extern "C" {
#endif

/// mlirGetDialectHandle__insum__, which is enough to parse and build the ops.
MLIR_DECLARE_CAPI_DIALECT_REGISTRATION(Insum, insum);

/// Adds the dialect, and all that its passes and pipelines need.
MLIR_CAPI_EXPORTED void insumRegisterEverything(MlirDialectRegistry registry);
/// Registers every pass and pipeline by name, for mlirParsePassPipeline.
MLIR_CAPI_EXPORTED void insumRegisterPasses(void);

#ifdef __cplusplus
}
#endif

#endif // INSUM_C_DIALECT_H
