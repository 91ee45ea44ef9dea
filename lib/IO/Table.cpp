//===- Table.cpp - A dense matrix with a line for each row ----------------===//

#include "Entries.h"
#include "Formats.h"
#include "OutputFile.h"
#include <algorithm>

namespace insum::files {

FileTensor readTable(ByteSource &source, const ReadOptions &options) {
  TextFile file(source);
  EntryFormat format;
  format.askFor(options.dtype);
  format.point = options.decimalComma ? ',' : '.';
  format.isTable = true;
  std::optional<Line> first = file.readContent();
  if (!first)
    file.refuse(1, "the table has no rows");
  format.separator = findSeparator(first->text, format.point);
  Fields headings = splitFields(first->text, format.separator);
  format.numFields = headings.size();
  format.columns = options.columns;
  for (int column : format.columns)
    if (column >= format.numFields)
      file.refuse(first->number, "there is no column ", column + 1, " in ",
                  quote(first->text));

  // A data frame is saved with its row numbers, under no heading.
  bool isNumbered = headings.size() > 1 && headings[0].empty();
  for (int column = isNumbered && options.header != false;
       options.columns.empty() && column < format.numFields; ++column)
    format.columns.push_back(column);
  size_t words = std::count_if(
      format.columns.begin(), format.columns.end(), [&](int column) {
        std::string cell = toLower(headings[column]);
        return !parseReal(cell, '.') && !parseReal(cell, ',') && cell != "na" &&
               cell != "n/a" && cell != "null";
      });
  bool counts = headings.size() > 1;
  for (size_t at = isNumbered; at < headings.size(); ++at)
    counts &= headings[at] == std::to_string(at - isNumbered);
  if (!options.header &&
      (isNumbered ? !counts && words == 0
                  : counts || (words > 0 && words < format.columns.size())))
    file.refuse(first->number, quote(first->text),
                " may be a header or a row; set header to true or to false "
                "(insum-run --header=true), and columns to those of numbers");
  std::vector<Line> rows;
  if (!options.header.value_or(isNumbered || words > 0))
    rows.push_back(*first);
  int64_t width = format.columns.size();
  if (width == 0)
    file.refuse(first->number, "the table has no columns");

  Array values = Entries(file, format, rows).takeValues();
  values.shape = {values.shape[0] / width, width};
  values.strides = {width, 1};
  return {values};
}

void writeTable(OutputFile &file, const Array &values, char separator) {
  int64_t width = values.getRank() == 2 ? values.shape[1] : 1;
  // A first row such as 0,1,2 could not be told from a header.
  for (int64_t column = 0; column < width; ++column)
    file.write(
        concat(kTableHeading, column, column + 1 < width ? separator : '\n'));
  for (int64_t done = 0, count = values.getNumElements(); done < count;) {
    char end = (done + 1) % width ? separator : '\n';
    file.writeElement(values, done++, end);
    file.progress.update(double(done) / count);
  }
}

} // namespace insum::files
