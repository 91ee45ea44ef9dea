//===- Sparse.cpp - The C API of sparse tensors ---------------------------===//

#include "Handles.h"
#include "insum/Runtime/Cuda.h"
#include "insum/Support/Error.h"

using namespace insum;

InsumResult insumSparseCreate(const InsumArray *coords, const int64_t *shape,
                              const InsumArray *values, const int64_t *block,
                              const InsumQueue *queue, InsumSparse **result) {
  return guard([&] {
    Array given = unwrap(*coords, "coords");
    if (given.getRank() != 2 || given.shape[0] < 1 ||
        given.shape[0] > INSUM_MAX_RANK)
      fail("expected coordinates of shape modes by entries, with 1 to ",
           INSUM_MAX_RANK, " modes, found ", formatShape(given.shape));
    int64_t modes = given.shape[0];
    Shape sizes = block ? Shape(block, block + modes) : Shape();
    if (std::any_of(sizes.begin(), sizes.end(),
                    [](int64_t size) { return size < 1; }))
      fail("expected positive block sizes, found ", formatShape(sizes));
    Shape lengths(shape, shape + modes);
    Array entries = unwrap(*values, "values");
    std::optional<Pattern> pattern;
    if (given.device != kHost && given.device == entries.device && !block) {
      cuda::Scope scope(given.device);
      cuda::synchronize(unwrap(queue).stream);
      pattern = copyOnDevice(given, lengths);
    }
    if (!pattern && given.device != kHost)
      given = cuda::copyTo(kHost, given, unwrap(queue));
    if (!pattern)
      pattern.emplace(given, lengths);
    *result = new InsumSparse(std::make_shared<SharedPattern>(*pattern, sizes),
                              entries, unwrap(queue));
  });
}

InsumResult insumSparseCreateCompressed(const InsumArray *pointers,
                                        const InsumArray *indices, int32_t mode,
                                        const int64_t *shape,
                                        const InsumArray *values,
                                        const InsumQueue *queue,
                                        InsumSparse **result) {
  return guard([&] {
    Array starts = unwrap(*pointers, "pointers");
    Array others = unwrap(*indices, "indices"),
          entries = unwrap(*values, "values");
    Shape lengths(shape, shape + 2);
    if (mode != 0 && mode != 1)
      fail("expected the mode 0 or 1, found ", mode);
    if (starts.getRank() != 1 || others.getRank() != 1 ||
        !isIndex(starts.dtype) || !isIndex(others.dtype))
      fail("expected pointers and indices that are lists of i32 or i64");
    if (starts.shape[0] - 1 != lengths[mode] || lengths[mode] < 0)
      fail("expected a pointer for each of ", lengths[mode],
           mode == 0 ? " rows" : " columns", " and one more, found ",
           starts.shape[0]);
    std::optional<Pattern> pattern;
    if (starts.device != kHost && starts.device == entries.device) {
      cuda::Scope scope(starts.device);
      cuda::synchronize(unwrap(queue).stream);
      pattern = expandOnDevice(starts, others, mode, lengths);
    }
    if (!pattern)
      pattern = expandPointers(cuda::copyTo(kHost, starts, unwrap(queue)),
                               cuda::copyTo(kHost, others, unwrap(queue)), mode,
                               lengths);
    *result = new InsumSparse(std::make_shared<SharedPattern>(*pattern),
                              entries, unwrap(queue));
  });
}

void insumSparseExpectOneUse(InsumSparse *sparse) {
  sparse->pattern->expectOneUse();
}

InsumResult insumSparseWithValues(const InsumSparse *sparse,
                                  const InsumArray *values,
                                  const InsumQueue *queue,
                                  InsumSparse **result) {
  return guard([&] {
    *result = new InsumSparse(sparse->pattern, unwrap(*values, "values"),
                              unwrap(queue));
  });
}

void insumSparseDestroy(InsumSparse *sparse) { delete sparse; }

void insumSparseDescribe(const InsumSparse *sparse, InsumSparseInfo *info) {
  SharedPattern &pattern = *sparse->pattern;
  auto [plans, bytes] = pattern.measurePlans();
  auto [derivations, derivedBytes] = pattern.measureDerivations();
  *info = {sparse->shape.data(),
           int32_t(sparse->shape.size()),
           int32_t(pattern.getNumModes()),
           pattern.getNumEntries(),
           InsumDType(sparse->dtype),
           sparse->device,
           {},
           plans + derivations,
           bytes + derivedBytes + sparse->getPackedBytes()};
}

InsumResult insumSparseGetCoords(const InsumSparse *sparse,
                                 InsumArray *coords) {
  return guard([&] { *coords = wrap(sparse->pattern->getOnHost().coords); });
}

void insumSparseGetInfo(const InsumSparse *sparse, InsumSparseInfo *info) {
  insumSparseDescribe(sparse, info);
  insumSparseGetCoords(sparse, &info->coords);
}

InsumResult insumSparseCopyValues(const InsumSparse *sparse,
                                  const InsumArray *destination,
                                  const InsumQueue *queue) {
  return guard([&] {
    Array to = unwrap(*destination, "destination");
    Array from = sparse->getValues(unwrap(queue));
    if (to.dtype != from.dtype || to.shape != from.shape)
      fail("expected room for ", formatShape(from.shape), " values of type ",
           getName(from.dtype));
    cuda::copy(from, to, unwrap(queue));
  });
}

void insumSparseGetFormat(const InsumSparse *sparse, InsumTextCallback callback,
                          void *context) {
  std::string text = sparse->pattern->getLastFormat().getStorage().str();
  callback(text.data(), text.size(), context);
}

InsumResult insumSparsePack(const InsumSparse *sparse, const char *text,
                            const InsumQueue *queue,
                            InsumArrayCallback callback, void *context) {
  return guard([&] {
    Format format = Format::parse(text);
    format.uniform = false;
    if (format.group == 0 && format.block.empty() && !format.twoOfFour &&
        !format.dense)
      fail("expected a format such as coo, group:8 or block:32x32, found '",
           text, "'");
    format.group = std::max<int64_t>(format.group, 1);
    format.mode = std::max<int64_t>(format.mode, 0);
    format.bits =
        std::max<int64_t>(format.bits, sparse->pattern->isWide ? 64 : 32);
    // The tensor does not keep a plan that no kernel of its own will use.
    PlacedPlan plan{buildPlan(sparse->pattern->getOnHost(), format), format,
                    kHost};
    std::vector<Array> arrays = plan.coordinates;
    arrays.push_back(pack(
        plan,
        cuda::copyTo(kHost, sparse->getValues(unwrap(queue)), unwrap(queue)),
        {}));
    for (const Array &array : arrays) {
      InsumArray view = wrap(array);
      callback(&view, context);
    }
  });
}
