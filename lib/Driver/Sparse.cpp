//===- Sparse.cpp - Sparse tensors, with their plans and packed values ----===//

#include "Sparse.h"
#include "Einsum.h"
#include "insum/Runtime/Cuda.h"
#include "insum/Runtime/Pack.h"
#include "insum/Runtime/Patterns.h"
#include "insum/Runtime/RowOrder.h"
#include "insum/Support/BriefLock.h"
#include "insum/Support/Error.h"
#include "insum/Support/Progress.h"

namespace insum {

static std::atomic<int64_t> nextSerial;

SharedPattern::SharedPattern(const Array &coords, Shape shape, Shape block)
    : Pattern(coords, std::move(shape)), block(std::move(block)),
      serial(nextSerial++) {}

SharedPattern::SharedPattern(Pattern pattern)
    : Pattern(std::move(pattern)), serial(nextSerial++) {}

SharedPattern::SharedPattern(Part part, int64_t entries)
    : Pattern(std::move(part.pattern)), serial(nextSerial++),
      origin({part.entries, entries}) {}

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

void Derivation::setPattern(Pattern found, const Patterns &sources) {
  for (source = 0; source < sources.size(); ++source)
    if (sources[source]->block.empty() &&
        haveSameEntries(found, *sources[source]))
      return;
  pattern = std::make_shared<SharedPattern>(std::move(found));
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
  std::set<void *> seen = {coords.owner.get()};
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
        add(pattern->coords);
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

const PatternStatistics &SharedPattern::getStatistics(const Shape &block) {
  return remember(statistics, block, [&] { return measure(*this, block); });
}

const BlockSurvey &SharedPattern::getSurvey() {
  return remember(surveys, {}, [&] { return BlockSurvey(*this); });
}

const SharedPattern::Parts &SharedPattern::getParts(const Shape &block,
                                                    int64_t fill) {
  Shape key = block;
  key.push_back(fill);
  return remember(parts, key, [&] {
    Separation found = separateBlocks(*this, block, fill);
    Parts result{found.blocks, found.rest};
    for (Part &part : found.parts)
      result.patterns.push_back(
          std::make_shared<SharedPattern>(std::move(part), getNumEntries()));
    return result;
  });
}

double SharedPattern::getOrderGain(int64_t mode, int64_t capacity) {
  return remember(orderGains, {mode, capacity},
                  [&] { return estimateOrderGain(*this, mode, capacity); });
}

void SharedPattern::requireTwoOfFour(const std::string &name) {
  if (!twoOfFour)
    checkTwoOfFour(*this, "'" + name + "'");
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

const PlacedPlan &SharedPattern::getPlan(const Format &format, int device) {
  // Two threads may both build a plan, and the later one's is dropped.
  std::unique_ptr<PlacedPlan> built;
  while (true) {
    auto lock = lockBriefly();
    for (const auto &plan : plans)
      if (plan->device == device && plan->format == format)
        return *(last = plan.get());
    if (built)
      return *(last = plans.emplace_back(std::move(built)).get());
    lock.unlock();
    Progress progress("planning");
    built = std::make_unique<PlacedPlan>(
        PlacedPlan{buildPlan(*this, format), format, device});
    if (origin)
      packFromWhole(*built, origin->first, origin->second);
    // Entries that share a position are added on the host, in one order.
    std::optional<Array> positions;
    if (built->merged)
      positions.swap(built->positions);
    if (device != kHost)
      forEachArray(*built,
                   [&](Array &array) { array = cuda::upload(device, array); });
    if (positions)
      built->positions = positions;
  }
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
      bytes += part->coords.getNumBytes() + part->origin->first.getNumBytes();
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

//===----------------------------------------------------------------------===//
// Packing
//===----------------------------------------------------------------------===//

Array reshape(Array array, int64_t axes, Shape leading) {
  leading.insert(leading.end(), array.shape.begin() + axes, array.shape.end());
  array.strides = getRowMajorStrides(leading);
  array.shape = std::move(leading);
  return array;
}

static Array flatten(const Array &array) {
  return reshape(array, array.getRank(), {array.getNumElements()});
}

/// Moving rows is itself an indirect einsum: `to[r] = from[map[r]]`, or with
/// `scatters`, `to[map[r]] = from[r]`. Other rows of `to` become 0 if `clears`.
static void moveRows(const Array &to, const Array &from, const Array &map,
                     bool scatters, bool clears, const InsumQueue &queue) {
  std::string dense;
  for (int64_t axis = 1; axis < from.getRank(); ++axis)
    dense += concat(",d", axis);
  std::string text = scatters ? concat("Y[M[r]", dense, "] = X[r", dense, "]")
                              : concat("Y[r", dense, "] = X[M[r]", dense, "]");
  static auto &movers = *new RecentlyUsed<std::string, Einsum>(32);
  auto mover = movers.get(text, [&] {
    Options options;
    options.padded = true;
    if (scatters)
      options.unique = {"M"};
    return std::make_shared<Einsum>(Statement::parse(text), options);
  });
  Operands operands = {{clears ? InsumOperandFresh : InsumOperandDense, to},
                       {InsumOperandDense, from},
                       {InsumOperandDense, flatten(map)}};
  if (scatters)
    std::swap(operands[1], operands[2]);
  mover->run(operands, queue);
}

/// Whether a kernel can write values of this type.
static bool canMove(DType type) { return isFloat(type) || isIndex(type); }

/// The plan, with the arrays that packing reads on the host.
static Plan fetchMaps(Plan plan, const InsumQueue &queue) {
  for (std::optional<Array> *map : {&plan.sources, &plan.positions})
    if (*map && (*map)->device != kHost)
      *map = cuda::copyTo(kHost, **map, queue);
  return plan;
}

Array pack(const PlacedPlan &plan, const Array &values, const InsumQueue &queue,
           bool scratch) {
  if (!plan.sources && !plan.positions)
    return reshape(values, 1, plan.valueShape);
  Shape shape = values.shape;
  shape[0] = countElements(plan.valueShape);
  bool onHost = plan.device == kHost || plan.merged || !canMove(values.dtype);
  Array slots = cuda::allocate(onHost ? kHost : plan.device, values.dtype,
                               shape, queue, scratch);
  if (onHost)
    packOnHost(fetchMaps(plan, queue),
               values.device == kHost ? values
                                      : cuda::copyTo(kHost, values, queue),
               slots);
  else
    moveRows(slots, values, plan.sources ? *plan.sources : *plan.positions,
             /*scatters=*/!plan.sources, /*clears=*/true, queue);
  if (slots.device != plan.device)
    slots = cuda::copyTo(plan.device, slots, queue);
  return reshape(slots, 1, plan.valueShape);
}

Sparse::Sparse(std::shared_ptr<SharedPattern> shared, const Array &given,
               const InsumQueue &queue)
    : pattern(std::move(shared)), shape(pattern->shape), dtype(given.dtype),
      device(given.device), stream(queue.stream) {
  if (given.getRank() == 0 || given.shape[0] != pattern->getNumEntries())
    fail("expected a value for each of ", pattern->getNumEntries(),
         " entries, found the shape ", formatShape(given.shape));
  shape.insert(shape.end(), given.shape.begin() + 1, given.shape.end());
  if (shape.size() > INSUM_MAX_RANK)
    fail("the tensor has ", shape.size(), " axes, and the limit is ",
         INSUM_MAX_RANK);
  uniform = areAllEqual(given);
  const PlacedPlan *plan = uniform ? nullptr : pattern->getLastPlan();
  if (plan && plan->device == device && (plan->sources || plan->positions) &&
      !plan->merged && canMove(dtype) && pattern->measurePlans().first == 1)
    packed.push_back({plan, pack(*plan, given, queue)});
  else
    values = cuda::copyTo(device, given, queue);
}

Sparse::Sparse(std::shared_ptr<SharedPattern> shared, Array given, void *stream,
               bool brief)
    : pattern(std::move(shared)), shape(pattern->shape), dtype(given.dtype),
      device(given.device), values(std::move(given)), stream(stream),
      brief(brief) {
  shape.insert(shape.end(), values->shape.begin() + 1, values->shape.end());
}

Sparse::Sparse(const Sparse &whole, std::shared_ptr<SharedPattern> part)
    : pattern(std::move(part)), shape(whole.shape), dtype(whole.dtype),
      device(whole.device), whole(&whole), stream(whole.stream) {}

Sparse::~Sparse() {
  try {
    if (!crossedStreams || device == kHost)
      return;
    // A graph's own memory is reused only once the graph has ended.
    cuda::Scope scope(device);
    if (!cuda::isCapturing(stream))
      cuda::synchronizeAll();
  } catch (const Error &) {
    // A GPU that has failed runs nothing more.
    return;
  }
}

Array Sparse::lendValues(int place, const InsumQueue &queue) const {
  if (place == device)
    return getValues(queue, /*scratch=*/true);
  auto lock = lockBriefly();
  if (!lent) {
    lock.unlock();
    Array onHost = getValues({});
    lock.lock();
    if (!lent)
      lent.emplace(onHost);
  }
  lock.unlock();
  return lent->getOn(place);
}

Array Sparse::getValues(const InsumQueue &queue, bool scratch) const {
  if (queue.stream != stream)
    crossedStreams = true;
  if (values)
    return *values;
  auto lock = lockBriefly();
  Packed snapshot = packed.front();
  lock.unlock();
  const PlacedPlan &plan = *snapshot.plan;
  Array slots = reshape(snapshot.values, plan.valueShape.size(),
                        {countElements(plan.valueShape)});
  Shape rows = slots.shape;
  rows[0] = pattern->getNumEntries();
  Array result = cuda::allocate(device, dtype, rows, queue, scratch);
  moveRows(result, slots, plan.sources ? *plan.sources : *plan.positions,
           /*scatters=*/bool(plan.sources), /*clears=*/false, queue);
  return result;
}

Array Sparse::getPacked(const PlacedPlan &plan, const InsumQueue &queue) const {
  if (whole)
    return whole->getPacked(plan, queue);
  if (queue.stream != stream)
    crossedStreams = true;
  auto lock = lockBriefly();
  for (const Packed &known : packed) {
    if (known.plan != &plan)
      continue;
    Array result = known.values;
    std::shared_ptr<void> done =
        known.stream == queue.stream ? nullptr : known.done;
    lock.unlock();
    if (done)
      cuda::waitFor(done.get());
    return result;
  }
  lock.unlock();
  Array source = getValues(queue);
  cuda::Scope scope(plan.device);
  if (source.device != plan.device)
    source = source.device == kHost ? cuda::upload(plan.device, source)
                                    : cuda::copyTo(plan.device, source, queue);
  bool launches =
      plan.device != kHost && (plan.sources || plan.positions || !values);
  // A captured kernel has not run, so its result is the graph's alone.
  bool captured = launches && cuda::isCapturing(queue.stream);
  if (captured && device != plan.device)
    fail("run this statement once before capturing it, so that its plan is "
         "built");
  Packed result{&plan, pack(plan, source, queue, /*scratch=*/captured || brief),
                queue.stream};
  if (captured)
    return result.values;
  if (launches && !brief)
    result.done = cuda::recordEvent(queue.stream);
  lock.lock();
  packed.push_back(result);
  lock.unlock();
  return result.values;
}

int64_t Sparse::getPackedBytes() const {
  auto lock = lockBriefly();
  int64_t bytes = 0;
  for (const Packed &each : packed)
    if (!values || each.values.data != values->data)
      bytes += each.values.getNumBytes();
  return bytes;
}

} // namespace insum
