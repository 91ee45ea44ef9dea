// Drives the library from C: a sparse product, a refusal, and a call after it.
//
// RUN: insum-capi-test | FileCheck %s

#include "insum-c/Insum.h"
#include "insum-c/Voxels.h"
#include <stdio.h>
#include <stdlib.h>

static void require(InsumResult result) {
  if (result != InsumSuccess) {
    printf("unexpected: %s\n", insumGetLastError());
    exit(1);
  }
}

static InsumArray vector(void *data, const int64_t *length, InsumDType dtype) {
  return (InsumArray){data, length, NULL, 1, dtype, INSUM_HOST};
}

static void multiplySparse(void) {
  int32_t coords[2][4] = {{1, 0, 1, 0}, {0, 0, 1, 1}};
  float values[] = {3, 1, 4, 2}, x[] = {1, 10}, y[2];
  const int64_t coordsShape[] = {2, 4}, shape[] = {2, 2};
  InsumArray coordsArray = {coords, coordsShape, NULL, 2, InsumI32, INSUM_HOST};
  InsumArray valuesArray = vector(values, &coordsShape[1], InsumF32);
  InsumSparse *matrix;
  require(insumSparseCreate(&coordsArray, shape, &valuesArray, NULL, NULL,
                            &matrix));

  InsumStatement *statement;
  InsumOption format = {"format.A", "group:2"};
  require(insumStatementCreate("y[i] = A[i,k] * x[k]", &format, 1, &statement));
  InsumOperand operands[] = {
      {.kind = InsumOperandAbsent},
      {.kind = InsumOperandSparse, .sparse = matrix},
      {.kind = InsumOperandDense, .array = vector(x, shape, InsumF32)}};
  InsumOutputType type;
  require(insumStatementInfer(statement, operands, &type));
  operands[0] =
      (InsumOperand){InsumOperandFresh, vector(y, type.shape, type.dtype)};
  require(insumStatementRun(statement, operands, NULL));
  // CHECK: y = 21 43
  printf("%s = %g %g\n", insumStatementGetTensorName(statement, 0), y[0], y[1]);
  insumStatementDestroy(statement);
  insumSparseDestroy(matrix);
}

static void scatterBadIndex(void) {
  int64_t indices[] = {0, 3};
  double values[] = {1, 2}, y[3] = {0};
  const int64_t two = 2, three = 3;
  InsumStatement *statement;
  require(insumStatementCreate("y[I[p]] += v[p]", NULL, 0, &statement));
  InsumOperand operands[] = {
      {InsumOperandDense, vector(y, &three, InsumF64)},
      {InsumOperandDense, vector(indices, &two, InsumI64)},
      {InsumOperandDense, vector(values, &two, InsumF64)}};
  // CHECK-NEXT: refused: index out of range: I[1]
  if (insumStatementRun(statement, operands, NULL) == InsumFailure)
    printf("refused: %s\n", insumGetLastError());
  indices[1] = 2;
  require(insumStatementRun(statement, operands, NULL));
  // CHECK-NEXT: y = 1 0 2
  printf("y = %g %g %g\n", y[0], y[1], y[2]);
  insumStatementDestroy(statement);
}

static void scaleByConstant(void) {
  double weights[] = {2, 3}, x[] = {5, 7}, y[2];
  const int64_t two = 2;
  InsumStatement *plain, *bound;
  require(insumStatementCreate("y[i] = w[i] * x[i]", NULL, 0, &plain));
  InsumArray values = vector(weights, &two, InsumF64);
  require(insumStatementWithConstant(plain, "w", &values, NULL, &bound));
  insumStatementDestroy(plain);
  weights[0] = 0;
  InsumOperand operands[] = {{InsumOperandDense, vector(y, &two, InsumF64)},
                             {InsumOperandAbsent},
                             {InsumOperandDense, vector(x, &two, InsumF64)}};
  require(insumStatementRun(bound, operands, NULL));
  // CHECK-NEXT: y = 10 21
  printf("y = %g %g\n", y[0], y[1]);
  insumStatementDestroy(bound);
}

static void evaluateIntegers(void) {
  int64_t x[] = {INT64_C(1) << 60, 1}, exact;
  double rounded, tolerance;
  const int64_t two = 2;
  InsumStatement *statement;
  require(insumStatementCreate("s = x[i]", NULL, 0, &statement));
  InsumOperand operands[] = {{InsumOperandAbsent},
                             {InsumOperandDense, vector(x, &two, InsumI64)}};
  require(insumStatementEvaluate(statement, operands, &rounded, &tolerance));
  require(insumStatementEvaluateAs(statement, operands, InsumI64, &exact,
                                   &tolerance));
  // CHECK-NEXT: s = 1152921504606846977, or about 1152921504606846976
  printf("s = %lld, or about %.0f\n", (long long)exact, rounded);
  // CHECK-NEXT: refused: the reference of this output is i64, not i32
  if (insumStatementEvaluateAs(statement, operands, InsumI32, &exact,
                               &tolerance) == InsumFailure)
    printf("refused: %s\n", insumGetLastError());
  insumStatementDestroy(statement);
}

static void expandPointers(void) {
  int32_t pointers[] = {0, 1, 3}, indices[] = {1, 0, 1};
  float values[] = {1, 2, 3};
  const int64_t three = 3, shape[] = {2, 2};
  InsumArray arrays[] = {vector(pointers, &three, InsumI32),
                         vector(indices, &three, InsumI32),
                         vector(values, &three, InsumF32)};
  InsumSparse *matrix;
  require(insumSparseCreateCompressed(&arrays[0], &arrays[1], 0, shape,
                                      &arrays[2], NULL, &matrix));
  insumSparseExpectOneUse(matrix);
  InsumArray coords;
  require(insumSparseGetCoords(matrix, &coords));
  const int32_t *rows = coords.data;
  // CHECK-NEXT: rows = 0 1 1
  printf("rows = %d %d %d\n", rows[0], rows[1], rows[2]);
  insumSparseDestroy(matrix);
  pointers[1] = 4;
  // CHECK-NEXT: refused: {{.*}}pointers
  if (insumSparseCreateCompressed(&arrays[0], &arrays[1], 0, shape, &arrays[2],
                                  NULL, &matrix) == InsumFailure)
    printf("refused: %s\n", insumGetLastError());
}

static void findNeighbours(void) {
  int32_t places[] = {5, 4}, found[3][2], keys[2];
  const int64_t placesShape[] = {2, 1}, foundShape[] = {3, 2}, size = 3;
  InsumArray voxels = {places, placesShape, NULL, 2, InsumI32, INSUM_HOST};
  InsumArray neighbours = {found, foundShape, NULL, 2, InsumI32, INSUM_HOST};
  InsumArray order = vector(keys, placesShape, InsumI32);
  require(
      insumFindNeighbours(&voxels, &voxels, &size, &neighbours, &order, NULL));
  // CHECK-NEXT: round 5 are 1 0 -1
  printf("round 5 are %d %d %d\n", found[0][0], found[1][0], found[2][0]);
}

static void trainProgram(void) {
  double x[] = {0, 0}, p[2], s, dp[] = {1, 0}, ds = 0, dx[2];
  const int64_t two = 2;
  const size_t wanted = 2;
  InsumStatement *statement, *forward, *backward;
  InsumOption outputs = {"outputs", "p,s"};
  require(insumStatementCreate("p[i] = softmax[i](x[i]); s = p[i] * p[i]",
                               &outputs, 1, &statement));
  require(insumStatementKeep(statement, &wanted, 1, &forward, &backward));
  InsumArray total = {&s, NULL, NULL, 0, InsumF64, INSUM_HOST}, seed = total;
  seed.data = &ds;
  InsumOperand operands[] = {{InsumOperandFresh, vector(p, &two, InsumF64)},
                             {InsumOperandFresh, total},
                             {InsumOperandDense, vector(x, &two, InsumF64)},
                             {InsumOperandDense, vector(p, &two, InsumF64)},
                             {InsumOperandDense, total},
                             {InsumOperandDense, vector(dp, &two, InsumF64)},
                             {InsumOperandDense, seed},
                             {InsumOperandFresh, vector(dx, &two, InsumF64)}};
  InsumKept *kept = NULL;
  require(insumStatementRunAll(forward, operands, NULL, NULL, NULL, &kept));
  // CHECK-NEXT: 2 outputs: p = 0.5 0.5, s = 0.5
  printf("%zu outputs: p = %g %g, s = %g\n",
         insumStatementGetNumOutputs(statement), p[0], p[1], s);
  operands[0].kind = operands[1].kind = InsumOperandAbsent;
  // CHECK-NEXT: refused: these gradients need what their statement has kept
  if (insumStatementRun(backward, operands, NULL) == InsumFailure)
    printf("refused: %s\n", insumGetLastError());
  require(insumStatementRunAll(backward, operands, NULL, NULL, NULL, &kept));
  // CHECK-NEXT: x' = 0.25 -0.25
  printf("x' = %g %g\n", dx[0], dx[1]);
  insumKeptDestroy(kept);
  insumStatementDestroy(backward);
  insumStatementDestroy(forward);
  insumStatementDestroy(statement);
}

int main(void) {
  multiplySparse();
  scatterBadIndex();
  scaleByConstant();
  evaluateIntegers();
  expandPointers();
  findNeighbours();
  trainProgram();
  return 0;
}
