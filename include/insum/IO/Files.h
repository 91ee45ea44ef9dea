//===- Files.h - Reading and writing tensors ------------------------------===//
//
// insum-c/Files.h lists the formats and the options.
//
//===----------------------------------------------------------------------===//

#ifndef INSUM_IO_FILES_H
#define INSUM_IO_FILES_H

#include "insum/Support/Array.h"

namespace insum {

/// A tensor in host memory, as a file holds it.
struct FileTensor {
  /// The whole tensor if it is dense, else one value for each entry.
  Array values;
  /// Modes by entries, counted from 0. A dense tensor has none.
  std::optional<Array> coords;
  /// A length for each mode.
  Shape shape;
  /// Of each row and column, if an edge list names its nodes.
  std::vector<std::string> names;
};

struct ReadOptions {
  /// Empty if the name is to tell.
  std::string format;
  std::optional<std::string> member;
  /// Without it, values keep what the file holds.
  std::optional<DType> dtype;
  std::optional<Shape> shape;
  std::optional<int> indexBase;
  std::optional<bool> header, names;
  /// Of source, target and perhaps weight, or of a table, counted from 0.
  std::vector<int> columns;
  bool decimalComma = false;

  /// Throws if the option or its value is unknown.
  void set(std::string_view name, std::string_view value);
};

/// Gives row-major arrays. An error starts with the path and, in text, the
/// line. Memory grows with what the file holds, never with what it promises.
FileTensor readFile(const std::string &path, const ReadOptions &options = {});

/// Whatever goes wrong, these leave an old file whole.
void writeFile(const std::string &path, const FileTensor &tensor,
               const std::string &format = "");
void writeText(const std::string &path, std::string_view text);

/// Throws what writeFile would for the path of a dense tensor of `rank` axes.
void checkWritable(const std::string &path, int64_t rank);

} // namespace insum

#endif // INSUM_IO_FILES_H
