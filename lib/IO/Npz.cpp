//===- Npz.cpp - SciPy's sparse matrices ----------------------------------===//
//
// scipy.sparse.save_npz writes a zip archive of .npy files: format, shape,
// data, and the index arrays of that format.
//
//===----------------------------------------------------------------------===//

#include "Archives.h"
#include "Arrays.h"
#include "Formats.h"
#include "Npy.h"
#include <algorithm>
#include <cmath>
#include <cstring>

namespace insum::files {

namespace {

class NpzReader {
public:
  NpzReader(const std::string &path, std::optional<DType> asked);
  FileTensor read();

private:
  bool locate(const std::string &name) {
    return std::count(archive->members.begin(), archive->members.end(),
                      name + ".npy");
  }
  std::unique_ptr<ByteSource> open(const std::string &name);
  Array readArray(const std::string &name, int64_t rank);
  Array readIntegers(const std::string &name, int64_t rank = 1);
  Array readValues(int64_t rank);

  void readCoo();
  void readCompressed(std::string_view format);
  void readDiagonals();
  void allocateCoords(int64_t entries);
  void setCoordinate(int64_t mode, int64_t entry, int64_t coordinate);

  template <typename... Parts>
  [[noreturn]] void refuse(const Parts &...parts) const {
    fail(path, ": ", parts...);
  }

  const std::string &path;
  /// The type that integers are to become, if any.
  std::optional<DType> asked;
  Progress progress;
  std::unique_ptr<Archive> archive;
  FileTensor tensor;
};

} // namespace

NpzReader::NpzReader(const std::string &path, std::optional<DType> asked)
    : path(path), asked(asked), progress("reading " + path),
      archive(Archive::openZip(path, /*isLimited=*/false)) {}

std::unique_ptr<ByteSource> NpzReader::open(const std::string &name) {
  if (!locate(name))
    refuse("the archive has no member '", name,
           "', so scipy.sparse.save_npz did not write it; a dense array "
           "belongs in a .npy file");
  return archive->open(name + ".npy");
}

Array NpzReader::readArray(const std::string &name, int64_t rank) {
  std::unique_ptr<ByteSource> member = open(name);
  Array array = readNpyArray(*member);
  if (array.getRank() != rank)
    member->refuse("expected rank ", rank, " but found the shape ",
                   formatShape(array.shape));
  return array;
}

Array NpzReader::readIntegers(const std::string &name, int64_t rank) {
  Array array = readArray(name, rank);
  if (!isIndex(array.dtype))
    refuse("'", name, "' must hold integers, not ", getName(array.dtype));
  return array;
}

Array NpzReader::readValues(int64_t rank) {
  Array data = readArray("data", rank);
  if (!isInteger(data.dtype) || !asked)
    return data;
  DType dtype = *asked;
  Array values = Array::allocate(dtype, data.shape);
  for (int64_t at = 0, count = data.getNumElements(); at < count; ++at) {
    int64_t value = getInteger(data, at);
    if (isInteger(dtype)
            ? !fits(value, dtype)
            : std::abs(double(value)) >= getOverflow(getRealType(dtype)))
      refuse("the value ", value, " overflows ", getName(dtype));
    storeWhole(values.data + at * getBytes(dtype), dtype, value);
  }
  return values;
}

void NpzReader::allocateCoords(int64_t entries) {
  tensor.coords = Array::allocate(getCoordinateType(tensor.shape),
                                  {int64_t(tensor.shape.size()), entries});
  tensor.values.shape = {entries};
  tensor.values.strides = {1};
}

void NpzReader::setCoordinate(int64_t mode, int64_t entry, int64_t coordinate) {
  if (coordinate < 0 || coordinate >= tensor.shape[mode])
    refuse("the coordinate ", coordinate, " of entry ", entry,
           " is outside the shape ", formatShape(tensor.shape));
  const Array &coords = *tensor.coords;
  withIntegerType(coords.dtype, [&](auto zero) {
    coords.as<decltype(zero)>()[mode * coords.shape[1] + entry] = coordinate;
  });
}

void NpzReader::readCoo() {
  tensor.values = readValues(1);
  int64_t modes = tensor.shape.size(), entries = tensor.values.shape[0];
  allocateCoords(entries);
  auto copy = [&](const char *name, int64_t firstMode, const Shape &shape) {
    Array coords = readIntegers(name, shape.size());
    if (coords.shape != shape)
      refuse("'", name, "' has the shape ", formatShape(coords.shape),
             ", and 'shape' and 'data' call for ", formatShape(shape));
    for (int64_t at = 0, count = coords.getNumElements(), mode = firstMode;
         at < count; at += entries, ++mode)
      for (int64_t entry = 0; entry < entries; ++entry)
        setCoordinate(mode, entry, getInteger(coords, at + entry));
  };
  if (modes != 2 || locate("coords"))
    return copy("coords", 0, {modes, entries});
  copy("row", 0, {entries});
  copy("col", 1, {entries});
}

/// Reads csr, csc and bsr. The first two have blocks of one element, and a
/// vector is a csr matrix of one row.
void NpzReader::readCompressed(std::string_view format) {
  bool blocked = format == "bsr", vector = tensor.shape.size() == 1;
  tensor.values = readValues(blocked ? 3 : 1);
  Array pointers = readIntegers("indptr"), indices = readIntegers("indices");
  int64_t height = blocked ? tensor.values.shape[1] : 1;
  int64_t width = blocked ? tensor.values.shape[2] : 1;
  int major = format == "csc", minor = vector ? 0 : 1 - major;
  int64_t rows = vector ? 1 : tensor.shape[major];
  int64_t columns = tensor.shape[minor];
  if (height == 0 || width == 0 || rows % height || columns % width)
    refuse("blocks of ", height, "x", width, " do not divide the shape ",
           formatShape(tensor.shape));
  if (pointers.shape[0] - 1 != rows / height)
    refuse("'indptr' has ", pointers.shape[0],
           " elements, which does not fit the shape ",
           formatShape(tensor.shape));
  if (indices.shape[0] != tensor.values.shape[0])
    refuse("'indices' has ", indices.shape[0], " elements and 'data' has ",
           tensor.values.shape[0]);
  // The arrays may have unused room at their ends.
  int64_t blocks = 0;
  for (int64_t row = 0; row < pointers.shape[0]; ++row) {
    int64_t next = getInteger(pointers, row);
    if (next < blocks || next > (row == 0 ? 0 : indices.shape[0]))
      refuse("'indptr' must rise from 0 to at most ", indices.shape[0],
             ", but its element ", row, " is ", next);
    blocks = next;
  }

  allocateCoords(blocks * height * width);
  for (int64_t block = 0, row = 0, entry = 0; block < blocks; ++block) {
    while (getInteger(pointers, row + 1) <= block)
      ++row;
    int64_t column = getInteger(indices, block);
    if (column < 0 || column >= columns / width)
      refuse("element ", block, " of 'indices' is ", column,
             ", which is outside the shape ", formatShape(tensor.shape));
    for (int64_t down = 0; down < height; ++down) {
      for (int64_t across = 0; across < width; ++across, ++entry) {
        if (!vector)
          setCoordinate(major, entry, row * height + down);
        setCoordinate(minor, entry, column * width + across);
      }
    }
  }
}

static bool isZero(const char *element, DType type) {
  DType real = getRealType(type);
  return loadFloat(element, real) == 0 &&
         (!isComplex(type) || loadFloat(element + getBytes(real), real) == 0);
}

/// data[d, j] is the entry (j - offsets[d], j). Zeros fill the diagonals, so as
/// in SciPy's own conversions they are not entries.
void NpzReader::readDiagonals() {
  Array data = readValues(2), offsets = readIntegers("offsets");
  if (offsets.shape[0] != data.shape[0])
    refuse("'offsets' has ", offsets.shape[0], " elements and 'data' has ",
           data.shape[0], " diagonals");
  int64_t bytes = getBytes(data.dtype);
  auto forEachEntry = [&](auto visit) {
    int64_t columns = std::min(data.shape[1], tensor.shape[1]), entry = 0;
    for (int64_t diagonal = 0; diagonal < data.shape[0]; ++diagonal) {
      int64_t offset = getInteger(offsets, diagonal), row;
      const char *value = data.data + diagonal * data.shape[1] * bytes;
      for (int64_t column = 0; column < columns; ++column, value += bytes)
        if (!__builtin_sub_overflow(column, offset, &row) && row >= 0 &&
            row < tensor.shape[0] && !isZero(value, data.dtype))
          visit(entry++, row, column, value);
    }
    return entry;
  };
  int64_t entries = forEachEntry([](auto...) {});
  tensor.values = Array::allocate(data.dtype, {entries});
  allocateCoords(entries);
  forEachEntry(
      [&](int64_t entry, int64_t row, int64_t column, const char *value) {
        setCoordinate(0, entry, row);
        setCoordinate(1, entry, column);
        std::memcpy(tensor.values.data + entry * bytes, value, bytes);
      });
}

FileTensor NpzReader::read() {
  std::string format = readNpyString(*open("format"));
  Array shape = readIntegers("shape");
  int64_t modes = shape.shape[0];
  if (modes < 1 || modes > kMaxRank)
    refuse("the tensor has ", modes, " modes, and 1 to ", kMaxRank,
           " are supported");
  for (int64_t mode = 0; mode < modes; ++mode) {
    tensor.shape.push_back(getInteger(shape, mode));
    if (tensor.shape.back() < 0)
      refuse("the shape has the negative length ", tensor.shape.back());
  }

  if (format == "coo")
    readCoo();
  else if ((format == "csr" && modes <= 2) ||
           ((format == "csc" || format == "bsr") && modes == 2))
    readCompressed(format);
  else if (format == "dia" && modes == 2)
    readDiagonals();
  else
    refuse("the format ", quote(format), " is not supported for the shape ",
           formatShape(tensor.shape));
  return tensor;
}

FileTensor readNpz(const std::string &path, const ReadOptions &options) {
  return NpzReader(path, options.dtype).read();
}

} // namespace insum::files
