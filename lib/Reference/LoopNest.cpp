//===- LoopNest.cpp - The loops of the reference evaluator ----------------===//

#include "LoopNest.h"
#include "insum/Support/Interrupt.h"
#include <algorithm>
#include <numeric>

namespace insum {

static int64_t loadIntegerAt(const Array &array, int64_t offset) {
  return loadInteger(array.data + offset * getBytes(array.dtype), array.dtype);
}

int64_t loadCoordinate(const Array &coords, int64_t mode, int64_t entry) {
  return loadIntegerAt(coords,
                       mode * coords.strides[0] + entry * coords.strides[1]);
}

Array listCoordinates(const std::set<Shape> &entries, int64_t modes) {
  int64_t count = entries.size(), number = 0;
  Array coords = Array::allocate(DType::I64, {modes, count});
  for (const Shape &entry : entries) {
    for (int64_t mode = 0; mode < modes; ++mode)
      coords.as<int64_t>()[mode * count + number] = entry[mode];
    ++number;
  }
  return coords;
}

LoopNest::LoopNest(const Statement &statement,
                   const std::vector<ReferenceOperand> &operands,
                   const Shape &extents, std::vector<Access> visited,
                   bool withRows, const Indices &looped, const Indices &fixed)
    : statement(statement), operands(operands), extents(extents),
      accesses(std::move(visited)), hasIndex(extents.size()),
      hasLookup(statement.lookups.size()), indexValues(extents.size()),
      lookupValues(statement.lookups.size()), entries(accesses.size()) {
  for (int64_t index : fixed)
    hasIndex[index] = true;
  for (size_t number = 0; number < accesses.size(); ++number)
    if (operands[accesses[number].tensor].coords)
      addEntries(number);
  for (const Access &access : accesses)
    for (const Subscript &subscript : access.subscripts)
      addComputed(subscript);
  if (withRows)
    chooseRowIndex();
  for (const Access &access : accesses)
    for (auto [kind, value] : access.subscripts)
      if (kind == Subscript::Index)
        addLoop(value);
  for (int64_t index : looped)
    addLoop(index);
}

void LoopNest::addLoop(int64_t index) {
  if (!hasIndex[index])
    levels.push_back({Level::Loop, size_t(index)});
  hasIndex[index] = true;
}

void LoopNest::addLookup(int64_t lookup) {
  if (hasLookup[lookup])
    return;
  for (auto [kind, value] : statement.lookups[lookup].subscripts) {
    if (kind == Subscript::Index)
      addLoop(value);
    addComputed({kind, value});
  }
  levels.push_back({Level::Lookup, size_t(lookup)});
  hasLookup[lookup] = true;
}

void LoopNest::addComputed(const Subscript &subscript) {
  if (subscript.kind == Subscript::Indirect)
    addLookup(subscript.value);
  if (subscript.kind == Subscript::Affine)
    for (auto [index, size] : statement.affines[subscript.value].steps)
      addLoop(index);
}

void LoopNest::addEntries(size_t number) {
  const std::vector<Subscript> &subscripts = accesses[number].subscripts;
  const Array &coords = *operands[accesses[number].tensor].coords;
  int modes = coords.shape[0];
  for (int mode = 0; mode < modes; ++mode)
    addComputed(subscripts[mode]);

  Level level{Level::Entries, number};
  std::vector<bool> isOuter = hasIndex;
  for (int mode = 0; mode < modes; ++mode) {
    auto [kind, value] = subscripts[mode];
    if (kind != Subscript::Index || isOuter[value]) {
      level.known.push_back(mode);
      continue;
    }
    (hasIndex[value] ? level.repeating : level.setting).push_back(mode);
    hasIndex[value] = true;
  }

  if (!level.known.empty()) {
    level.order.resize(coords.shape[1]);
    std::iota(level.order.begin(), level.order.end(), 0);
    std::sort(level.order.begin(), level.order.end(),
              [&](int64_t left, int64_t right) {
                for (int mode : level.known)
                  if (int64_t difference = loadCoordinate(coords, mode, left) -
                                           loadCoordinate(coords, mode, right))
                    return difference < 0;
                return left < right;
              });
  }
  levels.push_back(std::move(level));
}

/// Takes the index that is most often the last subscript, since it is the most
/// likely to be contiguous.
void LoopNest::chooseRowIndex() {
  std::vector<int> votes(extents.size());
  for (const Access &access : accesses) {
    if (access.subscripts.empty())
      continue;
    auto [kind, value] = access.subscripts.back();
    if (kind != Subscript::Index || hasIndex[value])
      continue;
    ++votes[value];
    if (!rowIndex || votes[value] > votes[*rowIndex])
      rowIndex = value;
  }
  if (rowIndex)
    hasIndex[*rowIndex] = true;
}

int64_t getDirectValue(const Statement &statement,
                       const Statement::Subscript &subscript,
                       const Shape &point) {
  if (subscript.kind == Statement::Subscript::Index)
    return point[subscript.value];
  if (subscript.kind == Statement::Subscript::Constant)
    return subscript.value;
  const Statement::Affine &affine = statement.affines[subscript.value];
  int64_t value = affine.offset;
  for (auto [index, size] : affine.steps)
    value += size * point[index];
  return value;
}

int64_t LoopNest::getValue(const Subscript &subscript) const {
  return subscript.kind == Subscript::Indirect
             ? lookupValues[subscript.value]
             : getDirectValue(statement, subscript, indexValues);
}

LoopNest::Row LoopNest::locate(const Access &access, int64_t entry) const {
  const ReferenceOperand &operand = operands[access.tensor];
  const int64_t *stride = operand.values.strides.data();
  Row row{0, 0};
  size_t axis = 0;
  if (operand.coords) {
    row.offset = entry * *stride++;
    axis = operand.coords->shape[0];
  }
  for (; axis < access.subscripts.size(); ++axis, ++stride) {
    const Subscript &subscript = access.subscripts[axis];
    row.offset += getValue(subscript) * *stride;
    if (subscript.kind == Subscript::Index && subscript.value == rowIndex)
      row.stride += *stride;
  }
  return row;
}

LoopNest::Row LoopNest::getRow(size_t number) const {
  return locate(accesses[number], entries[number]);
}

void LoopNest::run(const std::function<void()> &visit) {
  // The loops around an empty one may be far too long to run.
  for (size_t index = 0; index < extents.size(); ++index)
    if (hasIndex[index] && extents[index] == 0)
      return;
  runLevel(0, visit);
}

void LoopNest::runLevel(size_t depth, const std::function<void()> &visit) {
  if (depth == levels.size()) {
    checkInterrupt();
    return visit();
  }
  size_t number = levels[depth].number;
  switch (levels[depth].kind) {
  case Level::Loop:
    for (int64_t value = 0; value < extents[number]; ++value) {
      indexValues[number] = value;
      runLevel(depth + 1, visit);
    }
    return;
  case Level::Lookup: {
    const Access &lookup = statement.lookups[number];
    lookupValues[number] =
        loadIntegerAt(operands[lookup.tensor].values, locate(lookup, 0).offset);
    if (lookupValues[number] != -1)
      runLevel(depth + 1, visit);
    return;
  }
  case Level::Entries:
    return runEntries(depth, visit);
  }
}

void LoopNest::runEntries(size_t depth, const std::function<void()> &visit) {
  const Level &level = levels[depth];
  const std::vector<Subscript> &subscripts = accesses[level.number].subscripts;
  const Array &coords = *operands[accesses[level.number].tensor].coords;

  // Orders an entry against the current subscripts, by the sign of the result.
  auto compare = [&](int64_t entry, const std::vector<int> &modes) -> int64_t {
    for (int mode : modes)
      if (int64_t difference =
              loadCoordinate(coords, mode, entry) - getValue(subscripts[mode]))
        return difference;
    return 0;
  };
  auto enter = [&](int64_t entry) {
    entries[level.number] = entry;
    for (int mode : level.setting)
      indexValues[subscripts[mode].value] = loadCoordinate(coords, mode, entry);
    if (compare(entry, level.repeating) == 0)
      runLevel(depth + 1, visit);
  };

  if (level.known.empty()) {
    for (int64_t entry = 0; entry < coords.shape[1]; ++entry)
      enter(entry);
    return;
  }
  auto match = std::partition_point(
      level.order.begin(), level.order.end(),
      [&](int64_t entry) { return compare(entry, level.known) < 0; });
  while (match != level.order.end() && compare(*match, level.known) == 0)
    enter(*match++);
}

} // namespace insum
