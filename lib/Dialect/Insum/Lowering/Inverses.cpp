//===- Inverses.cpp - A scattered matrix product as a gathered one --------===//
//
//     G[T[z,i],c] += D[i,m] * W[z,c,m]
//  is G[j,c] = D[V[z,j],m] * W[z,c,m],  where V[z,T[z,i]] = i
//
// which keeps each sum in registers, and so needs no atomics. But T has that
// inverse only if it repeats no value at one z, as a convolution's map does
// not. The GPU finds that out, and its answer switches the scatter's launches
// off, so the host never waits for it.
//
//===----------------------------------------------------------------------===//

#include "Dialect/Insum/Analysis/MatrixProduct.h"
#include "Dialect/Insum/Analysis/Schedules.h"
#include "HostBuilder.h"
#include "insum/Support/LongSums.h"
#include "mlir/Dialect/Arith/IR/Arith.h"

namespace mlir::insum::host {

/// The index of the output's lookup that the inverse would give, if that pays.
static std::optional<unsigned> findInvertedIndex(IndirectEinsumOp op,
                                                 const Accesses &accesses,
                                                 const Subscript &row) {
  // The atomics must cost more than a dozen short launches. With few values of
  // z or long sums, they are a small part of the work.
  constexpr double kFewestAtomics = 5e7, kFewestSlots = 4, kLongestSum = 512;
  const Access &map = accesses.all[row.tensor];
  IndexSet own = accesses.getIndices(map), direct = accesses.getDirect();
  if (row.isBlocked() || own.count() != map.subscripts.size() ||
      !llvm::all_of(map.subscripts, std::mem_fn(&Subscript::isPlainIndex)))
    return std::nullopt;
  MatrixProduct product = *MatrixProduct::of(op, accesses);
  auto *found =
      llvm::find_if(product.free, [&](unsigned index) { return own[index]; });
  if (found == std::end(product.free) || own[product.contracted] ||
      direct[*found])
    return std::nullopt;
  for (const Access &access : ArrayRef(accesses.all).drop_back())
    for (const Subscript &subscript : access.subscripts)
      if (subscript.tensor == row.tensor ||
          (subscript.index == *found && !subscript.isPlainIndex()))
        return std::nullopt;

  auto count = [&](const IndexSet &indices) {
    double values = 1;
    for (unsigned index : indices.set_bits())
      values *= double(accesses.getEstimate(index));
    return values;
  };
  auto positions = double(accesses.getEstimate(*found));
  double slots = count(own & ~direct) / positions;
  double terms = count(accesses.getReduced());
  bool pays = count(~accesses.getReduced()) >= kFewestAtomics &&
              slots >= kFewestSlots && terms <= kLongestSum &&
              slots * terms <= ::insum::kMostAdditions &&
              accesses.targets > 0 && accesses.targets <= 2 * positions &&
              positions <= 0x1p29;
  return pays ? std::optional(*found) : std::nullopt;
}

void makeConditional(IndirectEinsumOp op, const Access &flag) {
  Accesses accesses(op);
  accesses.all.insert(accesses.all.begin() + accesses.numTensors++, flag);
  setAccesses(op, accesses);
  op->setAttr(kConditionalAttrName, UnitAttr::get(op.getContext()));
}

/// Gives the inverse of `map` along `index`, with the subscripts that `map`
/// has, and a flag. If a value repeats, the inverse is all padding, and the
/// flag is not negative.
std::pair<Access, Access> HostBuilder::invert(IndirectEinsumOp op,
                                              const Accesses &accesses,
                                              Access map, unsigned index,
                                              Length rows) {
  Location loc = op.getLoc();
  Type word = builder.getI32Type();
  SmallVector<Length> lengths;
  SmallVector<Subscript> subscripts;
  Length count{};
  for (auto [axis, subscript] : llvm::enumerate(map.subscripts)) {
    if (subscript.index == index) {
      count = Length::of(map.value, axis);
      continue;
    }
    lengths.push_back(Length::of(map.value, axis));
    subscripts.push_back(subscript);
  }
  lengths.push_back(rows);
  subscripts.push_back({index});
  auto take = [&](StringRef name, ArrayRef<Length> lengths,
                  ArrayRef<Subscript> subscripts) {
    Access made = takeWorkspace(op, word, lengths, subscripts);
    made.name = builder.getStringAttr(name);
    return made;
  };
  Access inverse = take("inverse", lengths, subscripts);
  Access positions = take("positions", count, subscripts.back());
  Access flag = take("repeats", {}, {});
  Accesses overRows = accesses;
  overRows.estimates[index] = accesses.targets;
  fill(loc, inverse, overRows, -1);
  fill(loc, flag, accesses, -1);
  fill(loc, positions, accesses, 0)
      ->setAttr(kNumberingAttrName, builder.getUnitAttr());

  Access scattered = inverse;
  scattered.subscripts.back() = {-1, /*tensor=*/0};
  auto create = [&](ArrayRef<Access> operands,
                    function_ref<Value(ValueRange)> term) {
    Accesses own = accesses;
    own.all = {map};
    own.numTensors = 1;
    llvm::append_range(own.all, operands);
    own.prune();
    IndirectEinsumOp made =
        createStatement(builder, loc, own, Combiner::Max, term);
    made.getStatusMutable().assign(status);
    made.setAsWritten();
  };
  create({positions, scattered}, [](ValueRange own) { return own[0]; });
  create({positions, scattered, flag}, [&](ValueRange both) -> Value {
    return arith::ExtSIOp::create(
        builder, loc, word,
        arith::CmpIOp::create(builder, loc, arith::CmpIPredicate::eq, both[0],
                              both[1]));
  });
  flag.facts = FactsAttr::getEmpty(op.getContext()).withInBounds();
  makeConditional(fill(loc, inverse, overRows, -1), flag);
  inverse.facts =
      FactsAttr::get(op.getContext(), /*in_bounds=*/true, /*padded=*/true,
                     false, false, inverse.facts.getAlignment());
  return {inverse, flag};
}

/// If it suits `op`, whose output starts as zeros, writes all of that through
/// an inverse. Gives a flag, which is negative unless there was no inverse, and
/// the output is then zeros.
std::optional<Access> HostBuilder::gatherByInverse(IndirectEinsumOp op,
                                                   const Accesses &accesses) {
  Access output = accesses.getOutput();
  auto isLookup = [](const Subscript &each) { return each.tensor >= 0; };
  Subscript *row = llvm::find_if(output.subscripts, isLookup);
  if (op.getScheduleAttr().getFamily() != Family::Tiles ||
      !op.getStatisticsAttr() || op.getRuns() || op.getFinishBlock() ||
      op.getCombiner() != Combiner::Add || !matchProduct(op) ||
      op.getAccumulatorType().isInteger() || op.getFactors().size() != 2 ||
      !accesses.guards.empty() || !output.facts.getLonger().empty() ||
      llvm::count_if(output.subscripts, isLookup) != 1 ||
      accesses.getDirect().count() + 1 != output.subscripts.size())
    return std::nullopt;
  std::optional<unsigned> index = findInvertedIndex(op, accesses, *row);
  if (!index)
    return std::nullopt;
  auto [inverse, flag] =
      invert(op, accesses, accesses.all[row->tensor], *index,
             Length::of(output.value, row - output.subscripts.begin()));

  Accesses gathered = accesses;
  for (Access &access : gathered.all) {
    access.facts = access.facts.withoutOrder();
    for (Subscript &subscript : access.subscripts) {
      subscript.tensor += subscript.tensor >= 0;
      if (subscript.index == *index)
        subscript = {-1, /*tensor=*/0};
    }
  }
  *row = {*index};
  gathered.all.back() = output;
  gathered.all.insert(gathered.all.begin(), inverse);
  ++gathered.numTensors;
  gathered.estimates[*index] = std::exchange(gathered.targets, 0);
  gathered.prune();
  IndirectEinsumOp product =
      createProduct(builder, op.getLoc(), gathered, Combiner::Assign,
                    op.getAccumulatorType(), *matchProduct(op));
  product.getStatusMutable().assign(status);
  product.setZeroFill(op.getZeroFill());
  // A sum that was split would need a clear.
  product.setDeterministic(true);
  return flag;
}

} // namespace mlir::insum::host
