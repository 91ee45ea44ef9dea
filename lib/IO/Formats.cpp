//===- Formats.cpp - The formats, by their names --------------------------===//

#include "Formats.h"
#include "Text.h"

namespace insum::files {

static constexpr Format kFormats[] = {
    {"mtx", readMatrixMarket, writeMatrixMarket, 0, 2},
    {"mm", readMatrixMarket, writeMatrixMarket, 0, 2},
    {"tns", readFrostt, writeFrostt, 1},
    {"npy", readNpy, writeNpy},
    {"npz"},
    {"smtx", readSmtx},
    {"csv", readEdgeList, writeDelimited<','>, 0, 2},
    {"tsv", readEdgeList, writeDelimited<'\t'>, 0, 2},
    {"txt", readEdgeList, writeDelimited<' '>, 0, 2},
    {"edges", readEdgeList, writeDelimited<' '>, 2, 2},
    {"edgelist", readEdgeList, writeDelimited<' '>, 2, 2},
    {"cites", readEdgeList},
    {"table", readTable, writeDelimited<','>, 0, 2},
};

const Format *findFormat(std::string_view name) {
  for (const Format &format : kFormats)
    if (toLower(name) == format.name)
      return &format;
  return nullptr;
}

std::string listFormats(bool written) {
  std::string list;
  for (const Format &format : kFormats)
    if (format.write || !written)
      list += concat(list.empty() ? "" : ", ", format.name);
  return list.replace(list.rfind(','), 1, " or");
}

bool endsWith(std::string_view path, std::string_view ending) {
  return path.size() >= ending.size() &&
         toLower(path.substr(path.size() - ending.size())) == ending;
}

const Format *findFormatOf(std::string_view path) {
  size_t dot = path.rfind('.');
  return dot == path.npos ? nullptr : findFormat(path.substr(dot + 1));
}

} // namespace insum::files
