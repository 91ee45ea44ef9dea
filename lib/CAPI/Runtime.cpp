//===- Runtime.cpp - The C API of devices, plans and exported functions ---===//

#include "insum-c/Runtime.h"
#include "Wrap.h"
#include "insum/Runtime/Cuda.h"
#include "insum/Runtime/Exported.h"
#include "insum/Runtime/Frame.h"
#include "insum/Runtime/Launch.h"
#include "insum/Runtime/Levels.h"
#include "insum/Runtime/Overlap.h"
#include "insum/Runtime/Pack.h"
#include "insum/Runtime/Status.h"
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
  /// Under the format auto, the tensor itself. Its values are the one array.
  std::unique_ptr<Sparse> whole;
};

static constexpr const char *kWhole = "auto";

static InsumPlan *createWholePlan(const SparseResult &tensor, bool uniform) {
  auto whole =
      std::make_unique<Sparse>(tensor.pattern, tensor.values, /*brief=*/false);
  whole->uniform = uniform;
  return new InsumPlan{
      kWhole,          whole->shape,  tensor.pattern->getNumModes(),
      whole->dtype,    whole->device, {tensor.values},
      std::move(whole)};
}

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
  std::vector<Array> arrays;
  plan.forEachArray(format, pattern.getNumModes(),
                    format.uniform
                        ? clone({values.data, values.dtype, {1}, {1}})
                        : packValues(plan, values),
                    [&](const Array &array) { arrays.push_back(array); });
  return arrays;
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
    bool isWhole = parsed == Format();
    if ((isComplex(entries.dtype) && !isWhole) || entries.device != kHost)
      fail("expected ", isWhole ? "" : "real ", "values on the host");
    if (entries.getRank() == 0 || entries.shape[0] != pattern.getNumEntries())
      fail("expected a value for each of ", pattern.getNumEntries(),
           " entries, found the shape ", formatShape(entries.shape));
    if (isWhole) {
      *result = createWholePlan({std::make_shared<SharedPattern>(pattern),
                                 device == kHost
                                     ? clone(entries)
                                     : cuda::transfer(device, clone(entries))},
                                areAllEqual(entries));
      return;
    }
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

InsumResult insumPlanGetEntries(const InsumPlan *plan, InsumArray *coords,
                                InsumArray *values) {
  return guard([&] {
    if (!plan || !plan->whole || !coords || !values)
      fail("expected a plan of the format auto, and no null argument");
    *coords = wrap(plan->whole->pattern->getOnHost().coords);
    *values = wrap(plan->arrays[0]);
  });
}

void insumPlanDestroy(InsumPlan *plan) { delete plan; }

//===----------------------------------------------------------------------===//
// Plans that an exported function builds
//===----------------------------------------------------------------------===//

namespace {
/// The tensor that the running host function is assembling.
class Assembly {
public:
  Assembly() : outer(std::exchange(current, this)) {}
  ~Assembly() { current = outer; }
  Assembly(const Assembly &) = delete;

  static inline thread_local Assembly *current;
  const int device = Frame::getCurrent()->site.device;
  const InsumQueue &queue = Frame::getCurrent()->site.queue;
  std::vector<Level> levels;
  /// Those of the next level, or the values; and those of the last plan.
  std::vector<Array> given, packed;

private:
  Assembly *outer;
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
  Assembly &assembly = *Assembly::current;
  assembly.given.push_back(
      {data, DType(dtype), {length}, {stride}, assembly.device});
}

INSUM_API void insumPlanAddLevel(int64_t mode, int64_t scale,
                                 int64_t length) noexcept {
  Assembly &assembly = *Assembly::current;
  assembly.levels.push_back(
      {mode, scale, length, std::exchange(assembly.given, {})});
}

INSUM_API const char *insumPlanAssemble(const char *format) {
  return attempt([&] {
    Assembly &assembly = *Assembly::current;
    if (assembly.device != kHost && cuda::isCapturing(assembly.queue.stream))
      fail("a function that assembles a sparse tensor waits for its stream, so "
           "a graph cannot capture it; pass a plan as an argument");
    auto fetch = [&](Array &array) {
      if (array.device != kHost)
        array = cuda::copyTo(kHost, array, assembly.queue);
    };
    std::vector<Level> levels = std::exchange(assembly.levels, {});
    for (Level &level : levels)
      std::for_each(level.arrays.begin(), level.arrays.end(), fetch);
    Array values = std::exchange(assembly.given, {}).back();
    fetch(values);
    Pattern pattern(listCoordinates(levels, values.shape[0]), getShape(levels));
    values.shape[0] = pattern.getNumEntries();
    assembly.packed = packArrays(pattern, Format::parse(format), values);
  });
}

INSUM_API int64_t insumPlanGetLength(int64_t array, int64_t axis) {
  return Assembly::current->packed[array].shape[axis];
}

INSUM_API const char *insumPlanTakeArray(int64_t array, char *data) {
  return attempt([&] {
    Assembly &assembly = *Assembly::current;
    Array from = std::exchange(assembly.packed[array], {});
    cuda::copy(from,
               {data, from.dtype, from.shape, from.strides, assembly.device},
               assembly.queue);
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
/// The lowered arguments of one call of a host function.
class ExportedCall {
public:
  explicit ExportedCall(const Exported &function) : function(function) {}
  void add(const Parameter &parameter, const void *argument);
  /// `entries` are the host function and the size of its workspace, for the
  /// general variant and then the aligned one.
  void run(const HostFunction *entries, const InsumQueue &queue);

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
  /// The words that stand for whole sparse tensors.
  std::vector<std::pair<size_t, const Sparse *>> handles;
  std::vector<InsumPlan **> results;
};
} // namespace

void ExportedCall::push(const Array &array) {
  appendArray(words, array);
  ++position;
}

void ExportedCall::check(const Parameter &parameter, DType dtype,
                         const Shape &shape, int where) {
  const std::string &name = parameter.name;
  if ((dtype == DType::Bool ? DType::I8 : dtype) != parameter.dtype)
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

void ExportedCall::addDense(const Parameter &parameter, Array array) {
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
         alignment,
         ": its address, its strides and the length of its rows all count");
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

void ExportedCall::addSparse(const Parameter &parameter,
                             const InsumPlan &plan) {
  check(parameter, plan.dtype, plan.shape, plan.device);
  if (plan.modes != parameter.modes)
    fail("expected '", parameter.name, "' to have ", parameter.modes,
         " sparse modes, found ", plan.modes);
  if (plan.format != parameter.format)
    fail("expected '", parameter.name, "' in the format ", parameter.format,
         ", found ", plan.format,
         "; insumPlanCreate makes a plan in any format");
  if (plan.whole) {
    handles.emplace_back(words.size(), plan.whole.get());
    words.push_back(0);
    ++position;
    return;
  }
  words.insert(words.end(), plan.shape.begin(),
               plan.shape.begin() + plan.modes);
  position += plan.modes;
  for (const Array &array : plan.arrays)
    push(array);
  plans.push_back(&plan);
}

void ExportedCall::add(const Parameter &parameter, const void *argument) {
  if (!argument)
    fail("expected '", parameter.name, "' not to be null");
  if (parameter.kind == Parameter::Dense)
    return addDense(
        parameter,
        unwrap(*static_cast<const InsumArray *>(argument), parameter.name));
  if (parameter.kind == Parameter::Sparse)
    return addSparse(parameter, *static_cast<const InsumPlan *>(argument));
  if (parameter.kind == Parameter::SparseResult)
    return results.push_back(
        static_cast<InsumPlan **>(const_cast<void *>(argument)));
  std::memcpy(&words.emplace_back(), argument, getBytes(parameter.dtype));
  ++position;
}

void ExportedCall::run(const HostFunction *entries, const InsumQueue &queue) {
  if (aligned)
    entries += 2;
  int where = function.onGpu ? cuda::chooseGpu(device.value_or(kHost)) : kHost;
  cuda::Scope scope(where);
  Frame frame(where, queue);
  for (auto [word, sparse] : handles)
    words[word] = frame.hold({0, {}, nullptr, sparse});
  for (const InsumPlan *plan : plans)
    for (const Array &array : plan->arrays)
      frame.use(array.owner);
  uint64_t status = 0, *word = &status;
  if (function.onGpu) {
    pollGpuStatus();
    word = getGpuStatus(indexTensors);
  }
  push({reinterpret_cast<char *>(word), DType::I64});

  Assembly assembly;
  if (int64_t message = frame.call(entries[0], entries[1], words))
    fail(reinterpret_cast<const char *>(message));
  if (status != 0)
    raiseStatus(status, indexTensors);
  for (size_t number = 0; number < results.size(); ++number)
    *results[number] =
        createWholePlan(frame.results[number], /*uniform=*/false);
}

/// The body of every exported function. `cache` starts as null and belongs to
/// the function. An argument points to a scalar, an InsumArray or an InsumPlan,
/// or to where a sparse result goes.
extern "C" INSUM_API InsumResult insumCallExported(Exported **cache,
                                                   const char *description,
                                                   const HostFunction *entries,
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
    ExportedCall call(**cache);
    const void *const *next = arguments;
    for (const Parameter &parameter : (*cache)->parameters)
      call.add(parameter, *next++);
    call.run(entries, queue ? *queue : InsumQueue{});
  });
}
