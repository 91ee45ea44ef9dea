//===- Frame.cpp - One call of a host function ----------------------------===//

#include "insum/Runtime/Frame.h"
#include "insum/Runtime/Cuda.h"
#include "insum/Runtime/Patterns.h"
#include "insum/Runtime/Temporaries.h"
#include "insum/Support/Error.h"
#include "insum/Support/Stopwatch.h"
#include <algorithm>
#include <array>
#include <memory_resource>
#include <utility>

namespace insum {

static thread_local Frame *current;

void appendArray(Shape &words, const Array &array) {
  for (intptr_t word :
       {intptr_t(array.data), intptr_t(array.data), intptr_t(0)})
    words.push_back(word);
  std::copy(array.shape.begin(), array.shape.end(), std::back_inserter(words));
  std::copy(array.strides.begin(), array.strides.end(),
            std::back_inserter(words));
}

Frame::Frame(int device, const InsumQueue &queue, SimulatedStream *simulated,
             Sorts *sorts)
    : site{device, simulated != nullptr, queue, sorts}, simulated(simulated),
      uses(device, queue), allocator(queue),
      outer(std::exchange(current, this)),
      firstTemporary(insumGetNextTemporary()) {}

Frame::~Frame() {
  insumReleaseFromTemporary(firstTemporary);
  current = outer;
}

Frame *Frame::getCurrent() { return current; }

void Frame::use(const Array &array, const std::string &name, bool writable) {
  uses.add(array.owner);
  if (!simulated)
    return;
  auto [low, high] = array.getSpan();
  simulated->buffers.push_back(
      {name, array.data + low, size_t(high - low), writable});
}

int64_t Frame::call(HostFunction function, Shape &words) {
  // A warm call of ordinary size allocates nothing.
  alignas(void *) std::array<std::byte, 1024> stack;
  std::pmr::monotonic_buffer_resource memory(stack.data(), stack.size());
  std::pmr::vector<void *> pointers(&memory);
  pointers.reserve(words.size() + 1);
  for (int64_t &word : words)
    pointers.push_back(&word);
  int64_t result = 0;
  pointers.push_back(&result);
  function(pointers.data());
  finishLaunches();
  return result;
}

int64_t Frame::call(HostFunction function, HostFunction getWorkspace,
                    Shape &words) {
  // The size function takes the same arguments, and reads only their lengths.
  size_t beforeWorkspace = words.size();
  words.resize(beforeWorkspace + 6);
  int64_t bytes = call(getWorkspace, words);
  words.resize(beforeWorkspace);
  Array workspace;
  if (bytes > 0) {
    workspace = cuda::allocate(site.device, DType::F32, {(bytes + 3) / 4},
                               site.queue, /*scratch=*/true);
    use(workspace, "workspace", /*writable=*/true);
  }
  words.insert(words.end(),
               {intptr_t(workspace.data), intptr_t(workspace.data), 0, bytes, 1,
                intptr_t(simulated ? simulated : site.queue.stream)});
  return call(function, words);
}

Data Frame::allocate(DType dtype, const Data &lengths) {
  Shape shape;
  double bytes = getBytes(dtype);
  for (const Datum &length : lengths) {
    bytes *= shape.empty() ? 1 : length.number;
    shape.push_back(length.number);
  }
  if (site.device == kHost && !shape.empty())
    requireMemory(shape[0], bytes);
  return {Datum::of(lasting.emplace_back(
      cuda::allocate(site.device, dtype, std::move(shape), site.queue)))};
}

Array Frame::makeLast(Array array) {
  auto own =
      std::find_if(lasting.begin(), lasting.end(),
                   [&](const Array &each) { return each.data == array.data; });
  if (own != lasting.end() && array.isRowMajor()) {
    array.owner = own->owner;
    return array;
  }
  array = cuda::copyTo(site.device, array, site.queue);
  uses.add(array.owner);
  return array;
}

void Frame::keepResult(bool isComplex, const Data &operands) {
  const auto &pattern = operands[0].pattern;
  Array values = operands[1].array;
  if (values.shape[0] != pattern->getNumEntries())
    fail("expected a value for each of ", pattern->getNumEntries(),
         " entries, found the shape ", formatShape(values.shape));
  values = makeLast(std::move(values));
  if (isComplex) {
    values.dtype = values.dtype == DType::F64 ? DType::C128 : DType::C64;
    values.shape.pop_back();
    values.strides = getRowMajorStrides(values.shape);
  }
  results.push_back({pattern, std::move(values)});
}

void Frame::compute(int64_t *words, const char *text) {
  auto take = [&](int64_t count) {
    words += count;
    return Shape(words - count, words);
  };
  Request request{Routine(*words++)};
  request.parameters = take(*words++);
  request.text = text ? text : "";
  Data operands(*words++);
  for (Datum &operand : operands) {
    int64_t tag = *words++, word = *words++;
    if (tag == kNumberTag)
      operand.number = word;
    else if (tag == kHandleTag)
      operand = *reinterpret_cast<const Datum *>(word);
    else
      operand.array = {reinterpret_cast<char *>(*words++), DType(tag),
                       take(word), take(word), site.device};
  }

  if (request.routine == Routine::Return)
    return keepResult(request.parameters[0], operands);
  if (request.routine == Routine::Keep)
    return kept.push_back(makeLast(operands[0].array));
  bool allocates = request.routine == Routine::Allocate;
  Data made;
  if (allocates) {
    made = allocate(DType(request.parameters[0]), operands);
  } else {
    Stopwatch stopwatch(planNanoseconds);
    made = insum::compute(request, operands, site);
  }
  if (request.routine == Routine::Split)
    operands[0].pattern->setLastFormat(Format::parse(request.text));
  if (made.size() != size_t(*words++))
    fail("this code needs another runtime");
  for (Datum &result : made) {
    int64_t tag = *words++;
    if (tag < 0) {
      *words++ = tag == kNumberTag ? result.number : hold(std::move(result));
      continue;
    }
    const Array &array = result.array;
    if (getBytes(array.dtype) != getBytes(DType(tag)) ||
        array.getRank() != *words++)
      fail("this code was compiled for an array of ", getName(DType(tag)),
           " where these operands need one of ", getName(array.dtype));
    *words++ = intptr_t(array.data);
    words = std::copy(array.shape.begin(), array.shape.end(), words);
    words = std::copy(array.strides.begin(), array.strides.end(), words);
    use(array, allocates ? "result" : "plan", allocates);
    hold(std::move(result));
  }
}

} // namespace insum
