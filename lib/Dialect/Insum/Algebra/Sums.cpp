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

namespace mlir::insum::algebra {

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
static bool needsBuffer(const Decomposition &work, DType dtype, bool fresh,
                        bool addsLast, const std::vector<Contribution> &all) {
  if (all.size() > 1)
    return dtype != work.accumulator || addsLast ||
           (!fresh && !work.target.isGpu() && !work.statement.lookups.empty());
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
static void addAll(Decomposition &work, const std::string &name,
                   const Buffer &output, Combiner combiner, bool fresh,
                   const std::vector<Contribution> &all, bool isSum = false) {
  bool addsLast = isSum && !fresh && combiner == Statement::Add &&
                  !isInteger(output->dtype);
  bool buffered = needsBuffer(work, output->dtype, fresh, addsLast, all);
  Buffer sums =
      buffered ? work.allocate(work.accumulator, output->shape) : output;
  int tensor = !buffered && name == work.statement.tensors[0]
                   ? 0
                   : work.addDense(buffered ? "sums" : name, sums, {}).tensor;
  Subscripts whole = buffered ? work.addIndices(output->shape) : Subscripts();
  if (addsLast && hasPlainModes({0, all[0].cells}, output->shape.size()))
    fresh = true;
  else if (addsLast)
    // Adding -0 leaves every value as it is.
    work.emit({tensor, whole}, Statement::Assign, {-0.0}, /*fresh=*/true);
  else if (buffered && !fresh)
    work.copy(name, output, "sums", sums);
  for (const auto &[cells, product] : all) {
    work.emit({tensor, cells}, combiner, product, std::exchange(fresh, false));
    combiner = Statement::Add;
  }
  if (buffered)
    work.emit(work.addDense(name, output, whole),
              addsLast ? Statement::Add : Statement::Assign,
              {1, {{tensor, whole}}}, /*fresh=*/!addsLast);
}

static std::vector<Contribution> contribute(const Sum &sum,
                                            const Access &output) {
  std::vector<Contribution> all;
  for (const Product &product : sum)
    all.push_back({output.subscripts, product});
  return all;
}

void assign(Decomposition &work, const Access &temporary, const Sum &sum) {
  bool fresh = true;
  for (const Product &product : sum)
    work.emit(temporary, Statement::Add, product, std::exchange(fresh, false));
}

/// The real sums of a term, with each product fit for one kernel.
static std::vector<Sum> prepare(Decomposition &work, const Term &term,
                                Access &output) {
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
    if (part) {
      part->edit(simplifyOnce);
      tabulatePositions(work, *part);
    }
    parts.push_back(part ? lowerBrackets(work, *part, output) : Sum());
  }
  return parts;
}

static std::vector<Sum> prepareStatement(Decomposition &work, Access &output) {
  for (size_t number = 0; number < work.statement.lookups.size(); ++number) {
    Access lookup = work.tables.lookups[number];
    tabulateAffines(work, lookup);
    work.tables.lookups[number] = lookup;
  }
  return prepare(work, work.statement.term, output);
}

/// The name and the view of the output that one of `parts` sums goes to.
static std::pair<std::string, Buffer>
getPart(const std::string &name, const Buffer &output, size_t part) {
  if (!isComplex(output->dtype))
    return {name, output};
  return {name + (part ? "_imag" : "_real"),
          Decomposition::getPart(output, part)};
}

Value computeDense(Decomposition &work) {
  Access output = work.statement.output;
  if (multiplyComplexMatrix(work))
    return work.getBuffer(output)->value;
  std::vector<Sum> parts = prepareStatement(work, output);
  tabulateAffines(work, output);
  Buffer given = work.getBuffer(output);
  bool fresh = work.op.getOverwrite();
  for (size_t part = 0; part < parts.size(); ++part) {
    std::vector<Contribution> all = contribute(parts[part], output);
    if (all.empty() && !fresh && work.statement.combiner == Statement::Add)
      continue;
    if (all.empty())
      all.push_back({output.subscripts, {0}});
    auto [name, array] = getPart(work.getName(output), given, part);
    addAll(work, name, array, work.statement.combiner, fresh, all,
           parts[part].size() > 1);
  }
  return given->value;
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

size_t findSparseFactor(const Decomposition &work, const Product &product) {
  size_t position = 0;
  while (!work.isSparse(product.factors[position]))
    ++position;
  return position;
}

/// Whether the factors have one pattern, with `modes` in its order.
static bool shareModes(Decomposition &work, const std::vector<Access> &factors,
                       const Subscripts &modes) {
  return std::all_of(factors.begin(), factors.end(), [&](const Access &factor) {
    return work.getPattern(factor) == work.getPattern(factors[0]) &&
           work.getModes(factor) == modes;
  });
}

Placement placeEntries(Decomposition &work, const std::vector<Access> &factors,
                       const Subscripts &modes) {
  SmallVector<Value> sources;
  Shape kept;
  for (const Access &factor : factors) {
    sources.push_back(work.getPattern(factor));
    llvm::append_range(kept, findModes(factor, modes));
  }
  if (shareModes(work, factors, modes) &&
      work.assume(Property::Canonical, sources[0]))
    return {sources[0]};
  return {
      work.create<UnionOp>(work.getPatternType(modes.size()), sources, kept),
      sources, kept};
}

SparseValue takeEntries(Decomposition &work, const Buffer &values,
                        Value pattern, Value sources) {
  return {
      pattern,
      work.gather(values, work.wrap(sources, {work.countEntries(pattern)}))};
}

/// Whether the entries of factor `number` are known to go to different
/// positions.
static bool areDistinct(Decomposition &work, const Placement &placement,
                        size_t number) {
  const auto &[pattern, sources, modes] = placement;
  if (!work.oracle) {
    size_t each = modes.size() / sources.size();
    return work.assume(Property::Distinct, sources[number],
                       ArrayRef(modes).slice(number * each, each));
  }
  // insum.pattern.positions checks it.
  return work.oracle->ask(getAsOpFoldResult(sources),
                          [number, own = modes](const ::insum::Data &found) {
                            return areDistinctInUnion(own, found, number);
                          });
}

/// Rewrites product `number` of a placement to go to the result's values.
static Contribution aim(Decomposition &work, Product product, size_t number,
                        const Placement &placement, const Subscripts &dense) {
  size_t position = findSparseFactor(work, product);
  Access factor = product.factors[position];
  std::string name = work.getName(factor);
  Buffer values = work.getBuffer(factor);
  Subscripts axes = work.getDenseAxes(factor);
  bool moves = !placement.sources.empty();
  Contribution result{dense, std::move(product)};
  Access &replaced = result.product.factors[position];

  if (!moves || areDistinct(work, placement, number)) {
    EntryList entries(work, factor);
    Subscript entry = entries.entry;
    axes.insert(axes.begin(), entry);
    replaced = work.addDense(name + "_values", values, axes);
    Access cells{0, dense};
    entries.replace(cells);
    result.cells = cells.subscripts;
    for (Access &other : result.product.factors)
      entries.replace(other);
    if (moves) {
      Value positions = work.create<PositionsOp>(
          work.getListType(), placement.sources, placement.modes, number);
      entry = work.addLookup(name + "_positions",
                             work.wrap(positions, {values->shape[0]}), {entry},
                             {/*inBounds=*/true, /*unique=*/true});
    }
    result.cells.insert(result.cells.begin(), entry);
    return result;
  }

  replaced.subscripts = axes;
  Indices used = getOuterIndices(work, result.product, {}, {0, dense});
  Subscripts kept;
  for (const Subscript &mode : work.getModes(factor))
    if (used.count(mode.value))
      kept.push_back(mode);
  Value labelled = work.create<LabelOp>(work.getPatternType(1 + kept.size()),
                                        placement.sources, placement.modes,
                                        number, findModes(factor, kept));
  Subscript entry = work.addIndex("p", work.countEntries(placement.pattern));
  kept.insert(kept.begin(), entry);
  kept.insert(kept.end(), axes.begin(), axes.end());
  replaced = work.addSparse(name, {labelled, values}, kept);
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
  /// Whether it may have such a pattern if that has no duplicates.
  bool inAnyOrder = false;
};
} // namespace

/// The target's values, if a product only has them in some order already.
static std::optional<SparseValue> reuse(Decomposition &work,
                                        const Product &product,
                                        const Placement &placement,
                                        const SparseTarget &target) {
  const Access &factor = product.factors[0];
  if (product.factors.size() > 1 || !product.scale.is(1) ||
      work.getType(factor) != target.dtype ||
      work.getDenseAxes(factor) != target.dense ||
      !hasPlainModes(factor, factor.subscripts.size()))
    return std::nullopt;
  if (placement.sources.empty())
    return SparseValue{placement.pattern, work.getBuffer(factor)};
  Value pattern = work.getPattern(factor);
  Shape modes = findModes(factor, target.modes);
  if (target.isResult || !work.assume(Property::Distinct, pattern, modes))
    return std::nullopt;
  if (work.explains())
    work.remark("sort: " + target.name + " has the entries of " +
                work.tables.str(factor));
  auto sorted = work.create<SortOp>(work.getPatternType(modes.size()),
                                    work.getListType(), pattern, modes);
  return takeEntries(work, work.getBuffer(factor), sorted.getResult(),
                     sorted.getSources());
}

/// Every product has one sparse factor, with each of the target's modes.
static SparseValue collect(Decomposition &work, const std::vector<Sum> &parts,
                           const SparseTarget &target) {
  std::vector<Access> factors;
  for (const Sum &part : parts)
    for (const Product &product : part)
      factors.push_back(product.factors[findSparseFactor(work, product)]);
  Value first = work.getPattern(factors[0]);
  // A later statement sees each entry of its operand once.
  bool keepsDuplicates =
      target.isResult && work.isOperand(first) &&
      llvm::none_of(work.op->getUsers(), llvm::IsaPred<EinsumOp>);
  bool shares =
      target.combiner <= Statement::Add &&
      shareModes(work, factors, target.modes) &&
      (keepsDuplicates ||
       ((target.inAnyOrder || (target.isResult && work.isOperand(first))) &&
        work.isDistinct(factors[0])));
  Placement placement =
      shares ? Placement{first} : placeEntries(work, factors, target.modes);

  if (parts.size() == 1 && factors.size() == 1)
    if (std::optional<SparseValue> found =
            reuse(work, parts[0][0], placement, target))
      return *found;

  Lengths shape = work.getShape(target.dense);
  shape.insert(shape.begin(), work.countEntries(placement.pattern));
  Buffer values = work.allocate(target.dtype, shape);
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

static Access collectTemporary(Decomposition &work, const Sum &sum,
                               SparseTarget target) {
  target.name = work.nameTemporary();
  SparseValue result = collect(work, {sum}, target);
  Subscripts all = target.modes.empty() ? work.addUnitIndex() : target.modes;
  all.insert(all.end(), target.dense.begin(), target.dense.end());
  return work.addSparse(target.name, result, all);
}

Access sumToSparse(Decomposition &work, const Sum &sum, const Subscripts &modes,
                   const Subscripts &dense, DType dtype, Combiner combiner) {
  return collectTemporary(work, sum, {"", modes, dense, dtype, combiner});
}

Access sumToDistinct(Decomposition &work, const Sum &sum,
                     const Subscripts &modes, const Subscripts &dense,
                     DType dtype) {
  Subscripts own =
      work.getModes(sum[0].factors[findSparseFactor(work, sum[0])]);
  bool isWhole =
      std::is_permutation(own.begin(), own.end(), modes.begin(), modes.end());
  return collectTemporary(work, sum,
                          {"", isWhole ? own : modes, dense, dtype,
                           Statement::Assign, /*isResult=*/false,
                           /*inAnyOrder=*/true});
}

/// Makes the dense axes among the sparse ones modes too, and sorts them.
static SparseValue expandInnerAxes(Decomposition &work,
                                   const SparseValue &compact,
                                   SparseTarget target,
                                   const std::vector<bool> &sparse) {
  size_t inner = work.outputModes - target.modes.size();
  Lengths lengths = work.getShape(target.dense);
  lengths.truncate(inner);
  Value expanded =
      work.create<RepeatOp>(work.getPatternType(work.outputModes),
                            compact.pattern, work.toValues(lengths));
  Subscripts fresh = work.addIndices(
                 work.getShape(work.statement.output.subscripts)),
             order;
  for (bool wanted : {true, false})
    for (size_t axis = 0; axis < fresh.size(); ++axis)
      if (sparse[axis] == wanted)
        order.push_back(fresh[axis]);
  Buffer rows =
      work.flatten(compact.values, 1 + inner, work.countEntries(expanded));
  Term copy = Term::of(work.addSparse(target.name, {expanded, rows}, order));
  target.modes.assign(fresh.begin(), fresh.begin() + work.outputModes);
  target.dense.assign(fresh.begin() + work.outputModes, fresh.end());
  target.combiner = Statement::Assign;
  Access output{0, fresh};
  return collect(work, prepare(work, copy, output), target);
}

Value computeSparse(Decomposition &work) {
  const Statement &statement = work.statement;
  const Subscripts &axes = statement.output.subscripts;
  std::vector<bool> sparse = findSparseAxes(statement, work.getTypes());
  SparseTarget target{
      statement.tensors[0], {}, {}, work.getType(statement.output),
      statement.combiner,
      /*isResult=*/true};
  for (size_t axis = 0; axis < axes.size(); ++axis)
    (sparse[axis] ? target.modes : target.dense).push_back(axes[axis]);
  Access output = work.statement.output;
  SparseValue result = collect(work, prepareStatement(work, output), target);
  if (size_t(work.outputModes) > target.modes.size())
    result = expandInnerAxes(work, result, target, sparse);
  if (work.explains())
    work.remark(concat(
        "entries of the result: ",
        int64_t(work.count(Lengths{work.countEntries(result.pattern)})[0])));
  return work.assemble(result, work.op.getType());
}

} // namespace mlir::insum::algebra
