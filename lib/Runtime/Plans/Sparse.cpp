//===- Sparse.cpp - Sparse tensors, with their plans and packed values ----===//

#include "insum/Runtime/Sparse.h"
#include "insum/Runtime/Cuda.h"
#include "insum/Runtime/Pack.h"
#include "insum/Support/BriefLock.h"
#include "insum/Support/Error.h"

namespace insum {

Array reshape(Array array, int64_t axes, Shape leading) {
  leading.insert(leading.end(), array.shape.begin() + axes, array.shape.end());
  array.strides = getRowMajorStrides(leading);
  array.shape = std::move(leading);
  return array;
}

static RowMover mover;

void setRowMover(RowMover given) { mover = given; }

/// `to[r] = from[map[r]]`, or with `scatters`, `to[map[r]] = from[r]`. Other
/// rows of `to` become 0 if `clears`.
static void moveRows(const Array &to, const Array &from, const Array &map,
                     bool scatters, bool clears, const InsumQueue &queue) {
  mover({to, from, reshape(map, map.getRank(), {map.getNumElements()}),
         scatters, clears},
        queue);
}

/// Whether a kernel can write values of this type.
static bool canMove(DType type) {
  return mover && (isFloat(type) || isIndex(type));
}

/// The plan, with the arrays that packing reads on the host.
static Plan fetchMaps(Plan plan, const InsumQueue &queue) {
  for (std::optional<Array> *map : {&plan.sources, &plan.positions})
    if (*map && (*map)->device != kHost)
      *map = cuda::copyTo(kHost, **map, queue);
  return plan;
}

/// A copy of some floats in which every zero is -0.
static Array negateZeros(const Array &values, const InsumQueue &queue) {
  // Fewer are not worth compiling a kernel for the CPU.
  constexpr int64_t kFewestBytes = 1 << 18;
  if (canMove(values.dtype) &&
      (values.device != kHost || values.getNumBytes() >= kFewestBytes)) {
    Array copy =
        cuda::allocate(values.device, values.dtype, values.shape, queue);
    mover({copy, values, std::nullopt, false, true, /*negatesZeros=*/true},
          queue);
    return copy;
  }
  Array copy = cuda::copyTo(kHost, values, queue);
  for (int64_t at = 0; at < copy.getNumBytes(); at += getBytes(copy.dtype))
    if (loadFloat(copy.data + at, copy.dtype) == 0)
      storeFloat(copy.data + at, copy.dtype, -0.0);
  return copy;
}

Array pack(const PlacedPlan &plan, const Array &given, const InsumQueue &queue,
           bool scratch) {
  Array values = plan.format.holes ? negateZeros(given, queue) : given;
  if (!plan.sources && !plan.positions)
    return reshape(values, 1, plan.valueShape);
  if (plan.unit > 1)
    values = reshape(values, 1, {values.shape[0] / plan.unit, plan.unit});
  Shape shape = values.shape;
  shape[0] = countElements(plan.valueShape) / plan.unit;
  bool onHost = plan.device == kHost || plan.merged || !canMove(values.dtype);
  Array slots = cuda::allocate(onHost ? kHost : plan.device, values.dtype,
                               shape, queue, scratch);
  // A move that clears adds to +0, which would lose a -0.
  if (!onHost && plan.format.holes)
    cuda::clear(slots.data, slots.getNumBytes(), queue.stream);
  if (onHost)
    packOnHost(fetchMaps(plan, queue),
               values.device == kHost ? values
                                      : cuda::copyTo(kHost, values, queue),
               slots);
  else
    moveRows(slots, values, plan.sources ? *plan.sources : *plan.positions,
             /*scatters=*/!plan.sources, /*clears=*/!plan.format.holes, queue);
  if (slots.device != plan.device)
    slots = cuda::copyTo(plan.device, slots, queue);
  return reshape(slots, plan.unit > 1 ? 2 : 1, plan.valueShape);
}

/// A GPU's copy of a strided array would pass through the host.
static Array copyValues(const Array &values, const InsumQueue &queue) {
  if (values.device == kHost || values.isRowMajor() || !canMove(values.dtype))
    return cuda::copyTo(values.device, values, queue);
  Array copy = cuda::allocate(values.device, values.dtype, values.shape, queue);
  mover({copy, values}, queue);
  return copy;
}

static Shape getShape(const SharedPattern &pattern, const Array &values) {
  if (values.getRank() == 0 || values.shape[0] != pattern.getNumEntries())
    fail("expected a value for each of ", pattern.getNumEntries(),
         " entries, found the shape ", formatShape(values.shape));
  Shape shape = pattern.shape;
  shape.insert(shape.end(), values.shape.begin() + 1, values.shape.end());
  if (shape.size() > INSUM_MAX_RANK)
    fail("the tensor has ", shape.size(), " axes, and the limit is ",
         INSUM_MAX_RANK);
  return shape;
}

Sparse::Sparse(std::shared_ptr<SharedPattern> shared, const Array &given,
               const InsumQueue &queue, bool borrows)
    : pattern(std::move(shared)), shape(getShape(*pattern, given)),
      dtype(given.dtype), device(given.device) {
  uniform = areAllEqual(given);
  if (device != kHost)
    pattern->placeOn(device);
  // Kernels expect the alignment of an allocation.
  if (borrows && given.isRowMajor() && intptr_t(given.data) % 16 == 0) {
    values = borrowed = given;
    brief = true;
    return;
  }
  auto plan = uniform ? nullptr : pattern->getLastPlan();
  if (plan && plan->device == device && (plan->sources || plan->positions) &&
      !plan->merged && !plan->format.holes && canMove(dtype) &&
      (plan->unit == 1 || given.isRowMajor()) &&
      pattern->measurePlans().first == 1) {
    snapshotPlan = plan;
    cuda::Scope scope(device);
    if (plan->readiness)
      plan->readiness->precede(queue.stream);
    packed.push_back({plan, pack(*plan, given, queue)});
  } else {
    values = copyValues(given, queue);
  }
  noteSnapshot(queue);
}

void Sparse::noteSnapshot(const InsumQueue &queue) {
  if (device == kHost || !pattern->getArrival(device))
    return;
  cuda::Scope scope(device);
  if (!cuda::isCapturing(queue.stream))
    taken = cuda::recordEvent(queue.stream);
}

Sparse::Sparse(std::shared_ptr<SharedPattern> shared, Array given, bool brief)
    : pattern(std::move(shared)), shape(pattern->shape), dtype(given.dtype),
      device(given.device), values(std::move(given)), brief(brief) {
  shape.insert(shape.end(), values->shape.begin() + 1, values->shape.end());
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
  if (values)
    return *values;
  auto lock = lockBriefly();
  Array snapshot = packed.front().values;
  lock.unlock();
  const PlacedPlan &plan = *snapshotPlan;
  Array slots =
      reshape(snapshot, plan.valueShape.size(),
              {countElements(plan.valueShape) / plan.unit, plan.unit});
  if (plan.unit == 1)
    slots = reshape(slots, 2, {slots.shape[0]});
  Shape rows = slots.shape;
  rows[0] = pattern->getNumEntries() / plan.unit;
  Array result = cuda::allocate(device, dtype, rows, queue, scratch);
  moveRows(result, slots, plan.sources ? *plan.sources : *plan.positions,
           /*scatters=*/bool(plan.sources), /*clears=*/false, queue);
  return reshape(result, plan.unit > 1 ? 2 : 1, {pattern->getNumEntries()});
}

InsumQueue Sparse::getLasting(const InsumQueue &queue) const {
  return hasOwnMemory ? InsumQueue{queue.stream} : queue;
}

std::optional<Array>
Sparse::findPacked(const std::shared_ptr<const PlacedPlan> &plan,
                   void *stream) const {
  auto lock = lockBriefly();
  for (const Packed &known : packed) {
    if (!known.isFor(plan))
      continue;
    Array result = known.values;
    std::shared_ptr<Readiness> readiness = known.readiness;
    lock.unlock();
    if (readiness)
      readiness->precede(stream);
    return result;
  }
  return std::nullopt;
}

Array Sparse::getPacked(const std::shared_ptr<const PlacedPlan> &planned,
                        const InsumQueue &queue) const {
  if (std::optional<Array> known = findPacked(planned, queue.stream))
    return std::move(*known);
  const PlacedPlan &plan = *planned;
  if (plan.isBrief && plan.device == device)
    return pack(plan, getValues(queue, /*scratch=*/true), queue,
                /*scratch=*/true);
  cuda::Scope scope(plan.device);
  // The first call with a plan may be one that a graph captures.
  if (taken && plan.device == device && cuda::isCapturing(queue.stream)) {
    cuda::SideStream side(device);
    cuda::await(taken.get());
    Array packed = getPacked(planned, {side.getStream()});
    cuda::synchronize(side.getStream());
    return packed;
  }
  Array source = getValues(brief ? queue : getLasting(queue));
  if (source.device != plan.device)
    source = source.device == kHost ? cuda::transfer(plan.device, source)
                                    : cuda::copyTo(plan.device, source, queue);
  bool launches =
      plan.device != kHost && (plan.sources || plan.positions || !values);
  // A captured kernel has not run, so its result is the graph's alone.
  bool captured = launches && cuda::isCapturing(queue.stream);
  if (captured && device != plan.device)
    fail("run this statement once before capturing it, so that its plan is "
         "built");
  bool isScratch = captured || brief;
  Packed result{
      planned,
      pack(plan, source, isScratch ? queue : getLasting(queue), isScratch)};
  if (captured)
    return result.values;
  if (launches && !brief)
    result.readiness = std::make_shared<Readiness>(queue.stream);
  // Those for plans that have been dropped, and another thread's for this one.
  std::list<Packed> dropped;
  auto lock = lockBriefly();
  for (auto next = packed.begin(); next != packed.end();) {
    auto known = next++;
    if (known->plan.expired() || known->isFor(planned))
      dropped.splice(dropped.end(), packed, known);
  }
  packed.push_back(result);
  return result.values;
}

std::shared_ptr<const Sparse> Sparse::convert(DType type,
                                              const InsumQueue &queue) const {
  cuda::Scope scope(device);
  auto make = [&] {
    Array from = getValues(queue, /*scratch=*/true);
    Array to = cuda::allocate(device, type, from.shape, getLasting(queue));
    mover({to, from}, queue);
    auto tensor = std::make_shared<Sparse>(pattern, to, /*brief=*/false);
    tensor->uniform = uniform.load();
    tensor->noteSnapshot(queue);
    return tensor;
  };
  std::shared_ptr<const Sparse> captured;
  auto known = conversions.get(type, [&]() -> std::shared_ptr<Conversion> {
    if (device == kHost)
      return std::make_shared<Conversion>(Conversion{make()});
    if (cuda::isCapturing(queue.stream)) {
      captured = make();
      return nullptr;
    }
    return std::make_shared<Conversion>(
        Conversion{make(), std::make_shared<Readiness>(queue.stream)});
  });
  if (!known)
    return captured;
  known->tensor->hasOwnMemory = hasOwnMemory.load();
  if (known->readiness)
    known->readiness->precede(queue.stream);
  return known->tensor;
}

void Sparse::compareValues(const InsumQueue &queue) const {
  if (uniform || brief || device == kHost || pattern->hasVariedValues ||
      shape.size() > pattern->shape.size() || !canRunSteps(device) ||
      pattern->getNumEntries() < 1 << 12 || pattern->getArrival(device))
    return;
  cuda::Scope scope(device);
  if (cuda::isCapturing(queue.stream))
    return;
  uniform = areAllEqualOnDevice(getValues(queue, /*scratch=*/true), queue);
  pattern->hasVariedValues = !uniform;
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
