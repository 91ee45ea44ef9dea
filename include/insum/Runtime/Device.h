//===- Device.h - Planning on the GPU that holds a pattern ------*- C++ -*-===//
//
// These take a pattern whose coordinates are on a GPU, and leave their results
// there, ready for any stream. On the host they run the same code, slowly.
//
//===----------------------------------------------------------------------===//

#ifndef INSUM_RUNTIME_DEVICE_H
#define INSUM_RUNTIME_DEVICE_H

#include "insum-c/Insum.h"
#include "insum/Runtime/Join.h"

namespace insum {

bool canRunSteps(int device);
/// Whether the functions below take such a pattern.
bool suitsSteps(const Shape &shape, int64_t entries, int device);

/// A copy of coordinates that are ready on a GPU. Returns nothing if they do
/// not suit, or one is outside the shape.
std::optional<Pattern> copyOnDevice(const Array &coords, const Shape &shape);
/// The same for a matrix whose `mode` is compressed into pointers.
std::optional<Pattern> expandOnDevice(const Array &pointers,
                                      const Array &indices, int64_t mode,
                                      const Shape &shape);

struct Census {
  PatternStatistics statistics;
  bool sorted, canonical;
};
Census takeCensus(const Pattern &pattern);

bool canPlanOnDevice(const Format &format);
/// The plan of `buildPlan`, apart from how whole rows are dealt to runs.
/// Returns nothing if it is too large for 32 bits.
std::optional<Plan> planOnDevice(const Pattern &pattern, const Census &census,
                                 const Format &format);

/// An index tensor whose values are rows, as in insum.incidence.
struct RowList {
  Array values;
  int64_t rows;
  bool padded, stable;
  /// For a bad value, that word becomes `report` plus its position.
  int64_t *status, report;
  /// Whether its plan is needed after the present call.
  bool lasts;
};
bool canPlanList(int64_t count, int64_t rows, int device);
/// The plan of its incidence matrix, in a `loose` format. This alone works on
/// the queue's stream, and waits for nothing.
Plan planList(const RowList &list, const Format &format,
              const InsumQueue &queue);

/// As planOnDevice, for `left[i,k] * right[k,j]`, both canonical. It has no
/// `parts`.
std::optional<std::pair<JoinPlan, JoinChunks>>
planJoinOnDevice(const Pattern &left, const Pattern &right, int64_t valueBytes);

} // namespace insum

#endif // INSUM_RUNTIME_DEVICE_H
