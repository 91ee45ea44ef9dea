//===- Patterns.h - Patterns that are made from others --------------------===//
//
// These are the symbolic halves of statements that no one format serves. They
// look at coordinates alone, on the host. Time and memory follow the entries,
// never the shape. A pattern is *canonical* if it is sorted by its modes in
// their order and has no duplicates. One with no modes of its own gets a single
// mode of length 1.
//
//===----------------------------------------------------------------------===//

#ifndef INSUM_RUNTIME_PATTERNS_H
#define INSUM_RUNTIME_PATTERNS_H

#include "insum/Runtime/Plan.h"
#include "insum/Support/Affine.h"

namespace insum {

/// The most bytes that this process could ever hold.
double getMemoryLimit();
/// Throws, giving the size, if the result is larger than that.
void requireMemory(double entries, double bytesEach, bool orMore = false);

/// A pattern whose coordinates are yet to be written.
Pattern allocatePattern(Shape shape, int64_t entries);

/// The coordinates of one mode, in the pattern's memory.
Array viewMode(const Pattern &pattern, int64_t mode);
bool haveSameEntries(const Pattern &left, const Pattern &right);

/// The entries of a pattern, with only these modes, in this order.
struct Projection {
  const Pattern &pattern;
  Shape modes;

  int64_t size() const { return pattern.getNumEntries(); }
  Shape getShape() const;
  /// The coordinate in `modes[axis]`.
  int64_t get(size_t axis, int64_t entry) const {
    const Array &coords = pattern.coords;
    int64_t at = modes[axis] * coords.shape[1] + entry;
    return coords.dtype == DType::I32 ? coords.as<int32_t>()[at]
                                      : coords.as<int64_t>()[at];
  }
  /// Its sign orders an entry against one of `other`.
  int64_t compare(int64_t entry, const Projection &other,
                  int64_t otherEntry) const;
  bool isCanonical() const;
};
/// The modes from `first` to before `last`.
Projection project(const Pattern &pattern, int64_t first, int64_t last);

struct Selection {
  Pattern pattern;
  /// The entry that each one came from. Absent if that is its own position.
  std::optional<Array> sources;
};

/// Each `x` inside `shape` at which `modes`, whose indices are the axes of `x`,
/// give the coordinates of an entry. With several indices in a mode, one entry
/// may give several.
Selection select(const Pattern &pattern, const std::vector<Affine> &modes,
                 const Shape &shape);

/// The entries whose `keys` are an entry of the canonical `table`, each with
/// all its modes and then its position there.
Selection match(const Projection &keys, const Pattern &table);

/// Each entry once for each position in `lengths`, which become further modes.
Pattern expand(const Pattern &pattern, const Shape &lengths);

/// The entries with `labels`, which are below `length`, as a first mode.
Pattern label(const Array &labels, int64_t length, const Projection &entries);

struct Union {
  Pattern pattern;
  /// For each part, the position of each of its entries.
  std::vector<Array> positions;
  /// For each part, whether those all differ.
  std::vector<bool> distinct;
};
/// The canonical pattern of the entries of `parts`, which have one shape.
Union unite(const std::vector<Projection> &parts);

/// The numbers from 0 to before `count`.
Array countUpTo(int64_t count);

/// The inverse of a permutation.
Array invert(const Array &positions);

/// The first entry of each run with equal coordinates in a sorted projection,
/// and then the number of entries, `ends` times. They are i64.
Array findStarts(const Projection &sorted, int64_t ends = 1);

/// Those runs, to be looked up.
class Ranges {
public:
  explicit Ranges(Projection sorted);

  int64_t size() const { return starts.shape[0] - 2; }
  int64_t getStart(int64_t range) const { return starts.as<int64_t>()[range]; }
  /// The range that has the coordinates of `entry`, or -1.
  int64_t find(const Projection &keys, int64_t entry) const;

  /// After the others comes an empty range, whose number is `size()`.
  Array starts;

private:
  Projection sorted;
  /// The range of each coordinate, if there is one mode and it is short.
  std::vector<int32_t> table;
};

} // namespace insum

#endif // INSUM_RUNTIME_PATTERNS_H
