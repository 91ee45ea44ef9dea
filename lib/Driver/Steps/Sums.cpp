//===- Sums.cpp - Adding products to a dense or a sparse result -----------===//
//
// The values of a sparse result are a dense output with a row for each entry.
// With P the position of each entry of T among those of the result,
//
//     Y[i,j,r] = T[i,j,k] * U[k,r]    is    Y[p,r] = T'[p,k] * U[k,r]
//
// where T' has T's values at (P[e], k). If no two entries share a position,
// nothing needs grouping, and the entries serve as a list:
//
//     C[i,j] = A[i,j] * X[j]          is    C[P[e]] = A[e] * X[J[e]]
//
//===----------------------------------------------------------------------===//

#include "Steps.h"

namespace insum {

using Combiner = Statement::Combiner;

namespace {
/// A product with the cells that it goes to.
struct Contribution {
  Subscripts cells;
  Product product;
};
} // namespace

/// Whether the sums need a temporary: so that they are rounded once, so that
/// the right side is whole before an old value is added to it, or on the host,
/// so that a bad index value changes nothing.
static bool needsBuffer(const Workspace &work, DType dtype, bool fresh,
                        bool addsLast, const std::vector<Contribution> &all) {
  if (all.size() > 1)
    return dtype != work.accumulator || addsLast ||
           (!fresh && work.place.machine.isCpu() &&
            !work.statement.lookups.empty());
  // A temporary without axes does not make a kernel keep its sums in f64.
  const std::vector<Access> &factors = all[0].product.factors;
  return work.accumulator == DType::F64 && dtype != DType::F64 &&
         std::none_of(factors.begin(), factors.end(),
                      [&](const Access &factor) {
                        return !factor.subscripts.empty() &&
                               work.getType(factor) == DType::F64;
                      });
}

/// With `isSum`, the contributions come from more than one product.
static void addAll(Workspace &work, const std::string &name,
                   const Array &output, Combiner combiner, bool fresh,
                   const std::vector<Contribution> &all, bool isSum = false) {
  bool addsLast =
      isSum && !fresh && combiner == Statement::Add && !isInteger(output.dtype);
  bool buffered = needsBuffer(work, output.dtype, fresh, addsLast, all);
  Array sums =
      buffered ? work.allocate(work.accumulator, output.shape) : output;
  int tensor = !buffered && name == work.statement.tensors[0]
                   ? 0
                   : work.addDense(buffered ? "sums" : name, sums, {}).tensor;
  Subscripts whole = buffered ? work.addIndices(output.shape) : Subscripts();
  if (addsLast && hasPlainModes({0, all[0].cells}, output.getRank()))
    fresh = true;
  else if (addsLast)
    // Adding -0 leaves every value as it is.
    work.launch({tensor, whole}, Statement::Assign, {-0.0}, /*fresh=*/true);
  else if (buffered && !fresh)
    work.copy(name, output, "sums", sums);
  for (const auto &[cells, product] : all) {
    work.launch({tensor, cells}, combiner, product,
                std::exchange(fresh, false));
    combiner = Statement::Add;
  }
  if (buffered)
    work.launch(work.addDense(name, output, whole),
                addsLast ? Statement::Add : Statement::Assign,
                {1, {{tensor, whole}}}, /*fresh=*/!addsLast);
}

/// The products of `sum`, each with its remainder, if it has one.
static std::vector<Contribution> contribute(Workspace &work, const Sum &sum,
                                            const Access &output) {
  std::vector<Contribution> all;
  for (const Product &whole : sum)
    for (Product &product : separateRemainder(work, whole, output))
      all.push_back({output.subscripts, std::move(product)});
  return all;
}

void assign(Workspace &work, const Access &temporary, const Sum &sum) {
  bool fresh = true;
  for (const auto &[cells, product] : contribute(work, sum, temporary))
    work.launch(temporary, Statement::Add, product,
                std::exchange(fresh, false));
}

/// The real sums of a term, with each product fit to be an Einsum.
static std::vector<Sum> prepare(Workspace &work, const Term &term,
                                const Access &output) {
  std::vector<std::pair<Access, Access>> simplified;
  auto simplifyOnce = [&](Access &factor) {
    for (const auto &[given, result] : simplified) {
      if (given == factor) {
        factor = result;
        return;
      }
    }
    simplified.emplace_back(factor, simplify(work, factor));
    factor = simplified.back().second;
  };
  std::vector<Sum> parts;
  for (std::optional<Term> &part : separateParts(work, term)) {
    if (part)
      part->edit(simplifyOnce);
    parts.push_back(part ? lowerBrackets(work, *part, output) : Sum());
  }
  return parts;
}

static std::vector<Sum> prepareStatement(Workspace &work) {
  for (size_t number = 0; number < work.statement.lookups.size(); ++number) {
    Access lookup = work.tables.lookups[number];
    tabulateAffines(work, lookup);
    work.tables.lookups[number] = lookup;
  }
  return prepare(work, work.statement.term, work.statement.output);
}

/// The name and the view of the output that one of `parts` sums goes to.
static std::pair<std::string, Array> getPart(const std::string &name,
                                             const Array &output, size_t part) {
  if (!isComplex(output.dtype))
    return {name, output};
  return {name + (part ? "_imag" : "_real"), getPart(output, part)};
}

void computeDense(Workspace &work) {
  Access output = work.statement.output;
  std::vector<Sum> parts = prepareStatement(work);
  tabulateAffines(work, output);
  Operand given = work.operands[0];
  bool fresh = given.kind != InsumOperandDense;
  for (size_t part = 0; part < parts.size(); ++part) {
    std::vector<Contribution> all = contribute(work, parts[part], output);
    if (all.empty() && !fresh && work.statement.combiner == Statement::Add)
      continue;
    if (all.empty())
      all.push_back({output.subscripts, {0}});
    auto [name, array] = getPart(work.getName(output), given.array, part);
    addAll(work, name, array, work.statement.combiner, fresh, all,
           parts[part].size() > 1);
  }
}

//===----------------------------------------------------------------------===//
// Sparse results
//===----------------------------------------------------------------------===//

Shape findModes(const Access &factor, const Subscripts &indices) {
  const Subscripts &all = factor.subscripts;
  Shape modes;
  for (const Subscript &index : indices)
    modes.push_back(std::find(all.begin(), all.end(), index) - all.begin());
  return modes;
}

size_t findSparseFactor(const Workspace &work, const Product &product) {
  size_t position = 0;
  while (!work.getSparse(product.factors[position]))
    ++position;
  return position;
}

/// Whether the factors have one pattern, with `modes` in its order.
static bool shareModes(const Workspace &work,
                       const std::vector<Access> &factors,
                       const Subscripts &modes) {
  return std::all_of(factors.begin(), factors.end(), [&](const Access &factor) {
    return work.getSparse(factor)->pattern ==
               work.getSparse(factors[0])->pattern &&
           work.getModes(factor) == modes;
  });
}

Placement placeEntries(Workspace &work, const std::vector<Access> &factors,
                       const Subscripts &modes) {
  Placement placement;
  Patterns &sources = placement.sources;
  Shape key = {kUnite};
  for (const Access &factor : factors) {
    sources.push_back(work.getSparse(factor)->pattern);
    Shape own = findModes(factor, modes);
    key.insert(key.end(), own.begin(), own.end());
  }
  bool shared = shareModes(work, factors, modes);
  if (shared && sources[0]->isCanonical()) {
    placement.pattern = sources[0];
    return placement;
  }
  const Derivation &united = work.derive(sources, key, [&](Derivation &result) {
    std::vector<Projection> parts;
    parts.reserve(factors.size());
    for (const Access &factor : factors)
      parts.push_back({work.getSparse(factor)->pattern->getOnHost(),
                       findModes(factor, modes)});
    if (shared && parts[0].isCanonical())
      return;
    Union found = unite(parts);
    result.setPattern(found.pattern, sources);
    for (const Array &positions : found.positions)
      result.arrays.emplace_back(positions);
    result.numbers.assign(found.distinct.begin(), found.distinct.end());
  });
  placement.pattern = united.getPattern(sources);
  placement.pattern->setCanonical();
  if (!united.arrays.empty())
    placement.positions = &united;
  return placement;
}

/// Rewrites product `number` of a placement to go to the result's values.
static Contribution aim(Workspace &work, Product product, size_t number,
                        const Placement &placement, const Subscripts &dense) {
  size_t position = findSparseFactor(work, product);
  Access factor = product.factors[position];
  std::string name = work.getName(factor);
  Array values = work.getArray(factor);
  Subscripts axes = work.getDenseAxes(factor);
  const Derivation *positions = placement.positions;
  Contribution result{dense, std::move(product)};
  Access &replaced = result.product.factors[position];

  if (!positions || positions->numbers[number]) {
    EntryList entries(work, factor);
    Subscript entry = entries.entry;
    axes.insert(axes.begin(), entry);
    replaced = work.addDense(name + "_values", values, axes);
    Access cells{0, dense};
    entries.replace(cells);
    result.cells = cells.subscripts;
    for (Access &other : result.product.factors)
      entries.replace(other);
    if (positions)
      entry = work.addLookup(name + "_positions",
                             work.getArray(positions->arrays[number]), {entry},
                             /*unique=*/true);
    result.cells.insert(result.cells.begin(), entry);
    return result;
  }

  replaced.subscripts = axes;
  Indices used = getOuterIndices(work, result.product, {}, {0, dense});
  Subscripts kept;
  for (const Subscript &mode : work.getModes(factor))
    if (used.count(mode.value))
      kept.push_back(mode);
  const Constant &labels = positions->arrays[number];
  Shape modes = findModes(factor, kept), key = modes;
  key.insert(key.begin(), {kLabel, labels.serial});
  int64_t entries = placement.pattern->getNumEntries();
  const Derivation &labelled =
      work.derive(placement.sources, key, [&](Derivation &derivation) {
        derivation.setPattern(
            label(labels.values, entries,
                  {placement.sources[number]->getOnHost(), modes}),
            {});
      });
  Subscript entry = work.addIndex("p", entries);
  kept.insert(kept.begin(), entry);
  kept.insert(kept.end(), axes.begin(), axes.end());
  replaced = work.addSparse(name, {labelled.pattern, values}, kept);
  result.cells.insert(result.cells.begin(), entry);
  return result;
}

namespace {
struct SparseTarget {
  std::string name;
  Subscripts modes, dense;
  DType dtype;
  Combiner combiner = Statement::Assign;
  /// Whether it is the statement's result, and so may have an operand's pattern
  /// with its order and its duplicates.
  bool isResult = false;
};
} // namespace

/// The target's values, if a product only has them in some order already.
static std::optional<Array> reuse(Workspace &work, const Product &product,
                                  const Placement &placement,
                                  const SparseTarget &target) {
  const Access &factor = product.factors[0];
  const Derivation *positions = placement.positions;
  if (product.factors.size() > 1 || !product.scale.is(1) ||
      work.getType(factor) != target.dtype ||
      work.getDenseAxes(factor) != target.dense ||
      !hasPlainModes(factor, factor.subscripts.size()) ||
      (positions && (target.isResult || !positions->numbers[0])))
    return std::nullopt;
  Array values = work.getArray(factor);
  if (!positions)
    return !target.isResult || work.isLasting(values) ? std::optional(values)
                                                      : std::nullopt;
  const Constant &forward = positions->arrays[0];
  const Derivation &backward = work.derive(
      placement.sources, {kInvert, forward.serial}, [&](Derivation &result) {
        result.arrays.emplace_back(invert(forward.values));
      });
  if (work.inspection)
    work.remark("sort: " + target.name + " has the entries of " +
                work.tables.str(factor));
  return work.gather(values, backward.arrays[0]);
}

/// Every product has one sparse factor, with each of the target's modes.
static SparseResult collect(Workspace &work, const std::vector<Sum> &parts,
                            const SparseTarget &target) {
  std::vector<Access> factors;
  for (const Sum &part : parts)
    for (const Product &product : part)
      factors.push_back(product.factors[findSparseFactor(work, product)]);
  const auto &first = work.getSparse(factors[0])->pattern;
  bool shares = target.isResult && target.combiner <= Statement::Add &&
                work.isOperand(*first) &&
                shareModes(work, factors, target.modes);
  Placement placement =
      shares ? Placement{{}, first} : placeEntries(work, factors, target.modes);

  if (factors.size() == 1)
    if (std::optional<Array> values =
            reuse(work, parts[0][0], placement, target))
      return {placement.pattern, *values};

  Shape shape = work.getShape(target.dense);
  double entryBytes = getBytes(target.dtype);
  for (int64_t length : shape)
    entryBytes *= length;
  shape.insert(shape.begin(), placement.pattern->getNumEntries());
  if (work.place.device == kHost && !work.inspection)
    requireMemory(shape[0], entryBytes);
  Array values = work.allocate(target.dtype, shape, target.isResult);
  size_t number = 0;
  for (size_t part = 0; part < parts.size(); ++part) {
    std::vector<Contribution> all;
    for (const Product &product : parts[part])
      all.push_back(aim(work, product, number++, placement, target.dense));
    if (all.empty())
      all.push_back({work.addIndices(shape), {0}});
    auto [name, array] = getPart(target.name + "_values", values, part);
    addAll(work, name, array, target.combiner, /*fresh=*/true, all);
  }
  return {placement.pattern, values};
}

Access sumToSparse(Workspace &work, const Sum &sum, const Subscripts &modes,
                   const Subscripts &dense, DType dtype) {
  std::string name = work.nameTemporary();
  SparseResult result = collect(work, {sum}, {name, modes, dense, dtype});
  Subscripts all = modes.empty() ? work.addIndices({1}) : modes;
  all.insert(all.end(), dense.begin(), dense.end());
  return work.addSparse(name, result, all);
}

SparseResult computeSparse(Workspace &work) {
  const Statement &statement = work.statement;
  const Subscripts &axes = statement.output.subscripts;
  std::vector<bool> sparse = findSparseAxes(statement, getTypes(work.operands));
  SparseTarget target{statement.tensors[0], {}, {}, work.output.dtype,
                      statement.combiner,
                      /*isResult=*/true};
  for (size_t axis = 0; axis < axes.size(); ++axis)
    (sparse[axis] ? target.modes : target.dense).push_back(axes[axis]);
  SparseResult result = collect(work, prepareStatement(work), target);
  size_t inner = work.output.modes - target.modes.size();
  if (inner == 0)
    return result;

  // The dense axes among the sparse ones become modes, which are then sorted.
  Shape lengths = work.getShape(target.dense), key = {kExpand};
  lengths.resize(inner);
  key.insert(key.end(), lengths.begin(), lengths.end());
  const Derivation &expanded =
      work.derive({result.pattern}, key, [&](Derivation &found) {
        found.setPattern(expand(result.pattern->getOnHost(), lengths), {});
      });
  Subscripts fresh = work.addIndices(work.output.shape), order;
  for (bool wanted : {true, false})
    for (size_t axis = 0; axis < axes.size(); ++axis)
      if (sparse[axis] == wanted)
        order.push_back(fresh[axis]);
  Array rows =
      reshape(result.values, 1 + inner, {expanded.pattern->getNumEntries()});
  Term copy =
      Term::of(work.addSparse(target.name, {expanded.pattern, rows}, order));
  target.modes.assign(fresh.begin(), fresh.begin() + work.output.modes);
  target.dense.assign(fresh.begin() + work.output.modes, fresh.end());
  target.combiner = Statement::Assign;
  return collect(work, prepare(work, copy, {0, fresh}), target);
}

} // namespace insum
