//===- Device.h - Planning on the GPU that holds a pattern ------*- C++ -*-===//
//
// These take a pattern whose coordinates are on a GPU, and leave their results
// there, ready for any stream. On the host they run the same code, slowly.
//
//===----------------------------------------------------------------------===//

#ifndef INSUM_RUNTIME_DEVICE_H
#define INSUM_RUNTIME_DEVICE_H

#include "insum-c/Insum.h"
#include "insum/Runtime/Awaited.h"
#include "insum/Runtime/Join.h"

namespace insum {

namespace steps {
struct SampledEdge;
} // namespace steps

bool canRunSteps(int device);
/// Whether the functions below take such a pattern.
bool suitsSteps(const Shape &shape, int64_t entries, int device);

struct Census {
  PatternStatistics statistics;
  bool sorted, canonical;
};
Awaited<Census> startCensus(const Pattern &pattern);

/// Whether it can be planned from the pattern of its slots, which may be
/// blocks.
bool canPlanOnDevice(const Format &format);
/// The plan of `buildPlan` for single entries, apart from how whole rows are
/// dealt to runs. The rows come in `rowOrder`, unless that is null. Returns
/// nothing if it is too large for 32 bits.
std::optional<Plan> planOnDevice(const Pattern &pattern, const Census &census,
                                 const Format &format,
                                 const int32_t *rowOrder = nullptr);

/// The groups of nodes in a square matrix that label propagation finds.
class Communities {
public:
  static Awaited<Communities> start(const Pattern &pattern,
                                    const Census &census);

  struct Reuse {
    /// The share of all rows read and written that `order` saves.
    double gain;
    /// The share of the entries that find their row in the cache only because
    /// of that order, or of the given one.
    double local;
  };
  /// Behind a cache that holds `capacity` gathered rows.
  Reuse estimate(int64_t capacity) const;

  /// Every node, group after group, unless the given order is as good.
  std::optional<Array> order;

private:
  int64_t nodes, entries;
  std::shared_ptr<const std::vector<steps::SampledEdge>> edges;
};

/// Whether a table of all the blocks is small enough.
bool canFindBlocks(const Pattern &pattern, const Shape &block);
/// As `findBlocks`, by means of that table. The blocks come to the host.
std::pair<Pattern, Array> findBlocksOnDevice(const Pattern &pattern,
                                             const Shape &block);
/// Every cell of some blocks, which must be fewer than 2^31. With a queue, the
/// work is on its stream, and for the present call.
Pattern expandBlocks(const Pattern &blocks, const Shape &block,
                     const InsumQueue *queue = nullptr);
/// Those positions, once each block of `area` cells has gone to its place. They
/// are not waited for, so other streams must follow the side stream.
Array moveCells(const Array &cells, const Array &places, int64_t area);

/// As `areAllEqual`, for a row-major list. It waits for the queue's stream.
bool areAllEqualOnDevice(const Array &values, const InsumQueue &queue);

/// An index tensor whose values are rows, as in insum.incidence.
struct RowList {
  Array values;
  int64_t rows;
  bool padded = false, stable = false;
  /// For a bad value, that word becomes `report` plus its position.
  int64_t *status = nullptr, report = 0;
  /// Whether its plan is needed after the present call.
  bool lasts = false;
};
bool canPlanList(int64_t count, int64_t rows, int device);
/// The plan of its incidence matrix, in a `loose` format. It works on
/// the queue's stream, and waits for nothing. `one` gets the value of its
/// entries.
Plan planList(const RowList &list, const Format &format,
              const InsumQueue &queue, Array *one = nullptr);

/// As planOnDevice, for `left[i,k] * right[k,j]`, both canonical. It has no
/// `parts`.
std::optional<std::pair<JoinPlan, JoinChunks>>
planJoinOnDevice(const Pattern &left, const Pattern &right, int64_t valueBytes);

} // namespace insum

#endif // INSUM_RUNTIME_DEVICE_H
