//===- Measures.cpp - What a pattern finds out about itself ---------------===//

#include "Planning.h"
#include "insum/Runtime/Cuda.h"
#include "insum/Runtime/RowOrder.h"
#include "insum/Runtime/SharedPattern.h"
#include "insum/Support/BriefLock.h"
#include "insum/Support/Progress.h"

namespace insum {

template <typename Value, typename Start>
bool SharedPattern::begin(Measurement<Value> &measurement, Start start) {
  auto isBegun = [&] { return measurement.started || measurement.known; };
  auto lock = lockBriefly();
  if (isBegun())
    return false;
  lock.unlock();
  Progress progress("measuring the pattern");
  Awaited<Value> started = start();
  std::shared_ptr<void> event = started.reading.event;
  auto again = lockBriefly();
  if (!isBegun()) {
    measurement.started = std::move(started);
    measuring.swap(event);
  }
  return true;
}

template <typename Value>
const Value &SharedPattern::finish(Measurement<Value> &measurement) {
  auto lock = lockBriefly();
  if (measurement.known)
    return *measurement.known;
  Awaited<Value> started = *measurement.started;
  lock.unlock();
  Progress progress("measuring the pattern");
  Value value = started.get();
  auto again = lockBriefly();
  if (!measurement.known)
    measurement.known = std::move(value);
  measurement.started.reset();
  return *measurement.known;
}

bool SharedPattern::beginCensus() {
  return begin(census, [&] { return runSteps(*this, *placed, startCensus); });
}

bool SharedPattern::beginCommunities() {
  auto start = [&](const Pattern &own) {
    return Communities::start(own, getCensus());
  };
  return begin(communities, [&] { return runSteps(*this, *placed, start); });
}

bool SharedPattern::beginNext(std::optional<int64_t> capacity) {
  if (!suitsSteps(shape, entries, home))
    return false;
  bool begins = beginCensus();
  if (!capacity || shape.size() != 2)
    return begins;
  if (begin(survey,
            [&] { return runSteps(*this, *placed, BlockSurvey::start); }) ||
      begins)
    return true;
  // A plan of blocks orders no rows.
  return shape[0] == shape[1] && shape[1] > *capacity &&
         getSurvey().estimate({4, 4}, 100).rest > 0 &&
         needsCommunities(0, *capacity) && beginCommunities();
}

bool SharedPattern::measureAhead(std::optional<int64_t> capacity,
                                 bool mayWait) {
  // One that serves a call and its gradient has no later call to plan in.
  if (usedOnce || !arrival->getEvent())
    return true;
  auto lock = lockBriefly();
  std::shared_ptr<void> event = measuring ? measuring : arrival->getEvent();
  lock.unlock();
  bool hasCome = cuda::hasPassed(event.get());
  if (!hasCome && !mayWait)
    return false;
  cuda::await(event.get());
  return !beginNext(capacity) && hasCome;
}

/// What `find` gave for this key, unless that was long ago.
template <typename Value, typename Find>
static Value recall(RecentlyUsed<Shape, Value> &known, const Shape &key,
                    Find find) {
  return *known.get(key, [&] {
    Progress progress("measuring the pattern");
    return std::make_shared<Value>(find());
  });
}

const Census &SharedPattern::getCensus() {
  beginCensus();
  return finish(census);
}

bool SharedPattern::isCanonical() {
  return canonical || (!blocks && getPlaced() && getCensus().canonical);
}

PatternStatistics SharedPattern::getStatistics(const Shape &block) {
  return recall(statistics, block, [&] {
    if (hasTiling(block))
      return getTiling(block)->getPattern({blocks})->getStatistics({});
    return block.empty() && getPlaced() ? getCensus().statistics
                                        : measure(getOnHost(), block);
  });
}

const BlockSurvey &SharedPattern::getSurvey() {
  begin(survey, [&] {
    const Pattern *there = getPlaced();
    // The plan will need the census, and one wait serves both.
    if (there && !blocks)
      beginCensus();
    return runSteps(*this, there ? *there : getOnHost(), BlockSurvey::start);
  });
  return finish(survey);
}

Storage SharedPattern::getStorage(const Shape &key,
                                  const std::function<Storage()> &choose) {
  return recall(storages, key, choose);
}

bool SharedPattern::hasTiling(const Shape &sizes) {
  if (sizes.size() != shape.size() || origin)
    return false;
  if (blocks && sizes == block)
    return true;
  // Duplicates would have to be added up.
  return getPlaced() && getCensus().canonical &&
         canFindBlocks(*getPlaced(), sizes);
}

std::shared_ptr<const Derivation> SharedPattern::getTiling(const Shape &sizes) {
  if (blocks && sizes == block)
    return std::make_shared<Derivation>();
  Shape key = {kTilingKey};
  key.insert(key.end(), sizes.begin(), sizes.end());
  return derive({shared_from_this()}, key, [&](Derivation &result) {
    const Pattern *there = getPlaced();
    auto find = [&](const Pattern &own) {
      return findBlocksOnDevice(own, sizes);
    };
    auto [found, cells] = there && canFindBlocks(*there, sizes)
                              ? runSteps(*this, *there, find)
                              : findBlocks(getOnHost(), sizes);
    result.pattern = std::make_shared<SharedPattern>(found);
    result.pattern->setCanonical();
    result.arrays.emplace_back(cells);
  });
}

Shape SharedPattern::findLargeBlocks(int device) {
  if (block.size() >= 2 && block.back() % 16 == 0 &&
      block.end()[-2] % 16 == 0 && (blocks || getParts(block, 100).rest == 0))
    return block;
  if (shape.size() != 2 || isWide || entries == 0 || getArrival(device))
    return {};
  for (int64_t side = BlockSurvey::kLargest; side >= 16; side /= 2)
    if (Shape square = {side, side};
        side < 2 * std::min(shape[0], shape[1]) &&
        getSurvey().estimate(square, 100).rest == 0 &&
        getParts(square, 100).rest == 0)
      return square;
  return {};
}

const Communities *SharedPattern::getCommunities() {
  if (shape.size() != 2 || shape[0] != shape[1] || !getPlaced())
    return nullptr;
  beginCommunities();
  return &finish(communities);
}

/// The entries of the fullest coordinate of `mode`, over those of a usual one.
static int64_t measureSkew(const PatternStatistics &statistics,
                           const Shape &shape, int64_t entries, int64_t mode) {
  return statistics.longest[mode] / (1 + entries / shape[mode]);
}

/// From this skew on, a plan takes its longest rows first and may slice them,
/// unless it is to keep an order.
static constexpr int64_t kUneven = 8;

bool SharedPattern::needsCommunities(int64_t mode, int64_t capacity) {
  return getSurvey().getShareNearDiagonal(capacity / 2) <= 0.8 ||
         measureSkew(getCensus().statistics, shape, entries, 1 - mode) >=
             kUneven;
}

bool SharedPattern::shouldReorder(int64_t mode, int64_t capacity, bool onGpu) {
  constexpr double kLeastGain = 0.25, kMostlyLocal = 0.5;
  if (usedOnce || shape[1 - mode] <= capacity || !canOrderRows(shape, entries))
    return false;
  // An order seldom gains where entries mostly follow a near one, or where a
  // hub makes every row near every other.
  auto isBanded = [&] {
    return getSurvey().getShareOfJumps(capacity / 2) < 0.1;
  };
  auto getSkew = [&] {
    return measureSkew(getStatistics({}), shape, entries, 1 - mode);
  };
  if (onGpu && shape[0] == shape[1] && getPlaced()) {
    if (!needsCommunities(mode, capacity))
      return false;
    auto [gain, local] = getCommunities()->estimate(capacity);
    return gain >= kLeastGain ||
           (getSkew() >= kUneven && local >= kMostlyLocal);
  }
  // The model costs a few of the CPU's products while the coordinates are
  // cached.
  if ((onGpu || entries > 1 << 22) && (isBanded() || getSkew() >= 32))
    return false;
  return recall(orderGains, {mode, capacity}, [&] {
           return estimateOrderGain(getOnHost(), mode, capacity);
         }) >= kLeastGain;
}

void SharedPattern::requireTwoOfFour(const std::string &name) {
  if (!twoOfFour)
    checkTwoOfFour(getOnHost(), "'" + name + "'");
  twoOfFour = true;
}

} // namespace insum
