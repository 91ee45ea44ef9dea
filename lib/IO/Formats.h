//===- Formats.h - The reader and writer of each format -------------------===//

#ifndef INSUM_LIB_IO_FORMATS_H
#define INSUM_LIB_IO_FORMATS_H

#include "insum/IO/Files.h"

namespace insum::files {

class OutputFile;

constexpr int kMaxRank = 16;

FileTensor readMatrixMarket(const std::string &path,
                            const ReadOptions &options);
FileTensor readFrostt(const std::string &path, const ReadOptions &options);
FileTensor readEdgeList(const std::string &path, const ReadOptions &options);
FileTensor readNpy(const std::string &path, const ReadOptions &options);
FileTensor readNpz(const std::string &path, const ReadOptions &options);

/// These take valid tensors with row-major arrays.
void writeMatrixMarket(OutputFile &file, const FileTensor &tensor);
void writeFrostt(OutputFile &file, const FileTensor &tensor);
void writeNpy(OutputFile &file, const FileTensor &tensor);

} // namespace insum::files

#endif // INSUM_LIB_IO_FORMATS_H
