//===- Cost.cpp - What a kernel would cost, for fusion to compare ---------===//
//
// No schedule is known yet, so this counts what any would have to do: read each
// operand, gather a row for each entry, and compute each node.
//
//===----------------------------------------------------------------------===//

#include "Dialect/Insum/Analysis/Chain.h"
#include "Dialect/Insum/Analysis/Requests.h"
#include "Lists.h"
#include "insum/Dialect/Insum/IR/Numbers.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "llvm/ADT/SetOperations.h"

namespace mlir::insum::fusion {

/// What a byte costs from the last cache and from the nearest, beside one from
/// memory, and the least that a gather moves.
static constexpr double kGathered = 0.5, kNear = 0.02, kSectorBytes = 32;
/// A value serves about so many neighbours along an index that it lacks.
static constexpr double kReuse = 4;
/// What an atomic addition to a byte costs in the last cache and in memory, and
/// a position of a scatter that one worker of a GPU takes alone.
static constexpr double kAtomic = 0.9, kFarAtomic = 2, kSerial = 1e5;
static constexpr double kAddressInstructions = 6, kFunctionInstructions = 25;

static double countInstructions(Ref node) {
  if (node->kind == Node::Across)
    return 2;
  if (node->kind != Node::Scalar || node->operands.empty())
    return 0;
  if (node->is<arith::DivFOp>() || node->is<math::ExpOp>())
    return cast<arith::ArithFastMathInterface>(node->model)
                       .getFastMathFlagsAttr()
                       .getValue() == arith::FastMathFlags::afn
               ? 4
               : 10;
  return isa<math::MathDialect>(node->model->getDialect()) &&
                 !node->is<math::AbsFOp>()
             ? kFunctionInstructions
             : 1;
}

namespace {
class Estimate {
public:
  Estimate(const Kernel &unbound, Graph &graph, Lengths &lengths,
           const Target &target)
      : kernel(bindHeld(unbound, graph)), entries(unbound.findEntries()),
        summed(unbound.getSummed()), indices(kernel.getIndices()),
        lengths(lengths), target(target) {}
  double getTotal();
  bool isChain();
  bool hasProductAtEachPosition();

private:
  double getExtent(Ref index) {
    return ShapedType::isStatic(index->extent)
               ? double(index->extent)
               : lengths.estimate(index->number);
  }
  double countPoints(ArrayRef<Ref> along);
  double countEvaluations(ArrayRef<Ref> free);
  double countTraffic(Value tensor, ArrayRef<Ref> subscripts, bool isOwnRow);
  Refs listReused(bool withPositions);
  double getSpeedOfProduct();
  double getIdleness();
  double getIdlenessOfChain();
  double estimateCollisions(Ref list);

  Kernel kernel;
  Entries entries;
  RefSet summed, indices;
  Lengths &lengths;
  const Target &target;
  /// The entries that share what they gather.
  double sharing = 1;
  /// Those of a chain's products, and its scores.
  RefSet features;
  Refs scores;
};
} // namespace

double Estimate::countPoints(ArrayRef<Ref> along) {
  double points = 1;
  for (Ref index : along)
    points *= getExtent(index);
  return points;
}

double Estimate::countEvaluations(ArrayRef<Ref> free) {
  double count = countPoints(free);
  for (Ref index : indices)
    if (!llvm::is_contained(free, index) && !features.contains(index))
      count *= std::max(1.0, getExtent(index) / kReuse);
  return count;
}

double Estimate::countTraffic(Value tensor, ArrayRef<Ref> subscripts,
                              bool isOwnRow) {
  RefSet free;
  for (Ref subscript : subscripts)
    free.insert_range(subscript->free);
  double bytes = getBytes(tensor.getType());
  double touched = countPoints(free.getArrayRef()) * bytes;
  if (llvm::none_of(subscripts,
                    [](Ref each) { return each->kind == Node::Load; }))
    return touched;
  double row = bytes;
  for (Ref subscript : llvm::reverse(subscripts)) {
    if (subscript->kind != Node::Index)
      break;
    row *= getExtent(subscript);
  }
  return std::min(touched, lengths.estimateBytes(tensor)) +
         (isOwnRow ? 0
                   : kGathered * touched / sharing *
                         std::max(1.0, kSectorBytes / row));
}

/// The factors of a product that have any of these indices, if all are loads in
/// 16 bits. Otherwise there is a null among them.
static Refs listMatrices(Ref node, ArrayRef<Ref> features) {
  if (llvm::none_of(features, [&](Ref index) { return node->uses(index); }))
    return {};
  if (node->is<arith::MulFOp>()) {
    Refs all = listMatrices(node->operands[0], features);
    all.append(listMatrices(node->operands[1], features));
    return all;
  }
  Ref load = node->is<arith::ExtFOp>() ? node->operands[0] : nullptr;
  return {load && load->kind == Node::Load && getBytes(load->type) == 2
              ? load
              : nullptr};
}

/// As Chain::find, in brief.
bool Estimate::isChain() {
  if (!target.isGpu() || kernel.isSorted || kernel.terms.empty() ||
      kernel.combiner == Combiner::Mean || !kernel.ownsCells())
    return false;
  auto isFeature = [](Ref index) { return Chain::canHold(index->extent); };
  // Whether only the first varies along the output, or along the sum.
  auto differs = [&](Ref own, Ref other, bool isSummed) {
    if (entries.index)
      return llvm::any_of(listNodes(own), [&](Ref each) {
        return findMode(each, entries) >= 0 &&
               llvm::is_contained(kernel.getCell(), each) != isSummed;
      });
    return llvm::any_of(own->free, [&](Ref index) {
      return !other->uses(index) && summed.contains(index) == isSummed &&
             getExtent(index) >= 32;
    });
  };
  Refs sides;
  for (Ref node : listNodes(kernel.terms)) {
    if (node->kind != Node::Across)
      continue;
    sides =
        listMatrices(node->operands[0], ArrayRef(node->operands).drop_front());
    if (node->operands.size() != 2 || !isFeature(node->operands[1]) ||
        sides.size() != 2 || llvm::is_contained(sides, nullptr))
      return false;
    if (!differs(sides[0], sides[1], /*isSummed=*/false))
      std::swap(sides[0], sides[1]);
    if (!differs(sides[0], sides[1], /*isSummed=*/false) ||
        !differs(sides[1], sides[0], /*isSummed=*/true))
      return false;
  }
  if (sides.empty())
    return false;
  // What a score varies along is no feature of a sum.
  Refs own = llvm::filter_to_vector<6>(kernel.getCell(), [&](Ref index) {
    return index->kind == Node::Index &&
           llvm::none_of(listNodes(kernel.terms), [&](Ref node) {
             return node->kind == Node::Across && node->uses(index);
           });
  });
  double held = 0;
  for (Ref term : kernel.terms) {
    Refs matrices = listMatrices(term, own);
    if (matrices.size() > 1 || llvm::is_contained(matrices, nullptr))
      return false;
    held += matrices.empty() ? 0 : countPoints(own);
  }
  bool fits = (held == 0 || mayRoundWeights(kernel.ops[0], sides[0]->type)) &&
              held <= Chain::kMostFeatures && llvm::all_of(own, isFeature) &&
              (!entries.index || lengths.findBlockSide(entries.pattern) > 0);
  if (!fits)
    return false;
  features.insert_range(own);
  for (Ref node : listNodes(kernel.terms)) {
    if (node->kind != Node::Across)
      continue;
    scores.push_back(node);
    features.insert(node->operands[1]);
  }
  return true;
}

/// The loads that could be the matrices of a product. The positions of a
/// scatter may be rows of that.
Refs Estimate::listReused(bool withPositions) {
  Ref list = withPositions ? findList(kernel) : nullptr;
  auto isParallel = [&](Ref index) {
    return !summed.contains(index) || (list && list->uses(index));
  };
  auto isReused = [&](Ref load) {
    return load->kind == Node::Load &&
           llvm::any_of(summed,
                        [&](Ref index) {
                          return load->uses(index) && getExtent(index) >= 8;
                        }) &&
           llvm::any_of(indices, [&](Ref index) {
             return !load->uses(index) && isParallel(index) &&
                    getExtent(index) >= 16;
           });
  };
  Refs matrices =
      llvm::filter_to_vector<6>(kernel.factors && kernel.terms.size() == 1
                                    ? ArrayRef(*kernel.factors)
                                    : listNodes(kernel.terms).getArrayRef(),
                                isReused);
  return llvm::all_of(matrices,
                      [&](Ref each) { return each->free == matrices[0]->free; })
             ? Refs()
             : matrices;
}

bool Estimate::hasProductAtEachPosition() {
  Ref list = findList(kernel);
  if (!list || !target.hasWarpgroups() || !kernel.factors ||
      kernel.terms.size() != 1 || !kernel.terms[0]->type.isF32())
    return false;
  Refs sides = llvm::filter_to_vector<6>(
      listReused(/*withPositions=*/false), [&](Ref load) {
        return llvm::any_of(kernel.getCell(), [&](Ref index) {
          return index != list && load->uses(index) && getExtent(index) >= 64;
        });
      });
  return sides.size() == 2 && llvm::all_of(sides, [&](Ref load) {
           return list->operands.size() == 1 && load->uses(list->operands[0]);
         });
}

/// A plain product of matrices has tensor cores, or tiles in shared memory.
/// Fused with anything more, or sorted, a GPU loads its operands for nearly
/// every term.
double Estimate::getSpeedOfProduct() {
  bool isPlain = kernel.factors && kernel.terms.size() == 1;
  Refs matrices = listReused(/*withPositions=*/true);
  if (matrices.empty() || (entries.index && !isPlain))
    return 1;
  if (!isPlain || (kernel.isSorted && !hasProductAtEachPosition()))
    return target.isGpu() ? 0.25 : 1;
  return target.isGpu() && getBytes(matrices[0]->type) != 4 ? 32 : 3;
}

/// Several sums are never split between workers, unless a plan splits them.
double Estimate::getIdleness() {
  if (entries.index || kernel.terms.size() < 2)
    return 1;
  double cells = countPoints(kernel.getCell());
  // A warp shares a cell's sum only if it can read along that.
  bool isAlongRows = llvm::any_of(kernel.listNodes(), [&](Ref node) {
    int64_t axis =
        node->kind == Node::Load ? findContiguousAxis(node->tensor) : -1;
    return axis >= 0 && summed.contains(node->operands[axis]) &&
           !llvm::set_is_subset(node->free, summed);
  });
  double workers = !target.isGpu()
                       ? target.units
                       : 256.0 * target.units / (isAlongRows ? 32 : 1);
  return std::max(1.0, workers / cells);
}

/// Each score past two narrows the tiles that a chain has registers for. Only a
/// plan splits its sum, so it takes as many thread blocks as its rows do.
double Estimate::getIdlenessOfChain() {
  Refs rows = llvm::filter_to_vector<6>(kernel.getCell(), [&](Ref index) {
    return llvm::any_of(scores, [&](Ref score) { return score->uses(index); });
  });
  double idle =
      entries.index ? 1 : 64 * double(target.units) / countPoints(rows);
  return std::max(1.0, idle) * std::max(1.0, double(scores.size()) - 1);
}

/// What a scatter costs for having no rows that workers own.
double Estimate::estimateCollisions(Ref list) {
  double positions = countPoints(list->operands);
  Type sum = kernel.terms[0]->type;
  if (kernel.isDeterministic() && kernel.isSum() && !sum.isInteger())
    return kSerial * positions;
  double row = getBytes(sum);
  for (Ref subscript : kernel.getCell())
    row *= subscript == list ? 1 : getExtent(subscript);
  const Output &output = kernel.outputs[0];
  double bytes = lengths.estimateBytes(output.result), rounding = 0;
  // Narrower cells are summed in a workspace, which is set and then read.
  if (double growth =
          double(getBytes(sum)) / double(getBytes(output.result.getType()));
      growth > 1) {
    bytes *= growth;
    rounding = 2 * (output.blank ? bytes : std::min(bytes, positions * row));
  }
  // With a sum at each position, the list is grouped already, or the atomics
  // are the lesser part.
  if (summed.size() > list->operands.size() && !hasProductAtEachPosition())
    return 0;
  return rounding +
         (bytes <= double(target.cacheBytes) ? kAtomic : kFarAtomic) *
             positions * row;
}

double Estimate::getTotal() {
  // The bytes that memory moves while a lane does one instruction, and while a
  // kernel starts.
  double instruction = target.isGpu() ? 0.1 : 0.4;
  double launch = target.isGpu() ? 6e6 : 5e4;
  auto isOwnRow = [&](ArrayRef<Ref> subscripts) {
    return llvm::all_of(subscripts, [&](Ref each) {
      return each->kind != Node::Load ||
             (findMode(each, entries) >= 0 &&
              llvm::is_contained(kernel.getCell(), each));
    });
  };
  double traffic = 0, work = 0, finish = 0, launches = 1;
  bool chains = isChain();
  double speed = chains ? 32 : getSpeedOfProduct();
  if (chains && entries.index)
    sharing = double(lengths.findBlockSide(entries.pattern));
  Refs roots = kernel.terms;
  RefSet inTerms = listNodes(roots);
  for (Ref node : kernel.listNodes()) {
    double each = instruction * countInstructions(node);
    if (node->kind == Node::Load) {
      traffic +=
          countTraffic(node->tensor, node->operands, isOwnRow(node->operands));
      each = kNear * getBytes(node->type);
      // An element that is gathered alone needs an address of its own.
      if (!isOwnRow(node->operands) && node->free.size() < indices.size())
        each += kAddressInstructions * instruction;
    }
    ArrayRef<Ref> free =
        node->kind == Node::Across ? node->operands[0]->free : node->free;
    // Tensor cores do nothing for a function of the scores.
    bool isWeight = chains && node->kind == Node::Scalar &&
                    llvm::none_of(free, [&](Ref index) {
                      return features.contains(index);
                    });
    if (inTerms.contains(node) || kernel.terms.empty())
      work += each * countEvaluations(free) / (isWeight ? 1 : speed);
    else
      finish += each;
  }
  // In one pass, a CPU scales its sums by a second exp for each score.
  if (kernel.combiner == Combiner::Softmax && !target.isGpu())
    work += instruction * kFunctionInstructions *
            countPoints(kernel.terms[0]->free);
  for (const Output &output : kernel.outputs)
    traffic += countTraffic(output.result, output.cell, isOwnRow(output.cell)) *
               (output.blank ? 1 : 2);
  if (Ref list =
          target.isGpu() && !kernel.isSorted ? findList(kernel) : nullptr)
    traffic += estimateCollisions(list);
  if (finish > 0)
    traffic += finish * lengths.estimateBytes(kernel.outputs[0].result) /
               getBytes(kernel.outputs[0].result.getType());
  // A scatter that has no plan needs its output cleared.
  if (!kernel.isChanged && kernel.outputs[0].blank &&
      kernel.outputs[0].blank != kernel.outputs[0].start)
    ++launches;
  // Only a plain product may be given blocks, and with them tensor cores.
  if (kernel.factors && kernel.values &&
      kernel.values->tensor.getDefiningOp<ValuesOp>())
    traffic *= target.isGpu() && getBytes(kernel.values->type) < 4 ? 0.25 : 0.7;
  double busy = traffic + work;
  if (!chains)
    return launches * launch + busy * getIdleness();
  // No kernel that is over within a few launches' time runs near its peak.
  return launches * launch +
         std::max(busy, busy * getIdlenessOfChain() - 3 * launch);
}

double estimateCost(const Kernel &kernel, Graph &graph, Lengths &lengths,
                    const Target &target) {
  return Estimate(kernel, graph, lengths, target).getTotal();
}

bool isChain(const Kernel &kernel, Graph &graph, Lengths &lengths,
             const Target &target) {
  return Estimate(kernel, graph, lengths, target).isChain();
}

bool hasProductAtEachPosition(const Kernel &kernel, Graph &graph,
                              Lengths &lengths, const Target &target) {
  return Estimate(kernel, graph, lengths, target).hasProductAtEachPosition();
}

} // namespace mlir::insum::fusion
