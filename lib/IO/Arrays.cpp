//===- Arrays.cpp - What the readers and writers do with arrays -----------===//

#include "Arrays.h"
#include <algorithm>

namespace insum::files {

/// Goes in strips of rows, so that both sides use whole cache lines.
template <typename Element>
static void transpose(const Element *from, Element *to, int64_t rows,
                      int64_t columns) {
  constexpr int64_t strip = 32;
  for (int64_t first = 0; first < rows; first += strip)
    for (int64_t column = 0; column < columns; ++column)
      for (int64_t row = first; row < std::min(first + strip, rows); ++row)
        to[row * columns + column] = from[column * rows + row];
}

Array fromColumnMajor(const Array &elements, const Shape &shape) {
  Array array = Array::allocate(elements.dtype, shape);
  if (shape.size() == 2 && array.getNumElements() > 0) {
    withWidthOf(array.dtype, [&](auto zero) {
      using Element = decltype(zero);
      transpose(elements.as<Element>(), array.as<Element>(), shape[0],
                shape[1]);
    });
    return array;
  }
  Shape strides = getRowMajorStrides(Shape(shape.rbegin(), shape.rend()));
  std::reverse(strides.begin(), strides.end());
  copyElements({elements.data, elements.dtype, shape, strides}, array);
  return array;
}

void fillWithOnes(const Array &array) {
  withWidthOf(array.dtype, [&](auto one) {
    storeWhole(reinterpret_cast<char *>(&one), array.dtype, 1);
    std::fill_n(array.as<decltype(one)>(), array.getNumElements(), one);
  });
}

} // namespace insum::files
