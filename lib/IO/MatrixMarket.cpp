//===- MatrixMarket.cpp - NIST's exchange format --------------------------===//
//
//     %%MatrixMarket matrix coordinate real symmetric      the banner
//     3 3 2                                                the size line
//     1 1 4.0
//     3 1 5.0
//
// An array has values alone, column by column. If it has a symmetry, they are
// those of the lower triangle, and if skew-symmetric, without the diagonal. A
// complex value is its real and its imaginary part.
//
//===----------------------------------------------------------------------===//

#include "Arrays.h"
#include "Entries.h"
#include "Formats.h"
#include "OutputFile.h"
#include <algorithm>
#include <cstring>

namespace insum::files {

namespace {

struct Banner {
  int64_t line;
  int rank;
  bool dense;
  EntryFormat format;
};

} // namespace

static Banner readBanner(TextFile &file) {
  std::optional<Line> line = file.readLine();
  if (!line)
    file.refuse(1, "the file is empty");
  std::string text = toLower(line->text);
  size_t start = std::min(text.find_first_not_of(" \t%"), text.size());
  Fields words = splitFields(std::string_view(text).substr(start));
  if (words.empty() || words[0] != "matrixmarket")
    file.refuse(line->number,
                "expected a banner such as '%%MatrixMarket matrix coordinate "
                "real general' but found ",
                quote(line->text));

  size_t next = 1;
  auto take = [&](const char *what, const char *choices) {
    if (next == words.size())
      file.refuse(line->number, "the banner ends before its ", what, " (",
                  choices, ")");
    std::string_view word = words[next++];
    Fields known = splitFields(choices, ',');
    if (std::find(known.begin(), known.end(), word) == known.end())
      file.refuse(line->number, "the banner has the unknown ", what, " ",
                  quote(word), " (", choices, ")");
    return word;
  };
  Banner banner{line->number};
  banner.rank = take("object", "matrix, vector") == "matrix" ? 2 : 1;
  banner.dense = take("format", "coordinate, array") == "array";
  std::string_view field = take(
      "field", "real, double, integer, unsigned-integer, complex, pattern");
  std::string_view symmetry =
      take("symmetry", "general, symmetric, skew-symmetric, hermitian");
  if (next < words.size())
    file.refuse(line->number, "the banner goes on after its symmetry, with ",
                quote(words[next]));

  EntryFormat &format = banner.format;
  format.hasValues = field != "pattern";
  format.wholeValues = field == "integer" || field == "unsigned-integer";
  format.hasImaginaryParts = field == "complex";
  // A real hermitian matrix is a symmetric one.
  format.symmetry = symmetry == "general"          ? Symmetry::General
                    : symmetry == "skew-symmetric" ? Symmetry::Skew
                    : symmetry == "hermitian" && format.hasImaginaryParts
                        ? Symmetry::Hermitian
                        : Symmetry::Symmetric;
  if (!format.hasValues && banner.dense)
    file.refuse(line->number, "an array cannot be a pattern");
  if (banner.rank == 1 && symmetry != "general")
    file.refuse(line->number, "a vector cannot be ", symmetry);
  return banner;
}

/// Gives the shape, and notes how many entries must follow.
static Shape readSizeLine(TextFile &file, Banner &banner) {
  std::optional<Line> line = file.readContent();
  if (!line)
    file.refuse(file.getLinesRead(), "the file ends before its size line");
  Fields fields = splitFields(line->text);
  if (fields.size() != banner.rank + !banner.dense)
    file.refuse(line->number, "expected a size line with ",
                banner.rank == 1 ? "the length" : "rows, columns",
                banner.dense ? "" : " and entries", " but found ",
                quote(line->text));
  Shape shape;
  for (std::string_view field : fields) {
    std::optional<int64_t> size = parseInteger(field);
    if (!size || *size < 0 || *size >= EntryFormat::kUnbounded)
      file.refuse(line->number, "the size ", quote(field),
                  " is not a count that fits 63 bits");
    shape.push_back(*size);
  }

  EntryFormat &format = banner.format;
  int64_t count = shape.back();
  shape.resize(banner.rank);
  if (format.symmetry != Symmetry::General && shape[0] != shape[1])
    file.refuse(line->number, "a matrix with a symmetry must be square, not ",
                formatShape(shape));
  if (banner.dense && banner.rank == 2) {
    if (__builtin_mul_overflow(shape[0], shape[1], &count))
      file.refuse(line->number, "an array of shape ", formatShape(shape),
                  " is too large");
    if (format.symmetry != Symmetry::General)
      count = (count - shape[0]) / 2 +
              (format.symmetry == Symmetry::Skew ? 0 : shape[0]);
  }
  format.promised = count;
  format.promiseLine = line->number;
  return shape;
}

/// Lays out the values of an array, which come column by column.
static Array arrange(const Array &values, const Shape &shape,
                     Symmetry symmetry) {
  if (shape.size() == 1)
    return values;
  if (symmetry == Symmetry::General)
    return fromColumnMajor(values, shape);
  Array matrix = Array::allocate(values.dtype, shape);
  std::memset(matrix.data, 0, matrix.getNumBytes());
  int64_t size = shape[0], bytes = getBytes(values.dtype);
  bool skew = symmetry == Symmetry::Skew;
  const char *value = values.data;
  for (int64_t column = 0; column < size; ++column) {
    for (int64_t row = column + skew; row < size; ++row, value += bytes) {
      char *image = matrix.data + (column * size + row) * bytes;
      std::memcpy(matrix.data + (row * size + column) * bytes, value, bytes);
      std::memcpy(image, value, bytes);
      if (row != column)
        reflect(image, values.dtype, symmetry);
    }
  }
  return matrix;
}

static void checkRealDiagonal(const TextFile &file, int64_t bannerLine,
                              const Array &matrix) {
  Array imaginary = getPart(matrix, 1);
  for (int64_t row = 0, size = matrix.shape[0]; row < size; ++row)
    if (double part = loadFloat(imaginary.data +
                                    row * (size + 1) * getBytes(matrix.dtype),
                                imaginary.dtype);
        part != 0)
      file.refuse(bannerLine,
                  "a hermitian matrix has a real diagonal, but entry (",
                  row + 1, ", ", row + 1, ") has the imaginary part ", part);
}

/// Either triangle may hold an entry. If both do, nothing says whether the
/// writer meant their sum or listed the whole matrix.
static void checkOneTriangle(const TextFile &file, int64_t bannerLine,
                             const Array &coords, int64_t written) {
  std::vector<std::pair<int64_t, int64_t>> above, below;
  for (int64_t entry = 0; entry < written; ++entry) {
    int64_t row = getInteger(coords, entry) + 1;
    int64_t column = getInteger(coords, coords.shape[1] + entry) + 1;
    if (row < column)
      above.emplace_back(column, row);
    else
      below.emplace_back(row, column);
  }
  std::sort(above.begin(), above.end());
  for (const auto &entry : below)
    if (std::binary_search(above.begin(), above.end(), entry))
      file.refuse(bannerLine, "the banner implies entry (", entry.second, ", ",
                  entry.first, ") from (", entry.first, ", ", entry.second,
                  "), but the file lists both; if it lists the whole matrix, "
                  "change the banner to 'general'");
}

FileTensor readMatrixMarket(ByteSource &source, const ReadOptions &options) {
  TextFile file(source);
  Banner banner = readBanner(file);
  Shape shape = readSizeLine(file, banner);
  EntryFormat &format = banner.format;
  format.dtype = options.dtype.value_or(
      format.wholeValues || !format.hasValues ? DType::I64 : DType::F64);
  if (!options.dtype)
    format.typeAdvice =
        "; to round it, set dtype to f64 (insum-run --dtype=f64)";
  if (format.hasImaginaryParts) {
    if (isInteger(format.dtype))
      file.refuse(banner.line, "complex values cannot be read as ",
                  getName(format.dtype));
    format.dtype =
        getRealType(format.dtype) == DType::F64 ? DType::C128 : DType::C64;
  }
  format.point = options.decimalComma ? ',' : '.';
  if (banner.dense) {
    Array array =
        arrange(Entries(file, format).takeValues(), shape, format.symmetry);
    if (format.symmetry == Symmetry::Hermitian)
      checkRealDiagonal(file, banner.line, array);
    return {array};
  }

  format.shape = shape;
  Entries entries(file, format);
  FileTensor tensor = entries.takeSparse(shape);
  if (entries.above > 0 && entries.below > 0)
    checkOneTriangle(file, banner.line, *tensor.coords, entries.count);
  return tensor;
}

/// A vector is written as one column, because few readers know vector objects.
void writeMatrixMarket(OutputFile &file, const FileTensor &tensor) {
  const Array &values = tensor.values;
  Shape shape = tensor.coords ? tensor.shape : values.shape;
  shape.resize(2, 1);
  int64_t count = values.getNumElements();
  file.write(concat("%%MatrixMarket matrix ",
                    tensor.coords ? "coordinate " : "array ",
                    isComplex(values.dtype) ? "complex"
                    : isFloat(values.dtype) ? "real"
                                            : "integer",
                    " general\n"));
  file.writeInteger(shape[0], ' ');
  file.writeInteger(shape[1], tensor.coords ? ' ' : '\n');
  if (tensor.coords) {
    file.writeInteger(count, '\n');
    file.writeEntries(*tensor.coords, tensor.shape.size() == 1 ? "1 " : "",
                      values);
    return;
  }
  for (int64_t done = 0; done < count; ++done) {
    file.writeElement(values, done % shape[0] * shape[1] + done / shape[0],
                      '\n');
    file.progress.update(double(done) / count);
  }
}

} // namespace insum::files
