//===- Formats.h - The reader and writer of each format -------------------===//

#ifndef INSUM_LIB_IO_FORMATS_H
#define INSUM_LIB_IO_FORMATS_H

#include "insum/IO/Files.h"

namespace insum::files {

class ByteSource;
class OutputFile;

constexpr int kMaxRank = 16;

FileTensor readMatrixMarket(ByteSource &source, const ReadOptions &options);
FileTensor readFrostt(ByteSource &source, const ReadOptions &options);
FileTensor readEdgeList(ByteSource &source, const ReadOptions &options);
FileTensor readTable(ByteSource &source, const ReadOptions &options);
FileTensor readSmtx(ByteSource &source, const ReadOptions &options);
FileTensor readNpy(ByteSource &source, const ReadOptions &options);
FileTensor readNpz(const std::string &path, const ReadOptions &options);

/// These take valid tensors with row-major arrays.
void writeMatrixMarket(OutputFile &file, const FileTensor &tensor);
void writeFrostt(OutputFile &file, const FileTensor &tensor);
void writeNpy(OutputFile &file, const FileTensor &tensor);
void writeEdgeList(OutputFile &file, const FileTensor &tensor, char separator);
void writeTable(OutputFile &file, const Array &values, char separator);

template <char separator>
void writeDelimited(OutputFile &file, const FileTensor &tensor) {
  tensor.coords ? writeEdgeList(file, tensor, separator)
                : writeTable(file, tensor.values, separator);
}

struct Format {
  /// Also the ending of its files.
  std::string_view name;
  /// Null for npz, which cannot be read in order.
  FileTensor (*read)(ByteSource &, const ReadOptions &) = nullptr;
  void (*write)(OutputFile &, const FileTensor &) = nullptr;
  /// What can be written.
  int minRank = 0, maxRank = kMaxRank;
};

/// By its name, and by the ending of a path. Both ignore letter case.
const Format *findFormat(std::string_view name);
const Format *findFormatOf(std::string_view path);
std::string listFormats(bool written);
bool endsWith(std::string_view path, std::string_view ending);

/// Where a file gives its shape, in a comment that other readers skip.
constexpr std::string_view kShapeComment = "# shape ";
/// Before the number of each column of a table, so that it passes for no edges.
constexpr std::string_view kTableHeading = "feature";

} // namespace insum::files

#endif // INSUM_LIB_IO_FORMATS_H
