//===- Insum.h - The C API of libinsum ----------------------------*- C -*-===//
//
// A function that returns InsumResult leaves its outputs untouched when it
// fails, and insumGetLastError then names the cause. Handles may be used from
// several threads at once. Pointers passed in are borrowed for the call, or
// until its work on the stream is done if they point to device memory.
//
// A handle may be destroyed as soon as the calls that take it have returned,
// which waits for no GPU. The memory and the code that a kernel or a captured
// graph still needs are freed later. No handle keeps a stream.
//
// Enumerations only gain values at their end, and structures only give meaning
// to their reserved fields, which a caller must set to zero. Texts meant for
// people (messages, explanations, emitted code) may change between releases.
//
//===----------------------------------------------------------------------===//

#ifndef INSUM_C_INSUM_H
#define INSUM_C_INSUM_H

#include <stddef.h>
#include <stdint.h>

#define INSUM_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

typedef enum { InsumSuccess = 0, InsumFailure = 1 } InsumResult;

/// The message of this thread's last failure, valid until its next one.
INSUM_API const char *insumGetLastError(void);
INSUM_API const char *insumGetVersion(void);

/// Lets long calls be stopped, as by Ctrl-C. From now on, the thread of each
/// call runs `check` about ten times a second, with no lock held. If that
/// returns other than 0, the call fails with the message "interrupted", and may
/// have written part of its output. Null turns this off.
INSUM_API void insumSetInterruptCheck(int (*check)(void));

/// Receives a text that is valid during the call.
typedef void (*InsumTextCallback)(const char *text, size_t length,
                                  void *context);

//===----------------------------------------------------------------------===//
// Arrays and devices
//===----------------------------------------------------------------------===//

typedef enum {
  InsumF16,
  InsumBF16,
  InsumF32,
  InsumF64,
  InsumI32,
  InsumI64,
  InsumI8,
  /// With NaN and without infinities, which others call E4M3FN.
  InsumF8E4M3,
  InsumF8E5M2,
  /// A real and an imaginary part, of f32 or of f64.
  InsumC64,
  InsumC128,
  /// A byte that is 0 or 1.
  InsumBool,
} InsumDType;

/// A device is this, or the ordinal of a CUDA device.
#define INSUM_HOST (-1)
/// For insumDescribeGpu: the GPU that the target cuda copies host operands to.
/// That is the one of this thread's CUDA context, or GPU 0 if it has none.
#define INSUM_CURRENT_GPU (-2)
#define INSUM_MAX_RANK 16

/// A view of dense memory.
typedef struct {
  void *data;
  const int64_t *shape;
  /// In elements, of any sign. Null means row-major.
  const int64_t *strides;
  int32_t rank;
  InsumDType dtype;
  int32_t device;
} InsumArray;

/// Where the library gets device memory for workspaces and sparse values.
/// `allocate` returns memory aligned to 16 bytes, or null, and sets `*owner` to
/// what `release` will be given. Both must be ordered with the stream of the
/// call that allocates, as a caching allocator's are. `release` may run in a
/// later call, on any thread.
typedef struct {
  void *(*allocate)(void *context, size_t bytes, int32_t device, void **owner);
  void (*release)(void *owner);
  void *context;
} InsumAllocator;

/// How a call works on a GPU. Null, or all zeros, means the default stream and
/// the driver's stream-ordered allocator.
typedef struct {
  void *stream;
  InsumAllocator allocator;
  /// 1 if what the allocator gives while the stream is being captured belongs
  /// to that graph even once it is released, and goes back to the driver only
  /// after the graph has ended, as PyTorch's does. If 0, it is released only
  /// after the graph has been destroyed.
  intptr_t allocatorKnowsGraphs;
  void *reserved[3];
} InsumQueue;

/// Gives the name and the `arch` of a GPU, valid for good. Fails, saying why,
/// if there is no such GPU or it is too old. It takes none of its memory.
INSUM_API InsumResult insumDescribeGpu(int32_t device, const char **name,
                                       const char **arch);

/// Waits for every GPU in use, and fails if a kernel has met a bad index value
/// that no call has reported yet.
INSUM_API InsumResult insumSynchronize(void);

//===----------------------------------------------------------------------===//
// Sparse tensors
//===----------------------------------------------------------------------===//

/// An immutable snapshot of coordinates and values, with the plans built for
/// its pattern. It lives on the device that its values came from.
typedef struct InsumSparse InsumSparse;

typedef struct {
  /// The modes, then the dense axes. Valid while the tensor is.
  const int64_t *shape;
  int32_t rank;
  int32_t modes;
  int64_t entries;
  InsumDType dtype;
  int32_t device;
  /// Modes by entries, i32 or i64, on the host, in the caller's order. Valid
  /// while the tensor is, and not to be written.
  InsumArray coords;
  /// The plans built so far for this pattern, and their bytes, packed values
  /// included.
  int64_t plans;
  int64_t planBytes;
  int64_t reserved[8];
} InsumSparseInfo;

/// `coords` is modes by entries, `shape` has a length for each mode, and
/// `values` is entries by any dense axes. `block` is null, or a size for each
/// mode if the entries came in blocks, which then are the default format.
INSUM_API InsumResult insumSparseCreate(
    const InsumArray *coords, const int64_t *shape, const InsumArray *values,
    const int64_t *block, const InsumQueue *queue, InsumSparse **result);
/// The same for a matrix in CSR if `mode` is 0, or in CSC if it is 1.
INSUM_API InsumResult insumSparseCreateCompressed(
    const InsumArray *pointers, const InsumArray *indices, int32_t mode,
    const int64_t *shape, const InsumArray *values, const InsumQueue *queue,
    InsumSparse **result);

typedef struct InsumSparseParts {
  /// Without pointers, `indices` is modes by entries. With them, it is a matrix
  /// that is compressed along `mode`.
  const InsumArray *pointers, *indices;
  int32_t mode;
  const int64_t *shape;
  /// Null, or a size for each mode, as in BSR. The pointers and the indices
  /// then count blocks, and `values` has a row for each cell of each.
  const int64_t *block;
  const InsumArray *values;
  /// If this is not null, the tensor is the operand of that name in one call.
  /// It may then use `values` where they are, until that call's work is done.
  const char *name;
} InsumSparseParts;
/// The general form of the two above. None of them waits for arrays that are on
/// the values' GPU, so a later call reports a bad one, as for an index tensor.
INSUM_API InsumResult insumSparseCreateFromParts(const InsumSparseParts *parts,
                                                 const InsumQueue *queue,
                                                 InsumSparse **result);
/// Keeps what later calls add to the tensor out of their queues' allocators.
INSUM_API void insumSparseUseOwnMemory(InsumSparse *sparse);
/// Says that the pattern will serve one call, so that no plan is built that
/// pays only over many.
INSUM_API void insumSparseExpectOneUse(InsumSparse *sparse);
/// Shares the pattern and the plans of `sparse`. The values may differ in type,
/// dense axes and device.
INSUM_API InsumResult insumSparseWithValues(const InsumSparse *sparse,
                                            const InsumArray *values,
                                            const InsumQueue *queue,
                                            InsumSparse **result);
/// The same for one call, which may use `values` where they are.
INSUM_API InsumResult insumSparseBorrowValues(const InsumSparse *sparse,
                                              const InsumArray *values,
                                              const InsumQueue *queue,
                                              InsumSparse **result);
INSUM_API void insumSparseDestroy(InsumSparse *sparse);
/// Everything but `coords`, which may be on a GPU alone.
INSUM_API void insumSparseDescribe(const InsumSparse *sparse,
                                   InsumSparseInfo *info);
/// Gives `coords`, and the first time may wait for a GPU to send them.
INSUM_API InsumResult insumSparseGetCoords(const InsumSparse *sparse,
                                           InsumArray *coords);
/// Both of those. If the second fails, `coords` has no data.
INSUM_API void insumSparseGetInfo(const InsumSparse *sparse,
                                  InsumSparseInfo *info);
/// Writes the values, in the caller's order, to a row-major array of their type
/// and shape on any device.
INSUM_API InsumResult insumSparseCopyValues(const InsumSparse *sparse,
                                            const InsumArray *destination,
                                            const InsumQueue *queue);
/// The format of the plan last used, such as "group:2", or "coo" before any.
INSUM_API void insumSparseGetFormat(const InsumSparse *sparse,
                                    InsumTextCallback callback, void *context);

/// Receives a row-major host array that is valid during the call.
typedef void (*InsumArrayCallback)(const InsumArray *array, void *context);
/// Gives the arrays of `format` one by one: the group coordinates, the slot
/// coordinates of each other mode, and the values. Padding is -1 and 0.
INSUM_API InsumResult insumSparsePack(const InsumSparse *sparse,
                                      const char *format,
                                      const InsumQueue *queue,
                                      InsumArrayCallback callback,
                                      void *context);

//===----------------------------------------------------------------------===//
// Statements
//===----------------------------------------------------------------------===//

/// A parsed statement or program with its options, and the kernels compiled for
/// it.
typedef struct InsumStatement InsumStatement;

///     target         auto (where the operands are), cpu, cuda or sim
///     arch           sm_80 or later, such as sm_86 or sm_90a
///     format.<name>  auto, coo, group:<size>, block:<size>x<size>, 2:4 or
///                    dense
///     precision      exact or fast
///     deterministic  true or false
///     padding        -1
///     unique.<name>  true promises that this index tensor holds no value
///                    twice, apart from padding
///     out_dtype      f16, bf16, f32, f64, i32, i64, c64 or c128, for an absent
///                    output
///     result         auto, dense or sparse, for an absent output; or values,
///                    for the values of a result with the pattern of the one
///                    sparse input, as a dense output with a row for each entry
///     outputs        the left sides that a call gives, with commas between
///                    them, instead of the last
///     schedule       an #insum.schedule attribute, instead of the chosen one
///     tune           the seconds to search for each kernel's schedule, true
///                    for 10, or false
///     seed           the simulator's order of blocks and warps
typedef struct {
  const char *name;
  const char *value;
} InsumOption;

typedef enum {
  InsumOperandDense,
  InsumOperandSparse,
  /// A constant, or an omitted output, whose array's `shape` is null or gives
  /// its shape.
  InsumOperandAbsent,
  /// An omitted output, now allocated as insumStatementInfer said, with any
  /// contents.
  InsumOperandFresh,
} InsumOperandKind;

/// Calls take one of these for each tensor of the statement, in its order. The
/// operands share a device, except that one without axes may be on the host.
typedef struct {
  InsumOperandKind kind;
  InsumArray array;
  const InsumSparse *sparse;
  void *reserved[2];
} InsumOperand;

INSUM_API InsumResult insumStatementCreate(const char *text,
                                           const InsumOption *options,
                                           size_t numOptions,
                                           InsumStatement **result);
INSUM_API void insumStatementDestroy(InsumStatement *statement);

/// The most elements that a constant may have.
#define INSUM_MAX_CONSTANT 65536

/// A new statement in which the input `name` is a snapshot of `values`, which
/// kernels may have compiled in. The tensor keeps its number, and its operand
/// is InsumOperandAbsent in every call, on any device.
INSUM_API InsumResult insumStatementWithConstant(
    const InsumStatement *statement, const char *name, const InsumArray *values,
    const InsumQueue *queue, InsumStatement **result);
/// Whether a tensor is constant. If so, and `values` is not null, that is set
/// to the row-major snapshot on the host, which is valid while the statement
/// is.
INSUM_API int insumStatementGetConstant(const InsumStatement *statement,
                                        size_t tensor, InsumArray *values);

/// The outputs come first, and the inputs follow as the text first names them.
/// A temporary is no tensor of a call. Most statements have one output, tensor
/// 0.
INSUM_API size_t insumStatementGetNumTensors(const InsumStatement *statement);
INSUM_API size_t insumStatementGetNumOutputs(const InsumStatement *statement);
INSUM_API const char *
insumStatementGetTensorName(const InsumStatement *statement, size_t tensor);
/// The number of subscripts that the text gives a tensor, or the one whose
/// gradient it is.
INSUM_API int32_t insumStatementGetTensorRank(const InsumStatement *statement,
                                              size_t tensor);

typedef struct {
  int64_t shape[INSUM_MAX_RANK];
  int32_t rank;
  InsumDType dtype;
  int32_t device;
  /// How many leading axes are sparse.
  int32_t modes;
  int32_t reserved[4];
} InsumOutputType;

/// Checks the operands and says what each output is, or must be if it is
/// absent. Here and below, `result` has room for one item for each output.
INSUM_API InsumResult insumStatementInfer(InsumStatement *statement,
                                          const InsumOperand *operands,
                                          InsumOutputType *result);

/// For a tracer, which has no operands yet: sets the `dtype` and the `modes` of
/// each absent output from those of each tensor. The entries of outputs and of
/// constants are ignored.
INSUM_API InsumResult insumStatementPredict(const InsumStatement *statement,
                                            const InsumDType *dtypes,
                                            const int32_t *modes,
                                            InsumOutputType *result);

/// Computes the outputs, planning and compiling first if need be. With operands
/// on a GPU it only enqueues, and a bad index value is reported by a later call
/// or by insumSynchronize. With host operands it returns when it is done.
INSUM_API InsumResult insumStatementRun(InsumStatement *statement,
                                        const InsumOperand *operands,
                                        const InsumQueue *queue);

/// As insumStatementRun, for an absent output to which insumStatementInfer
/// gives `modes`. `dtype` is the type that it gives, or another that the output
/// may have. The caller destroys the result, which is on the operands' device.
INSUM_API InsumResult insumStatementRunSparse(InsumStatement *statement,
                                              const InsumOperand *operands,
                                              InsumDType dtype,
                                              const InsumQueue *queue,
                                              InsumSparse **result);

/// The sums that a call has kept for its gradients. See insumStatementKeep.
typedef struct InsumKept InsumKept;
INSUM_API void insumKeptDestroy(InsumKept *kept);

/// The general form of those two. `dtypes` and `sparse` have an item for each
/// output, of which only those of absent outputs count, and may be null if none
/// is absent. `kept` is null, or where a statement from insumStatementKeep puts
/// what it keeps, or from where its gradients take that.
INSUM_API InsumResult insumStatementRunAll(InsumStatement *statement,
                                           const InsumOperand *operands,
                                           const InsumDType *dtypes,
                                           const InsumQueue *queue,
                                           InsumSparse **sparse,
                                           InsumKept **kept);

/// Gives the code at `stage`: insum, linalg, vector, nvgpu, nvvm or ptx. With
/// the option `arch` it needs no GPU. The output may be absent. It is one
/// module, however many kernels the statement takes.
INSUM_API InsumResult insumStatementEmit(InsumStatement *statement,
                                         const InsumOperand *operands,
                                         const char *stage,
                                         InsumTextCallback callback,
                                         void *context);

/// Gives lines of `name: value` on the formats and the schedule. Under the
/// target sim, a statement with a dense output also runs on a copy of the
/// output and gives the counters. The output may be absent.
INSUM_API InsumResult insumStatementExplain(InsumStatement *statement,
                                            const InsumOperand *operands,
                                            InsumTextCallback callback,
                                            void *context);

typedef struct {
  /// What this statement has spent so far, in all its calls.
  double compileSeconds;
  double planSeconds;
  /// The functions that no cache held. One has all the kernels of a call.
  int64_t compilations;
  int64_t reserved[5];
} InsumCosts;
INSUM_API void insumStatementGetCosts(const InsumStatement *statement,
                                      InsumCosts *costs);

/// Gives the median time of one run, on a copy of the output, which may be
/// absent. On a GPU it times a CUDA graph of the run after flushing L2, and
/// leaves out the copying of host operands.
INSUM_API InsumResult insumStatementTime(InsumStatement *statement,
                                         const InsumOperand *operands,
                                         double *seconds);

/// The reference evaluator, for host operands. Fills two row-major arrays of
/// the output's shape: the result in f64, and for each cell how far from it a
/// correct kernel may be. The output, which may be absent, is only read. A
/// sparse result is given as a dense one, and a complex one is refused.
INSUM_API InsumResult insumStatementEvaluate(InsumStatement *statement,
                                             const InsumOperand *operands,
                                             double *values,
                                             double *tolerances);
/// The same with `values` of type `dtype`: f64 for a real output, i64 for one
/// of integers, which is then exact, or c128 for a complex one, whose
/// tolerances bound the modulus of the difference.
INSUM_API InsumResult insumStatementEvaluateAs(InsumStatement *statement,
                                               const InsumOperand *operands,
                                               InsumDType dtype, void *values,
                                               double *tolerances);
/// The same for any of several outputs.
INSUM_API InsumResult insumStatementEvaluateOutput(
    InsumStatement *statement, const InsumOperand *operands, size_t output,
    InsumDType dtype, void *values, double *tolerances);
/// The same for a sparse output, in memory that follows its entries. It gives
/// two tensors with the same sorted entries, which the caller destroys.
INSUM_API InsumResult insumStatementEvaluateSparse(InsumStatement *statement,
                                                   const InsumOperand *operands,
                                                   size_t output,
                                                   InsumSparse **values,
                                                   InsumSparse **tolerances);

//===----------------------------------------------------------------------===//
// Gradients
//===----------------------------------------------------------------------===//

typedef enum {
  InsumAssign,
  InsumAdd,
  InsumMax,
  InsumMin,
  InsumMean
} InsumCombiner;

/// That of the last statement that writes to tensor 0, or to another output.
INSUM_API InsumCombiner
insumStatementGetCombiner(const InsumStatement *statement);
INSUM_API InsumCombiner
insumStatementGetOutputCombiner(const InsumStatement *statement, size_t output);
/// Whether it is one statement of sums and products, with no function, quotient
/// or reduction but `sum`.
INSUM_API int insumStatementIsPolynomial(const InsumStatement *statement);
/// The tensor that is this factor, or -1 past the last. Numbers do not count.
/// Factors come in the order of the text. In a product with brackets, equal
/// accesses are one factor, unless a sum parts them.
INSUM_API int32_t insumStatementGetFactor(const InsumStatement *statement,
                                          size_t factor);
/// How often the right side reads the tensor's values.
INSUM_API int32_t insumStatementCountUses(const InsumStatement *statement,
                                          size_t tensor);
/// Whether each of those uses is a factor of a contraction: a product, as of
/// matrices, of two or more tensors with axes whose terms meet in a cell.
INSUM_API int insumStatementIsContracted(const InsumStatement *statement,
                                         size_t tensor);
/// The input whose axis `*inputAxis` is as long as this axis of the output, or
/// -1 if none must be. The axes of any further outputs are counted on.
INSUM_API int32_t insumStatementFindOutputAxis(const InsumStatement *statement,
                                               int32_t axis,
                                               int32_t *inputAxis);

/// A new statement that computes the gradients of `tensors`, in one function.
/// An output stands for its starting contents, and a sparse tensor, input or
/// result, for its values. With A, B and C
/// as in `C[i,n] = A[i,k] * B[k,n]`, the gradient of B has the tensors
///
///     C, A, B,   C', B'
///
/// The first are those of `statement`. Next comes the result of each output
/// that max= or min= writes last. Then come the gradient of each of its
/// outputs, and last, an output for each of `tensors`, which is overwritten.
/// Each has the type and the shape of the tensor that it goes with. A dense
/// input whose elements are not read may be absent if one of those gives its
/// shape, as C and B may here. But under max= and min=, and in a program, an
/// absent output says that it was omitted, so pass its starting contents if it
/// was not.
///
/// The new statement can be run, emitted, explained, timed and differentiated.
/// It refuses what has no gradient when it is first given operands.
INSUM_API InsumResult insumStatementDifferentiate(
    const InsumStatement *statement, const size_t *tensors, size_t count,
    InsumStatement **result);

/// Two statements for training, which compute nothing costly twice. `forward`
/// is as `statement`, but keeps the sums that the gradients of `tensors` read,
/// such as the maximum and the total of each row of a softmax. Its outputs must
/// be omitted. `backward` is as insumStatementDifferentiate gives it, but takes
/// the result of every output, and what `forward` kept for the same inputs.
/// Both are run by insumStatementRunAll. `backward` can also be explained,
/// except on the simulator, but not emitted or timed.
INSUM_API InsumResult insumStatementKeep(const InsumStatement *statement,
                                         const size_t *tensors, size_t count,
                                         InsumStatement **forward,
                                         InsumStatement **backward);

//===----------------------------------------------------------------------===//
// Modules
//===----------------------------------------------------------------------===//

/// Compiles `ir`, a module with gpu.launch_func and gpu.module, and calls its
/// function `main` on host arrays, one for each argument but the last, which is
/// the stream, an !llvm.ptr. The options are target (cuda or sim), arch and
/// seed.
INSUM_API InsumResult insumRunProgram(const char *ir,
                                      const InsumOption *options,
                                      size_t numOptions,
                                      const InsumArray *arrays,
                                      size_t numArrays);

#ifdef __cplusplus
}
#endif

#endif // INSUM_C_INSUM_H
