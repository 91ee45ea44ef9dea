//===- PlanTest.cpp - Formats, patterns and plans -------------------------===//

#include "insum/Runtime/Plan.h"

#include "ArrayTesting.h"

#include <map>
#include <random>

using namespace insum;
using namespace insum::test;

namespace {

using Entries = std::vector<Shape>;

constexpr int64_t kVast = 1LL << 40;

Shape list(const Array &array) { return toVector<int64_t>(array); }

Pattern makePattern(const Shape &shape, const Entries &entries) {
  Numbers coords;
  for (const Shape &entry : entries)
    coords.insert(coords.end(), entry.begin(), entry.end());
  Shape sizes = {int64_t(entries.size()), int64_t(shape.size())};
  return {transpose(makeArray(DType::I64, sizes, coords)), shape};
}

Plan makePlan(const Pattern &pattern, std::string_view format) {
  return buildPlan(pattern, Format::parse(format));
}

/// The matrix drawn in the description of !insum.group_coo.
Pattern makeExample() {
  return makePattern({3, 4}, {{0, 0}, {0, 1}, {0, 2}, {2, 3}});
}

/// A plan of groups of one, for rows of the given lengths.
Plan planRows(const Shape &lengths, const char *options) {
  Entries entries;
  for (size_t row = 0; row < lengths.size(); ++row)
    entries.insert(entries.end(), lengths[row], {int64_t(row), 0});
  return makePlan(makePattern({int64_t(lengths.size()), 1}, entries),
                  concat("coo,mode:0,", options));
}

Entries getRuns(const Plan &plan) {
  Shape table = list(*plan.runs);
  Entries runs;
  for (auto row = table.begin(); row != table.end(); row += 3)
    runs.emplace_back(row, row + 3);
  return runs;
}

TEST(Format, ReadsEveryField) {
  EXPECT_EQ(Format::parse("auto"), Format());
  EXPECT_EQ(Format::parse("coo"), Format::parse("group:1"));
  EXPECT_EQ(Format::parse("block:32x16"), (Format{{32, 16}}));
  Format format{{4096}, 2, 1, 64, true, 32, 128};
  EXPECT_EQ(Format::parse("block:4096,complete,bits:64,split:128,run:32,"
                          "mode:1,group:2"),
            format);
  EXPECT_EQ(format.getStorage().str(), "block:4096,group:2");
}

TEST(Format, PrintsWhatItReads) {
  for (const char *text :
       {"auto", "coo", "group:8", "block:2x3x4", "auto,mode:0",
        "block:8x8,group:1,mode:1,run:32,split:128,bits:64,complete"})
    EXPECT_EQ(Format::parse(text).str(), text);
}

TEST(Format, ListsTheFormsWhenItRefuses) {
  for (const char *text : {"",
                           "csr",
                           "coo,",
                           "coo:2",
                           "group",
                           "group:0",
                           "group:4097",
                           "group:8x",
                           "group:-1",
                           "block:",
                           "block:8x",
                           "block:0x8",
                           "mode:1",
                           "coo,group:2",
                           "auto,coo",
                           "coo,block:2",
                           "coo,bits:8",
                           "dense,group:2",
                           "coo,fill:50",
                           "block:8x8,2:4",
                           "coo,mode:-1",
                           "coo,complete:1",
                           "coo,run:99999999999999999999"})
    EXPECT_REFUSED(Format::parse(text), "auto, coo, group:N, block:NxN or 2:4")
        << text;
  EXPECT_REFUSED(Format::parse("group:0"),
                 "a group size must be an integer from 1 to 4096, not '0'");
}

TEST(Pattern, CopiesIntoTheNarrowestType) {
  Pattern narrow = makePattern({INT32_MAX, 3}, {{7, 1}, {5, 2}});
  EXPECT_EQ(narrow.coords.dtype, DType::I32);
  EXPECT_TRUE(narrow.coords.isRowMajor());
  EXPECT_EQ(list(narrow.coords), (Shape{7, 5, 1, 2}));
  Pattern wide(narrow.coords, {1LL << 31, 3});
  EXPECT_EQ(wide.coords.dtype, DType::I64);
  EXPECT_EQ(list(wide.coords), list(narrow.coords));
}

TEST(Pattern, RefusesBadCoordinates) {
  EXPECT_REFUSED(
      makePattern({2, 3}, {{0, 0}, {1, 3}}),
      "entry 1 has the coordinate 3 in axis 1, outside the shape 2x3");
  EXPECT_REFUSED(makePattern({2}, {{-1}}), "coordinate -1");
  EXPECT_REFUSED(makePattern({2}, {{1LL << 32}}), "coordinate 4294967296");
  EXPECT_REFUSED(makePattern({-2}, {}), "negative length");
  EXPECT_REFUSED(makePattern({}, {}), "at least one sparse axis");
  EXPECT_REFUSED(Pattern(makeArray(DType::F32, {1, 1}, {0}), {2}), "not f32");
  EXPECT_REFUSED(Pattern(makeArray(DType::I32, {1, 1}, {0}), {2, 2}),
                 "their shape is 1x1");
}

TEST(Pattern, MeasuresEntriesAndBlocks) {
  PatternStatistics entries = measure(makeExample(), {});
  EXPECT_EQ(entries.occupied, (Shape{2, 4}));
  EXPECT_EQ(entries.groups, (Shape{4, 3, 2, 2, 2, 2, 4, 4, 4, 4, 4, 4}));
  PatternStatistics blocks = measure(makeExample(), {2, 2});
  EXPECT_EQ(blocks.occupied, (Shape{2, 2}));
  EXPECT_EQ(blocks.groups, (Shape{3, 2, 2, 2, 2, 2, 3, 2, 2, 2, 2, 2}));
}

TEST(Plan, PadsGroups) {
  Plan plan = makePlan(makeExample(), "group:2,mode:0");
  EXPECT_EQ(list(plan.coordinates[0]), (Shape{0, 0, 2}));
  EXPECT_EQ(list(plan.coordinates[1]), (Shape{0, 1, 2, -1, 3, -1}));
  EXPECT_EQ(list(*plan.sources), (Shape{0, 1, 2, -1, 3, -1}));
  EXPECT_EQ(plan.coordinates[1].shape, (Shape{3, 2}));
  EXPECT_EQ(plan.valueShape, (Shape{3, 2}));
  EXPECT_FALSE(plan.positions || plan.runs || plan.shared);
}

TEST(Plan, NeedsNoSourcesForSortedCOO) {
  EXPECT_FALSE(makePlan(makeExample(), "coo,mode:0").sources);
}

TEST(Plan, CompletesEmptyCoordinatesInPlace) {
  Plan plan = planRows({0, 2, 0, 1, 0}, "complete");
  EXPECT_EQ(list(plan.coordinates[0]), (Shape{0, 1, 1, 2, 3, 4}));
  EXPECT_EQ(list(plan.coordinates[1]), (Shape{-1, 0, 0, -1, 0, -1}));
}

TEST(Plan, PlacesEntriesInRaggedBlocks) {
  Plan plan = makePlan(makePattern({5, 5}, {{4, 4}, {1, 2}, {0, 4}, {1, 2}}),
                       "block:2x4,group:2,mode:0");
  EXPECT_EQ(list(plan.coordinates[0]), (Shape{0, 2}));
  EXPECT_EQ(list(plan.coordinates[1]), (Shape{0, 1, 1, -1}));
  EXPECT_EQ(plan.valueShape, (Shape{2, 2, 2, 4}));
  EXPECT_EQ(list(*plan.positions), (Shape{16, 6, 8, 6}));
  EXPECT_FALSE(plan.sources);
}

TEST(Plan, HoldsNoEntries) {
  Plan plan =
      makePlan(makePattern({0, 3}, {}), "group:4,mode:0,run:8,complete");
  EXPECT_EQ(plan.valueShape, (Shape{0, 4}));
  EXPECT_EQ(plan.runs->shape, (Shape{0, 3}));
  EXPECT_EQ(plan.shared->shape, Shape{0});
}

TEST(Plan, PacksWholeCoordinatesIntoRuns) {
  Plan plan = planRows({1, 3, 2, 8, 1, 1, 9}, "run:4");
  EXPECT_EQ(
      getRuns(plan),
      (Entries{
          {16, 25, -1}, {0, 4, -1}, {4, 6, -1}, {6, 14, -1}, {14, 16, -1}}));
  EXPECT_EQ(list(*plan.shared), Shape{});
}

TEST(Plan, SortsSingleRunsByLengthIfRowsMayBeSplit) {
  EXPECT_EQ(getRuns(planRows({1, 2, 1, 2}, "run:1,split:2")),
            (Entries{{1, 3, -1}, {4, 6, -1}, {0, 1, -1}, {3, 4, -1}}));
  EXPECT_EQ(getRuns(planRows({1, 2, 1, 2}, "run:1")),
            (Entries{{0, 1, -1}, {1, 3, -1}, {3, 4, -1}, {4, 6, -1}}));
}

TEST(Plan, SplitsLongCoordinatesEvenly) {
  Plan plan = planRows({1, 33, 1, 32, 64}, "run:64,split:32");
  EXPECT_EQ(getRuns(plan), (Entries{{1, 25, 0},
                                    {67, 99, 1},
                                    {25, 34, 0},
                                    {99, 131, 1},
                                    {0, 1, -1},
                                    {34, 67, -1}}));
  EXPECT_EQ(list(*plan.shared), (Shape{1, 4}));
  EXPECT_EQ(getRuns(planRows({7}, "run:2,split:6")),
            (Entries{{0, 4, 0}, {4, 7, 0}}));
}

TEST(Plan, KeepsThePiecesOfACoordinateInOneGang) {
  Plan plan = planRows({3, 1, 20}, "run:2,split:2,gang:4");
  EXPECT_EQ(getRuns(plan), (Entries{{4, 9, 4},
                                    {9, 14, 4},
                                    {14, 19, 4},
                                    {19, 24, 4},
                                    {0, 2, 2},
                                    {2, 3, 2},
                                    {3, 4, -1},
                                    {0, 0, -1}}));
  EXPECT_EQ(list(*plan.shared), Shape{});
}

TEST(Plan, SplitsWhatWholeWavesLeaveOver) {
  auto planWaves = [](const Shape &lengths, const std::string &wave) {
    Entries entries;
    for (int64_t row = 0; row < int64_t(lengths.size()); ++row)
      for (int64_t column = 0; column < lengths[row]; ++column)
        entries.push_back({row, column});
    return makePlan(makePattern({8, 8}, entries),
                    "block:1x1,group:1,mode:0,run:1,split:8,wave:" + wave);
  };
  Plan plan = planWaves({8, 6, 1, 8, 8}, "7/2");
  EXPECT_EQ(getRuns(plan), (Entries{{0, 8, -1},
                                    {15, 23, -1},
                                    {23, 31, -1},
                                    {8, 10, 0},
                                    {10, 12, 0},
                                    {12, 14, 0},
                                    {14, 15, -1}}));
  EXPECT_EQ(list(*plan.shared), Shape{1});
  // Less than a wave, whole waves, and a last one that is more than half full.
  for (const char *wave : {"6/1", "5/1", "3/1"})
    EXPECT_EQ(list(*planWaves({8, 8, 8, 8, 8}, wave).shared), Shape{});
}

TEST(Plan, RefusesWhatDoesNotFit) {
  Pattern vast = makePattern({kVast, kVast}, {{1, kVast - 1}});
  EXPECT_EQ(list(makePlan(vast, "coo,mode:0,bits:64").coordinates[1]),
            Shape{kVast - 1});
  EXPECT_REFUSED(makePlan(vast, "coo,mode:0"),
                 "coordinate 1099511627775 in axis 1 does not fit");
  EXPECT_REFUSED(makePlan(vast, "coo,mode:0,complete"),
                 "needs 1099511627776 groups");
  EXPECT_REFUSED(makePlan(vast, "coo,mode:0,complete,bits:64"), "too large");
  EXPECT_REFUSED(makePlan(makePattern({1, 1, 1}, {{0, 0, 0}}),
                          "block:4096x4096x4096,group:4096,mode:0"),
                 "too large");
}

TEST(Plan, RefusesUnsuitableFormats) {
  EXPECT_REFUSED(makePlan(makeExample(), "coo"), "a group size and a mode");
  EXPECT_REFUSED(makePlan(makeExample(), "coo,mode:2"), "groups mode 2");
  EXPECT_REFUSED(makePlan(makeExample(), "block:2,group:1,mode:0"),
                 "the block 2 has rank 1 but the tensor's sparse rank is 2");
  EXPECT_REFUSED(measure(makeExample(), {2, 2, 2}), "has rank 3");
}

/// Decodes the plan, and expects every entry, in order, and nothing else.
void expectFaithful(const Shape &shape, const Entries &entries,
                    const Format &format) {
  SCOPED_TRACE(concat(formatShape(shape), " ", format.str()));
  Pattern pattern = makePattern(shape, entries);
  Plan plan = buildPlan(pattern, format);
  bool blocked = !format.block.empty();

  // Keys are coordinates in the order of the plan's arrays.
  std::map<Shape, Shape> entriesByKey;
  Shape offsets;
  for (Shape key : entries) {
    int64_t offset = 0;
    for (size_t mode = 0; mode < format.block.size(); ++mode) {
      offset = offset * format.block[mode] + key[mode] % format.block[mode];
      key[mode] /= format.block[mode];
    }
    int64_t grouped = key[format.mode];
    key.erase(key.begin() + format.mode);
    key.insert(key.begin(), grouped);
    entriesByKey[key].push_back(offsets.size());
    offsets.push_back(offset);
  }

  Entries coordinates(shape.size());
  Shape sources, positions(entries.size());
  auto pad = [&] {
    sources.resize(coordinates[0].size() * format.group, -1);
    for (size_t level = 1; level < shape.size(); ++level)
      coordinates[level].resize(sources.size(), -1);
  };
  for (const auto &[key, members] : entriesByKey) {
    if (!sources.empty() && key[0] != coordinates[0].back())
      pad();
    for (int64_t entry : members) {
      if (!blocked || entry == members[0]) {
        for (size_t level = 0; level < shape.size(); ++level)
          if (level > 0 || sources.size() % format.group == 0)
            coordinates[level].push_back(key[level]);
        sources.push_back(entry);
      }
      positions[entry] =
          (sources.size() - 1) * countElements(format.block) + offsets[entry];
    }
  }
  pad();

  for (size_t level = 0; level < shape.size(); ++level)
    EXPECT_EQ(list(plan.coordinates[level]), coordinates[level]);
  if (blocked)
    EXPECT_EQ(list(*plan.positions), positions);
  else if (plan.sources)
    EXPECT_EQ(list(*plan.sources), sources);
  else
    EXPECT_EQ(sources, positions);
  EXPECT_EQ(measure(pattern, format.block)
                .groups[6 * format.mode + __builtin_ctz(format.group)],
            plan.valueShape[0]);
}

TEST(Plan, AgreesWithAnOrderedMapOnRandomPatterns) {
  const Shape lengths = {1, 5, 40, 100000, kVast};
  for (int trial = 0; trial < 500; ++trial) {
    std::mt19937_64 random(trial);
    Shape shape(1 + random() % 3);
    Entries entries(random() % 200);
    Format format;
    format.group = 1 << random() % 4;
    format.mode = random() % shape.size();
    for (int64_t &length : shape) {
      length = lengths[random() % lengths.size()];
      for (Shape &entry : entries)
        entry.push_back(random() % 16 * length / 16);
      if (trial % 2)
        format.block.push_back(1 + random() % 5);
      if (length == kVast)
        format.bits = 64;
    }
    expectFaithful(shape, entries, format);
  }
}

} // namespace
