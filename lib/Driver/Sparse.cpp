//===- Sparse.cpp - Sparse tensors, with their plans and packed values ----===//

#include "Sparse.h"
#include "Einsum.h"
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

static Array flatten(const Array &array) {
  return reshape(array, array.getRank(), {array.getNumElements()});
}

/// Moving rows is itself an indirect einsum. `target` and `source` are the
/// first subscripts of Y and X, such as r or M[r].
static void move(const std::string &target, const std::string &source,
                 const Operands &operands, const InsumQueue &queue) {
  std::string dense;
  for (int64_t axis = 1; axis < operands[0].array.getRank(); ++axis)
    dense += concat(",d", axis);
  std::string text = concat("Y[", target, dense, "] = X[", source, dense, "]");
  static auto &movers = *new RecentlyUsed<std::string, Einsum>(32);
  auto mover = movers.get(text, [&] {
    Options options;
    options.padded = true;
    if (target != "r")
      options.unique = {"M"};
    return std::make_shared<Einsum>(Statement::parse(text), options);
  });
  mover->run(operands, queue);
}

/// `to[r] = from[map[r]]`, or with `scatters`, `to[map[r]] = from[r]`. Other
/// rows of `to` become 0 if `clears`.
static void moveRows(const Array &to, const Array &from, const Array &map,
                     bool scatters, bool clears, const InsumQueue &queue) {
  Operands operands = {{clears ? InsumOperandFresh : InsumOperandDense, to},
                       {InsumOperandDense, from},
                       {InsumOperandDense, flatten(map)}};
  if (scatters)
    std::swap(operands[1], operands[2]);
  move(scatters ? "M[r]" : "r", scatters ? "r" : "M[r]", operands, queue);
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

/// A GPU's copy of a strided array would pass through the host.
static Array copyValues(const Array &values, const InsumQueue &queue) {
  if (values.device == kHost || values.isRowMajor() || !canMove(values.dtype))
    return cuda::copyTo(values.device, values, queue);
  Array copy = cuda::allocate(values.device, values.dtype, values.shape, queue);
  move("r", "r", {{InsumOperandFresh, copy}, {InsumOperandDense, values}},
       queue);
  return copy;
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
  if (device != kHost)
    pattern->placeOn(device);
  const PlacedPlan *plan = uniform ? nullptr : pattern->getLastPlan();
  if (plan && plan->device == device && (plan->sources || plan->positions) &&
      !plan->merged && canMove(dtype) && pattern->measurePlans().first == 1)
    packed.push_back({plan, pack(*plan, given, queue)});
  else
    values = copyValues(given, queue);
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
    source = source.device == kHost ? cuda::transfer(plan.device, source)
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
