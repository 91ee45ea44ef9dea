//===- Draft.h - A schedule that can be edited ----------------------------===//

#ifndef INSUM_LIB_DIALECT_INSUM_CHOOSE_DRAFT_H
#define INSUM_LIB_DIALECT_INSUM_CHOOSE_DRAFT_H

#include "insum/Dialect/Insum/IR/Insum.h"

namespace mlir::insum {

/// A copy of the fields of a schedule, which `get` makes one again.
struct Draft {
  explicit Draft(ScheduleAttr from)
      : from(from), run(from.getRun()), tile(from.getTile()),
        lanes(from.getLayout().getLanes()), fetch(from.getFetch()),
        width(from.getLayout().getWidth()), threads(from.getThreads()),
        stages(from.getStages()), producers(from.getProducers()),
        band(from.getBand()), copies(from.getCopies()), table(from.getTable()),
        persistent(from.getPersistent()) {}

  /// Keeps the run a whole number of tiles, and a fetch at least one.
  void setTile(unsigned index, int64_t size) {
    if (run[index] == tile[index] || (run[index] > 0 && run[index] < size))
      run[index] = size;
    if (!fetch.empty() && fetch[index] > 1 && fetch[index] < size)
      fetch[index] = size;
    tile[index] = size;
  }

  /// Keeps a fetch as large as the team, and a block as large as its warps.
  void setLanes(unsigned index, int64_t count) {
    auto follow = [&](int64_t &value) { value = value * count / lanes[index]; };
    if (!fetch.empty())
      follow(*llvm::max_element(fetch));
    if (from.getFamily() == Family::Tiles)
      follow(threads);
    lanes[index] = count;
  }

  /// Null if it breaks a constraint.
  ScheduleAttr get() const {
    MLIRContext *context = from.getContext();
    auto ignore = [] { return InFlightDiagnostic(); };
    auto layout = LayoutAttr::getChecked(ignore, context, ArrayRef(lanes),
                                         from.getLayout().getVector(), width);
    if (!layout)
      return nullptr;
    return ScheduleAttr::getChecked(
        ignore, context, from.getFamily(), ArrayRef(run), ArrayRef(tile),
        layout, from.getSegment(), ArrayRef(fetch), threads, stages, producers,
        from.getUnroll(), band, persistent, copies, from.getSpread(), table);
  }

  ScheduleAttr from;
  SmallVector<int64_t> run, tile, lanes, fetch;
  int64_t width, threads, stages, producers, band, copies, table;
  bool persistent;
};

} // namespace mlir::insum

#endif // INSUM_LIB_DIALECT_INSUM_CHOOSE_DRAFT_H
