//===- Queue.cpp - The stream and the allocator of one call ---------------===//

#include "Queue.h"

#include <atomic>
#include <memory>

namespace insum::python {

namespace {
/// Device memory on loan from PyTorch's exchange table or from a Python object.
struct Block {
  dlpack::ManagedTensor *tensor = nullptr;
  nb::object object;
  Block *next = nullptr;

  ~Block() {
    if (tensor && tensor->deleter)
      tensor->deleter(tensor);
  }
};
} // namespace

/// libinsum may release a block on any thread, under its own locks, or after
/// the interpreter and the block's library are gone. So releasing only adds to
/// this list, which takes no lock, and what is left at exit stays allocated.
static std::atomic<Block *> released;

static void release(void *owner) {
  auto *block = static_cast<Block *>(owner);
  block->next = released.load();
  while (!released.compare_exchange_weak(block->next, block))
    ;
}

void freeReleasedMemory() {
  if (!released.load(std::memory_order_relaxed))
    return;
  for (Block *block = released.exchange(nullptr); block;)
    delete std::exchange(block, block->next);
}

static void *allocateByExchange(void *context, size_t bytes, int32_t device,
                                void **owner) {
  int64_t length = bytes;
  dlpack::Tensor prototype;
  prototype.device = {dlpack::kCuda, device};
  prototype.ndim = 1;
  prototype.dtype = {dlpack::kUInt, 8, 1};
  prototype.shape = &length;
  auto block = std::make_unique<Block>();
  // libinsum reports a failure, with the size that it asked for.
  auto fails = [&] {
    return getWarmTorch().exchange->allocate(
        &prototype, &block->tensor, nullptr,
        [](void *, const char *, const char *) {});
  };
  if (fails()) {
    if (nb::gil_scoped_acquire gil; gil)
      freeReleasedMemory();
    if (fails())
      return nullptr;
  }
  const dlpack::Tensor &tensor = block->tensor->tensor;
  *owner = block.release();
  return static_cast<char *>(tensor.data) + tensor.byte_offset;
}

static void *allocateInPython(void *context, size_t bytes, int32_t device,
                              void **owner) {
  nb::gil_scoped_acquire gil;
  if (!gil)
    return nullptr;
  freeReleasedMemory();
  try {
    nb::handle library = static_cast<PyObject *>(context);
    nb::object memory = library.attr("allocate")(bytes, device);
    void *address = PyLong_AsVoidPtr(nb::object(memory[0]).ptr());
    *owner = new Block{nullptr, memory[1]};
    return address;
  } catch (const nb::python_error &) {
    return nullptr;
  }
}

Queue::Queue(const Operands &operands) {
  const Operands::Source &leader = operands.getLeader();
  if (leader.device == INSUM_HOST)
    return;

  library = leader.library;
  device = leader.device;
  const WarmTorch &torch = getWarmTorch();
  if (leader.library.is(torch.library)) {
    if (torch.exchange->getStream(dlpack::kCuda, leader.device, &queue.stream))
      throw nb::python_error();
    queue.allocator = {allocateByExchange, release, nullptr};
    queue.allocatorKnowsGraphs = true;
  } else {
    queue.stream =
        PyLong_AsVoidPtr(leader.library.attr("stream")(leader.device).ptr());
    if (nb::hasattr(leader.library, "allocate")) {
      queue.allocator = {allocateInPython, release, leader.library.ptr()};
      queue.allocatorKnowsGraphs =
          nb::cast<bool>(leader.library.attr("knows_graphs"));
    }
  }

  for (const Operands::Source &source : operands.getSources()) {
    // The library refuses operands on different devices.
    if (source.device != leader.device)
      continue;
    if (!source.library.is(leader.library)) {
      source.library.attr("order_before")(
          source.device, reinterpret_cast<uintptr_t>(queue.stream));
      others.push_back(source.library);
    }
    // Beside XLA's buffers there are only snapshots, which are our own memory.
    if (!source.library.is(torch.library) &&
        !leader.library.is(getXlaLibrary()) &&
        !nb::cast<bool>(source.library.attr("has_streams")))
      waits = true;
  }
}

void Queue::finish() const {
  if (waits)
    return callLibrary(insumSynchronize);
  for (nb::handle other : others)
    library.attr("order_before")(device, other.attr("stream")(device));
}

} // namespace insum::python
