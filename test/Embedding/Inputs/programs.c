// Calls programs.mlir and compares what it gives. With USE_CUDA it does so on a
// stream of its own, with an allocator that counts the temporaries.

#include "programs.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int failures;

static void require(int holds, const char *what, int line) {
  if (!holds)
    printf("line %d: %s\n", line, what);
  failures += !holds;
}
#define REQUIRE(condition) require(condition, #condition, __LINE__)

static InsumQueue queue;

#ifdef USE_CUDA
#include <cuda_runtime_api.h>

enum { kDevice = 0 };
static int live, mostLive, allowed = 1 << 30;

static void *allocateTemporary(void *context, size_t bytes, int32_t device,
                               void **owner) {
  REQUIRE(context == &queue && device == kDevice);
  if (allowed-- <= 0 || cudaMallocAsync(owner, bytes, queue.stream))
    return NULL;
  if (++live > mostLive)
    mostLive = live;
  return *owner;
}
static void releaseTemporary(void *owner) {
  REQUIRE(!cudaFreeAsync(owner, queue.stream));
  --live;
}
static void *allocate(size_t bytes) {
  void *memory = NULL;
  REQUIRE(!cudaMallocManaged(&memory, bytes, cudaMemAttachGlobal));
  return memory;
}
#else
enum { kDevice = INSUM_HOST };
static void *allocate(size_t bytes) { return malloc(bytes); }
#endif

/// A copy of `data` that both the device and the host can use.
static InsumArray *copy(const void *data, size_t bytes, InsumDType dtype) {
  static InsumArray arrays[128];
  static int64_t shapes[128][2];
  static int count;
  int64_t *shape = shapes[count];
  shape[0] = (int64_t)bytes / (dtype == InsumI64      ? 8
                               : dtype == InsumF8E4M3 ? 1
                                                      : 4);
  arrays[count] = (InsumArray){
      memcpy(allocate(bytes), data, bytes), shape, NULL, 1, dtype, kDevice};
  return &arrays[count++];
}
#define LIST(type, dtype, ...)                                                 \
  copy((type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__}), dtype)
#define FLOATS(...) LIST(float, InsumF32, __VA_ARGS__)
#define INTS(...) LIST(int32_t, InsumI32, __VA_ARGS__)
#define LONGS(...) LIST(int64_t, InsumI64, __VA_ARGS__)

static InsumArray *inRows(int64_t width, InsumArray *list) {
  int64_t *shape = (int64_t *)list->shape;
  shape[0] /= width;
  shape[1] = width;
  list->rank = 2;
  return list;
}

static void expect(InsumResult result, const InsumArray *array,
                   const float *values, size_t bytes, int line) {
  if (result != InsumSuccess || insumSynchronize() != InsumSuccess)
    require(0, insumGetLastError(), line);
  else
    require(!memcmp(array->data, values, bytes), "a wrong result", line);
}
#define EXPECT(call, array, ...)                                               \
  expect(call, array, (float[]){__VA_ARGS__}, sizeof((float[]){__VA_ARGS__}),  \
         __LINE__)

static void refused(InsumResult result, const char *message, int line) {
  if (result == InsumSuccess && insumSynchronize() == InsumSuccess)
    require(0, "no error", line);
  else
    require(!!strstr(insumGetLastError(), message), insumGetLastError(), line);
}
#define REFUSED(call, message) refused(call, message, __LINE__)

/// The matrix that moves each of four elements up by one, and doubles the
/// first.
static InsumPlan *createRotation(const char *format) {
  int32_t coords[] = {3, 0, 1, 2, 0, 1, 2, 3};
  float values[] = {2, 1, 1, 1};
  int64_t lengths[] = {2, 4, 4};
  InsumArray where = {coords, lengths, NULL, 2, InsumI32, INSUM_HOST};
  InsumArray what = {values, lengths + 1, NULL, 1, InsumF32, INSUM_HOST};
  InsumPlan *plan = NULL;
  REQUIRE(!insumPlanCreate(format, &where, lengths + 1, &what, kDevice, &plan));
  return plan;
}

static void callLoops(void) {
  InsumArray *x = FLOATS(1, 10, 100, 1000), *y = FLOATS(0, 0, 0, 0);
  InsumPlan *A = createRotation(insum_powers_format0);
  EXPECT(insum_powers(A, x, 0, y, &queue), y, 2, 20, 200, 2000);
  EXPECT(insum_powers(A, x, 2, y, &queue), y, 110, 1100, 1002, 22);
  EXPECT(insum_powers(A, x, 41, y, &queue), y, 11264, 112640, 1126400, 1026048);
#ifdef USE_CUDA
  allowed = 5;
  REFUSED(insum_powers(A, x, 41, y, &queue), "out of memory on GPU 0");
  allowed = 1 << 30;
#endif
  insumPlanDestroy(A);
  A = createRotation(insum_alternate_format0);
  EXPECT(insum_alternate(A, x, 0, y, &queue), y, 1, 10, 100, 1000);
  EXPECT(insum_alternate(A, x, 42, y, &queue), y, 320, 3200, 32000, 64);
  EXPECT(InsumSuccess, x, 1, 10, 100, 1000);
  insumPlanDestroy(A);
}

static void callSlices(void) {
  InsumArray *x = FLOATS(1, 10, 100, 1000);
  InsumArray *fresh = FLOATS(0, 0), *old = FLOATS(0, 0);
  InsumPlan *A = createRotation(insum_slices_format0);
  EXPECT(insum_slices(A, x, 2, 2, fresh, old, &queue), fresh, 1000, 2);
  EXPECT(InsumSuccess, old, 1, 100);
  const char *outside =
      "expected a slice to lie within axis 0 of an intermediate";
  REFUSED(insum_slices(A, x, 3, 2, fresh, old, &queue), outside);
  REFUSED(insum_slices(A, x, -1, 2, fresh, old, &queue), outside);
  REFUSED(insum_slices(A, x, 0, 3, fresh, old, &queue), "axis 0 of 'arg1'");
  REFUSED(insum_slices(A, x, 0, 1, fresh, old, &queue),
          "axis 0 of 'result0' to have length 1, found 2");
  insumPlanDestroy(A);
}

static void callChain(void) {
  InsumArray *I = INTS(1, 0, 1), *J = INTS(2, 0), *v = FLOATS(1, 10, 100);
  InsumArray *B = inRows(4, FLOATS(1, 2, 3, 4, 9, 9, 9, 9, 5, 6, 7, 8));
  InsumArray *y = FLOATS(1000, 0, 0, 0);
  EXPECT(insum_chain(I, J, B, v, y, 3, &queue), y, 1151, 262, 373, 484);
  REFUSED(insum_chain(I, J, B, v, y, -3, &queue), "length 0 or more, found -3");
  REFUSED(insum_chain(I, J, B, v, y, INT64_MAX / 2, &queue), "fewer than 2^56");
  REFUSED(insum_chain(I, INTS(2, 3), B, v, y, 3, &queue), "index out of range");
}

static void callViews(void) {
  InsumArray *I = INTS(1, 0), *y = inRows(4, FLOATS(0, 0, 0, 0, 0, 0, 0, 0));
  InsumArray *X = inRows(
      8, FLOATS(0, 1, 2, 3, 4, 5, 6, 7, 0, 10, 20, 30, 40, 50, 60, 70, 80));
  EXPECT(insum_views(I, X, 5, 2, y, &queue), y, 31, 42, 53, 64, 13, 24, 35, 46);
  X->data = (float *)X->data + 1;
  EXPECT(insum_views(I, X, 7, 1, y, &queue), y, 24, 35, 46, 57, 42, 53, 64, 75);
}

static void callAssemblies(void) {
  InsumArray *x = FLOATS(1, 10, 100, 1000), *y = FLOATS(0, 0, 0, 0);
  InsumArray *pos = INTS(0, 2, 2, 3, 3), *crd = INTS(3, 0, 1);
  InsumArray *v = FLOATS(1, 2, 3, 4, 5, 6, 7, 8);
  EXPECT(insum_csr(pos, crd, v, x, y, &queue), y, 1004, 0, 90, 0);
  EXPECT(insum_csr(INTS(0, 0, 0, 0, 0), crd, v, x, y, &queue), y, 1004, 0, 90,
         0);
  REFUSED(insum_csr(INTS(0, 2, 2, 3), crd, v, x, y, &queue),
          "level 1 of an assembled tensor to have more than 4 positions");
  REFUSED(insum_csr(INTS(0, 2, 1, 3, 3), crd, v, x, y, &queue),
          "to rise from 0, found 2 and 1 at 1 and 2");
  REFUSED(insum_csr(pos, INTS(3, 0), v, x, y, &queue),
          "more than 2 coordinates");
  REFUSED(insum_csr(pos, INTS(3, 4, 1), v, x, y, &queue),
          "[0, 4), found 4 at 1");
  REFUSED(insum_csr(pos, crd, FLOATS(1, 2), x, y, &queue),
          "more than 2 values");
  EXPECT(InsumSuccess, y, 1004, 0, 90, 0);

  // COO gives 2000, 0, 0, 31; DCSC 2, 10, 0, 0; and BSR 2100, 4300, 65, 87.
  y = FLOATS(0, 0, 0, 0);
  EXPECT(insum_others(LONGS(0, 3), inRows(2, LONGS(3, 0, 0, 3, 3, 1)),
                      INTS(0, 2), INTS(0, 1, 2), INTS(1, 0), v, x, y, &queue),
         y, 4103, 4311, 66, 119);
  y = FLOATS(0, 0, 0, 0);
  EXPECT(insum_packed(INTS(0, 2), inRows(2, INTS(1, 3, 2, -1)),
                      inRows(2, FLOATS(1, 2, 3, 0)), x, y, &queue),
         y, 2010, 0, 300, 0);
}

static void callNarrow(void) {
  int32_t coords[] = {3, 0, 1, 2};
  int8_t values[] = {-100, 3};
  int64_t lengths[] = {2, 2, 4, 4};
  InsumArray where = {coords, lengths, NULL, 2, InsumI32, INSUM_HOST};
  InsumArray what = {values, lengths, NULL, 1, InsumI8, INSUM_HOST};
  InsumPlan *A = NULL;
  REQUIRE(!insumPlanCreate(insum_narrow_format0, &where, lengths + 2, &what,
                           kDevice, &A));
  // These are 1, 2, 0.5 and 0.
  InsumArray *x = LIST(uint8_t, InsumF8E4M3, 0x38, 0x40, 0x30, 0);
  InsumArray *y = FLOATS(0, 0, 0, 0);
  EXPECT(insum_narrow(A, x, y, &queue), y, 1.5F, 0, 0, -200);
  insumPlanDestroy(A);
}

int main(void) {
#ifdef USE_CUDA
  cudaStream_t stream;
  REQUIRE(!cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  if (failures)
    return 1;
  queue.stream = stream;
  queue.allocator.context = &queue;
  queue.allocator.allocate = allocateTemporary;
  queue.allocator.release = releaseTemporary;
  callLoops();
  REQUIRE(live == 0 && mostLive > 0 && mostLive < 20);
#else
  callLoops();
#endif
  callSlices();
  callChain();
  callNarrow();
  callViews();
  callAssemblies();
#ifdef USE_CUDA
  REQUIRE(live == 0);
  queue.allocator.allocate = NULL;
  callViews();
  callAssemblies();
#endif
  printf("%d failures\n", failures);
  return failures != 0;
}
