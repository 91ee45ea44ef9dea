//===- Copies.cpp - Copying an operand so that lanes can follow it --------===//
//
// In y[b,o] = x[b,i] * W[o,i] with W sparse, only b can be a vector, and
// neither x nor y is contiguous along it. Two transpositions cost far less than
// that does.
//
//===----------------------------------------------------------------------===//

#include "Copies.h"
#include "Chooser.h"
#include "Dialect/Insum/Analysis/Statements.h"
#include "insum/Support/Error.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include <numeric>

namespace mlir::insum {

/// Estimates are rough, so copies must save this share of the time, or else so
/// many times their own.
static constexpr double kLeastSaving = 0.25, kLeastReturn = 2;
/// A shorter index fills no sector.
static constexpr int64_t kShortest = 4;
/// Of the operands that could be copied for one index, only the largest are.
static constexpr size_t kMostCopies = 3;

EinsumOp createCopy(ImplicitLocOpBuilder &b, Access from, Access to,
                    ArrayRef<int64_t> axes) {
  Accesses accesses;
  for (int64_t axis : llvm::seq(to.type.getRank())) {
    accesses.indexNames.push_back(b.getStringAttr("d" + Twine(axis)));
    to.subscripts[axis] = {axis};
    from.subscripts[axis] = {axes.empty() ? axis : axes[axis]};
  }
  accesses.all = {from, to};
  return createEinsum(
      b, createStepLocation(accesses.str(Combiner::Assign), b.getLoc()),
      accesses, Combiner::Assign, /*regions=*/0);
}

namespace {
/// An operand with one of its axes moved to the end.
struct Move {
  unsigned position;
  int64_t axis;
  double bytes;
  int64_t alignment;

  /// For each axis of the copy, that of the operand.
  SmallVector<int64_t> getOrder(const Access &access) const {
    auto order = llvm::to_vector(llvm::seq(access.type.getRank()));
    std::rotate(order.begin() + axis, order.begin() + axis + 1, order.end());
    return order;
  }
  /// The copy, without a value.
  Access apply(const Access &access) const;
};
} // namespace

Access Move::apply(const Access &access) const {
  SmallVector<int64_t> order = getOrder(access);
  MLIRContext *context = access.type.getContext();
  return {nullptr,
          RankedTensorType::get(applyPermutation(access.type.getShape(), order),
                                access.type.getElementType()),
          applyPermutation(access.subscripts, order),
          FactsAttr::getEmpty(context).withAlignment(alignment),
          StringAttr::get(context, access.name.getValue() + "_copy")};
}

/// Whether a temporary can stand for this operand.
static bool canCopy(EinsumOp op, const Accesses &accesses, unsigned position) {
  const Access &access = accesses.all[position];
  if (!isa<TensorType>(access.value.getType()) || access.type.getRank() < 2 ||
      getBytes(access.type) < 2 || access.facts.getValues() ||
      access.facts.getPadded() || access.facts.getHoles())
    return false;
  return position + 1 < accesses.all.size() ||
         (op.getCombiner() == Combiner::Assign && accesses.further.empty() &&
          int64_t(accesses.getDirect().count()) == access.type.getRank());
}

static SmallVector<Move> listMoves(EinsumOp op, const Accesses &accesses,
                                   int64_t index) {
  SmallVector<Move> moves;
  for (unsigned position = accesses.numTensors; position < accesses.all.size();
       ++position) {
    const Access &access = accesses.all[position];
    const auto *found = llvm::find(access.subscripts, Subscript{index});
    if (!isa<TensorType>(access.value.getType())) {
      if (found != access.subscripts.end())
        return {};
      continue;
    }
    if (found == access.subscripts.end() || !canCopy(op, accesses, position) ||
        getContiguousIndex(access) == index)
      continue;
    moves.push_back({position, found - access.subscripts.begin()});
  }
  // The least that each could take.
  for (Move &move : moves) {
    const Access &access = accesses.all[move.position];
    move.alignment = 16;
    move.bytes = double(getBytes(access.type));
    for (const Subscript &subscript : access.subscripts)
      move.bytes *= subscript.isPlainIndex()
                        ? double(accesses.getEstimate(subscript.index))
                        : 1;
  }
  return moves;
}

/// Gives a move the size and the alignment that its copy will have.
static void measure(Move &move, const Access &access, Oracle &oracle) {
  std::tie(move.bytes, move.alignment) = oracle.ask(
      {access.value}, [axis = move.axis, bytes = getBytes(access.type)](
                          const ::insum::Data &found) {
        const ::insum::Array &array = found[0].array;
        double total = double(array.getNumElements()) * double(bytes);
        return std::pair(std::exp2(std::round(std::log2(total))),
                         std::gcd<int64_t>(array.shape[axis] * bytes, 16));
      });
}

/// Statistics lack the length of a gathered axis, so this puts it in the type.
static void giveLength(Access &access, const Accesses &accesses, double bytes) {
  SmallVector<int64_t> shape(access.type.getShape());
  int64_t *gathered = nullptr;
  for (auto [length, subscript] : llvm::zip_equal(shape, access.subscripts)) {
    if (ShapedType::isDynamic(length) && subscript.tensor >= 0 && !gathered)
      gathered = &length;
    else
      bytes /= double(subscript.isPlainIndex()
                          ? accesses.getEstimate(subscript.index)
                          : std::max<int64_t>(length, 1));
  }
  if (!gathered)
    return;
  *gathered = roundUp(bytes / double(getBytes(access.type)));
  access.type = access.type.clone(shape);
}

static double estimateCopy(const Move &move, const Target &target) {
  const ::insum::Rates &rates = target.getRates();
  // It reads and writes.
  return rates.launch / 3 +
         (target.isGpu() ? 2.4 : 2) * move.bytes / rates.memory;
}

/// Exported code may be given other lengths.
static void requireAlignment(ImplicitLocOpBuilder &b, Value length,
                             int64_t step) {
  Value rest = arith::RemUIOp::create(b, length,
                                      arith::ConstantIndexOp::create(b, step));
  RequireLengthOp::create(b, arith::SubIOp::create(b, length, rest), length,
                          "a transposed axis, rounded down to a multiple of " +
                              std::to_string(step) + ",");
}

static EinsumOp makeCopy(EinsumOp op, Accesses &accesses, const Move &move) {
  Access &own = accesses.all[move.position];
  const Access given = own;
  SmallVector<int64_t> order = move.getOrder(given);
  ImplicitLocOpBuilder b(op.getLoc(), op);
  // A clear stays straight before its statement.
  if (auto clear = op.getOutput().getDefiningOp<EinsumOp>();
      clear && clear == op->getPrevNode() && clear.getResult() != given.value)
    b.setInsertionPoint(clear);
  SmallVector<OpFoldResult> sizes = applyPermutation(
      tensor::getMixedSizes(b, b.getLoc(), given.value), order);
  if (auto length = dyn_cast<Value>(sizes.back());
      length && move.alignment > getBytes(given.type))
    requireAlignment(b, length, move.alignment / getBytes(given.type));
  own = move.apply(given);
  own.value = tensor::EmptyOp::create(b, sizes, given.type.getElementType());
  if (move.position + 1 < accesses.all.size()) {
    EinsumOp copy = createCopy(b, given, own, invertPermutationVector(order));
    own.value = copy;
    return copy;
  }
  Access result = own;
  result.value = op.getResult();
  b.setInsertionPointAfter(op);
  EinsumOp copy = createCopy(b, result, given, order);
  copy.setOverwrite(op.getOverwrite());
  op.getResult().replaceAllUsesExcept(copy, copy);
  op.getResult().setType(own.type);
  return copy;
}

SmallVector<EinsumOp> copyOperands(EinsumOp op, Oracle &oracle,
                                   Estimator estimate) {
  Accesses accesses(op);
  if (op.getScheduleAttr() || op.getFactors().empty())
    return {};
  double mostSaved = 0;
  SmallVector<Move> best;
  std::optional<double> guessed;
  auto weigh = [&](ArrayRef<Move> moves, bool areMeasured) {
    Accesses moved = accesses;
    double seconds = 0;
    for (const Move &move : moves) {
      if (areMeasured)
        giveLength(moved.all[move.position], accesses, move.bytes);
      seconds += estimateCopy(move, oracle.target);
    }
    if (!guessed)
      guessed = estimate(accesses);
    double plain = areMeasured ? estimate(moved) : *guessed;
    double saved = plain - seconds -
                   std::min(kLeastSaving * plain, kLeastReturn * seconds);
    for (const Move &move : moves)
      moved.all[move.position] = move.apply(moved.all[move.position]);
    return saved > mostSaved ? saved - estimate(moved) : 0;
  };
  for (int64_t index : llvm::seq<int64_t>(accesses.getNumIndices())) {
    if (accesses.getEstimate(index) < kShortest ||
        llvm::any_of(accesses.getTensors(), [&](const Access &tensor) {
          return accesses.getIndices(tensor)[index];
        }))
      continue;
    SmallVector<Move> all = listMoves(op, accesses, index);
    llvm::sort(all, [](const Move &left, const Move &right) {
      return std::pair(-left.bytes, left.position) <
             std::pair(-right.bytes, right.position);
    });
    all.truncate(std::min(all.size(), kMostCopies));
    for (unsigned subset = 1; subset < 1U << all.size(); ++subset) {
      SmallVector<Move> moves;
      for (auto [at, move] : llvm::enumerate(all))
        if (subset >> at & 1)
          moves.push_back(move);
      // Each question becomes a guard, so none is asked for a hopeless copy.
      if (weigh(moves, /*areMeasured=*/false) <= mostSaved)
        continue;
      for (Move &move : moves)
        measure(move, accesses.all[move.position], oracle);
      if (double saved = weigh(moves, /*areMeasured=*/true);
          saved > mostSaved) {
        mostSaved = saved;
        best = moves;
      }
    }
  }
  SmallVector<EinsumOp> copies;
  for (const Move &move : best) {
    if (oracle.explains)
      oracle.summary.advice.push_back(::insum::concat(
          accesses.all[move.position].name.str(), " stored with its axis ",
          move.axis, " last, as each call now copies it to be so"));
    copies.push_back(makeCopy(op, accesses, move));
  }
  if (!copies.empty())
    setAccesses(op, accesses);
  return copies;
}

} // namespace mlir::insum
