//===- Program.cpp - Questions about a program's tensors ------------------===//

#include "insum/Frontend/Program.h"

namespace insum {

using Access = Statement::Access;
using Axis = Program::Axis;
using Subscript = Statement::Subscript;

int Program::findOperand(std::string_view name) const {
  size_t found =
      std::find(tensors.begin(), tensors.end(), name) - tensors.begin();
  return found < numOperands ? int(found) : -1;
}

bool Program::isIndexTensor(int tensor) const {
  for (size_t at = 0; at < statements.size(); ++at)
    for (const Access &lookup : statements[at].lookups)
      if (numbers[at][lookup.tensor] == tensor)
        return true;
  return false;
}

void Program::visit(
    const std::function<void(size_t, int, const Access &)> &visitor) const {
  for (size_t at = 0; at < statements.size(); ++at) {
    const Statement &statement = statements[at];
    for (const auto *accesses : {&statement.factors, &statement.lookups})
      for (const Access &access : *accesses)
        visitor(at, numbers[at][access.tensor], access);
    visitor(at, numbers[at][0], statement.output);
  }
}

size_t Program::getRank(int tensor) const {
  size_t rank = 0;
  visit([&](size_t, int other, const Access &access) {
    if (other == tensor)
      rank = access.subscripts.size();
  });
  return rank;
}

const Statement &Program::findLastWriter(int tensor) const {
  size_t at = statements.size() - 1;
  while (numbers[at][0] != tensor)
    --at;
  return statements[at];
}

bool Program::isPolynomial() const {
  return statements.size() == 1 && statements[0].term.isPolynomial();
}

template <typename Element>
static void addOnce(std::vector<Element> &all, const Element &element) {
  if (std::find(all.begin(), all.end(), element) == all.end())
    all.push_back(element);
}

std::vector<Axis> Program::listEqualAxes(Axis axis) const {
  std::vector<Axis> axes = {axis};
  std::set<std::pair<size_t, int64_t>> indices;
  for (size_t known = 0; known < axes.size() + indices.size();) {
    known = axes.size() + indices.size();
    visit([&](size_t statement, int tensor, const Access &access) {
      for (size_t number = 0; number < access.subscripts.size(); ++number) {
        auto [kind, index] = access.subscripts[number];
        Axis own{tensor, int(number)};
        if (kind != Subscript::Index)
          continue;
        if (indices.count({statement, index}))
          addOnce(axes, own);
        else if (std::count(axes.begin(), axes.end(), own))
          indices.insert({statement, index});
      }
    });
  }
  return axes;
}

/// Visits each axis that an index tensor subscripts, with that tensor.
static void forEachIndirectAxis(const Program &program,
                                const std::function<void(Axis, int)> &visitor) {
  program.visit([&](size_t at, int tensor, const Access &access) {
    for (size_t number = 0; number < access.subscripts.size(); ++number)
      if (auto [kind, value] = access.subscripts[number];
          kind == Subscript::Indirect)
        visitor(
            {tensor, int(number)},
            program.numbers[at][program.statements[at].lookups[value].tensor]);
  });
}

std::vector<int>
Program::listIndexTensors(const std::vector<Axis> &axes) const {
  std::vector<int> found;
  forEachIndirectAxis(*this, [&](Axis axis, int tensor) {
    if (std::count(axes.begin(), axes.end(), axis))
      addOnce(found, tensor);
  });
  return found;
}

std::optional<Axis> Program::findLength(Axis axis,
                                        const std::function<bool(int)> &isKnown,
                                        bool guesses) const {
  std::vector<Axis> axes = listEqualAxes(axis);
  auto search = [&](const std::vector<Axis> &among) -> std::optional<Axis> {
    for (Axis each : among)
      if (isKnown(each.tensor))
        return each;
    return std::nullopt;
  };
  std::optional<Axis> found = search(axes);
  if (found || !guesses)
    return found;
  std::vector<int> lookups = listIndexTensors(axes);
  if (lookups.empty())
    return found;
  // The length must hold the values of every index tensor that it meets.
  forEachIndirectAxis(*this, [&](Axis other, int) {
    std::vector<Axis> equal = listEqualAxes(other);
    std::vector<int> own = listIndexTensors(equal);
    if (!found && std::all_of(lookups.begin(), lookups.end(), [&](int tensor) {
          return std::count(own.begin(), own.end(), tensor);
        }))
      found = search(equal);
  });
  return found;
}

} // namespace insum
