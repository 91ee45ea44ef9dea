//===- SharedPattern.cpp - A pattern and what follows from it -------------===//

#include "SharedPattern.h"
#include "insum/Runtime/Cuda.h"
#include "insum/Runtime/RowOrder.h"
#include "insum/Support/BriefLock.h"
#include "insum/Support/Progress.h"
#include <algorithm>
#include <set>

namespace insum {

static std::atomic<int64_t> nextSerial;

SharedPattern::SharedPattern(const Pattern &pattern, Shape block)
    : shape(pattern.shape), isWide(pattern.coords.dtype == DType::I64),
      block(std::move(block)), serial(nextSerial++),
      entries(pattern.getNumEntries()) {
  (pattern.coords.device == kHost ? onHost : placed) = pattern;
}

SharedPattern::SharedPattern(const Part &part, int64_t entries)
    : SharedPattern(part.pattern) {
  origin = {part.entries, entries};
}

const Pattern &SharedPattern::getOnHost() {
  auto lock = lockBriefly();
  if (onHost)
    return *onHost;
  Pattern fetched = *placed;
  lock.unlock();
  fetched.coords = cuda::transfer(kHost, fetched.coords);
  auto again = lockBriefly();
  return onHost ? *onHost : onHost.emplace(fetched);
}

void SharedPattern::placeOn(int device) {
  if (!block.empty() || !suitsSteps(shape, entries, device))
    return;
  auto lock = lockBriefly();
  if (placed)
    return;
  Pattern sent = *onHost;
  lock.unlock();
  if (device != kHost)
    sent.coords = cuda::transfer(device, sent.coords);
  auto again = lockBriefly();
  if (!placed)
    placed = sent;
}

const Pattern *SharedPattern::getPlaced() {
  auto lock = lockBriefly();
  return placed && suitsSteps(shape, entries, placed->coords.device) ? &*placed
                                                                     : nullptr;
}

std::shared_ptr<SharedPattern> SharedPattern::copy() {
  auto result = std::make_shared<SharedPattern>(getOnHost(), block);
  auto lock = lockBriefly();
  result->placed = placed;
  return result;
}

static bool hasEnded(const std::weak_ptr<SharedPattern> &pattern) {
  return pattern.expired();
}

SharedPattern::~SharedPattern() {
  for (const auto &owner : owners)
    if (std::shared_ptr<SharedPattern> living = owner.lock())
      living->dropOrphans();
}

void SharedPattern::dropOrphans() {
  // Destroyed after the lock has gone.
  std::map<Shape, Derived> dropped;
  auto lock = lockBriefly();
  for (auto next = derived.begin(); next != derived.end();) {
    auto entry = next++;
    const auto &sources = entry->second.sources;
    if (std::any_of(sources.begin(), sources.end(), hasEnded))
      dropped.insert(derived.extract(entry));
  }
}

void Derivation::setPattern(const Pattern &found, const Patterns &sources) {
  auto made = std::make_shared<SharedPattern>(found);
  for (source = 0; source < sources.size(); ++source) {
    SharedPattern &known = *sources[source];
    if (known.block.empty() && known.getNumEntries() == found.getNumEntries() &&
        haveSameEntries(made->getOnHost(), known.getOnHost()))
      return;
  }
  pattern = made;
}

std::shared_ptr<const Derivation>
SharedPattern::derive(const Patterns &sources, Shape key,
                      const std::function<void(Derivation &)> &build) {
  for (const auto &source : sources)
    key.push_back(source->serial);
  key.push_back(sources.size());
  std::map<Shape, Derived> &known = sources[0]->derived;
  auto lock = lockBriefly();
  if (auto found = known.find(key); found != known.end())
    return found->second.derivation;
  lock.unlock();
  auto derivation = std::make_shared<Derivation>();
  {
    Progress progress("planning");
    build(*derivation);
  }
  auto again = lockBriefly();
  for (const auto &source : sources) {
    auto &owners = source->owners;
    owners.erase(std::remove_if(owners.begin(), owners.end(), hasEnded),
                 owners.end());
    if (source != sources[0])
      owners.push_back(sources[0]);
  }
  return known
      .try_emplace(key, Derived{{sources.begin(), sources.end()}, derivation})
      .first->second.derivation;
}

std::pair<int64_t, int64_t> SharedPattern::measureDerivations() {
  auto lock = lockBriefly();
  // Some arrays are views of a pattern's coordinates.
  std::set<void *> seen;
  for (const auto *own : {&onHost, &placed})
    if (*own)
      seen.insert((*own)->coords.owner.get());
  int64_t bytes = 0;
  auto add = [&](const Array &array) {
    if (seen.insert(array.owner.get()).second)
      bytes += array.getNumBytes();
  };
  // A derived pattern has one owner, and keeps what is derived from it in turn.
  int64_t count = 0;
  std::vector<const SharedPattern *> pending = {this};
  for (size_t next = 0; next < pending.size(); ++next) {
    for (const auto &[key, each] : pending[next]->derived) {
      ++count;
      if (const auto &pattern = each.derivation->pattern) {
        add((pattern->placed ? pattern->placed : pattern->onHost)->coords);
        pending.push_back(pattern.get());
      }
      for (const Constant &array : each.derivation->arrays)
        add(array.values);
    }
  }
  return {count, bytes};
}

template <typename Value, typename Find>
const Value &SharedPattern::remember(std::map<Shape, Value> &known,
                                     const Shape &key, Find find) {
  auto lock = lockBriefly();
  if (auto found = known.find(key); found != known.end())
    return found->second;
  lock.unlock();
  Progress progress("measuring the pattern");
  Value value = find();
  auto again = lockBriefly();
  return known.try_emplace(key, std::move(value)).first->second;
}

const Census &SharedPattern::getCensus() {
  return remember(censuses, {}, [&] { return takeCensus(*getPlaced()); });
}

bool SharedPattern::isCanonical() {
  return canonical || (getPlaced() && getCensus().canonical);
}

const PatternStatistics &SharedPattern::getStatistics(const Shape &block) {
  return remember(statistics, block, [&] {
    return block.empty() && getPlaced() ? getCensus().statistics
                                        : measure(getOnHost(), block);
  });
}

const BlockSurvey &SharedPattern::getSurvey() {
  return remember(surveys, {}, [&] {
    return BlockSurvey(getPlaced() ? *getPlaced() : getOnHost());
  });
}

const Storage &
SharedPattern::getStorage(const Shape &key,
                          const std::function<Storage()> &choose) {
  return remember(storages, key, choose);
}

const SharedPattern::Parts &SharedPattern::getParts(const Shape &block,
                                                    int64_t fill) {
  Shape key = block;
  key.push_back(fill);
  return remember(parts, key, [&] {
    Separation found = separateBlocks(getOnHost(), block, fill);
    Parts result{found.blocks, found.rest};
    for (const Part &part : found.parts)
      result.patterns.push_back(std::make_shared<SharedPattern>(part, entries));
    return result;
  });
}

double SharedPattern::getOrderGain(int64_t mode, int64_t capacity, bool onGpu) {
  if (usedOnce || shape[1 - mode] <= capacity || !canOrderRows(shape, entries))
    return 0;
  // The model costs a few of the CPU's products while the coordinates are
  // cached. Otherwise it is spared where an order seldom gains: where entries
  // mostly follow a near one, or a hub makes every row near every other.
  if ((onGpu || entries > 1 << 22) &&
      (getSurvey().getShareOfJumps(capacity / 2) < 0.1 ||
       getStatistics({}).longest[1 - mode] >
           32 * (1 + entries / shape[1 - mode])))
    return 0;
  return remember(orderGains, {mode, capacity}, [&] {
    return estimateOrderGain(getOnHost(), mode, capacity);
  });
}

void SharedPattern::requireTwoOfFour(const std::string &name) {
  if (!twoOfFour)
    checkTwoOfFour(getOnHost(), "'" + name + "'");
  twoOfFour = true;
}

template <typename SomePlan, typename Visit>
static void forEachArray(SomePlan &plan, Visit visit) {
  for (auto &array : plan.coordinates)
    visit(array);
  for (auto *array :
       {&plan.runs, &plan.shared, &plan.merges, &plan.sources, &plan.positions})
    if (*array)
      visit(**array);
}

std::unique_ptr<PlacedPlan> SharedPattern::makePlan(const Format &format,
                                                    int device) {
  Progress progress("planning");
  auto finish = [&](const Plan &plan) {
    return std::make_unique<PlacedPlan>(PlacedPlan{plan, format, device});
  };
  if (const Pattern *there = getPlaced();
      there && there->coords.device == device && canPlanOnDevice(format))
    if (std::optional<Plan> plan = planOnDevice(*there, getCensus(), format))
      return finish(*plan);

  Plan plan = buildPlan(getOnHost(), format);
  if (origin)
    packFromWhole(plan, origin->first, origin->second);
  // Entries that share a position are added on the host, in one order.
  std::optional<Array> positions;
  if (plan.merged)
    positions.swap(plan.positions);
  if (device != kHost)
    forEachArray(plan,
                 [&](Array &array) { array = cuda::transfer(device, array); });
  if (positions)
    plan.positions = positions;
  return finish(plan);
}

const PlacedPlan &SharedPattern::getPlan(const Format &format, int device) {
  // Two threads may both build a plan, and the later one's is dropped.
  std::unique_ptr<PlacedPlan> built;
  while (true) {
    auto lock = lockBriefly();
    lastInParts.reset();
    for (const auto &plan : plans)
      if (plan->device == device && plan->format == format)
        return *(last = plan.get());
    if (built)
      return *(last = plans.emplace_back(std::move(built)).get());
    lock.unlock();
    built = makePlan(format, device);
  }
}

Format SharedPattern::getLastFormat() {
  auto lock = lockBriefly();
  return lastInParts.value_or(last ? last->format : Format{block, /*group=*/1});
}

void SharedPattern::setLastFormat(const Format &format) {
  auto lock = lockBriefly();
  lastInParts = format;
}

const PlacedPlan *SharedPattern::getLastPlan() {
  auto lock = lockBriefly();
  return last;
}

std::pair<int64_t, int64_t> SharedPattern::measurePlans() {
  auto lock = lockBriefly();
  std::vector<const SharedPattern *> all = {this};
  int64_t count = 0, bytes = 0;
  for (const auto &[key, each] : parts) {
    for (const auto &part : each.patterns) {
      all.push_back(part.get());
      bytes += part->onHost->coords.getNumBytes() +
               part->origin->first.getNumBytes();
    }
  }
  for (const SharedPattern *pattern : all) {
    count += pattern->plans.size();
    for (const auto &plan : pattern->plans)
      forEachArray(*plan,
                   [&](const Array &array) { bytes += array.getNumBytes(); });
  }
  return {count, bytes};
}

} // namespace insum
