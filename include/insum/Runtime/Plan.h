//===- Plan.h - A sparsity pattern, and its arrays in each format ---------===//

#ifndef INSUM_RUNTIME_PLAN_H
#define INSUM_RUNTIME_PLAN_H

#include "insum/Format/Format.h"

namespace insum {

/// Checked coordinates in the caller's order. They are on the host, except for
/// the functions of Device.h.
struct Pattern {
  /// Copies `coords`, a host array of modes by entries, and throws, naming the
  /// entry, if one lies outside `shape`.
  Pattern(const Array &coords, Shape shape);

  int64_t getNumModes() const { return shape.size(); }
  int64_t getNumEntries() const { return coords.shape[1]; }

  Shape shape;
  /// Row-major; i32 if every mode is shorter than 2^31, else i64.
  Array coords;
};

/// The pattern of a matrix whose `mode` is compressed, from row-major host
/// lists.
Pattern expandPointers(const Array &pointers, const Array &indices,
                       int64_t mode, const Shape &shape);

/// The fields of #insum.statistics that describe a sparse factor.
struct PatternStatistics {
  Shape occupied;
  Shape groups;
  Shape longest;
};
/// Counts blocks, unless `block` is empty.
PatternStatistics measure(const Pattern &pattern, const Shape &block);

/// The host arrays of a chosen format, apart from the values. All are row-major
/// and have the format's `bits`, except as said.
struct Plan {
  /// The group coordinates, then the slot coordinates of each other mode, then
  /// with panels, the blocks in each slot, or with 2:4, the bitmap.
  std::vector<Array> coordinates;
  /// Present if the format has a `run`.
  std::optional<Array> runs, shared;
  /// Present if it is also `ordered`.
  std::optional<Array> merges;
  /// Groups, slots and the block's axes: the packed values without dense axes.
  /// With panels, the blocks and their axes.
  Shape valueShape;

  /// How to pack the values, in i32 or i64. Without blocks, `sources` has the
  /// entry in each slot, or -1, and is absent if slot `e` holds entry `e` and
  /// there is no padding. With blocks, `positions` has the row-major position
  /// in `valueShape` of each entry, and duplicates share one.
  std::optional<Array> sources, positions;
  /// The entries that those two move together, and count as one.
  int64_t unit = 1;
  /// Whether any entries share a position.
  bool merged = false;

  /// Visits the arrays among the fields of its format, with these packed
  /// values.
  template <typename Visit>
  void forEachArray(const Format &format, int64_t modes, const Array &values,
                    Visit visit) const {
    auto next = coordinates.begin();
    format.forEachField(modes, [&](Field field) {
      if (field != Field::Extent)
        visit(field == Field::Values   ? values
              : field == Field::Runs   ? *runs
              : field == Field::Shared ? *shared
              : field == Field::Merges ? *merges
                                       : *next++);
    });
  }
};
/// Time and memory follow the entries, never the shape, unless the format is
/// `complete` or `dense`.
Plan buildPlan(const Pattern &pattern, const Format &format);

/// Makes a plan of some entries pack from the values of all `count`. Entry `e`
/// of the plan's pattern is `entries[e]` of those, and any other's position is
/// -1.
void packFromWhole(Plan &plan, const Array &entries, int64_t count);

/// Throws, naming the first entry in row-major order that is a third among
/// four aligned columns.
void checkTwoOfFour(const Pattern &pattern, const std::string &name);

} // namespace insum

#endif // INSUM_RUNTIME_PLAN_H
