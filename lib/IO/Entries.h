//===- Entries.h - The body of every text format --------------------------===//
//
// After their headers, Matrix Market files, FROSTT files and edge lists all
// have one entry on each line: some coordinates and perhaps a value.
//
//===----------------------------------------------------------------------===//

#ifndef INSUM_LIB_IO_ENTRIES_H
#define INSUM_LIB_IO_ENTRIES_H

#include "Names.h"
#include "Text.h"
#include "insum/IO/Files.h"

namespace insum::files {

enum class Symmetry { General, Symmetric, Skew, Hermitian };

/// Turns a copy of an element into its mirror image across the diagonal.
void reflect(char *element, DType type, Symmetry symmetry);

/// What a header has said about the lines that follow.
struct EntryFormat {
  static constexpr int64_t kUnbounded = INT64_MAX - 1;

  /// A length for each coordinate of a line, or `kUnbounded`.
  Shape shape;
  /// The first coordinate of an axis.
  int base = 1;
  /// Ends the message about a coordinate that is outside its axis by one.
  std::string baseAdvice;
  /// Otherwise every value is 1.
  bool hasValues = true;
  bool wholeValues = false;
  /// Whether a value takes two fields, which needs a complex `dtype`.
  bool hasImaginaryParts = false;
  DType dtype = DType::F64;
  /// Whether `dtype` is i64 only until a value is not an integer in plain
  /// digits. All of them are then f64.
  bool infersType = false;
  /// Ends the message about an integer that `dtype` cannot hold.
  std::string typeAdvice;
  Symmetry symmetry = Symmetry::General;

  char separator = ' ';
  char point = '.';
  /// Where a line has its coordinates and then its value, and how many fields
  /// it has. By default it has just those, in order.
  std::vector<int> columns;
  int numFields = 0;
  /// Whether the last field is a dictionary of NetworkX's.
  bool hasAttributes = false;
  /// Whether each of `columns` is a value of its own, without coordinates.
  bool isTable = false;
  /// Whether coordinates are names. If not, this ends the message about one.
  bool hasNames = false;
  std::string nameAdvice;

  /// The number of entries that a header promises, and its line.
  std::optional<int64_t> promised;
  int64_t promiseLine = 0;

  /// For a format that does not declare the type of its values.
  void askFor(std::optional<DType> type) {
    dtype = type.value_or(DType::I64);
    infersType = !type;
  }
};

/// The entries of some lines, as they are written.
struct EntryBatch {
  /// Entries by modes.
  Array coords;
  Array values;
  int64_t lines = 0;
  /// The highest coordinate of each mode, or -1.
  Shape highest;
  bool hasZero = false;
  /// How many entries are on each side of a symmetric matrix's diagonal.
  int64_t above = 0, below = 0;
  /// What its coordinates stand for, if they are names.
  std::deque<std::string> names;
};

class Entries {
public:
  /// Reads `first`, which a header turned out not to own, and the rest of
  /// `file`, on several threads.
  Entries(TextFile &file, EntryFormat format,
          const std::vector<Line> &first = {});

  /// The least shape that holds the entries, but for those of the first
  /// `skipped` lines of `first`.
  Shape getBounds(size_t skipped = 0) const;
  /// Joins the batches and gives up their memory. The mirror images of a
  /// symmetric matrix's entries follow all those that are written.
  FileTensor takeSparse(const Shape &shape);
  Array takeValues();

  int64_t count = 0;
  bool hasZero = false;
  int64_t above = 0, below = 0;
  Names names;

private:
  void add(EntryBatch batch);
  void renumber(EntryBatch &batch);
  void moveValues(const Array &destination);

  EntryFormat format;
  /// The type of the values, once the format has had to infer it.
  DType dtype;
  std::vector<EntryBatch> batches;
};

} // namespace insum::files

#endif // INSUM_LIB_IO_ENTRIES_H
