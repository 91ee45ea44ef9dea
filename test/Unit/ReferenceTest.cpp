//===- ReferenceTest.cpp - The reference evaluator, on known answers ------===//

#include "insum/Reference/Reference.h"

#include "ArrayTesting.h"

#include <cmath>
#include <numeric>

using namespace insum;
using namespace insum::test;

namespace {

using Operands = std::vector<ReferenceOperand>;

constexpr const char *kSpMV = "y[AM[p]] += AV[p] * x[AK[p]]";
constexpr const char *kScatter = "y[I[p]] += v[p]";
constexpr double kVast = 0x1p40;

ReferenceOperand dense(const Shape &shape, const Numbers &elements,
                       DType dtype = DType::F32) {
  return {makeArray(dtype, shape, elements), std::nullopt, shape};
}

ReferenceOperand vector(const Numbers &elements, DType dtype = DType::F32) {
  return dense({int64_t(elements.size())}, elements, dtype);
}

ReferenceOperand indices(const Numbers &elements) {
  return vector(elements, DType::I64);
}

ReferenceOperand zeros(const Shape &shape, DType dtype = DType::F32) {
  return dense(shape, Numbers(countElements(shape)), dtype);
}

/// Each entry is a row, a column and a value.
ReferenceOperand sparse(const Shape &shape,
                        const std::vector<Numbers> &entries) {
  Numbers coords, values;
  for (const Numbers &entry : entries) {
    coords.insert(coords.end(), entry.begin(), entry.end() - 1);
    values.push_back(entry.back());
  }
  int64_t count = entries.size();
  return {vector(values).values,
          transpose(makeArray(DType::I64, {count, 2}, coords)), shape};
}

Reference run(const char *text, const Operands &operands, bool padded = false) {
  return evaluate(Statement::parse(text), operands, padded);
}

Numbers values(const char *text, const Operands &operands,
               bool padded = false) {
  return toVector(run(text, operands, padded).values);
}

TEST(Reference, MultipliesDenseViews) {
  ReferenceOperand matrix = dense({2, 2}, {1, 2, 3, 4}), view = matrix;
  view.values = transpose(view.values);
  EXPECT_EQ(values("C[i,n] += A[i,k] * B[k,n]", {view, matrix, view}),
            (Numbers{6, 14, 13, 29}));
  EXPECT_EQ(toVector(matrix.values), (Numbers{1, 2, 3, 4}));
}

TEST(Reference, TakesScalarsConstantsAndDiagonals) {
  ReferenceOperand matrix = dense({2, 2}, {1, 2, 3, 4});
  EXPECT_EQ(values("s = -2 * a * A[i,i] * A[1,0]",
                   {zeros({}), dense({}, {10}), matrix}),
            Numbers{-300});
  EXPECT_EQ(values("C[i,i] = 7", {matrix}), (Numbers{7, 2, 3, 7}));
}

TEST(Reference, ReadsEveryFloatTypeAlongALongRow) {
  Numbers ramp(1000);
  std::iota(ramp.begin(), ramp.end(), 0);
  for (DType type : {DType::F16, DType::BF16, DType::F32, DType::F64}) {
    ReferenceOperand x = vector(ramp, type);
    EXPECT_EQ(values("y[i] = x[i]", {zeros({1000}), x}), toVector(x.values));
  }
}

TEST(Reference, AddsUnsortedAndDuplicateEntries) {
  EXPECT_EQ(
      values(kSpMV, {zeros({2}), indices({1, 0, 1, 0}), vector({3, 1, 4, 2}),
                     vector({1, 10}), indices({0, 0, 1, 1})}),
      (Numbers{21, 43}));
  EXPECT_EQ(
      values("y[i] = A[i,k] * x[k]",
             {zeros({2}), sparse({2, 2}, {{1, 1, 4}, {0, 0, 1}, {1, 1, 2}}),
              vector({1, 10})}),
      (Numbers{1, 60}));
}

TEST(Reference, OverwritesExactlyTheAddressedCells) {
  EXPECT_EQ(values("y[i] = A[i,k] * x[k]",
                   {vector({NAN, NAN}), sparse({2, 2}, {{0, 1, 3}}),
                    vector({INFINITY, 2})}),
            (Numbers{6, 0}));
  EXPECT_EQ(
      values("y[I[p]] = v[p]",
             {vector({NAN, 8, 9}), indices({0, -1, 0}), vector({1, 2, 3})},
             /*padded=*/true),
      (Numbers{4, 8, 9}));
  EXPECT_EQ(
      values("y[I[p]] = v[k]", {vector({8, 9}), indices({1}), zeros({0})}),
      (Numbers{8, 0}));
  EXPECT_EQ(values("y[p] = x[I[p]]", {vector({8}), vector({5}), indices({-1})},
                   /*padded=*/true),
            Numbers{0});
}

TEST(Reference, MasksPaddingButMultipliesZeros) {
  EXPECT_EQ(
      values("y[p] += AV[p,q] * x[AK[p,q]]",
             {zeros({2}), dense({2, 2}, {2, 0, 3, 4}), vector({INFINITY, 1, 1}),
              dense({2, 2}, {1, -1, 1, 2}, DType::I32)},
             /*padded=*/true),
      (Numbers{2, 7}));
  EXPECT_TRUE(std::isnan(values(
      "s = a[i] * b[i]", {zeros({}), zeros({1}), vector({INFINITY})})[0]));
}

TEST(Reference, JoinsSparseFactors) {
  ReferenceOperand matrix = sparse({2, 2}, {{1, 0, 3}, {0, 1, 2}});
  EXPECT_EQ(values("C[i,k] = S[i,j] * S[j,k]", {zeros({2, 2}), matrix}),
            (Numbers{6, 0, 0, 6}));
  EXPECT_EQ(values("s = A[i,j] * B[i,j]",
                   {zeros({}), matrix, sparse({2, 2}, {{0, 0, INFINITY}})}),
            Numbers{0});
}

TEST(Reference, SubscriptsASparseFactorInAnyWay) {
  ReferenceOperand matrix =
      sparse({2, 2}, {{1, 1, 4}, {0, 1, 2}, {1, 0, 8}, {0, 0, 1}});
  EXPECT_EQ(values("s = A[i,i]", {zeros({}), matrix}), Numbers{5});
  EXPECT_EQ(values("y[k] = A[1,k]", {zeros({2}), matrix}), (Numbers{8, 4}));
  EXPECT_EQ(
      values("y[p] = A[I[p],k]", {zeros({3}), matrix, indices({1, 0, 1})}),
      (Numbers{12, 3, 12}));
  EXPECT_EQ(values("y[k] = A[I[k],k]", {zeros({2}), matrix, indices({1, 0})}),
            (Numbers{8, 2}));
}

TEST(Reference, ReadsTheDenseAxesOfASparseFactor) {
  ReferenceOperand rows{makeArray(DType::F32, {2, 2}, {1, 2, 3, 4}),
                        makeArray(DType::I32, {1, 2}, {2, 0}),
                        {3, 2}};
  EXPECT_EQ(values("C[i,n] = A[i,n]", {zeros({3, 2}), rows}),
            (Numbers{3, 4, 0, 0, 1, 2}));
}

TEST(Reference, NeverLoopsOverAVastShape) {
  Shape shape = {int64_t(kVast), int64_t(kVast)};
  ReferenceOperand matrix =
      sparse(shape, {{kVast - 1, 5, 2}, {5, kVast - 1, 3}});
  EXPECT_EQ(values("s = A[i,j] * A[j,i]", {zeros({}), matrix}), Numbers{12});
  EXPECT_EQ(values("s = A[i,j]", {dense({}, {9}), zeros({shape[0], 0})}),
            Numbers{0});
}

TEST(Reference, RefusesBadIndices) {
  EXPECT_REFUSED(run(kScatter, {zeros({3}), indices({0, -1}), zeros({2})}),
                 "index out of range: I[1] lies outside the axis that it "
                 "subscripts");
  EXPECT_REFUSED(run(kScatter, {zeros({3}), indices({-2}), zeros({1})}, true),
                 "I[0]");
  EXPECT_REFUSED(run(kScatter, {zeros({3}), indices({0x1p32}), zeros({1})}),
                 "I[0]");
  EXPECT_REFUSED(run(kScatter, {zeros({0}), indices({0}), zeros({1})}), "I[0]");
  EXPECT_REFUSED(run("s = A[i,j]", {zeros({}), sparse({2, 2}, {{0, 2, 1}})}),
                 "entry 0 of A lies outside the shape 2x2");
}

TEST(Reference, ChecksEveryAxisEvenWithoutTerms) {
  EXPECT_REFUSED(run("y[I[p]] += x[I[p]] * z[k]",
                     {zeros({9}), indices({1, 2}), zeros({2}), zeros({0})}),
                 "I[1]");
}

TEST(Reference, ReportsTheFirstBadPositionThatIsRead) {
  const char *text = "s = x[J[I[p],q]]";
  ReferenceOperand table = dense({3, 2}, {9, 9, 0, 9, 9, 0}, DType::I32);
  EXPECT_REFUSED(run(text, {zeros({}), vector({1}), table, indices({2, 1})}),
                 "J[1,1]");
  EXPECT_REFUSED(run(text, {zeros({}), vector({1}), table, indices({0, 3})}),
                 "I[1]");
  EXPECT_EQ(values(text, {zeros({}), vector({1}), table, indices({-1})}, true),
            Numbers{0});
}

TEST(Reference, OverflowsOnlyAtTheEnd) {
  auto sum = [](const Numbers &terms) {
    return run("s = x[i]", {zeros({}, DType::F16), vector(terms, DType::F16)});
  };
  EXPECT_EQ(toVector(sum(Numbers(5001, 1)).values), Numbers{5001});
  EXPECT_EQ(toVector(sum({60000, 60000, -60000}).values), Numbers{60000});
  Reference overflow = sum({-60000, -60000});
  EXPECT_EQ(toVector(overflow.values), Numbers{-INFINITY});
  EXPECT_EQ(toVector(overflow.tolerances), Numbers{0});
}

TEST(Reference, ToleratesTheAccumulatorAndOneRounding) {
  auto tolerances = [](DType output, DType input) {
    return toVector(run(kScatter, {vector({-4, 5}, output), indices({0, 0}),
                                   vector({8, -2}, input)})
                        .tolerances);
  };
  // Two terms and one factor, with magnitudes that sum to 14 and a sum of 2.
  Numbers single = tolerances(DType::F32, DType::F32);
  EXPECT_FLOAT_EQ(single[0] / 0x1p-23, 5 * 14 + 1);
  EXPECT_EQ(single[1], 0);
  EXPECT_FLOAT_EQ(tolerances(DType::F64, DType::F16)[0] / 0x1p-52, 5 * 14 + 1);
  EXPECT_FLOAT_EQ(tolerances(DType::F32, DType::F64)[0], 0x1p-23);
  EXPECT_NEAR(tolerances(DType::F16, DType::F16)[0], 0x1p-10, 1e-5);
}

TEST(Reference, ToleratesFlushedSubnormals) {
  Reference tiny = run(
      "s += x[i]", {dense({}, {0x1.cp-127}), vector({0x1.cp-127, 0x1.cp-127})});
  EXPECT_GE(toVector(tiny.tolerances)[0], toVector(tiny.values)[0]);
}

} // namespace
