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
