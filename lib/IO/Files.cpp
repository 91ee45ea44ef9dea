//===- Files.cpp - From a file's name to its reader or writer -------------===//

#include "Arrays.h"
#include "Formats.h"
#include "OutputFile.h"
#include "Text.h"
#include <algorithm>

namespace insum {

using namespace files;

namespace {

struct Format {
  std::string_view ending;
  FileTensor (*read)(const std::string &, const ReadOptions &);
  void (*write)(OutputFile &, const FileTensor &) = nullptr;
  /// What can be written.
  int minRank = 0, maxRank = kMaxRank;
};

constexpr Format kFormats[] = {
    {".mtx", readMatrixMarket, writeMatrixMarket, 0, 2},
    {".mm", readMatrixMarket, writeMatrixMarket, 0, 2},
    {".tns", readFrostt, writeFrostt, 1},
    {".npy", readNpy, writeNpy},
    {".npz", readNpz},
    {".csv", readEdgeList},
    {".tsv", readEdgeList},
    {".txt", readEdgeList},
};

} // namespace

static bool endsWith(std::string_view path, std::string_view ending) {
  return path.size() >= ending.size() &&
         toLower(path.substr(path.size() - ending.size())) == ending;
}

static const Format *findFormat(std::string_view path) {
  if (endsWith(path, ".gz") && !endsWith(path, ".npz.gz"))
    path.remove_suffix(3);
  for (const Format &format : kFormats)
    if (endsWith(path, format.ending))
      return &format;
  return nullptr;
}

static std::vector<int> parseColumns(std::string_view text) {
  std::vector<int> columns;
  for (std::string_view field : splitFields(text, ',')) {
    int64_t column = parseInteger(field).value_or(0);
    if (column < 1 || column > INT32_MAX ||
        std::count(columns.begin(), columns.end(), column - 1))
      return {};
    columns.push_back(column - 1);
  }
  return columns;
}

void ReadOptions::set(std::string_view name, std::string_view value) {
  auto require = [&](bool valid, const char *expected) {
    if (!valid)
      fail("the option ", name, " must be ", expected, ", not ", quote(value));
  };
  if (name == "dtype") {
    std::optional<DType> type = parseDType(value);
    require(type && getBytes(*type) > 1,
            "f16, bf16, f32, f64, i32, i64, c64 or c128");
    dtype = type;
  } else if (name == "shape") {
    shape = parseShape(value);
    require(shape.has_value(), "lengths such as 4x5");
  } else if (name == "index-base") {
    require(value == "0" || value == "1", "0 or 1");
    indexBase = value == "1";
  } else if (name == "header") {
    require(value == "true" || value == "false", "true or false");
    header = value == "true";
  } else if (name == "columns") {
    columns = parseColumns(value);
    require(columns.size() == 2 || columns.size() == 3,
            "two or three different column numbers such as 1,2,4");
  } else if (name == "decimal") {
    require(value == "point" || value == "comma", "point or comma");
    decimalComma = value == "comma";
  } else {
    fail("unknown option ", quote(name), " for reading a file");
  }
}

FileTensor readFile(const std::string &path, const ReadOptions &options) {
  const Format *format = findFormat(path);
  if (!format)
    fail("cannot read ", path,
         ": the name must end in .mtx, .tns, .npy, .csv, .tsv or .txt, any of "
         "them perhaps with .gz, or in .npz");
  return format->read(path, options);
}

static const Format &findWriter(const std::string &path, int64_t rank) {
  const Format *format = findFormat(path);
  if (!format || !format->write)
    fail("cannot write ", path,
         ": the name must end in .npy, .mtx or .tns, perhaps with .gz");
  if (rank < format->minRank || rank > format->maxRank)
    fail("cannot write ", path, ": a ", format->ending,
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

void writeFile(const std::string &path, const FileTensor &given) {
  const Format &format = findWriter(
      path, given.coords ? given.shape.size() : given.values.getRank());
  if (format.write == writeFrostt && isComplex(given.values.dtype))
    fail("cannot write ", path, ": complex values need .mtx or .npy");
  FileTensor tensor{getRowMajor(path, given.values), std::nullopt, given.shape};
  if (given.coords) {
    if (format.write == writeNpy)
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
