//===- ArrayTest.cpp - Element types and dense arrays ---------------------===//

#include "ArrayTesting.h"

#include <cmath>

using namespace insum;
using namespace insum::test;

namespace {

double roundTo(DType type, double value) {
  // An odd address, since files and views promise no alignment.
  alignas(8) char bytes[9];
  storeFloat(bytes + 1, type, value);
  return loadFloat(bytes + 1, type);
}

TEST(ElementType, NamesReadBack) {
  for (DType type : {DType::F16, DType::BF16, DType::F32, DType::F64,
                     DType::I32, DType::I64})
    EXPECT_EQ(parseDType(getName(type)), type);
  EXPECT_EQ(parseDType("f8"), std::nullopt);
}

TEST(ElementType, TiesRoundToEven) {
  EXPECT_EQ(roundTo(DType::F16, 2049), 2048);
  EXPECT_EQ(roundTo(DType::F16, 2051), 2052);
  EXPECT_EQ(roundTo(DType::BF16, 257), 256);
  EXPECT_EQ(roundTo(DType::BF16, 259), 260);
}

TEST(ElementType, RoundsOnceRatherThanThroughF32) {
  EXPECT_EQ(roundTo(DType::F16, 2049 + 0x1p-30), 2050);
  EXPECT_EQ(roundTo(DType::BF16, 257 + 0x1p-30), 258);
}

TEST(ElementType, KeepsTheEndsOfTheRange) {
  EXPECT_EQ(roundTo(DType::F16, 65519), 65504);
  EXPECT_EQ(roundTo(DType::F16, -65520), -INFINITY);
  EXPECT_EQ(roundTo(DType::BF16, 3.4e38), INFINITY);
  EXPECT_EQ(roundTo(DType::F16, 0x1p-24), 0x1p-24);
  EXPECT_EQ(roundTo(DType::BF16, 0x1.4p-133), 0x1p-133);
  EXPECT_TRUE(std::signbit(roundTo(DType::BF16, -1e-300)));
  EXPECT_TRUE(std::isnan(roundTo(DType::BF16, NAN)));
}

TEST(ElementType, EveryFloat8ReadsBack) {
  for (DType type : {DType::F8E4M3, DType::F8E5M2})
    for (int bits = 0; bits < 256; ++bits) {
      uint8_t before = bits, after = 0;
      double value = loadFloat(&before, type);
      storeFloat(&after, type, value);
      EXPECT_TRUE(before == after || std::isnan(value)) << bits;
    }
  EXPECT_EQ(roundTo(DType::F8E4M3, 464), 448);
  EXPECT_TRUE(std::isnan(roundTo(DType::F8E4M3, 465)));
  EXPECT_EQ(roundTo(DType::F8E5M2, 9), 8);
  EXPECT_EQ(roundTo(DType::F8E5M2, 1e9), INFINITY);
}

TEST(ElementType, LoadsIntegersExactly) {
  int64_t wide = INT64_MAX;
  int32_t narrow = -1;
  EXPECT_EQ(loadInteger(&wide, DType::I64), INT64_MAX);
  EXPECT_EQ(loadInteger(&narrow, DType::I32), -1);
}

TEST(Array, CountsElements) {
  EXPECT_EQ(countElements({}), 1);
  EXPECT_EQ(countElements({INT64_MAX, INT64_MAX, 0}), 0);
  EXPECT_REFUSED(countElements({1LL << 32, 1LL << 32}),
                 "4294967296x4294967296 is too large");
}

TEST(Array, AllocatesAlignedRowMajorMemory) {
  Array array = Array::allocate(DType::F16, {2, 3, 5});
  EXPECT_EQ(array.strides, (Shape{15, 5, 1}));
  EXPECT_EQ(array.getNumBytes(), 60);
  EXPECT_EQ(reinterpret_cast<uintptr_t>(array.data) % 64, 0u);
}

TEST(Array, IgnoresStridesThatAreNeverTaken) {
  EXPECT_FALSE(transpose(Array::allocate(DType::F32, {2, 3})).isRowMajor());
  EXPECT_TRUE(transpose(Array::allocate(DType::F32, {1, 3})).isRowMajor());
  EXPECT_TRUE(transpose(Array::allocate(DType::F32, {0, 3})).isRowMajor());
}

TEST(Array, SpansAndCopiesAReversedView) {
  Array view = makeArray(DType::F32, {2, 3}, {1, 2, 3, 4, 5, 6});
  view.data += 3 * sizeof(float);
  view.strides[0] = -3;
  EXPECT_EQ(view.getSpan(), (std::pair<int64_t, int64_t>(-12, 12)));
  EXPECT_EQ(toVector(view), (Numbers{4, 5, 6, 1, 2, 3}));
}

TEST(Array, CopiesIntoAViewAndLeavesItsGaps) {
  Array whole = makeArray(DType::I32, {4}, {9, 9, 9, 9});
  Array evens = whole;
  evens.shape = evens.strides = {2};
  copyElements(makeArray(DType::I32, {2}, {1, 2}), evens);
  EXPECT_EQ(toVector(whole), (Numbers{1, 9, 2, 9}));
}

} // namespace
