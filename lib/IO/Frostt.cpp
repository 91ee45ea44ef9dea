//===- Frostt.cpp - FROSTT's sparse tensors -------------------------------===//
//
// Each line has coordinates from 1 and a value. The format itself records no
// shape, so three ways of adding one are understood:
//
//     # shape 2x3x4        3 17   modes, entries        3       modes
//                          2 3 4                        2 3 4
//
// The first is ours, and a comment to other readers. The second is MLIR's.
//
//===----------------------------------------------------------------------===//

#include "Arrays.h"
#include "Entries.h"
#include "Formats.h"
#include "OutputFile.h"

namespace insum::files {

/// Takes a header off `lines`, the first three that are not comments. Entries
/// all have as many fields, so a file without a header never looks like this.
static std::optional<Shape> takeHeader(const TextFile &file,
                                       std::vector<Line> &lines,
                                       EntryFormat &format) {
  if (lines.size() < 2)
    return std::nullopt;
  Fields counts = splitFields(lines[0].text);
  Fields lengths = splitFields(lines[1].text);
  size_t next = splitFields(lines.back().text).size();
  if (counts.size() > 2 || parseInteger(counts[0]) != lengths.size() ||
      (counts.size() == 2 && lengths.size() == 2 && next == 2))
    return std::nullopt;

  auto parseCount = [&](std::string_view field, const Line &line) {
    std::optional<int64_t> count = parseInteger(field);
    if (!count || *count < 0)
      file.refuse(line.number, "the header's size ", quote(field),
                  " is not a count");
    return *count;
  };
  if (counts.size() == 2) {
    format.promised = parseCount(counts[1], lines[0]);
    format.promiseLine = lines[0].number;
  }
  Shape shape;
  for (std::string_view field : lengths)
    shape.push_back(parseCount(field, lines[1]));
  lines.erase(lines.begin(), lines.begin() + 2);
  return shape;
}

FileTensor readFrostt(ByteSource &source, const ReadOptions &options) {
  TextFile file(source);
  std::optional<Shape> shape;
  std::vector<Line> lines;
  while (lines.size() < 3) {
    std::optional<Line> line = file.readLine();
    if (!line)
      break;
    if (!splitFields(line->text).empty())
      lines.push_back(*line);
    else if (lines.empty() && line->text.rfind(kShapeComment, 0) == 0)
      shape = parseShape(line->text.substr(kShapeComment.size()));
  }
  int64_t firstLine = lines.empty() ? 1 : lines[0].number;

  EntryFormat format;
  if (std::optional<Shape> header = takeHeader(file, lines, format))
    shape = header;
  if (options.shape)
    shape = options.shape;
  if (!shape && lines.empty())
    file.refuse(firstLine, "the file has no entries to tell its shape; set "
                           "shape (insum-run --shape)");
  size_t modes = shape ? shape->size() : splitFields(lines[0].text).size() - 1;
  if (modes == 0)
    file.refuse(firstLine, "expected coordinates and a value but found ",
                quote(lines[0].text));
  if (modes > kMaxRank)
    file.refuse(firstLine, "the tensor has ", modes,
                " modes, and the limit is ", kMaxRank);

  format.shape = shape.value_or(Shape(modes, EntryFormat::kUnbounded));
  format.base = options.indexBase.value_or(1);
  if (!options.indexBase)
    format.baseAdvice = "; if the file counts from 0, set index-base to 0 "
                        "(insum-run --index-base=0)";
  format.askFor(options.dtype);
  format.point = options.decimalComma ? ',' : '.';
  Entries entries(file, format, lines);
  return entries.takeSparse(shape ? *shape : entries.getBounds());
}

/// Whether a reader would find the shape from the entries alone.
static bool impliesShape(const FileTensor &tensor) {
  int64_t entries = tensor.values.getNumElements();
  for (size_t mode = 0; tensor.coords && mode < tensor.shape.size(); ++mode) {
    int64_t entry = 0;
    while (entry < entries &&
           getInteger(*tensor.coords, mode * entries + entry) + 1 !=
               tensor.shape[mode])
      ++entry;
    if (entry == entries)
      return false;
  }
  return entries > 0;
}

void writeFrostt(OutputFile &file, const FileTensor &tensor) {
  const Array &values = tensor.values;
  const Shape &shape = tensor.coords ? tensor.shape : values.shape;
  if (!impliesShape(tensor))
    file.write(concat(kShapeComment, formatShape(shape), "\n"));
  if (tensor.coords)
    return file.writeEntries(*tensor.coords, "", values);

  // Zeros are written too: in a dense tensor they are values.
  Shape strides = getRowMajorStrides(shape);
  for (int64_t done = 0, count = values.getNumElements(); done < count;
       ++done) {
    for (size_t axis = 0; axis < shape.size(); ++axis)
      file.writeInteger(done / strides[axis] % shape[axis] + 1, ' ');
    file.writeElement(values, done, '\n');
    file.progress.update(double(done) / count);
  }
}

} // namespace insum::files
