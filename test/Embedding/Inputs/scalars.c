// Calls scalars.mlir with too little memory for any temporary to be forgotten.

#include "scalars.h"
#include <stdio.h>
#include <sys/resource.h>

static const int64_t kLengths[] = {0, 1, 2};
static int32_t rows[] = {0, 0};
static float values[] = {1, 2}, sums[] = {0}, entries[] = {7, 7};

static void show(InsumResult result) {
  printf("%s: y = %g, log = %g %g\n",
         result == InsumSuccess ? "ok" : insumGetLastError(), sums[0],
         entries[0], entries[1]);
}

int main(void) {
  InsumArray I = {rows, &kLengths[2], NULL, 1, InsumI32, INSUM_HOST};
  InsumArray v = {values, &kLengths[2], NULL, 1, InsumF32, INSUM_HOST};
  InsumArray y = {sums, &kLengths[1], NULL, 1, InsumF32, INSUM_HOST};
  InsumArray log = v, shorter = v;
  log.data = entries;
  shorter.shape = &kLengths[1];
  show(insum_logged(&I, &shorter, &y, &log, 0, NULL));
  show(insum_logged(&I, &v, &y, &log, 2, NULL));
  rows[1] = 1;
  show(insum_logged(&I, &v, &y, &log, 0, NULL));
  rows[1] = 0;
  show(insum_logged(&I, &v, &y, &log, 1, NULL));
  sums[0] = -9;
  show(insum_logged(&I, &v, &y, &log, 0, NULL));
  show(insum_reshaped(&v, &y, 2, NULL));
  show(insum_reshaped(&v, &y, 1, NULL));

  // Each of the three parts allocates four times this limit in all.
  if (setrlimit(RLIMIT_DATA, &(struct rlimit){64 << 20, 64 << 20}))
    return 1;
  const int64_t megabyte = 1 << 18;
  show(insum_churn(&I, &v, &y, megabyte, 512, NULL));
  InsumResult result = InsumSuccess;
  for (int call = 0; call < 256; ++call)
    result = insum_churn(&I, &v, &y, megabyte, 1, NULL);
  show(result);
  rows[1] = 1;
  for (int call = 0; call < 256; ++call)
    result = insum_churn(&I, &v, &y, megabyte, 1, NULL);
  show(result);
  show(insum_churn(&I, &v, &y, 128 * megabyte, 4, NULL));
  return 0;
}
