//===- Entries.cpp - A sparse result in host memory -----------------------===//

#include "Entries.h"
#include "Support.h"
#include "insum-c/Files.h"
#include <algorithm>

namespace insum::run {

Entries::Entries(std::shared_ptr<InsumSparse> sparse)
    : tensor(std::move(sparse)) {
  insumSparseGetInfo(tensor.get(), &info);
  Shape shape(info.shape + info.modes, info.shape + info.rank);
  shape.insert(shape.begin(), info.entries);
  values = Dense::allocate(info.dtype, shape);
  InsumArray destination = values.wrap();
  require(insumSparseCopyValues(tensor.get(), &destination, nullptr));
}

int64_t Entries::getCoordinate(int64_t mode, int64_t entry) const {
  int64_t at = mode * info.entries + entry;
  return info.coords.dtype == InsumI32
             ? static_cast<const int32_t *>(info.coords.data)[at]
             : static_cast<const int64_t *>(info.coords.data)[at];
}

Shape Entries::getCoordinates(int64_t entry) const {
  Shape coordinates(info.modes);
  for (int64_t mode = 0; mode < info.modes; ++mode)
    coordinates[mode] = getCoordinate(mode, entry);
  return coordinates;
}

bool Entries::precedes(int64_t entry, const Shape &coordinates) const {
  int64_t mode = 0;
  while (mode + 1 < info.modes &&
         getCoordinate(mode, entry) == coordinates[mode])
    ++mode;
  return getCoordinate(mode, entry) < coordinates[mode];
}

std::string Entries::formatCoordinates(int64_t entry) const {
  std::string text;
  for (int64_t coordinate : getCoordinates(entry))
    text += concat(text.empty() ? "" : ",", coordinate);
  return text;
}

void Entries::print(std::ostream &stream) const {
  constexpr int64_t maxEntries = 6, maxValues = 6;
  stream << formatShape(Shape(info.shape, info.shape + info.rank)) << ' '
         << getName(info.dtype) << ", " << info.entries << " entries\n";
  for (int64_t entry = 0; entry < std::min(info.entries, maxEntries); ++entry) {
    stream << "  [" << formatCoordinates(entry) << ']';
    int64_t width = values.size() / info.entries;
    for (int64_t at = 0; at < std::min(width, maxValues); ++at)
      stream << ' ' << formatValue(values.load(entry * width + at), info.dtype);
    stream << (width > maxValues ? " ...\n" : "\n");
  }
  if (info.entries > maxEntries)
    stream << "  ...\n";
}

void Entries::write(const std::string &path) const {
  InsumFileContents contents = {info.modes, info.shape, info.coords,
                                values.wrap()};
  require(insumFileWrite(path.c_str(), &contents));
}

} // namespace insum::run
