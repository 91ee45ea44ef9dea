//===- Runtime.h - What code compiled ahead of time needs ---------*- C -*-===//
//
// libinsum_runtime.so has these functions and, of Insum.h, insumGetLastError,
// insumDescribeGpu and insumSynchronize. libinsum.so has them all, so a program
// links one library or the other. The conventions are those of Insum.h.
//
//===----------------------------------------------------------------------===//

#ifndef INSUM_C_RUNTIME_H
#define INSUM_C_RUNTIME_H

#include "insum-c/Insum.h"

#ifdef __cplusplus
extern "C" {
#endif

/// The arrays of a sparse tensor in one format, on one device. Immutable. Under
/// the format "auto" it is the tensor itself, which makes and keeps the plans
/// that functions ask it for. A sparse result is such a one.
typedef struct InsumPlan InsumPlan;

/// `format` is the text that a generated header gives for the argument.
/// `coords` is modes by entries, in any order, `shape` has a length for each
/// mode, and `values` is entries by any dense axes. Both arrays are on the host
/// and are copied. Any stream may use the plan once this returns.
INSUM_API InsumResult insumPlanCreate(const char *format,
                                      const InsumArray *coords,
                                      const int64_t *shape,
                                      const InsumArray *values, int32_t device,
                                      InsumPlan **result);
/// For the format "auto": the coordinates, on the host, and the values, on the
/// plan's device. Both are as insumPlanCreate takes them, and last as it does.
INSUM_API InsumResult insumPlanGetEntries(const InsumPlan *plan,
                                          InsumArray *coords,
                                          InsumArray *values);
/// On a GPU, the memory stays until no kernel and no graph can read it.
INSUM_API void insumPlanDestroy(InsumPlan *plan);

/// For a compiler that calls host functions itself: fails if a launch or an
/// allocation on this thread has failed, after which they all do nothing until
/// this is called. An exported function does it before returning.
INSUM_API InsumResult insumFinishLaunches(void);
/// Likewise: frees the GPU memory of a buffer that a host function returned, in
/// the order of the stream that it was given. So this is a use of that stream,
/// as cuMemFreeAsync is.
INSUM_API void insumReleaseTemporary(void *memory);

#ifdef __cplusplus
}
#endif

#endif // INSUM_C_RUNTIME_H
