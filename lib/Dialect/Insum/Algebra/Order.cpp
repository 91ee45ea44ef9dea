//===- Order.cpp - The order in which factors are contracted --------------===//
//
// Summing an index early takes the factors that have it, and leaves a temporary
// over their other indices. For `C[i,m] = A[i,k] * X[k,c] * W[c,m]`, with A
// sparse, one kernel has entries * c * m terms. Summing c first has k * c * m
// and then entries * m. The best such split is taken, for as long as one pays.
//
// Two more kinds of split are weighed. In X[S[e],c] * W[c,m], the sum may be
// taken for every row of X, and gathered afterwards. In X[i,j,k] * U[j,r] *
// V[k,r], U and V may meet though nothing is summed, which leaves a product of
// matrices.
//
//===----------------------------------------------------------------------===//

#include "Brackets.h"
#include "Steps.h"
#include "insum/Dialect/Insum/Transforms/Passes.h"
#include "llvm/ADT/SetOperations.h"

namespace mlir::insum::algebra {

/// In terms: a launch, and the writing and reading of a temporary's element.
static constexpr double kLaunchCost = 1 << 15, kElementCost = 4;
/// A term of a product of matrices: on the CPU, on a GPU, and on tensor cores.
static constexpr double kOnCores = 0.5, kStaged = 0.2, kOnTensorCores = 0.02;
/// The shortest side that makes one.
static constexpr double kShortestSide = 12;
/// Among more factors, pairs are not tried.
static constexpr size_t kMostPaired = 4;
/// Estimates are rough, so a split must save this much.
static constexpr double kLeastGain = 1.25;
/// A temporary may have this many elements, or a few times the factors'.
static constexpr double kModestElements = 1 << 26, kLargestGrowth = 4;

bool mayReorder(EinsumOp op) {
  bool hasConstants = llvm::any_of(Accesses(op).all, [](const auto &access) {
    return access.facts.getValues() || access.facts.getReadsZero() ||
           access.facts.getHoles();
  });
  bool hasConditions =
      op.getConditions() > 0 ||
      (op.getTermBlock() && !op.getTermBlock()->getOps<EqualOp>().empty());
  return (op.getCombiner() == Combiner::Assign ||
          op.getCombiner() == Combiner::Add) &&
         !op.getScheduleAttr() && !hasConstants && !hasConditions;
}

Indices getOuterIndices(const Decomposition &work, const Product &product,
                        const std::vector<size_t> &group,
                        const Access &output) {
  Indices indices = work.getIndices(output);
  for (size_t position = 0; position < product.factors.size(); ++position)
    if (!std::count(group.begin(), group.end(), position))
      indices.merge(work.getIndices(product.factors[position]));
  return indices;
}

namespace {
/// The points at which some factors all have an element.
struct Space {
  /// That of the sparse factor, or null.
  Value pattern;
  Indices modes, all;

  void add(Decomposition &work, const Access &factor) {
    all.merge(work.getIndices(factor));
    for (const Subscript &mode : work.getModes(factor))
      modes.insert(mode.value);
    if (work.isSparse(factor))
      pattern = work.getPattern(factor);
  }
  /// Their number is the product of these.
  Lengths getLengths(Decomposition &work) const {
    Lengths lengths;
    if (pattern)
      lengths.push_back(work.countEntries(pattern));
    for (int64_t index : all)
      if (!modes.count(index))
        lengths.push_back(work.extents[index]);
    return lengths;
  }
};

/// Some factors, and the temporary that they make.
struct Group {
  Group(Decomposition &work, const Product &whole, const Access &output,
        std::vector<size_t> positions);
  /// The same with an index in place of each lookup, if those have indices that
  /// the factors otherwise lack.
  std::optional<Group> tabulate(Decomposition &work) const;

  std::vector<size_t> positions;
  Product product;
  std::vector<Access> sparse;
  Space space;
  bool hasLookups = false, isTable = false;
  /// That of the temporary.
  DType dtype;
  /// The temporary's subscripts, and the dense ones that it is then read with.
  Subscripts modes, dense, read;
  /// What `explain` says of it.
  std::string text;
};

/// The work of one kernel.
struct Work {
  Work(Decomposition &work, const Product &product, const Access &output,
       Lengths points);
  /// From the product of each list.
  static double estimate(const double *sizes, double matrixTerm) {
    return sizes[0] *
           (std::min(sizes[1], sizes[2]) >= kShortestSide ? matrixTerm : 1);
  }

  /// Its points, and if it has two dense factors, the indices that only each
  /// has.
  std::array<Lengths, 3> counts;
  double matrixTerm = 1;
};
} // namespace

Work::Work(Decomposition &work, const Product &product, const Access &output,
           Lengths points)
    : counts{std::move(points)} {
  std::vector<Access> tensors;
  llvm::copy_if(
      product.factors, std::back_inserter(tensors),
      [](const Access &factor) { return !factor.subscripts.empty(); });
  Indices kept = work.getIndices(output);
  auto isNarrow = [&](const Access &factor) {
    return work.target.isGpu() && getBytes(work.getType(factor)) < 4;
  };
  // Tensor cores take further factors as scales, if they lack some summed
  // index.
  if (tensors.size() > 2) {
    auto countSummed = [&](const Access &factor) {
      return llvm::count_if(work.getIndices(factor),
                            [&](int64_t index) { return !kept.count(index); });
    };
    auto sums = llvm::map_to_vector(tensors, countSummed);
    int64_t most = *llvm::max_element(sums);
    llvm::erase_if(tensors, [&](const Access &factor) {
      return countSummed(factor) < most;
    });
    if (!llvm::all_of(tensors, isNarrow) && !work.op.getZeroFill())
      return;
  }
  if (tensors.size() != 2 ||
      llvm::any_of(product.factors,
                   [&](const Access &factor) { return work.isSparse(factor); }))
    return;
  for (int side : {0, 1})
    for (int64_t index : work.getIndices(tensors[side]))
      if (kept.count(index) && !work.getIndices(tensors[1 - side]).count(index))
        if (Lengths own = {work.extents[index]};
            work.count(own)[0] > work.count(counts[1 + side])[0])
          counts[1 + side] = own;
  matrixTerm = !work.target.isGpu()              ? kOnCores
               : llvm::all_of(tensors, isNarrow) ? kOnTensorCores
                                                 : kStaged;
}

static std::vector<size_t> findFactors(const Decomposition &work,
                                       const Product &product, int64_t index) {
  std::vector<size_t> positions;
  for (auto [position, factor] : llvm::enumerate(product.factors))
    if (work.getIndices(factor).count(index))
      positions.push_back(position);
  return positions;
}

/// The `kept` indices in the order of the factor with the most axes. Those that
/// it lacks take the place of one that it sums, or else come before its last.
static Shape orderAxes(const Decomposition &work, const Product &product,
                       Indices kept) {
  auto take = [&](const Access &factor, Shape &axes) {
    std::optional<size_t> gap;
    for (const Subscript &subscript : factor.subscripts)
      for (int64_t index : work.getIndices({0, {subscript}}))
        if (kept.erase(index))
          axes.push_back(index);
        else
          gap = axes.size();
    return gap;
  };
  Shape axes, others;
  std::optional<size_t> gap =
      take(*llvm::max_element(product.factors,
                              [](const Access &left, const Access &right) {
                                return left.subscripts.size() <
                                       right.subscripts.size();
                              }),
           axes);
  for (const Access &factor : product.factors)
    take(factor, others);
  axes.insert(axes.begin() + gap.value_or(std::max<size_t>(axes.size(), 1) - 1),
              others.begin(), others.end());
  return axes;
}

Group::Group(Decomposition &work, const Product &whole, const Access &output,
             std::vector<size_t> chosen)
    : positions(std::move(chosen)), dtype(work.accumulator) {
  for (size_t position : positions) {
    const Access &factor = whole.factors[position];
    product.factors.push_back(factor);
    space.add(work, factor);
    if (work.isSparse(factor))
      sparse.push_back(factor);
    for (const Subscript &subscript : factor.subscripts)
      hasLookups |= subscript.kind == Subscript::Indirect;
  }
  Indices outer = getOuterIndices(work, whole, positions, output);
  // Axes that a sparse factor outside will gather along come first.
  Indices gathered;
  for (const Access &factor : whole.factors)
    for (const Subscript &mode : work.getModes(factor))
      gathered.insert(mode.value);
  Shape axes = orderAxes(work, product, outer);
  for (bool first : {true, false})
    for (int64_t index : axes)
      if (gathered.count(index) == first)
        (space.modes.count(index) ? modes : dense)
            .push_back({Subscript::Index, index});
  read = dense;
}

std::optional<Group> Group::tabulate(Decomposition &work) const {
  if (!hasLookups || !sparse.empty() ||
      llvm::any_of(product.factors, [&](const Access &factor) {
        return work.brackets.count(factor.tensor);
      }))
    return std::nullopt;
  Group table = *this;
  table.dense = table.read = {};
  table.space = {};
  Indices looped;
  for (Access &factor : table.product.factors) {
    for (auto [axis, subscript] : llvm::enumerate(factor.subscripts)) {
      if (subscript.kind != Subscript::Indirect)
        continue;
      looped.merge(work.getIndices({0, {subscript}}));
      table.read.push_back(subscript);
      subscript = work.addIndex("row", work.getDenseShape(factor)[axis]);
      table.dense.push_back(subscript);
    }
    table.space.add(work, factor);
  }
  if (llvm::any_of(
          looped,
          [&](int64_t index) { return table.space.all.count(index); }) ||
      (work.isForGradient && table.read.size() > 1))
    return std::nullopt;
  table.isTable = true;
  for (const Subscript &axis : dense) {
    if (looped.count(axis.value))
      continue;
    table.dense.push_back(axis);
    table.read.push_back(axis);
  }
  table.text += ", for each row that could be gathered";
  return table;
}

static Indices getSummedIndices(const Decomposition &work,
                                const Product &product, const Access &output) {
  Indices summed;
  for (const Access &factor : product.factors)
    summed.merge(work.getIndices(factor));
  for (int64_t index : work.getIndices(output))
    summed.erase(index);
  return summed;
}

/// The work of the product once the group has become its temporary, and the
/// elements of that.
static std::pair<Work, Lengths> measureRest(Decomposition &work,
                                            const Product &product,
                                            const Access &output,
                                            const Group &group) {
  Space rest{nullptr, {}, work.getIndices(output)};
  Product others;
  for (size_t position = 0; position < product.factors.size(); ++position)
    if (!llvm::is_contained(group.positions, position))
      rest.add(work, others.factors.emplace_back(product.factors[position]));
  rest.all.merge(work.getIndices({0, group.read}));
  Lengths elements = work.getShape(group.dense);
  if (group.sparse.empty()) {
    others.factors.push_back(work.addDense(
        "T", std::make_shared<Variable>(Variable{nullptr, group.dtype}),
        group.read));
  } else {
    rest.modes = work.getIndices({0, group.modes});
    rest.pattern = work.create<UnionOp>(
        work.getPatternType(group.modes.size()), group.space.pattern,
        findModes(group.sparse[0], group.modes));
    elements.push_back(work.countEntries(rest.pattern));
    others.factors.clear();
  }
  return {Work(work, others, output, rest.getLengths(work)), elements};
}

/// The lookups of these accesses that may be padding.
static Subscripts listPadding(const Decomposition &work,
                              ArrayRef<Access> accesses) {
  Subscripts found;
  for (const Access &access : accesses)
    for (const Subscript &each : work.tables.getAllSubscripts(access))
      if (work.mayBePadding({0, {each}}) && !llvm::is_contained(found, each))
        found.push_back(each);
  return found;
}

/// Those that only the group has.
static Subscripts listLostPadding(const Decomposition &work,
                                  const Product &product, const Access &output,
                                  const Group &group) {
  std::vector<Access> rest = {output};
  for (auto [position, factor] : llvm::enumerate(product.factors))
    if (!llvm::is_contained(group.positions, position))
      rest.push_back(factor);
  Subscripts lost = listPadding(work, group.product.factors),
             kept = listPadding(work, rest);
  llvm::erase_if(
      lost, [&](Subscript each) { return llvm::is_contained(kept, each); });
  return lost;
}

/// A temporary cannot say where padding has left it no term. So each of its
/// cells must be wholly padding or not at all, for the rest to look up again.
static bool suitsPadding(const Decomposition &work, const Product &product,
                         const Access &output, const Group &group) {
  if (listPadding(work, product.factors).empty() && !work.mayBePadding(output))
    return true;
  // With nothing summed, that could go on for ever.
  if (group.dense.size() == group.space.all.size() &&
      !listLostPadding(work, product, output, group).empty())
    return false;
  return !work.isForGradient && !group.isTable && group.sparse.empty() &&
         llvm::set_is_subset(
             work.getIndices({0, listPadding(work, group.product.factors)}),
             work.getIndices({0, group.dense}));
}

static std::vector<Group>
listGroups(Decomposition &work, const Product &product, const Access &output) {
  std::vector<size_t> tensors;
  for (auto [position, factor] : llvm::enumerate(product.factors))
    if (!factor.subscripts.empty())
      tensors.push_back(position);
  std::vector<Group> groups;
  for (int64_t index : getSummedIndices(work, product, output)) {
    Group group(work, product, output, findFactors(work, product, index));
    group.text = work.tables.indices[index] + " is summed first";
    if (std::optional<Group> table = group.tabulate(work);
        table && group.positions.size() > 1)
      groups.push_back(*table);
    // Nothing bounds a sparse temporary whose pattern is unknown.
    if (tensors.size() > 2 && group.positions.size() < tensors.size() &&
        (group.sparse.empty() || (work.oracle && !group.hasLookups)))
      groups.push_back(group);
  }
  auto allAre = [&](DType dtype) {
    return llvm::all_of(tensors, [&](size_t position) {
      return work.getType(product.factors[position]) == dtype;
    });
  };
  // In TF32, tensor cores fold a third factor in, though at half their rate.
  bool rounds = work.op.getZeroFill() && work.target.isGpu() &&
                tensors.size() == 3 && allAre(DType::BF16) &&
                work.getType(output) == DType::BF16 && !work.isForGradient;
  if (tensors.size() < 3 || tensors.size() > kMostPaired ||
      (work.op.getZeroFill() && !rounds) || work.accumulator != DType::F32 ||
      llvm::any_of(tensors, [&](size_t position) {
        return work.isSparse(product.factors[position]);
      }))
    return groups;
  for (auto [at, first] : llvm::enumerate(tensors)) {
    for (size_t second : ArrayRef(tensors).drop_front(at + 1)) {
      Group group(work, product, output, {first, second});
      group.text = concat(work.getName(product.factors[first]), " and ",
                          work.getName(product.factors[second]),
                          " are multiplied first");
      group.dtype = rounds ? DType::BF16 : group.dtype;
      if (group.dense.size() == group.space.all.size())
        groups.push_back(group);
    }
  }
  return groups;
}

/// The sparse factor through which a dense group's temporary would be read, if
/// any, and the axes of that temporary which it decides.
static std::pair<const Access *, Shape> findSparseReader(Decomposition &work,
                                                         const Product &product,
                                                         const Group &group) {
  for (const Access &factor : product.factors) {
    Indices modes = work.getIndices({0, work.getModes(factor)});
    Shape axes;
    for (auto [axis, read] : llvm::enumerate(group.read))
      if (llvm::any_of(work.getIndices({0, {read}}),
                       [&](int64_t index) { return modes.count(index); }))
        axes.push_back(int64_t(axis));
    if (group.sparse.empty() && !axes.empty())
      return {&factor, axes};
  }
  return {};
}

/// Whether the group's temporary would be read just at the entries of a pattern
/// in large blocks. That is left to insum-choose, which computes those alone.
static bool isReadInBlocks(Decomposition &work, const Product &product,
                           const Group &group) {
  SmallVector<Value> patterns;
  if (auto [reader, axes] = findSparseReader(work, product, group); reader)
    patterns.assign(axes.size(), work.getPattern(*reader));
  for (const Subscript &each : group.read)
    if (each.kind == Subscript::Indirect)
      if (auto list = work.getBuffer(work.tables.lookups[each.value])
                          ->value.getDefiningOp<CoordinatesOp>())
        patterns.push_back(list.getPattern());
  return patterns.size() > 1 &&
         llvm::all_of(group.product.factors,
                      [&](const Access &factor) {
                        return getBytes(work.getType(factor)) == 2;
                      }) &&
         work.oracle && work.target.isGpu() &&
         work.oracle->ask({patterns[0]}, [device = work.oracle->getDevice()](
                                             const ::insum::Data &found) {
           ::insum::SharedPattern &pattern = *found[0].pattern;
           return pattern.getNumEntries() >= 1 << 16 &&
                  !pattern.findLargeBlocks(device).empty();
         });
}

/// The group that is best computed first, if any is.
static std::optional<Group>
findSplit(Decomposition &work, const Product &product, const Access &output) {
  // These are the work of the whole, the elements of each factor, and then for
  // each candidate, the work of its two kernels and its temporary.
  Space whole{nullptr, {}, work.getIndices(output)};
  for (const Access &factor : product.factors)
    whole.add(work, factor);
  std::vector<Lengths> counts;
  std::vector<double> rates;
  auto add = [&](const Work &kernel) {
    llvm::append_range(counts, kernel.counts);
    rates.push_back(kernel.matrixTerm);
  };
  add(Work(work, product, output, whole.getLengths(work)));
  for (const Access &factor : product.factors) {
    Space own;
    own.add(work, factor);
    counts.push_back(own.getLengths(work));
  }
  size_t first = counts.size();
  std::vector<Group> candidates;
  for (const Group &group : listGroups(work, product, output)) {
    // Only whole rows can be hidden from a gradient.
    if (Shape axes = findSparseReader(work, product, group).second;
        (work.isForGradient && axes.size() > 1) ||
        !suitsPadding(work, product, output, group))
      continue;
    Lengths points = group.space.getLengths(work);
    // The rest has a pattern, which takes time to find.
    if (!group.sparse.empty() &&
        !work.decide({counts[0], points}, [](const std::vector<double> &terms) {
          return terms[1] + kLaunchCost < terms[0] / kLeastGain;
        }))
      continue;
    auto [rest, elements] = measureRest(work, product, output, group);
    Work early(work, group.product, {0, group.dense}, points);
    // Where both factors are gathered, each term would be two loads.
    if (early.matrixTerm == kStaged &&
        (findSparseReader(work, product, group).second.size() > 1 ||
         llvm::count_if(group.read, [](Subscript each) {
           return each.kind == Subscript::Indirect;
         }) > 1))
      early.matrixTerm /= 3;
    add(early);
    add(rest);
    counts.push_back(elements);
    candidates.push_back(group);
  }
  if (candidates.empty())
    return std::nullopt;
  constexpr size_t kLists = 7;
  size_t best = work.decide(counts, [=](const std::vector<double> &sizes) {
    double room = kModestElements;
    double least = Work::estimate(sizes.data(), rates[0]) / kLeastGain;
    for (size_t factor = 3; factor < first; ++factor)
      room = std::max(room, kLargestGrowth * sizes[factor]);
    size_t found = 0;
    for (size_t at = first, rate = 1; at < sizes.size();
         at += kLists, rate += 2) {
      double cost = Work::estimate(&sizes[at], rates[rate]) +
                    Work::estimate(&sizes[at + 3], rates[rate + 1]) +
                    kLaunchCost + kElementCost * sizes[at + 6];
      if (cost < least && sizes[at + 6] <= room)
        std::tie(least, found) = std::pair(cost, at);
    }
    return found;
  });
  if (best == 0)
    return std::nullopt;
  const Group &group = candidates[(best - first) / kLists];
  if (isReadInBlocks(work, product, group))
    return std::nullopt;
  if (work.explains()) {
    std::vector<double> terms = work.count(counts);
    work.remark(concat("order: ", group.text, ", for ",
                       terms[best] + terms[best + 3], " terms instead of ",
                       terms[0]));
  }
  return group;
}

bool gainsByOrder(Decomposition &work, const Product &product,
                  const Access &output) {
  return findSplit(work, product, output).has_value();
}

/// A row that nothing gathers has a gradient of 0, which must not meet an Inf.
/// So such rows become zeros, and pass no gradient on.
static void hideUnusedRows(Decomposition &work, Group &table, int64_t axis,
                           const Access *reader) {
  Subscript row = table.dense[axis];
  Product counted{1};
  if (reader)
    counted.factors = {
        addOnes(work, work.getPattern(*reader), {}, work.getModes(*reader))};
  Access uses = work.addDense(
      "uses", work.allocate(DType::I32, work.getShape({row})), {row});
  work.emit({uses.tensor, {table.read[axis]}}, Statement::Add, counted,
            /*fresh=*/true)
      ->setAttr(kDetachedAttrName, work.b.getUnitAttr());
  for (Access &factor : table.product.factors) {
    if (!work.getIndices(factor).count(row.value))
      continue;
    Subscripts axes;
    for (int64_t index :
         orderAxes(work, {1, {factor}}, work.getIndices(factor)))
      axes.push_back({Subscript::Index, index});
    Term zero = Term::multiply(0);
    Access chosen = work.addBracket(Term::call(
        Builtin::Where, {Term::call(Builtin::Different, {Term::of(uses), zero}),
                         Term::of(factor), zero}));
    DType dtype = ::insum::getBytes(work.getType(factor)) > 1
                      ? work.getType(factor)
                      : work.accumulator;
    factor = work.addDense(work.getName(factor) + "_used",
                           work.allocate(dtype, work.getShape(axes)), axes);
    work.emit(factor, Statement::Assign, {1, {chosen}}, /*fresh=*/true);
  }
}

/// Replaces a group with at most one sparse factor by its temporary.
static void sumEarly(Decomposition &work, Product &product,
                     const Access &output, Group group) {
  if (work.isForGradient) {
    auto [reader, axes] = findSparseReader(work, product, group);
    if (group.isTable && axes != Shape{0})
      hideUnusedRows(work, group, 0, nullptr);
    if (reader)
      hideUnusedRows(work, group, axes[0], reader);
  }
  Subscripts lost = listLostPadding(work, product, output, group),
             all = group.modes;
  all.insert(all.end(), group.dense.begin(), group.dense.end());
  // Where no entry is absent, nothing is lost by being dense.
  bool dense = group.sparse.empty() ||
               (work.outputModes == 0 &&
                work.assume(Property::Full, group.space.pattern,
                            findModes(group.sparse[0], group.modes)));
  Access temporary;
  if (dense) {
    temporary =
        work.addDense(work.nameTemporary(),
                      work.allocate(group.dtype, work.getShape(all)), all);
    work.emit(temporary, Statement::Assign, group.product, /*fresh=*/true);
    llvm::copy(group.read, temporary.subscripts.begin() + group.modes.size());
  } else {
    temporary = sumToSparse(work, {group.product}, group.modes, group.dense,
                            work.accumulator);
  }
  for (size_t at = group.positions.size(); at-- > 1;)
    product.factors.erase(product.factors.begin() + group.positions[at]);
  product.factors[group.positions[0]] = temporary;
  for (const Subscript &lookup : lost)
    product.factors.push_back(work.addDense(
        "present", work.getOnes({work.getRange(lookup)}), {lookup}));
  // Over a list of its rows, the rest may be a product of matrices.
  if (dense || group.modes.size() != 1 || group.dense.empty() ||
      product.factors.size() != 2 ||
      work.getIndices(output).count(group.modes[0].value))
    return;
  Access &other = product.factors[1 - group.positions[0]];
  if (work.isSparse(other) || work.brackets.count(other.tensor))
    return;
  EntryList rows(work, temporary);
  rows.replace(other);
  all[0] = rows.entry;
  product.factors[group.positions[0]] = work.addDense(
      work.getName(temporary) + "_values", work.getBuffer(temporary), all);
}

/// Among several sparse factors, one that can be summed against dense factors
/// costs its entries alone, where a join may make many more.
static std::optional<Group> findCheapGroup(Decomposition &work,
                                           const Product &product,
                                           const Access &output) {
  Indices modes;
  for (const Access &factor : product.factors)
    modes.merge(work.getIndices({0, work.getModes(factor)}));
  std::vector<Group> groups;
  std::vector<Lengths> counts;
  for (int64_t index : getSummedIndices(work, product, output)) {
    Group group(work, product, output, findFactors(work, product, index));
    if (group.sparse.size() == 1 && group.positions.size() > 1 &&
        !group.hasLookups &&
        llvm::none_of(group.dense, [&](const Subscript &axis) {
          return modes.count(axis.value);
        })) {
      groups.push_back(group);
      counts.push_back(group.space.getLengths(work));
    }
  }
  auto best = work.decide(counts, [](const std::vector<double> &terms) {
    std::optional<size_t> found;
    // A sum over an empty index has no term, which a temporary would hide.
    for (size_t at = 0; at < terms.size(); ++at)
      if (terms[at] > 0 && (!found || terms[at] < terms[*found]))
        found = at;
    return found;
  });
  return best ? std::optional(groups[*best]) : std::nullopt;
}

void contract(Decomposition &work, Product &product, const Access &output) {
  auto isSparse = [&](const Access &factor) { return work.isSparse(factor); };
  while (std::count_if(product.factors.begin(), product.factors.end(),
                       isSparse) > 1) {
    if (work.statement.term.has(Term::Equal))
      fail("expected at most one sparse factor beside insum.equal");
    if (std::optional<Group> group = findCheapGroup(work, product, output))
      sumEarly(work, product, output, *group);
    else
      joinTwo(work, product, output);
  }
  if (!mayReorder(work.op))
    return;
  while (std::optional<Group> group = findSplit(work, product, output))
    sumEarly(work, product, output, *group);
}

} // namespace mlir::insum::algebra
