//===- Statement.cpp - Questions about a syntax tree ----------------------===//

#include "insum/Frontend/Statement.h"
#include <algorithm>

namespace insum {

int Statement::findTensor(std::string_view name) const {
  auto found = std::find(tensors.begin(), tensors.end(), name);
  return found == tensors.end() ? -1 : found - tensors.begin();
}

bool Statement::isIndexTensor(int tensor) const {
  return std::any_of(lookups.begin(), lookups.end(), [&](const Access &lookup) {
    return lookup.tensor == tensor;
  });
}

} // namespace insum
