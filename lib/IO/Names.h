//===- Names.h - Numbers for nodes that have names ------------------------===//

#ifndef INSUM_LIB_IO_NAMES_H
#define INSUM_LIB_IO_NAMES_H

#include <deque>
#include <string>
#include <unordered_map>

namespace insum::files {

/// Numbers names in the order in which they first come.
class Names {
public:
  int64_t find(std::string_view name) {
    auto known = numbers.find(name);
    if (known != numbers.end())
      return known->second;
    int64_t number = all.size();
    numbers.emplace(all.emplace_back(name), number);
    return number;
  }

  std::deque<std::string> all;

private:
  std::unordered_map<std::string_view, int64_t> numbers;
};

} // namespace insum::files

#endif // INSUM_LIB_IO_NAMES_H
