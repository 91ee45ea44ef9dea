//===- Levels.cpp - Sparse tensors as MLIR's sparse_tensor stores them ----===//

#include "insum/Runtime/Levels.h"
#include "insum/Support/Error.h"
#include <algorithm>

namespace insum {

Shape getShape(const std::vector<Level> &levels) {
  Shape shape;
  for (const Level &level : levels) {
    shape.resize(std::max<size_t>(shape.size(), level.mode + 1));
    shape[level.mode] = std::max(shape[level.mode], level.length * level.scale);
  }
  return shape;
}

namespace {
/// Visits the entries depth first, which is the order of their values.
struct Walker {
  int64_t read(size_t depth, const Array &list, const char *what,
               int64_t position) const;
  void visit(size_t depth, int64_t parent);

  const std::vector<Level> &levels;
  int64_t values;
  Shape point;
  /// Entries by modes.
  std::vector<int64_t> coords;
};
} // namespace

int64_t Walker::read(size_t depth, const Array &list, const char *what,
                     int64_t position) const {
  if (position >= list.shape[0])
    fail("expected level ", depth, " of an assembled tensor to have more than ",
         position, " ", what, ", found ", list.shape[0]);
  return loadInteger(list.data +
                         position * list.strides[0] * getBytes(list.dtype),
                     list.dtype);
}

void Walker::visit(size_t depth, int64_t parent) {
  if (depth == levels.size()) {
    if (parent >= values)
      fail("expected an assembled tensor to have more than ", parent,
           " values, found ", values);
    coords.insert(coords.end(), point.begin(), point.end());
    return;
  }
  const Level &level = levels[depth];
  int64_t count = level.arrays.empty() ? level.length : 1;
  int64_t begin = parent * count, end = begin + count;
  if (level.arrays.size() == 2) {
    begin = read(depth, level.arrays[0], "positions", parent);
    end = read(depth, level.arrays[0], "positions", parent + 1);
    if (end < begin || (parent == 0 && begin != 0))
      fail("expected the positions of level ", depth,
           " of an assembled tensor to rise from 0, found ", begin, " and ",
           end, " at ", parent, " and ", parent + 1);
  }
  for (int64_t position = begin; position < end; ++position) {
    int64_t coordinate = level.arrays.empty() ? position - begin
                                              : read(depth, level.arrays.back(),
                                                     "coordinates", position);
    if (coordinate < 0 || coordinate >= level.length)
      fail("expected the coordinates of level ", depth,
           " of an assembled tensor to lie in [0, ", level.length, "), found ",
           coordinate, " at ", position);
    point[level.mode] += coordinate * level.scale;
    visit(depth + 1, position);
    point[level.mode] -= coordinate * level.scale;
  }
}

Array listCoordinates(const std::vector<Level> &levels, int64_t values) {
  int64_t modes = getShape(levels).size();
  Walker walker{levels, values, Shape(modes)};
  walker.visit(0, 0);
  return clone({reinterpret_cast<char *>(walker.coords.data()),
                DType::I64,
                {modes, int64_t(walker.coords.size()) / modes},
                {1, modes}});
}

} // namespace insum
