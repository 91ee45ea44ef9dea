//===- Statement.cpp - Questions about a syntax tree ----------------------===//

#include "insum/Frontend/Statement.h"
#include <algorithm>
#include <charconv>
#include <set>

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

std::vector<Statement> Statement::getProducts() const {
  if (summands.empty())
    return {*this};
  Statement common = *this;
  common.text.clear();
  common.summands.clear();
  common.factors.clear();
  std::vector<Statement> products;
  auto next = factors.begin();
  for (const Summand &summand : summands) {
    Statement &product = products.emplace_back(common);
    product.scale = summand.scale;
    product.factors.assign(next, next + summand.size);
    next += summand.size;
  }
  return products;
}

std::vector<Statement::Subscript>
Statement::getAllSubscripts(const Access &access) const {
  std::vector<Subscript> all = access.subscripts;
  std::set<int64_t> seen;
  for (size_t next = 0; next < all.size(); ++next)
    if (auto [kind, value] = all[next];
        kind == Subscript::Indirect && seen.insert(value).second)
      all.insert(all.end(), lookups[value].subscripts.begin(),
                 lookups[value].subscripts.end());
  return all;
}

std::optional<std::pair<int64_t, int64_t>>
Statement::Affine::getRange(const Shape &extents) const {
  auto saturate = [](__int128 value) {
    return int64_t(std::clamp<__int128>(value, INT64_MIN, INT64_MAX));
  };
  int64_t low = offset, high = offset;
  for (auto [index, size] : steps) {
    if (extents[index] <= 0)
      return std::nullopt;
    int64_t &end = size < 0 ? low : high;
    end = saturate(end + __int128(size) * (extents[index] - 1));
  }
  return std::pair(low, high);
}

std::string Statement::str(const Subscript &subscript) const {
  if (subscript.kind == Subscript::Index)
    return indices[subscript.value];
  if (subscript.kind == Subscript::Constant)
    return std::to_string(subscript.value);
  if (subscript.kind == Subscript::Indirect)
    return str(lookups[subscript.value]);
  std::string text;
  auto add = [&](int64_t number, const std::string &index) {
    std::string digits = std::to_string(number).substr(number < 0);
    text += number < 0 ? "-" : text.empty() ? "" : "+";
    text += index.empty()   ? digits
            : digits == "1" ? index
                            : digits + "*" + index;
  };
  const Affine &affine = affines[subscript.value];
  for (auto [index, size] : affine.steps)
    add(size, indices[index]);
  if (affine.offset != 0 ||
      (affine.steps.size() == 1 && affine.steps[0].size == 1))
    add(affine.offset, "");
  return text;
}

std::string Statement::str(const Access &access) const {
  std::string text = tensors[access.tensor] + "[";
  for (const Subscript &subscript : access.subscripts)
    text += (text.back() == '[' ? "" : ",") + str(subscript);
  return text + "]";
}

std::string Statement::str() const {
  constexpr const char *kSpellings[] = {" =",
                                        " +=", " max=", " min=", " mean="};
  std::string text = str(output) + kSpellings[combiner];
  auto next = factors.begin();
  const char *separator = " ";
  for (Summand summand : summands.empty()
                             ? std::vector{Summand{factors.size(), scale}}
                             : summands) {
    if (summand.scale != 1 || summand.size == 0) {
      char digits[32];
      text += separator;
      text.append(digits,
                  std::to_chars(digits, std::end(digits), summand.scale).ptr);
      separator = " * ";
    }
    for (; summand.size > 0; --summand.size, separator = " * ")
      text += separator + str(*next++);
    separator = " + ";
  }
  return text;
}

} // namespace insum
