//===- SharedPattern.cpp - A pattern and what follows from it -------------===//

#include "insum/Runtime/SharedPattern.h"
#include "Planning.h"
#include "insum/Runtime/Cuda.h"
#include "insum/Support/BriefLock.h"
#include "insum/Support/Error.h"
#include "insum/Support/Progress.h"
#include <algorithm>
#include <set>

namespace insum {

static std::atomic<int64_t> nextSerial;
/// A clock for the uses of what patterns keep, under the lock.
static uint64_t useCount;

/// A tree keeps its most recent few whatever their size, and more while they
/// all fit in `kKeptBytes`.
static constexpr size_t kFewestKept = 16, kMostLargeKept = 128, kMostKept = 512;
static constexpr int64_t kKeptBytes = 32 << 20;

SharedPattern::SharedPattern(const Pattern &pattern, Shape block)
    : shape(pattern.shape), isWide(pattern.coords.dtype == DType::I64),
      block(std::move(block)), serial(nextSerial++),
      entries(pattern.getNumEntries()) {
  (pattern.coords.device == kHost ? onHost : placed) = pattern;
}

SharedPattern::SharedPattern(const Pattern &pattern, Arrival came, Shape block)
    : shape(pattern.shape), isWide(pattern.coords.dtype == DType::I64),
      block(std::move(block)), serial(nextSerial++),
      entries(pattern.getNumEntries()), arrival(std::move(came)),
      home(pattern.coords.device), isSettled(home == kHost) {
  // The host plans fewer entries in less time than it compiles another kernel.
  constexpr int64_t kFewestNew = 1 << 12;
  (home == kHost ? onHost : placed) = pattern;
  // Without a plan, a call may count the entries of each row.
  constexpr int64_t kFewRows = 1 << 22, kRowsOfEntry = 16;
  bool isVast = std::any_of(shape.begin(), shape.end(), [&](int64_t rows) {
    return rows > std::max(kFewRows, kRowsOfEntry * entries);
  });
  isNew = wasNew = !isWide && (!isVast || arrival->isCaptured) &&
                   this->block.empty() &&
                   (home != kHost || entries >= kFewestNew);
}

static Shape multiply(Shape lengths, const Shape &block) {
  for (size_t mode = 0; mode < block.size(); ++mode)
    lengths[mode] *= block[mode];
  return lengths;
}

SharedPattern::SharedPattern(std::shared_ptr<SharedPattern> given, Shape sizes)
    : shape(multiply(given->shape, sizes)), isWide(false),
      block(std::move(sizes)), blocks(std::move(given)), serial(nextSerial++),
      entries(blocks->entries * countElements(block)), home(blocks->home) {}

SharedPattern::SharedPattern(const Part &part, int64_t entries)
    : SharedPattern(part.pattern) {
  origin = {part.entries, entries};
}

static bool hasEnded(const std::weak_ptr<SharedPattern> &pattern) {
  return pattern.expired();
}

SharedPattern::~SharedPattern() {
  KeptList dropped;
  auto lock = lockBriefly();
  while (!kept.empty())
    drop(kept.begin(), dropped);
  lock.unlock();
  for (const auto &owner : owners)
    if (std::shared_ptr<SharedPattern> living = owner.lock())
      living->dropOrphans();
}

void SharedPattern::dropOrphans() {
  KeptList dropped;
  auto lock = lockBriefly();
  for (auto next = kept.begin(); next != kept.end();) {
    auto one = next++;
    if (std::any_of(one->sources.begin(), one->sources.end(), hasEnded))
      drop(one, dropped);
  }
}

bool SharedPattern::Kept::isSame(const Kept &other) const {
  if (plan && other.plan)
    return plan->device == other.plan->device &&
           plan->format == other.plan->format;
  return !parts == !other.parts && !derivation == !other.derivation &&
         key == other.key;
}

bool SharedPattern::Kept::isInUse() const {
  return plan.use_count() > 1 || derivation.use_count() > 1 ||
         (parts && std::any_of(parts->patterns.begin(), parts->patterns.end(),
                               [](const std::shared_ptr<SharedPattern> &part) {
                                 return part.use_count() > 1;
                               }));
}

template <typename Matches>
const SharedPattern::Kept *SharedPattern::find(Matches matches) {
  auto found = std::find_if(kept.begin(), kept.end(), matches);
  if (found == kept.end())
    return nullptr;
  found->lastUse = ++useCount;
  return &*found;
}

void SharedPattern::drop(KeptList::iterator position, KeptList &dropped) {
  for (SharedPattern *child : position->children)
    child->parent = nullptr;
  dropped.splice(dropped.end(), kept, position);
}

size_t SharedPattern::getFingerprint(const Kept &one) const {
  return std::hash<std::string>()(
      concat(serial, " ", formatShape(one.key),
             one.plan ? one.plan->format.str() : ""));
}

void SharedPattern::trim(KeptList &dropped) {
  struct Item {
    SharedPattern *owner;
    KeptList::iterator position;
    /// Whether it, or something that it follows from, is in use.
    bool inUse;
  };
  std::vector<Item> items;
  auto list = [&](SharedPattern &owner, bool inUse) {
    for (auto one = owner.kept.begin(); one != owner.kept.end(); ++one)
      items.push_back({&owner, one, inUse || one->isInUse()});
  };
  list(*this, false);
  for (size_t next = 0; next < items.size(); ++next)
    for (SharedPattern *child : items[next].position->children)
      list(*child, items[next].inUse);
  std::sort(items.begin(), items.end(), [](const Item &a, const Item &b) {
    return a.position->lastUse > b.position->lastUse;
  });
  // A loop that needs more than the fewest should not plan in every round.
  size_t certain = std::min(kFewestKept + 2 * regrets, kMostLargeKept);
  int64_t bytes = 0;
  for (size_t rank = 0; rank < items.size(); ++rank) {
    auto [owner, position, inUse] = items[rank];
    bytes += position->bytes;
    if (inUse || rank < certain || (rank < kMostKept && bytes <= kKeptBytes))
      continue;
    if (evicted.size() == kMostKept)
      evicted.erase(evicted.begin());
    evicted.push_back(owner->getFingerprint(*position));
    owner->drop(position, dropped);
  }
}

SharedPattern::Kept SharedPattern::keep(Kept made) {
  size_t fingerprint = getFingerprint(made);
  KeptList dropped;
  auto lock = lockBriefly();
  if (const Kept *known =
          find([&](const Kept &one) { return one.isSame(made); }))
    return *known;
  made.lastUse = ++useCount;
  kept.push_back(made);
  for (SharedPattern *child : made.children)
    child->parent = this;
  SharedPattern *root = this;
  while (root->parent)
    root = root->parent;
  root->regrets +=
      std::count(root->evicted.begin(), root->evicted.end(), fingerprint);
  root->trim(dropped);
  return made;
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
  SharedPattern &first = *sources[0];
  auto lock = lockBriefly();
  if (const Kept *known = first.find(
          [&](const Kept &one) { return one.derivation && one.key == key; }))
    return known->derivation;
  lock.unlock();
  auto derivation = std::make_shared<Derivation>();
  {
    Progress progress("planning");
    build(*derivation);
  }
  Kept made{
      {}, {}, derivation, std::move(key), {sources.begin(), sources.end()}};
  // Some arrays are views of a pattern's coordinates, or of one allocation.
  std::set<void *> seen;
  auto count = [&](const Array &array) {
    if (seen.insert(array.owner.get()).second)
      made.bytes += array.getNumBytes();
  };
  lock.lock();
  for (const auto &source : sources) {
    for (const auto *own : {&source->onHost, &source->placed})
      if (*own)
        seen.insert((*own)->coords.owner.get());
    auto &owners = source->owners;
    owners.erase(std::remove_if(owners.begin(), owners.end(),
                                [&](const std::weak_ptr<SharedPattern> &owner) {
                                  return hasEnded(owner) ||
                                         (!owner.owner_before(sources[0]) &&
                                          !sources[0].owner_before(owner));
                                }),
                 owners.end());
    if (source != sources[0])
      owners.push_back(sources[0]);
  }
  lock.unlock();
  if (SharedPattern *pattern = derivation->pattern.get()) {
    if (auto &own = pattern->placed ? pattern->placed : pattern->onHost)
      count(own->coords);
    made.children = {pattern};
  }
  for (const Constant &array : derivation->arrays)
    count(array.values);
  return first.keep(std::move(made)).derivation;
}

std::pair<int64_t, int64_t> SharedPattern::measureDerivations() {
  auto lock = lockBriefly();
  int64_t count = 0, bytes = 0;
  std::vector<const SharedPattern *> pending = {this};
  for (size_t next = 0; next < pending.size(); ++next) {
    for (const Kept &one : pending[next]->kept) {
      if (!one.derivation)
        continue;
      // A tiling is only a step on the way to a plan.
      count += one.key[0] != kTilingKey;
      bytes += one.bytes;
      pending.insert(pending.end(), one.children.begin(), one.children.end());
    }
  }
  return {count, bytes};
}

SharedPattern::Parts SharedPattern::getParts(const Shape &block, int64_t fill) {
  Shape key = block;
  key.push_back(fill);
  auto lock = lockBriefly();
  if (const Kept *known =
          find([&](const Kept &one) { return one.parts && one.key == key; }))
    return *known->parts;
  lock.unlock();
  Progress progress("measuring the pattern");
  if (hasTiling(block)) {
    int64_t count = getTiling(block)->getPattern({blocks})->entries;
    if (fill == 0 || count * countElements(block) == entries)
      return {count, 0};
  }
  Separation found = separateBlocks(getOnHost(), block, fill);
  auto parts = std::make_shared<Parts>(Parts{found.blocks, found.rest});
  Kept made{{}, parts, {}, std::move(key)};
  for (const Part &part : found.parts) {
    parts->patterns.push_back(std::make_shared<SharedPattern>(part, entries));
    made.children.push_back(parts->patterns.back().get());
    made.bytes +=
        part.pattern.coords.getNumBytes() + part.entries.getNumBytes();
  }
  return *keep(std::move(made)).parts;
}

std::shared_ptr<const PlacedPlan>
SharedPattern::getPlan(const Format &format, int device,
                       const InsumQueue &queue) {
  if (std::optional<Plan> brief = planAtOnce(format, device, queue))
    return std::make_shared<PlacedPlan>(
        PlacedPlan{std::move(*brief), format, device, /*isBrief=*/true});
  auto lock = lockBriefly();
  const Kept *known = find([&](const Kept &one) {
    return one.plan && one.plan->device == device && one.plan->format == format;
  });
  std::shared_ptr<const PlacedPlan> plan = known ? known->plan : nullptr;
  if (!plan) {
    lock.unlock();
    Kept made;
    try {
      made.plan = std::make_shared<PlacedPlan>(makePlan(format, device));
    } catch (const cuda::OutOfMemory &) {
      if (measurePlans().first == 0)
        makeNewAgain();
      throw;
    }
    forEachOwnArray(*made.plan, [&](const Array &array) {
      made.bytes += array.getNumBytes();
    });
    plan = keep(std::move(made)).plan;
    lock.lock();
  }
  lastInParts.reset();
  if (last.owner_before(plan) || plan.owner_before(last)) {
    last = plan;
    lastFormat = format;
  }
  lock.unlock();
  if (plan->readiness)
    plan->readiness->precede(queue.stream);
  return plan;
}

Format SharedPattern::getLastFormat() {
  auto lock = lockBriefly();
  return lastInParts.value_or(lastFormat.value_or(Format{block, /*group=*/1}));
}

void SharedPattern::setLastFormat(const Format &format) {
  auto lock = lockBriefly();
  lastInParts = format;
}

std::shared_ptr<const PlacedPlan> SharedPattern::getLastPlan() {
  auto lock = lockBriefly();
  return last.lock();
}

std::pair<int64_t, int64_t> SharedPattern::measurePlans() {
  auto lock = lockBriefly();
  int64_t count = 0, bytes = 0;
  std::vector<const SharedPattern *> pending = {this};
  for (size_t next = 0; next < pending.size(); ++next) {
    for (const Kept &one : pending[next]->kept) {
      if (one.derivation)
        continue;
      count += one.plan != nullptr;
      bytes += one.bytes;
      pending.insert(pending.end(), one.children.begin(), one.children.end());
    }
  }
  return {count, bytes};
}

} // namespace insum
