//===- Measures.cpp - What a pattern finds out about itself ---------------===//

#include "Planning.h"
#include "insum/Runtime/Cuda.h"
#include "insum/Runtime/RowOrder.h"
#include "insum/Runtime/SharedPattern.h"
#include "insum/Support/BriefLock.h"
#include "insum/Support/Progress.h"

namespace insum {

template <typename Value, typename Find>
const Value &SharedPattern::remember(std::optional<Value> &known, Find find) {
  auto lock = lockBriefly();
  if (known)
    return *known;
  lock.unlock();
  Progress progress("measuring the pattern");
  Value value = find();
  auto again = lockBriefly();
  return known ? *known : known.emplace(std::move(value));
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
  return remember(census, [&] { return takeCensus(*getPlaced()); });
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
  return remember(survey, [&] {
    return BlockSurvey(getPlaced() ? *getPlaced() : getOnHost());
  });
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
    auto [found, cells] = there && canFindBlocks(*there, sizes)
                              ? findBlocksOnDevice(*there, sizes)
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
  return &remember(communities,
                   [&] { return Communities(*getPlaced(), getCensus()); });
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
  auto hasHubs = [&] {
    return getStatistics({}).longest[1 - mode] >
           32 * (1 + entries / shape[1 - mode]);
  };
  if (onGpu && shape[0] == shape[1] && getPlaced()) {
    if (!hasHubs() && getSurvey().getShareNearDiagonal(capacity / 2) > 0.8)
      return false;
    auto [gain, local] = getCommunities()->estimate(capacity);
    // Hubs would otherwise have the rows sliced, and the longest taken first.
    return gain >= kLeastGain || (hasHubs() && local >= kMostlyLocal);
  }
  // The model costs a few of the CPU's products while the coordinates are
  // cached.
  if ((onGpu || entries > 1 << 22) && (isBanded() || hasHubs()))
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
