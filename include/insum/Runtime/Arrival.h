//===- Arrival.h - A pattern that a caller has just given -----------------===//

#ifndef INSUM_RUNTIME_ARRIVAL_H
#define INSUM_RUNTIME_ARRIVAL_H

#include "insum-c/Insum.h"
#include "insum/Runtime/Plan.h"

namespace insum {

/// A caller's arrays, on any device.
struct GivenPattern {
  /// Modes by entries, or with `pointers`, the other coordinate of each entry.
  Array indices;
  std::optional<Array> pointers;
  /// The mode that the pointers compress.
  int64_t mode = 0;
  Shape shape;
  /// What errors call the tensor, if it has a name.
  std::string name;
};

/// All that is known of a pattern before anything has counted its entries.
class Arrival {
public:
  /// Copies and checks the coordinates. They stay on `device` if they are there
  /// and suit it, and then that work is on the queue's stream. It waits for
  /// nothing, so a flaw is reported later, as one in an index tensor is.
  static std::pair<Pattern, Arrival> take(const GivenPattern &given, int device,
                                          const InsumQueue &queue);

  /// Waits until any stream may read the coordinates. Throws if they are bad,
  /// or if only a graph writes them.
  void await() const;
  /// Orders `stream` after the copy, with no wait on the host.
  void precede(void *stream) const;
  /// What follows the copy. Null on the host, and in a graph.
  const std::shared_ptr<void> &getEvent() const { return event; }
  /// Whether a flaw has been reported that may be this pattern's.
  bool isInDoubt() const;

  /// The plan in a format, built on the queue's stream for the present call.
  /// Returns nothing if the format needs a count of the entries first. One
  /// does not if it is `loose`, or has a run for each row and is `complete`.
  std::optional<Plan> plan(const Pattern &pattern, const Format &format,
                           const InsumQueue &queue) const;

  /// The mode in whose order the entries are, or -1.
  int64_t sortedMode = -1;
  /// On the host: that mode's coordinates that have entries, and the most that
  /// one has.
  int64_t occupied = -1, longest = -1;
  bool isCaptured = false;

private:
  std::shared_ptr<void> event;
  /// As in a Verdict.
  Array record;
  int64_t nonce = 0, flawsBefore = 0;
  std::string name;
};

} // namespace insum

#endif // INSUM_RUNTIME_ARRIVAL_H
