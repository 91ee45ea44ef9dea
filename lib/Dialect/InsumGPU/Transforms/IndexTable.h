//===- IndexTable.h - The index tiles of many steps, held nearby ----------===//
//
// A producer's load of an index would wait for every copy started before it, as
// global memory answers in order. So the index tiles of many steps are copied
// to shared memory at once. They also show which steps have no term.
//
//===----------------------------------------------------------------------===//

#ifndef INSUM_LIB_DIALECT_INSUMGPU_TRANSFORMS_INDEXTABLE_H
#define INSUM_LIB_DIALECT_INSUMGPU_TRANSFORMS_INDEXTABLE_H

#include "Nests.h"

namespace mlir::insum {

class IndexTable {
public:
  IndexTable(Emit &b, Nest &nest);

  bool isEmpty() const { return columns.empty(); }
  /// How many steps of the outer loop it holds.
  int64_t getSteps() const { return steps; }
  void allocate();
  /// Copies the tiles of the steps from `first`. This is thread `number` of
  /// `threads`, each of which has `atOnce` loads in flight.
  void fill(const TileCloner &cloner, Value first, Value number,
            int64_t threads, int64_t atOnce);
  /// Makes `cloner` take the tiles from one row of the table.
  void substitute(TileCloner &cloner, Value row);
  /// Whether each tile of a row has a value that is not padding, or null if the
  /// step must be taken anyway.
  Value hasTerms(Value row);

private:
  /// Equal index tiles, with `count` different values along `axis`.
  struct Column {
    Values tiles;
    int64_t axis, count;
    Value values;
  };

  void add(Value tile);
  Values read(const TileCloner &cloner, Value step, Value sample);

  Emit &b;
  Nest &nest;
  SmallVector<Column, 2> columns;
  int64_t steps = 1;
  bool skipsSteps = false;
  /// A private status word, if a gather checks its values.
  Value sawBadIndex;
};

} // namespace mlir::insum

#endif // INSUM_LIB_DIALECT_INSUMGPU_TRANSFORMS_INDEXTABLE_H
