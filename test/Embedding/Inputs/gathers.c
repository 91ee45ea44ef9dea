#include "gathers.h"
#include <stdio.h>

#define ARRAY(data, dtype, rank, ...)                                          \
  &(InsumArray){data, (int64_t[]){__VA_ARGS__}, NULL, rank, dtype, INSUM_HOST}

static void report(InsumResult result, const float *values) {
  printf("%s: %g %g\n", result == InsumSuccess ? "ok" : insumGetLastError(),
         values[0], values[1]);
}

int main(void) {
  float v[] = {1, 10}, B[] = {1, 2, 3, 4}, y[] = {100, 200}, z[] = {0, 0};
  int64_t I[] = {2, 0}, J[] = {1, 1, 0};
  InsumArray *weights = ARRAY(v, InsumF32, 1, 2),
             *first = ARRAY(I, InsumI64, 1, 2);
  InsumArray *second = ARRAY(J, InsumI64, 1, 3),
             *output = ARRAY(y, InsumF32, 1, 2);
  report(insum_subtract(weights, first, second, ARRAY(B, InsumF32, 2, 2, 2),
                        output, NULL),
         y);
  report(insum_subtract(weights, first, second, ARRAY(B, InsumF32, 2, 2, 1),
                        output, NULL),
         y);
  report(insum_spread(weights, first, ARRAY(B, InsumF32, 1, 4),
                      ARRAY(y, InsumF32, 0, 0), ARRAY(z, InsumF32, 1, 2), NULL),
         z);
  I[0] = INT64_C(1) << 32;
  report(insum_subtract(weights, first, second, ARRAY(B, InsumF32, 2, 2, 2),
                        output, NULL),
         z);
}
