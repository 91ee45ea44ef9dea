//===- Status.cpp - Bad index values, from a kernel to its caller ---------===//

#include "insum/Runtime/Status.h"
#include "Runtime/Planning/ArrivalSteps.h"
#include "insum/Runtime/Cuda.h"
#include "insum/Runtime/Request.h"
#include "insum/Support/Error.h"
#include <atomic>
#include <mutex>

namespace insum {

IndexTensor describeIndexTensor(std::string name, Shape shape) {
  for (size_t axis = 0; axis < shape.size(); ++axis)
    shape[axis] = axis == 0 || shape[axis] < 2
                      ? 0
                      : 64 - __builtin_clzll(shape[axis] - 1);
  return {std::move(name), std::move(shape)};
}

static std::atomic<int64_t> patternFlaws;

int64_t countPatternFlaws() { return patternFlaws; }

[[noreturn]] static void refusePattern(const std::string &name, int64_t flaw) {
  using steps::Verdict;
  int64_t kind = flaw >> Verdict::kPositionBits;
  int64_t position = flaw - (kind << Verdict::kPositionBits);
  std::string where = concat("in ", name.empty() ? "a sparse tensor" : name);
  if (kind < Verdict::kPointers)
    fail(where, ", index out of range: entry ", position,
         " has a coordinate in axis ", kind, " that is outside the shape");
  fail(where, ", the matrix is malformed: its ",
       kind == Verdict::kPointers ? "row" : "column",
       " pointers do not rise from 0 to the number of entries, at pointer ",
       position);
}

void raiseStatus(uint64_t status, const IndexTensors &tensors,
                 const std::function<Array(const std::string &)> &find) {
  int argument = int(status >> 56) - 1;
  int64_t element = status << 8 >> 8;
  auto found = tensors.find(argument);
  if (argument == kPatternTag)
    refusePattern(found == tensors.end() ? "" : found->second.first, element);
  if (found == tensors.end())
    fail("index out of range: element ", element, " of ",
         argument == kIntermediateTag ? "an intermediate tensor"
                                      : concat("argument ", argument),
         " lies outside the axis that it subscripts");
  auto [name, position] = found->second;
  for (size_t axis = position.size(); axis-- > 0;) {
    int bits = axis > 0 ? position[axis] : 56;
    position[axis] = element & ((int64_t(1) << bits) - 1);
    element >>= bits;
  }
  if (!find)
    fail(describeBadIndex(name, position),
         "; if it is -1 and means no term, set padding to -1");
  Array array = find(name);
  for (size_t axis = 0; axis < position.size(); ++axis)
    array.data += position[axis] * array.strides[axis] * getBytes(array.dtype);
  int64_t value = loadInteger(array.data, array.dtype);
  fail(describeBadIndex(name, position), ", as it is ", value,
       value == -1 ? "; if that means no term, set padding to -1 "
                     "(insum-run --padding=-1)"
                   : "");
}

namespace {
/// Every call reads all the words in use, so there are few. Once they run out,
/// kernels share the first, whose error has a number instead of a name.
struct Board {
  static constexpr int kWords = 2048;
  std::mutex mutex;
  uint64_t *words = nullptr;
  std::atomic<int> used = 0;
  std::map<IndexTensors, int> owners;
};
Board &getBoard() {
  static Board &board = *new Board;
  return board;
}
} // namespace

uint64_t *getGpuStatus(const IndexTensors &tensors) {
  Board &board = getBoard();
  std::lock_guard lock(board.mutex);
  if (!board.words) {
    board.words = static_cast<uint64_t *>(
        cuda::allocateMapped(Board::kWords * sizeof(uint64_t)));
    board.owners[{}] = board.used++;
  }
  if (auto found = board.owners.find(tensors); found != board.owners.end())
    return board.words + found->second;
  if (board.used == Board::kWords)
    return board.words;
  return board.words + (board.owners[tensors] = board.used++);
}

void pollGpuStatus() {
  Board &board = getBoard();
  uint64_t any = 0;
  for (int word = 0, used = board.used; word < used; ++word)
    any |= __atomic_load_n(board.words + word, __ATOMIC_RELAXED);
  if (any == 0)
    return;
  // The kernel may still be running, and would report again.
  cuda::synchronizeAll();
  std::lock_guard lock(board.mutex);
  for (const auto &[tensors, word] : board.owners) {
    if (__atomic_load_n(board.words + word, __ATOMIC_RELAXED) == 0)
      continue;
    // Other kernels share the first word, and may have written over a flaw.
    patternFlaws += word == 0 || tensors.count(kPatternTag);
    raiseStatus(__atomic_exchange_n(board.words + word, 0, __ATOMIC_SEQ_CST),
                tensors);
  }
}

} // namespace insum
