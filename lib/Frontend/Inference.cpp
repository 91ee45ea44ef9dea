//===- Inference.cpp - Extents and the output's type ----------------------===//

#include "Types.h"
#include "insum/Support/Error.h"
#include <algorithm>
#include <set>

namespace insum {
namespace {

using Access = Statement::Access;
using Subscript = Statement::Subscript;
using Term = Statement::Term;

constexpr int64_t kUnknown = OperandType::kUnknown;

/// Gathers the extent of each index from the axes that it subscripts.
class Extents {
public:
  explicit Extents(const Statement &statement)
      : statement(statement), lengths(statement.indices.size(), kUnknown),
        origins(statement.indices.size()) {}

  /// Checks `access` against the shape of its tensor and the earlier accesses.
  void add(const Access &access, const Shape &shape);
  void add(const Statement::Measure &measure, const Shape &shape);

  /// Whether `index` subscripts any axis so far, even one of unknown length.
  bool has(int64_t index) const { return origins[index].has_value(); }
  const Shape &getLengths() const { return lengths; }

private:
  struct Axis {
    int tensor;
    size_t number;
  };
  void checkRank(int tensor, size_t rank, const Shape &shape) const;
  void unify(int64_t index, int64_t length, Axis axis);
  std::string describe(Axis axis) const {
    return concat("axis ", axis.number, " of ", statement.tensors[axis.tensor]);
  }

  const Statement &statement;
  Shape lengths;
  std::vector<std::optional<Axis>> origins;
};

} // namespace

void Extents::checkRank(int tensor, size_t rank, const Shape &shape) const {
  if (shape.size() != rank)
    fail(statement.tensors[tensor], " has rank ", shape.size(),
         " but the statement gives it ", rank,
         rank == 1 ? " subscript" : " subscripts");
}

void Extents::add(const Statement::Measure &measure, const Shape &shape) {
  checkRank(measure.tensor, measure.rank, shape);
  unify(measure.index, shape[measure.axis],
        {measure.tensor, size_t(measure.axis)});
}

void Extents::add(const Access &access, const Shape &shape) {
  checkRank(access.tensor, access.subscripts.size(), shape);
  for (size_t number = 0; number < shape.size(); ++number) {
    Axis axis{access.tensor, number};
    auto [kind, value] = access.subscripts[number];
    int64_t length = shape[number];
    if (length < 0 && length != kUnknown)
      fail(describe(axis), " has the negative length ", length);
    if (kind == Subscript::Index)
      unify(value, length, axis);
    if (kind == Subscript::Constant && length != kUnknown && value >= length)
      fail("the subscript ", value, " lies outside ", describe(axis),
           ", which has length ", length);
  }
}

void Extents::unify(int64_t index, int64_t length, Axis axis) {
  if (lengths[index] == kUnknown) {
    lengths[index] = length;
    origins[index] = axis;
  } else if (length != kUnknown && length != lengths[index]) {
    fail("index ", statement.indices[index], " has extent ", lengths[index],
         " in ", describe(*origins[index]), " but ", length, " in ",
         describe(axis));
  }
}

/// Throws unless the inputs settle the length of every axis of the output.
static void checkShapeFollows(const Statement &statement,
                              const Extents &extents) {
  for (auto [kind, value] : statement.output.subscripts) {
    std::string reason;
    if (kind == Subscript::Constant)
      reason = "it has a constant subscript";
    else if (kind == Subscript::Indirect)
      reason = "it is subscripted by " +
               statement.tensors[statement.lookups[value].tensor];
    else if (kind == Subscript::Affine)
      reason = "it has the subscript " + statement.str({kind, value});
    else if (!extents.has(value))
      reason = "no input has the index " + statement.indices[value] +
               (statement.affines.empty() ? "" : " as a subscript of its own");
    else
      continue;
    fail("the output ", statement.tensors[0],
         " or its shape must be given, because ", reason);
  }
}

/// Throws unless each index of a summand has an extent there, and its affine
/// subscripts stay inside their axes.
static void checkAffines(const Statement &statement, const Term &summand,
                         const std::vector<OperandType> &types,
                         const Inference &inference) {
  std::vector<Access> accesses;
  summand.visit([&](const Access &access) { accesses.push_back(access); });
  accesses.push_back(statement.output);
  std::set<int64_t> plain, lookups;
  for (const Statement::Measure &measure : statement.measures)
    plain.insert(measure.index);
  for (const Access &access : accesses)
    for (auto [kind, value] : statement.getAllSubscripts(access))
      if (kind == Subscript::Index || kind == Subscript::Indirect)
        (kind == Subscript::Index ? plain : lookups).insert(value);
  for (int64_t lookup : lookups)
    accesses.push_back(statement.lookups[lookup]);

  for (const auto &[tensor, subscripts] : accesses) {
    const Shape &shape = (tensor ? types[tensor] : inference.output).shape;
    for (size_t axis = 0; axis < subscripts.size(); ++axis) {
      if (subscripts[axis].kind != Subscript::Affine)
        continue;
      const Statement::Affine &affine =
          statement.affines[subscripts[axis].value];
      for (auto [index, size] : affine.steps)
        if (!plain.count(index))
          fail("index ", statement.indices[index], " of the subscript ",
               statement.str(subscripts[axis]),
               " has no extent, as it subscripts no axis by itself in that "
               "product or in the output");
      auto range = affine.getRange(inference.extents);
      if (range && (range->first < 0 ||
                    (shape[axis] != kUnknown && range->second >= shape[axis])))
        fail("the subscript ", statement.str(subscripts[axis]), " reaches ",
             range->first < 0 ? range->first : range->second, ", outside axis ",
             axis, " of ", statement.tensors[tensor], ", which has length ",
             shape[axis]);
    }
  }
}

std::optional<Indices>
findSparseIndices(const Statement &statement, const Term &term,
                  const std::function<int(int)> &getModes) {
  if (term.kind == Term::Factor) {
    Access modes = term.access;
    size_t count = std::max(getModes(modes.tensor), 0);
    if (count == 0)
      return std::nullopt;
    modes.subscripts.resize(std::min(count, modes.subscripts.size()));
    for (Subscript &subscript : modes.subscripts)
      if (subscript.kind == Subscript::Indirect)
        subscript = {Subscript::Constant, 0};
    return statement.getIndices(modes);
  }
  std::optional<Indices> found;
  for (const Term &operand : term.operands) {
    std::optional<Indices> own =
        findSparseIndices(statement, operand, getModes);
    if (!own && term.kind == Term::Add)
      return std::nullopt;
    if (!own)
      continue;
    if (!found || term.kind != Term::Add) {
      own->merge(found.value_or(Indices()));
      found = own;
      continue;
    }
    for (int64_t index : Indices(*found))
      if (!own->count(index))
        found->erase(index);
  }
  if (found)
    for (int64_t index : term.indices)
      found->erase(index);
  return found;
}

bool isOneTerm(const Term &term, const std::function<int(int)> &getModes) {
  auto countSparse = [&](const Term &node) {
    int count = 0;
    node.visit([&](const Access &each) { count += getModes(each.tensor) > 0; });
    return count;
  };
  return countSparse(term) <= 1 && !term.any([&](const Term &node) {
    return node.kind == Term::Add && countSparse(node) > 0;
  });
}

std::vector<bool> findSparseAxes(const Statement &statement,
                                 const std::vector<OperandType> &types) {
  std::optional<Indices> indices =
      findSparseIndices(statement, statement.term,
                        [&](int tensor) { return types[tensor].modes; });
  std::vector<bool> sparse;
  for (auto [kind, value] : statement.output.subscripts)
    sparse.push_back(kind == Subscript::Index && indices &&
                     indices->count(value));
  return sparse;
}

int countOutputModes(const Statement &statement,
                     const std::vector<OperandType> &types,
                     const OutputRequest &output) {
  const std::vector<Subscript> &axes = statement.output.subscripts;
  if (!output.sparse.value_or(!output.shape && axes.size() > 1))
    return 0;
  std::vector<bool> sparse = findSparseAxes(statement, types);
  // Sparse axes lead, so any dense one before the last of them is stored too.
  int first = -1, modes = 0;
  bool several = false;
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    if (!sparse[axis])
      continue;
    first = first < 0 ? axis : first;
    several |= axes[axis].value != axes[first].value;
    modes = axis + 1;
  }
  if (output.sparse && modes == 0)
    fail("the output ", statement.tensors[0],
         " cannot be sparse, as none of its indices subscripts a sparse axis "
         "in every product");
  return several || output.sparse ? modes : 0;
}

Inference infer(const Statement &statement,
                const std::vector<OperandType> &types,
                const OutputRequest &output) {
  if (types.size() != statement.tensors.size())
    fail("the statement has ", statement.tensors.size(), " tensors but ",
         types.size(), " were given");
  Inference result;
  result.output.dtype = output.dtype.value_or(promote(statement, types));
  checkTypes(statement, types, result.output.dtype);

  Extents extents(statement);
  for (const auto *accesses : {&statement.lookups, &statement.factors})
    for (const Access &access : *accesses)
      extents.add(access, types[access.tensor].shape);
  for (const Statement::Measure &measure : statement.measures)
    extents.add(measure, types[measure.tensor].shape);
  if (output.shape)
    extents.add(statement.output, *output.shape);
  else
    checkShapeFollows(statement, extents);

  result.extents = extents.getLengths();
  Shape &shape = result.output.shape;
  for (auto [kind, value] : statement.output.subscripts)
    shape.push_back(kind == Subscript::Index ? result.extents[value]
                                             : (*output.shape)[shape.size()]);
  if (!statement.affines.empty())
    for (const Term &summand : statement.term.getSummands())
      checkAffines(statement, summand, types, result);
  result.output.modes = countOutputModes(statement, types, output);
  if (result.output.modes > 0)
    for (const Subscript &subscript : statement.output.subscripts)
      if (subscript.kind != Subscript::Index)
        fail("the output ", statement.tensors[0],
             " cannot be sparse, as it has the subscript ",
             statement.str(subscript));
  return result;
}

} // namespace insum
