//===- Blocks.h - Finding the blocks in a matrix --------------------------===//

#ifndef INSUM_RUNTIME_BLOCKS_H
#define INSUM_RUNTIME_BLOCKS_H

#include "insum/Runtime/Awaited.h"
#include "insum/Runtime/Plan.h"

namespace insum {

namespace steps {
struct Sample;
} // namespace steps

/// How full the blocks round a few of a matrix's entries are, for all shapes
/// whose sides are powers of two up to `kLargest`. The mean of 1/n over entries
/// in blocks of n is the number of blocks for each entry.
class BlockSurvey {
public:
  static constexpr int64_t kLargest = 128;

  /// Takes one pass over the entries, on their device. They are i32.
  static Awaited<BlockSurvey> start(const Pattern &pattern);

  struct Estimate {
    /// The blocks, and the entries outside them.
    double blocks = 0, rest = 0;
  };
  /// For the blocks that are at least `fill` percent full.
  Estimate estimate(const Shape &block, int64_t fill) const;
  /// The share of the entries that lie further than this from the one before.
  double getShareOfJumps(int64_t distance) const;
  /// The share whose two coordinates differ by no more than this.
  double getShareNearDiagonal(int64_t distance) const;

private:
  Shape shape;
  int64_t entries;
  std::shared_ptr<const std::vector<steps::Sample>> samples;
};

/// The blocks that have an entry, in order, and for each entry its position
/// among their cells.
std::pair<Pattern, Array> findBlocks(const Pattern &pattern,
                                     const Shape &block);

/// Some of a pattern's entries.
struct Part {
  Pattern pattern;
  /// Their positions in the whole, in increasing order.
  Array entries;
};

struct Separation {
  /// The number of blocks that are full enough, and of entries in the others.
  int64_t blocks = 0, rest = 0;
  /// The entries of each kind, unless all are of one.
  std::vector<Part> parts;
};
/// Picks the blocks without duplicates in which at least `fill` percent of the
/// cells inside the shape have an entry.
Separation separateBlocks(const Pattern &pattern, const Shape &block,
                          int64_t fill);

} // namespace insum

#endif // INSUM_RUNTIME_BLOCKS_H
