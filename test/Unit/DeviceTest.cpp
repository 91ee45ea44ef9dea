//===- DeviceTest.cpp - The steps of planning, against the host planner ---===//

#include "insum/Runtime/Device.h"
#include "insum/Runtime/Blocks.h"

#include "ArrayTesting.h"

#include <random>
#include <set>

using namespace insum;
using namespace insum::test;

namespace {

using Entries = std::vector<Shape>;

Shape list(const Array &array) { return toVector<int64_t>(array); }

/// Low coordinates are the commonest, so rows have many lengths.
Entries draw(const Shape &shape, int count) {
  std::mt19937 random(count);
  Entries entries(count);
  for (Shape &entry : entries)
    for (int64_t length : shape)
      entry.push_back(random() % (1 + random() % (1 + random() % length)));
  return entries;
}

Entries makeCanonical(const Entries &entries) {
  std::set<Shape> distinct(entries.begin(), entries.end());
  return {distinct.begin(), distinct.end()};
}

Array makeCoords(const Entries &entries) {
  Numbers coords;
  for (const Shape &entry : entries)
    coords.insert(coords.end(), entry.begin(), entry.end());
  return transpose(
      makeArray(DType::I64,
                {int64_t(entries.size()), int64_t(entries[0].size())}, coords));
}

/// Pieces of shared rows, and the first group of each run of whole rows.
std::pair<std::set<Shape>, std::set<Shape>> splitRuns(const Plan &plan) {
  std::set<Shape> pieces, whole;
  Shape table = list(*plan.runs);
  for (auto row = table.begin(); row != table.end(); row += 3)
    if (row[0] < row[1])
      (row[2] < 0 ? whole : pieces).emplace(row, row + 3);
  return {pieces, whole};
}

void expectSameRuns(const Plan &found, const Plan &expected,
                    const Format &format) {
  auto [pieces, whole] = splitRuns(found);
  EXPECT_EQ(pieces, splitRuns(expected).first);
  EXPECT_EQ(list(*found.shared), list(*expected.shared));
  ASSERT_EQ(bool(found.merges), format.ordered);
  if (found.merges)
    EXPECT_EQ(list(*found.merges), list(*expected.merges));

  // Runs that start early do so in the same order.
  auto listEarly = [&](const Plan &plan) {
    Shape table = list(*plan.runs), early;
    for (auto run = table.begin(); run != table.end(); run += 3)
      if (run[2] >= 0 || run[1] - run[0] > 2 * format.run)
        early.insert(early.end(), run, run + 3);
    return early;
  };
  EXPECT_EQ(listEarly(found), listEarly(expected));
  EXPECT_EQ(found.runs->shape[0] % std::max<int64_t>(format.gang, 1), 0);

  Shape rows = list(found.coordinates[0]);
  for (const Shape &run : whole) {
    EXPECT_TRUE(run[0] == 0 || rows[run[0] - 1] != rows[run[0]]);
    EXPECT_TRUE(run[1] - run[0] <= format.run ||
                rows[run[0]] == rows[run[1] - 1]);
  }
  whole.merge(pieces);
  int64_t next = 0;
  for (const Shape &run : whole)
    EXPECT_EQ(std::exchange(next, run[1]), run[0]);
  EXPECT_EQ(next, rows.size());
  // A chunk has about 16 runs or else 256 rows, and its end may cut one in two.
  int64_t runs = expected.runs->shape[0];
  EXPECT_LE(found.runs->shape[0],
            runs + runs / 8 + rows.back() / 256 + format.gang);
}

void expectSamePlans(const Shape &shape, const Entries &entries) {
  Pattern pattern(makeCoords(entries), shape);
  Census census = startCensus(pattern).get();
  PatternStatistics statistics = measure(pattern, {});
  EXPECT_EQ(census.statistics.groups, statistics.groups);
  EXPECT_EQ(census.statistics.occupied, statistics.occupied);
  EXPECT_EQ(census.statistics.longest, statistics.longest);
  EXPECT_EQ(census.sorted, std::is_sorted(entries.begin(), entries.end()));
  EXPECT_EQ(census.canonical, entries == makeCanonical(entries));
  for (const char *text :
       {"coo", "group:3,run:8", "coo,run:4096",
        "group:4,run:8,split:16,complete", "coo,run:1,split:5,ordered",
        "coo,run:4,split:8,gang:8"}) {
    for (size_t mode = 0; mode < shape.size(); ++mode) {
      Format format = Format::parse(concat(text, ",mode:", mode));
      SCOPED_TRACE(format.str());
      Plan found = *planOnDevice(pattern, census, format);
      Plan expected = buildPlan(pattern, format);
      EXPECT_EQ(found.valueShape, expected.valueShape);
      for (size_t array = 0; array < shape.size(); ++array)
        EXPECT_EQ(list(found.coordinates[array]),
                  list(expected.coordinates[array]));
      ASSERT_EQ(bool(found.sources), bool(expected.sources));
      if (found.sources)
        EXPECT_EQ(list(*found.sources), list(*expected.sources));
      ASSERT_EQ(bool(found.runs), format.run > 0);
      if (found.runs)
        expectSameRuns(found, expected, format);
    }
  }
}

TEST(Steps, PlanAsTheHostDoes) {
  for (const Shape &shape : {Shape{5000, 300}, {40, 1, 700}}) {
    Entries entries = draw(shape, 40000);
    expectSamePlans(shape, entries);
    expectSamePlans(shape, makeCanonical(entries));
    std::sort(entries.begin(), entries.end());
    expectSamePlans(shape, entries);
  }
}

TEST(Steps, FindBlocksAsTheHostDoes) {
  for (const auto &[shape, block] :
       {std::pair<Shape, Shape>{{5000, 301}, {16, 4}},
        {{41, 1, 700}, {2, 1, 3}},
        {{9000}, {2}},
        {{70, 90}, {70, 90}}}) {
    Pattern pattern(makeCoords(makeCanonical(draw(shape, 3000))), shape);
    auto [blocks, cells] = findBlocksOnDevice(pattern, block);
    auto [expected, positions] = findBlocks(pattern, block);
    EXPECT_EQ(blocks.shape, expected.shape);
    EXPECT_EQ(list(blocks.coords), list(expected.coords));
    EXPECT_EQ(list(cells), list(positions));
  }
}

TEST(Steps, JoinAsTheHostDoes) {
  // The wider takes several windows of the bitmap.
  for (int64_t width : {500, 600'000}) {
    Entries spread = draw({900, width}, 6000);
    spread.push_back({0, width - 1});
    Pattern left(makeCoords(makeCanonical(draw({700, 900}, 3000))), {700, 900});
    Pattern right(makeCoords(makeCanonical(spread)), {900, width});
    auto [found, chunks] = *planJoinOnDevice(left, right, 4);
    JoinPlan expected = planJoin({left, right, 1, {1}, nullptr, 4});
    EXPECT_EQ(found.pairs, expected.pairs);
    EXPECT_EQ(list(found.result.coords), list(expected.result.coords));
    JoinChunks dealt = splitPairs(expected);
    EXPECT_EQ(list(chunks.pairStarts), list(dealt.pairStarts));
    EXPECT_EQ(list(chunks.firsts), list(dealt.firsts));
  }
}

TEST(Steps, SurveyEveryEntryOfASmallMatrixExactly) {
  Entries entries = makeCanonical(draw({300, 300}, 250));
  BlockSurvey survey =
      BlockSurvey::start(Pattern(makeCoords(entries), {300, 300})).get();
  for (int64_t height = 1; height <= 128; height *= 2) {
    for (int64_t depth = 1; depth <= 128; depth *= 2) {
      std::set<Shape> blocks;
      for (const Shape &entry : entries)
        blocks.insert({entry[0] / height, entry[1] / depth});
      EXPECT_NEAR(survey.estimate({height, depth}, 0).blocks, blocks.size(),
                  1e-9);
    }
  }
}

} // namespace
