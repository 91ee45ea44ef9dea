//===- Queue.h - The stream and the allocator of one call -----------------===//

#ifndef INSUM_PYTHON_QUEUE_H
#define INSUM_PYTHON_QUEUE_H

#include "Operands.h"

namespace insum::python {

/// The current stream and the allocator of the library that leads a call.
class Queue {
public:
  /// Orders that stream after the work of the other operands' libraries.
  explicit Queue(const Operands &operands);

  const InsumQueue *get() const { return &queue; }
  /// Follows the call, and orders the other libraries' streams after it, so
  /// that they may write or free their arrays. It waits only if an operand's
  /// library has no stream that its later work could be ordered by.
  void finish() const;

private:
  InsumQueue queue = {};
  bool waits = false;
  /// The leader's, and those of the operands of any other library.
  nb::handle library;
  std::vector<nb::handle> others;
  int32_t device = INSUM_HOST;
};

/// Gives back to their libraries the blocks that libinsum has released since
/// the last call. Needs the GIL.
void freeReleasedMemory();

} // namespace insum::python

#endif // INSUM_PYTHON_QUEUE_H
