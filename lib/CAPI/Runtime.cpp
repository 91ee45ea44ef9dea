//===- Runtime.cpp - The C API of devices, plans and exported functions ---===//

#include "insum-c/Runtime.h"
#include "Wrap.h"
#include "insum/Runtime/Cuda.h"
#include "insum/Runtime/Entry.h"
#include "insum/Runtime/Exported.h"
#include "insum/Runtime/Launch.h"
#include "insum/Runtime/Levels.h"
#include "insum/Runtime/Overlap.h"
#include "insum/Runtime/Pack.h"
#include "insum/Runtime/Status.h"
#include "insum/Runtime/Temporaries.h"
#include "insum/Runtime/Uses.h"
#include "insum/Support/Error.h"
#include <algorithm>
#include <cstring>
#include <mutex>
#include <numeric>
#include <utility>

using namespace insum;

InsumResult insumDescribeGpu(int32_t device, const char **name,
                             const char **arch) {
  return guard([&] {
    const cuda::Gpu &gpu = cuda::getGpu(
        device == INSUM_CURRENT_GPU ? cuda::chooseGpu(kHost) : device);
    *name = gpu.name.c_str();
    *arch = gpu.target.name.data();
  });
}

InsumResult insumSynchronize() {
  return guard([] {
    cuda::synchronizeAll();
    pollGpuStatus();
  });
}

InsumResult insumFinishLaunches() { return guard(finishLaunches); }

//===----------------------------------------------------------------------===//
// Plans
//===----------------------------------------------------------------------===//

struct InsumPlan {
  std::string format;
  /// The modes, then the dense axes.
  Shape shape;
  int64_t modes;
  DType dtype;
  int device;
  /// In the order of insum.unpack.
  std::vector<Array> arrays;
};

static Array packValues(const Plan &plan, const Array &values) {
  Shape shape = values.shape;
  shape[0] = countElements(plan.valueShape);
  Array slots = Array::allocate(values.dtype, shape);
  if (plan.sources || plan.positions)
    packOnHost(plan, values, slots);
  else
    copyElements(values, slots);
  slots.shape = plan.valueShape;
  slots.shape.insert(slots.shape.end(), shape.begin() + 1, shape.end());
  slots.strides = getRowMajorStrides(slots.shape);
  return slots;
}

/// On the host, in the order of insum.unpack.
static std::vector<Array>
packArrays(const Pattern &pattern, const Format &format, const Array &values) {
  if (format.uniform && !areAllEqual(values))
    fail("the format ", format.str(), " needs values that are all the same");
  Plan plan = buildPlan(pattern, format);
  return plan.listArrays(format, pattern.getNumModes(),
                         format.uniform
                             ? clone({values.data, values.dtype, {1}, {1}})
                             : packValues(plan, values));
}

InsumResult insumPlanCreate(const char *format, const InsumArray *coords,
                            const int64_t *shape, const InsumArray *values,
                            int32_t device, InsumPlan **result) {
  return guard([&] {
    if (!format || !coords || !shape || !values || !result)
      fail("expected no null argument");
    Format parsed = Format::parse(format);
    Array given = unwrap(*coords, "coords"),
          entries = unwrap(*values, "values");
    if (given.getRank() != 2 || given.shape[0] > INSUM_MAX_RANK)
      fail("expected coordinates of at most ", INSUM_MAX_RANK,
           " modes by entries, found the shape ", formatShape(given.shape));
    Pattern pattern(given, Shape(shape, shape + given.shape[0]));
    if (isComplex(entries.dtype) || entries.device != kHost)
      fail("expected real values on the host");
    if (entries.getRank() == 0 || entries.shape[0] != pattern.getNumEntries())
      fail("expected a value for each of ", pattern.getNumEntries(),
           " entries, found the shape ", formatShape(entries.shape));
    InsumPlan plan{
        parsed.str(),  pattern.shape, pattern.getNumModes(),
        entries.dtype, device,        packArrays(pattern, parsed, entries)};
    plan.shape.insert(plan.shape.end(), entries.shape.begin() + 1,
                      entries.shape.end());
    if (device != kHost)
      for (Array &array : plan.arrays)
        array = cuda::transfer(device, array);
    *result = new InsumPlan(std::move(plan));
  });
}

void insumPlanDestroy(InsumPlan *plan) { delete plan; }

//===----------------------------------------------------------------------===//
// Plans that an exported function builds
//===----------------------------------------------------------------------===//

namespace {
/// What the host function of an exported call has in hand, while it runs.
class Frame {
public:
  Frame(int device, const InsumQueue &queue)
      : device(device), queue(queue), allocator(queue),
        outer(std::exchange(current, this)) {}
  ~Frame() {
    insumReleaseFromTemporary(firstTemporary);
    current = outer;
  }
  Frame(const Frame &) = delete;

  static inline thread_local Frame *current;
  const int device;
  const InsumQueue &queue;
  std::vector<Level> levels;
  /// Those of the next level, or the values; and those of the last plan.
  std::vector<Array> given, packed;

private:
  UsingAllocator allocator;
  Frame *outer;
  int64_t firstTemporary = insumGetNextTemporary();
};
} // namespace

/// The message with which a host function stops, or null.
template <typename Body>
static const char *attempt(Body body) {
  return guard(body) == InsumSuccess ? nullptr : insumGetLastError();
}

// A function gives each level's arrays and then the level, and last the values.
// It asks for the plan, and takes each of its arrays into a temporary.
extern "C" {
INSUM_API void insumPlanAddArray(char *data, int64_t length, int64_t stride,
                                 int64_t dtype) noexcept {
  Frame &frame = *Frame::current;
  frame.given.push_back({data, DType(dtype), {length}, {stride}, frame.device});
}

INSUM_API void insumPlanAddLevel(int64_t mode, int64_t scale,
                                 int64_t length) noexcept {
  Frame &frame = *Frame::current;
  frame.levels.push_back({mode, scale, length, std::exchange(frame.given, {})});
}

INSUM_API const char *insumPlanAssemble(const char *format) {
  return attempt([&] {
    Frame &frame = *Frame::current;
    if (frame.device != kHost && cuda::isCapturing(frame.queue.stream))
      fail("a function that assembles a sparse tensor waits for its stream, so "
           "a graph cannot capture it; pass a plan as an argument");
    auto fetch = [&](Array &array) {
      if (array.device != kHost)
        array = cuda::copyTo(kHost, array, frame.queue);
    };
    std::vector<Level> levels = std::exchange(frame.levels, {});
    for (Level &level : levels)
      std::for_each(level.arrays.begin(), level.arrays.end(), fetch);
    Array values = std::exchange(frame.given, {}).back();
    fetch(values);
    Pattern pattern(listCoordinates(levels, values.shape[0]), getShape(levels));
    values.shape[0] = pattern.getNumEntries();
    frame.packed = packArrays(pattern, Format::parse(format), values);
  });
}

INSUM_API int64_t insumPlanGetLength(int64_t array, int64_t axis) {
  return Frame::current->packed[array].shape[axis];
}

INSUM_API const char *insumPlanTakeArray(int64_t array, char *data) {
  return attempt([&] {
    Frame &frame = *Frame::current;
    Array from = std::exchange(frame.packed[array], {});
    cuda::copy(from, {data, from.dtype, from.shape, from.strides, frame.device},
               frame.queue);
  });
}
}

//===----------------------------------------------------------------------===//
// Calls
//===----------------------------------------------------------------------===//

/// As #insum.facts defines it.
static int64_t getAlignment(const Array &array) {
  int64_t alignment = std::gcd<int64_t>(intptr_t(array.data), 1 << 20);
  int64_t bytes = getBytes(array.dtype);
  bool seenContiguous = false;
  for (int64_t axis = array.getRank(); axis-- > 0;) {
    bool contiguous = !seenContiguous && array.strides[axis] == 1;
    seenContiguous |= contiguous;
    alignment = std::gcd(
        alignment, bytes * (contiguous ? array.shape : array.strides)[axis]);
  }
  return alignment;
}

namespace {
using Entry = void (*)(void **);

/// The lowered arguments of one call of a host function.
class Call {
public:
  explicit Call(const Exported &function) : function(function) {}
  void add(const Parameter &parameter, const void *argument);
  /// `entries` are the host function and the size of its workspace, for the
  /// general variant and then the aligned one.
  void run(const Entry *entries, const InsumQueue &queue);

private:
  void check(const Parameter &parameter, DType dtype, const Shape &shape,
             int where);
  void addDense(const Parameter &parameter, Array array);
  void addSparse(const Parameter &parameter, const InsumPlan &plan);
  void push(const Array &array);

  const Exported &function;
  Shape words;
  /// The arguments so far, counting a buffer as one.
  int position = 0;
  std::optional<int> device;
  bool aligned = true;
  IndexTensors indexTensors;
  std::vector<std::pair<const Parameter *, Array>> dense;
  std::vector<const InsumPlan *> plans;
};
} // namespace

void Call::push(const Array &array) {
  words.insert(words.end(), {intptr_t(array.data), intptr_t(array.data), 0});
  words.insert(words.end(), array.shape.begin(), array.shape.end());
  words.insert(words.end(), array.strides.begin(), array.strides.end());
  ++position;
}

void Call::check(const Parameter &parameter, DType dtype, const Shape &shape,
                 int where) {
  const std::string &name = parameter.name;
  if (dtype != parameter.dtype)
    fail("expected '", name, "' to hold ", getName(parameter.dtype), ", found ",
         getName(dtype));
  if (shape.size() != parameter.shape.size())
    fail("expected '", name, "' to have ", parameter.shape.size(),
         " axes, found ", shape.size());
  for (size_t axis = 0; axis < shape.size(); ++axis)
    if (int64_t length = parameter.shape[axis];
        length != Parameter::kAny && length != shape[axis])
      fail("expected axis ", axis, " of '", name, "' to have length ", length,
           ", found ", shape[axis]);
  if (function.onGpu == (where == kHost))
    fail("expected '", name, "' on ", function.onGpu ? "a GPU" : "the host");
  if (device.value_or(where) != where)
    fail("expected '", name, "' on GPU ", *device, ", found GPU ", where);
  device = where;
}

void Call::addDense(const Parameter &parameter, Array array) {
  const std::string &name = parameter.name;
  check(parameter, array.dtype, array.shape, array.device);
  bool empty = array.getNumElements() == 0;
  Shape strides = parameter.strides.empty() ? getRowMajorStrides(array.shape)
                                            : parameter.strides;
  for (int64_t axis = 0; axis < array.getRank(); ++axis) {
    if (strides[axis] == Parameter::kAny)
      continue;
    if (!empty && array.shape[axis] > 1 && array.strides[axis] != strides[axis])
      fail("expected axis ", axis, " of '", name, "' to have stride ",
           strides[axis], ", found ", array.strides[axis]);
    array.strides[axis] = strides[axis];
  }
  int64_t alignment = getAlignment(array);
  int64_t needed = std::max(parameter.generalAlignment, getBytes(array.dtype));
  if (!empty && alignment < needed)
    fail("expected '", name, "' to be aligned to ", needed, " bytes, found ",
         alignment);
  aligned &= alignment >= parameter.alignedAlignment;

  if (parameter.written && overlapsItself(array))
    fail("the output '", name, "' overlaps itself");
  for (const auto &[other, earlier] : dense)
    if ((parameter.written || other->written) && overlaps(array, earlier))
      fail("the output '", parameter.written ? name : other->name,
           "' overlaps '", parameter.written ? other->name : name, "'");
  if (isIndex(array.dtype))
    indexTensors[position] = describeIndexTensor(name, array.shape);
  push(array);
  dense.emplace_back(&parameter, std::move(array));
}

void Call::addSparse(const Parameter &parameter, const InsumPlan &plan) {
  check(parameter, plan.dtype, plan.shape, plan.device);
  if (plan.format != parameter.format || plan.modes != parameter.modes)
    fail("expected '", parameter.name, "' to have ", parameter.modes,
         " modes in the format ", parameter.format, ", found ", plan.modes,
         " in ", plan.format);
  words.insert(words.end(), plan.shape.begin(),
               plan.shape.begin() + plan.modes);
  position += plan.modes;
  for (const Array &array : plan.arrays)
    push(array);
  plans.push_back(&plan);
}

void Call::add(const Parameter &parameter, const void *argument) {
  if (!argument)
    fail("expected '", parameter.name, "' not to be null");
  if (parameter.kind == Parameter::Dense)
    return addDense(
        parameter,
        unwrap(*static_cast<const InsumArray *>(argument), parameter.name));
  if (parameter.kind == Parameter::Sparse)
    return addSparse(parameter, *static_cast<const InsumPlan *>(argument));
  std::memcpy(&words.emplace_back(), argument, getBytes(parameter.dtype));
  ++position;
}

void Call::run(const Entry *entries, const InsumQueue &queue) {
  if (aligned)
    entries += 2;
  int where = function.onGpu ? cuda::chooseGpu(device.value_or(kHost)) : kHost;
  cuda::Scope scope(where);
  cuda::Uses uses(where, queue.stream);
  for (const InsumPlan *plan : plans)
    for (const Array &array : plan->arrays)
      uses.add(array.owner);
  uint64_t status = 0, *word = &status;
  if (function.onGpu) {
    pollGpuStatus();
    word = getGpuStatus(indexTensors);
  }
  push({reinterpret_cast<char *>(word), DType::I64});

  // The size function takes the same arguments, and reads only their lengths.
  size_t beforeWorkspace = words.size();
  words.resize(beforeWorkspace + 6);
  int64_t bytes = callEntry(entries[1], words);
  words.resize(beforeWorkspace);
  Array workspace;
  if (bytes > 0)
    workspace = cuda::allocate(where, DType::F32, {(bytes + 3) / 4}, queue,
                               /*scratch=*/true);
  push({workspace.data, DType::F32, {bytes}, {1}});
  words.push_back(intptr_t(queue.stream));
  Frame frame(where, queue);
  if (int64_t message = callEntry(entries[0], words))
    fail(reinterpret_cast<const char *>(message));
  if (status != 0)
    raiseStatus(status, indexTensors);
}

/// The body of every exported function. `cache` starts as null and belongs to
/// the function. An argument points to a scalar, an InsumArray or an InsumPlan.
extern "C" INSUM_API InsumResult insumCallExported(Exported **cache,
                                                   const char *description,
                                                   const Entry *entries,
                                                   const void *const *arguments,
                                                   const InsumQueue *queue) {
  return guard([&] {
    if (!__atomic_load_n(cache, __ATOMIC_ACQUIRE)) {
      static std::mutex mutex;
      std::lock_guard lock(mutex);
      if (!*cache)
        __atomic_store_n(cache, new Exported(Exported::parse(description)),
                         __ATOMIC_RELEASE);
    }
    Call call(**cache);
    const void *const *next = arguments;
    for (const Parameter &parameter : (*cache)->parameters)
      call.add(parameter, *next++);
    call.run(entries, queue ? *queue : InsumQueue{});
  });
}
