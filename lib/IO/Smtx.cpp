//===- Smtx.cpp - The Deep Learning Matrix Collection's patterns ----------===//
//
//     2, 4, 3      rows, columns and entries
//     0 1 3        where each row starts, and the last ends
//     2 0 3        the column of each entry, from 0
//
// Those lines are as long as the matrix is large, so they are read as numbers.
//
//===----------------------------------------------------------------------===//

#include "Arrays.h"
#include "Formats.h"
#include "Text.h"
#include <algorithm>

namespace insum::files {

static std::vector<int64_t> readCounts(ByteSource &source) {
  std::vector<int64_t> counts;
  std::string block(1 << 16, '\0');
  int64_t line = 1;
  bool isInNumber = false;
  for (bool isFirst = true;; isFirst = false) {
    std::string_view text(block.data(),
                          source.read(block.data(), block.size()));
    if (text.empty())
      return counts;
    if (isFirst && text.rfind(kByteOrderMark, 0) == 0)
      text.remove_prefix(kByteOrderMark.size());
    for (const char &c : text) {
      bool isDigit = c >= '0' && c <= '9';
      if (isDigit && !isInNumber)
        counts.push_back(0);
      isInNumber = isDigit;
      if (isDigit && counts.back() < INT64_MAX / 10 - 1)
        counts.back() = counts.back() * 10 + (c - '0');
      else if (c != ',' && !isBlank(c) && !isLineEnd(c))
        fail(source.name, ":", line, ": expected a count but found ",
             quote(text.substr(&c - text.data())));
      line += c == '\n';
    }
  }
}

FileTensor readSmtx(ByteSource &source, const ReadOptions &options) {
  std::vector<int64_t> counts = readCounts(source);
  if (counts.size() < 3)
    source.refuse("expected rows, columns and entries on its first line");
  Shape shape = {counts[0], counts[1]};
  int64_t entries = counts[2];
  if (int64_t found = counts.size() - 3; found != shape[0] + 1 + entries)
    source.refuse("its first line promises ", shape[0] + 1, " row starts and ",
                  entries, " columns, but ", found, " numbers follow");
  const int64_t *starts = counts.data() + 3, *columns = starts + shape[0] + 1;
  if (starts[0] != 0 || starts[shape[0]] != entries ||
      !std::is_sorted(starts, columns))
    source.refuse("its row starts do not rise from 0 to ", entries);
  if (const int64_t *last = std::max_element(columns, columns + entries);
      entries > 0 && *last >= shape[1])
    source.refuse("the column ", *last, " is outside the shape ",
                  formatShape(shape));

  DType dtype = options.dtype.value_or(DType::I64);
  FileTensor tensor{Array::allocate(dtype, {entries}),
                    Array::allocate(getCoordinateType(shape), {2, entries}),
                    shape};
  fillWithOnes(tensor.values);
  withIntegerType(tensor.coords->dtype, [&](auto zero) {
    auto *coords = tensor.coords->as<decltype(zero)>();
    for (int64_t row = 0; row < shape[0]; ++row)
      std::fill(coords + starts[row], coords + starts[row + 1], row);
    std::copy_n(columns, entries, coords + entries);
  });
  return tensor;
}

} // namespace insum::files
