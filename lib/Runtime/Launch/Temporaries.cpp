//===- Temporaries.cpp - Buffers that outlive a branch or an iteration ----===//

#include "insum/Runtime/Temporaries.h"
#include "insum-c/Runtime.h"
#include "insum/Runtime/Launch.h"
#include <utility>
#include <vector>

namespace insum {

namespace {
struct Held {
  void *memory;
  uint64_t bytes;
  bool kept = false;
};
} // namespace

static thread_local std::vector<Held> held;

void *insumHoldTemporary(int64_t bytes, int32_t onGpu, void *stream) noexcept {
  void *memory = insumAllocateTemporary(bytes, onGpu, stream);
  if (memory)
    held.push_back({memory, uint64_t(bytes)});
  return memory;
}

int64_t insumGetNextTemporary() noexcept { return held.size(); }

void insumKeepTemporary(uintptr_t address) noexcept {
  for (Held &each : held)
    each.kept |= address - uintptr_t(each.memory) < each.bytes;
}

void insumReleaseFromTemporary(int64_t first) noexcept {
  size_t remaining = 0;
  for (size_t place = 0; place < held.size(); ++place) {
    if (std::exchange(held[place].kept, false) || place < first)
      held[remaining++] = held[place];
    else
      insumReleaseTemporary(held[place].memory);
  }
  held.resize(remaining);
}

} // namespace insum
