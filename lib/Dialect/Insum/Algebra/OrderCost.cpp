//===- OrderCost.cpp - Which factors pay to be multiplied first -----------===//

#include "Groups.h"
#include "llvm/ADT/SetOperations.h"

namespace mlir::insum::algebra {

/// In terms: a launch, and the writing and reading of a temporary's element.
static constexpr double kLaunchCost = 1 << 15, kElementCost = 4;
/// A term of a product of matrices: on the CPU, on a GPU, and on tensor cores.
static constexpr double kOnCores = 0.5, kStaged = 0.2, kOnTensorCores = 0.02;
/// The shortest side that makes one.
static constexpr double kShortestSide = 12;
/// Estimates are rough, so a split must save this much.
static constexpr double kLeastGain = 1.25;
/// A temporary may have this many elements, or a few times the factors'.
static constexpr double kModestElements = 1 << 26, kLargestGrowth = 4;

namespace {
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
  bool isSplit = false;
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
    // Another goes into a matrix, which is then split in two.
    if (tensors.size() == 3 && work.target.hasWarpgroups() &&
        !work.op.getZeroFill()) {
      auto *weight = &*llvm::min_element(tensors, [&](auto &left, auto &right) {
        return work.getIndices(left).size() < work.getIndices(right).size();
      });
      isSplit = llvm::count_if(tensors, [&](const Access &factor) {
                  return llvm::set_is_subset(work.getIndices(*weight),
                                             work.getIndices(factor));
                }) == 3;
      if (isSplit)
        tensors.erase(tensors.begin() + (weight - tensors.data()));
    }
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
  matrixTerm = !work.target.isGpu() ? kOnCores
               : llvm::all_of(tensors, isNarrow)
                   ? kOnTensorCores * (isSplit ? 2.5 : 1)
                   : kStaged;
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

/// Whether the group's temporary would be read just at the entries of a pattern
/// in large blocks. That is left to insum-choose, which computes those alone. A
/// gradient in f32 may yet turn out to be a copy of one in 16 bits.
static bool isReadInBlocks(Decomposition &work, const Product &product,
                           const Group &group) {
  SmallVector<Value> patterns;
  if (auto [reader, axes] = findSparseReader(work, product, group); reader)
    patterns.assign(axes.size(), work.getPattern(*reader));
  for (const Subscript &each : work.tables.getAllSubscripts({0, group.read}))
    if (each.kind == Subscript::Indirect)
      if (auto list = work.getBuffer(work.tables.lookups[each.value])
                          ->value.getDefiningOp<CoordinatesOp>())
        patterns.push_back(list.getPattern());
  return patterns.size() > 1 &&
         llvm::any_of(group.product.factors,
                      [&](const Access &factor) {
                        return getBytes(work.getType(factor)) == 2;
                      }) &&
         work.oracle && work.target.isGpu() &&
         work.oracle->ask({patterns[0]}, [device = work.oracle->getDevice()](
                                             const ::insum::Data &found) {
           return !found[0].pattern->findLargeBlocks(device).empty();
         });
}

std::optional<Group> findSplit(Decomposition &work, const Product &product,
                               const Access &output) {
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
  std::vector<Share> shares;
  for (Group &group : listGroups(work, product, output)) {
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
    shares.push_back(shareSum(work, product, group));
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
      Share share = shares[rate / 2];
      double cost = share.terms * Work::estimate(&sizes[at], rates[rate]) +
                    Work::estimate(&sizes[at + 3], rates[rate + 1]) +
                    kLaunchCost + share.elements * kElementCost * sizes[at + 6];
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

} // namespace mlir::insum::algebra
