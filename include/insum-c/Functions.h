//===- Functions.h - Running a function of an MLIR module ---------*- C -*-===//
//
// The function has einsums, or ops that --insum-raise-linalg makes einsums of.
// This serves tests and trials: every call compiles, copies its operands and
// waits. To ship a function, compile it with --insum-export.
//
//===----------------------------------------------------------------------===//

#ifndef INSUM_C_FUNCTIONS_H
#define INSUM_C_FUNCTIONS_H

#include "insum-c/Insum.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct InsumFunction InsumFunction;

/// Reads a module, as text or bytecode. The options are a statement's target,
/// arch, seed, precision and deterministic, and
///
///     function   its name, unless only one has einsums, or one is `main`
///     file       what messages call the module
INSUM_API InsumResult insumFunctionCreate(const char *module, size_t length,
                                          const InsumOption *options,
                                          size_t numOptions,
                                          InsumFunction **result);
INSUM_API void insumFunctionDestroy(InsumFunction *function);

INSUM_API size_t insumFunctionGetNumArguments(const InsumFunction *function);
INSUM_API size_t insumFunctionGetNumResults(const InsumFunction *function);
/// A dynamic length is -1, a scalar has no axes, and `index` is i64.
INSUM_API void insumFunctionGetArgumentType(const InsumFunction *function,
                                            size_t argument,
                                            InsumOutputType *type);

/// The type of each result for these arguments, which are on the host and
/// row-major. A sparse result may keep dynamic lengths.
INSUM_API InsumResult insumFunctionInfer(const InsumFunction *function,
                                         const InsumOperand *arguments,
                                         InsumOutputType *results);

/// Changes no argument. Each result goes to its place in `dense`, which the
/// caller has allocated, or in `sparse`. If `seconds` is not null, it receives
/// the median time of further runs.
INSUM_API InsumResult insumFunctionRun(const InsumFunction *function,
                                       const InsumOperand *arguments,
                                       const InsumArray *dense,
                                       InsumSparse **sparse, double *seconds);

/// As insumStatementEmit, or for the stage "explain", the steps and kernels.
INSUM_API InsumResult insumFunctionEmit(const InsumFunction *function,
                                        const InsumOperand *arguments,
                                        const char *stage,
                                        InsumTextCallback callback,
                                        void *context);

#ifdef __cplusplus
}
#endif

#endif // INSUM_C_FUNCTIONS_H
