//===- ColumnSets.h - Unions of rows of columns ---------------------------===//
//
// A row is kept as the words of its bitmap that are not 0, so the columns 1, 2
// and 70 are word 0 with the bits 1 and 2, and word 2 with the bit 6. A union
// then takes a step for each word, not for each column, and comes out sorted.
//
//===----------------------------------------------------------------------===//

#ifndef INSUM_LIB_RUNTIME_PATTERNS_COLUMNSETS_H
#define INSUM_LIB_RUNTIME_PATTERNS_COLUMNSETS_H

#include "insum/Support/Array.h"

namespace insum {

/// Sets of columns, each with a number.
class ColumnSets {
public:
  /// Set `n` has the rising `columns` from `starts[n]` to before the next
  /// start.
  /// Unions will visit so many columns in all, and if few, no words are made.
  ColumnSets(const Array &starts, const Array &columns, int64_t visits);

private:
  friend class ColumnUnion;
  Array starts, columns;
  /// The words, and where those of each set begin and end.
  Array words, spans;
};

/// One union at a time, in time that follows the sets and not their width.
class ColumnUnion {
public:
  ColumnUnion(const ColumnSets &sets, int64_t width);

  /// Adds the sets with the numbers from `first` to before `last`. Later unions
  /// are expected to go on from there to `end`.
  void add(const int32_t *first, const int32_t *last, const int32_t *end);
  bool has(int64_t column) const {
    return bits[column / 32] >> column % 32 & 1;
  }
  void clear();
  /// These leave the union empty, and give the number of its columns. `take`
  /// lists them in order, and may write one place further.
  int64_t take(int32_t *columns);
  int64_t takeCount();

private:
  template <typename End, typename Element>
  void addFrom(const End *ends, const Element *elements, const int32_t *first,
               const int32_t *last, const int32_t *end);
  void sortWords();

  const ColumnSets &sets;
  std::vector<uint32_t> bits;
  /// The numbers of the `count` words of `bits` that are not 0.
  std::vector<int32_t> numbers;
  int64_t count = 0;
  /// A bit for each word, to sort them by. They are 0 in between.
  std::vector<uint64_t> marks;
};

} // namespace insum

#endif // INSUM_LIB_RUNTIME_PATTERNS_COLUMNSETS_H
