// Sums the squares of as many ones as the argument says, with a host function.

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

void einsum(float *, float *, int64_t, float *, float *, int64_t, int64_t,
            int64_t, int64_t *, int64_t *, int64_t, char *, char *, int64_t,
            int64_t, int64_t, void *);

static _Alignas(64) float ones[1 << 21];
static _Alignas(64) char workspace[4096];

int main(int count, char **arguments) {
  setvbuf(stdout, NULL, _IONBF, 0);
  int64_t length = strtol(arguments[count - 1], NULL, 10), status = 0;
  for (int64_t at = 0; at < length; ++at)
    ones[at] = 1;
  float sum = 0;
  einsum(&sum, &sum, 0, ones, ones, 0, length, 1, &status, &status, 0,
         workspace, workspace, 0, sizeof workspace, 1, NULL);
  printf("%g\n", sum);
  return status != 0;
}
