//===- Sparse.cpp - The C API of sparse tensors ---------------------------===//

#include "Handles.h"
#include "insum/Runtime/Cuda.h"
#include "insum/Support/Error.h"

using namespace insum;

static GivenPattern getArrays(const InsumSparseParts &parts) {
  GivenPattern given{
      unwrap(*parts.indices, parts.pointers ? "indices" : "coords")};
  given.name = parts.name ? parts.name : "";
  const Array &indices = given.indices;
  if (!parts.pointers) {
    if (indices.getRank() != 2 || indices.shape[0] < 1 ||
        indices.shape[0] > INSUM_MAX_RANK)
      fail("expected coordinates of shape modes by entries, with 1 to ",
           INSUM_MAX_RANK, " modes, found ", formatShape(indices.shape));
    given.shape.assign(parts.shape, parts.shape + indices.shape[0]);
    return given;
  }
  const Array &pointers =
      given.pointers.emplace(unwrap(*parts.pointers, "pointers"));
  given.shape.assign(parts.shape, parts.shape + 2);
  given.mode = parts.mode;
  if (parts.mode != 0 && parts.mode != 1)
    fail("expected the mode 0 or 1, found ", parts.mode);
  if (pointers.getRank() != 1 || indices.getRank() != 1 ||
      !isIndex(pointers.dtype) || !isIndex(indices.dtype))
    fail("expected pointers and indices that are lists of i32 or i64");
  return given;
}

/// Makes `given.shape` count blocks.
static void divideShape(GivenPattern &given, const Shape &block) {
  Shape shape = given.shape;
  double cells = double(given.indices.shape.back());
  for (size_t mode = 0; mode < block.size(); ++mode) {
    if (shape[mode] % block[mode] != 0)
      fail("blocks of ", formatShape(block), " do not divide the shape ",
           formatShape(shape));
    given.shape[mode] /= block[mode];
    cells *= double(block[mode]);
  }
  if (cells > INT32_MAX ||
      *std::max_element(shape.begin(), shape.end()) > INT32_MAX)
    fail("a tensor that comes as blocks must have fewer than 2^31 entries, and "
         "shorter axes than that");
}

static std::shared_ptr<SharedPattern> makePattern(const InsumSparseParts &parts,
                                                  bool countsBlocks, int device,
                                                  const InsumQueue &queue) {
  GivenPattern given = getArrays(parts);
  Shape block;
  if (parts.block)
    block.assign(parts.block, parts.block + given.shape.size());
  if (std::any_of(block.begin(), block.end(),
                  [](int64_t size) { return size < 1; }))
    fail("expected positive block sizes, found ", formatShape(block));
  countsBlocks &= !block.empty();
  if (countsBlocks)
    divideShape(given, block);
  if (int64_t lines = given.shape[given.mode];
      given.pointers && (given.pointers->shape[0] - 1 != lines || lines < 0))
    fail("expected a pointer for each of ", lines,
         given.mode == 0 ? " rows" : " columns", " and one more, found ",
         given.pointers->shape[0]);
  auto [pattern, arrival] = Arrival::take(
      given, countsBlocks || block.empty() ? device : kHost, queue);
  if (!countsBlocks)
    return std::make_shared<SharedPattern>(pattern, std::move(arrival), block);
  return std::make_shared<SharedPattern>(
      std::make_shared<SharedPattern>(pattern, std::move(arrival)), block);
}

static InsumResult create(const InsumSparseParts &parts, bool countsBlocks,
                          const InsumQueue *queue, InsumSparse **result) {
  return guard([&] {
    Array values = unwrap(*parts.values, "values");
    auto pattern =
        makePattern(parts, countsBlocks, values.device, unwrap(queue));
    if (parts.name)
      pattern->expectOneUse();
    *result = new InsumSparse(pattern, values, unwrap(queue),
                              /*borrows=*/parts.name != nullptr);
  });
}

InsumResult insumSparseCreateFromParts(const InsumSparseParts *parts,
                                       const InsumQueue *queue,
                                       InsumSparse **result) {
  return create(*parts, /*countsBlocks=*/true, queue, result);
}

InsumResult insumSparseCreate(const InsumArray *coords, const int64_t *shape,
                              const InsumArray *values, const int64_t *block,
                              const InsumQueue *queue, InsumSparse **result) {
  return create({nullptr, coords, 0, shape, block, values},
                /*countsBlocks=*/false, queue, result);
}

InsumResult insumSparseCreateCompressed(const InsumArray *pointers,
                                        const InsumArray *indices, int32_t mode,
                                        const int64_t *shape,
                                        const InsumArray *values,
                                        const InsumQueue *queue,
                                        InsumSparse **result) {
  return create({pointers, indices, mode, shape, nullptr, values},
                /*countsBlocks=*/false, queue, result);
}

void insumSparseUseOwnMemory(InsumSparse *sparse) {
  sparse->hasOwnMemory = true;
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

InsumResult insumSparseBorrowValues(const InsumSparse *sparse,
                                    const InsumArray *values,
                                    const InsumQueue *queue,
                                    InsumSparse **result) {
  return guard([&] {
    *result = new InsumSparse(sparse->pattern, unwrap(*values, "values"),
                              unwrap(queue), /*borrows=*/true);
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
