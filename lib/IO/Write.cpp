//===- Write.cpp - From a file's name to its writer -----------------------===//

#include "Arrays.h"
#include "Formats.h"
#include "OutputFile.h"
#include "insum/Support/Error.h"

namespace insum {

using namespace files;

static const Format &findWriter(const std::string &path, int64_t rank,
                                const std::string &name = "") {
  std::string plain = path.substr(0, path.size() - 3 * endsWith(path, ".gz"));
  const Format *format = name.empty() ? findFormatOf(plain) : findFormat(name);
  if (!format || !format->write)
    fail("cannot write ", path, ": the ",
         name.empty() ? "name must end in" : "format must be", " one of ",
         listFormats(/*written=*/true),
         name.empty() ? ", perhaps with .gz" : "");
  if (rank < format->minRank || rank > format->maxRank)
    fail("cannot write ", path, ": a .", format->name,
         " file cannot hold a tensor of rank ", rank);
  return *format;
}

void checkWritable(const std::string &path, int64_t rank) {
  findWriter(path, rank);
  OutputFile::check(path);
}

static Array getRowMajor(const std::string &path, const Array &array) {
  if (array.device != kHost)
    fail("cannot write ", path, ": the tensor is not in host memory");
  return array.isRowMajor() ? array : clone(array);
}

static void checkSparse(const std::string &path, const FileTensor &tensor) {
  const Array &coords = *tensor.coords;
  if (tensor.values.getRank() != 1)
    fail("cannot write ", path, ": each entry must have one value, but the ",
         "values have the shape ", formatShape(tensor.values.shape));
  int64_t modes = tensor.shape.size(), entries = tensor.values.shape[0];
  if (modes == 0 || !isIndex(coords.dtype) ||
      coords.shape != Shape{modes, entries})
    fail("cannot write ", path, ": the coordinates must be ", modes, "x",
         entries, " integers");
  for (int64_t mode = 0; mode < modes; ++mode) {
    if (tensor.shape[mode] < 0)
      fail("cannot write ", path, ": the shape has a negative length");
    for (int64_t entry = 0; entry < entries; ++entry) {
      int64_t coordinate = getInteger(coords, mode * entries + entry);
      if (coordinate < 0 || coordinate >= tensor.shape[mode])
        fail("cannot write ", path, ": the coordinate ", coordinate,
             " of entry ", entry, " is outside the shape ",
             formatShape(tensor.shape));
    }
  }
}

void writeFile(const std::string &path, const FileTensor &given,
               const std::string &name) {
  int64_t rank = given.coords ? given.shape.size() : given.values.getRank();
  const Format &format = findWriter(path, rank, name);
  bool isStandard =
      format.write == writeMatrixMarket || format.write == writeNpy;
  if (!isStandard && isComplex(given.values.dtype))
    fail("cannot write ", path, ": complex values need .mtx or .npy");
  if (format.read == readEdgeList &&
      (given.coords ? rank != 2 : format.minRank == 2))
    fail("cannot write ", path, ": an edge list holds a sparse matrix");
  FileTensor tensor{getRowMajor(path, given.values), std::nullopt, given.shape};
  if (given.coords) {
    if (format.write == writeNpy || format.read == readTable)
      fail("cannot write ", path, ": a sparse tensor needs .mtx or .tns");
    tensor.coords = getRowMajor(path, *given.coords);
    checkSparse(path, tensor);
  }
  OutputFile file(path, endsWith(path, ".gz"));
  format.write(file, tensor);
  file.commit();
}

void writeText(const std::string &path, std::string_view text) {
  OutputFile file(path, /*gzip=*/false);
  file.write(text);
  file.commit();
}

} // namespace insum
