//===- Workspace.cpp - Sums that are kept apart from the output -----------===//
//
// A sum goes to the workspace if workers share it, or if something must be done
// to it once it is whole: rounding, or a division.
//
//===----------------------------------------------------------------------===//

#include "Dialect/Insum/Analysis/Schedules.h"
#include "HostBuilder.h"
#include "insum/Support/LongSums.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

namespace mlir::insum::host {

void HostBuilder::releaseWorkspace(Location loc) {
  taken = arith::ConstantIndexOp::create(builder, loc, 0);
  auto sizer = OpBuilder::atBlockEnd(&sizeFunction.front());
  takenInSizer = arith::ConstantIndexOp::create(sizer, loc, 0);
}

/// Views more of the workspace as an array, and makes the size function cover
/// it. That function knows only the lengths of arguments, so an array of any
/// other length is a temporary, and so is one that few calls need.
Access HostBuilder::takeWorkspace(IndirectEinsumOp op, Type sum,
                                  ArrayRef<Length> lengths,
                                  ArrayRef<Subscript> subscripts) {
  Location loc = op.getLoc();
  SmallVector<int64_t> shape;
  SmallVector<Value> sizes;
  bool foreseeable = !op->hasAttr(kRareAttrName);
  for (const Length &length : lengths) {
    shape.push_back(length.size);
    if (ShapedType::isStatic(length.size))
      continue;
    sizes.push_back(
        memref::DimOp::create(builder, loc, length.buffer, length.axis));
    foreseeable &= llvm::is_contained(function.getArguments(), length.buffer);
  }
  auto type = MemRefType::get(shape, sum);
  auto describe = [&](Value buffer) -> Access {
    return {buffer, type, llvm::to_vector(subscripts),
            FactsAttr::getEmpty(op.getContext())
                .withAlignment(getRowMajorAlignment(type)),
            builder.getStringAttr("workspace")};
  };
  if (!foreseeable)
    return describe(memref::AllocOp::create(builder, loc, type, sizes));

  auto sizer = OpBuilder::atBlockEnd(&sizeFunction.front());
  Value bytes = arith::ConstantIndexOp::create(sizer, loc, getBytes(sum));
  for (const Length &length : lengths) {
    Value size;
    if (ShapedType::isDynamic(length.size)) {
      size = memref::DimOp::create(
          sizer, loc,
          sizeFunction.getArgument(
              cast<BlockArgument>(length.buffer).getArgNumber()),
          length.axis);
    } else {
      size = arith::ConstantIndexOp::create(sizer, loc, length.size);
    }
    bytes = sizer.createOrFold<arith::MulIOp>(loc, bytes, size);
  }
  Value view =
      memref::ViewOp::create(builder, loc, type, workspace, taken, sizes);
  Value here = arith::ConstantIndexOp::create(builder, loc, getBytes(sum));
  for (int64_t axis = 0; axis < type.getRank(); ++axis)
    here = builder.createOrFold<arith::MulIOp>(
        loc, here, builder.createOrFold<memref::DimOp>(loc, view, axis));
  auto advance = [&](OpBuilder &b, Value &total, Value count) {
    Value mask = arith::ConstantIndexOp::create(b, loc, -16);
    count = b.createOrFold<arith::AddIOp>(
        loc, count, arith::ConstantIndexOp::create(b, loc, 15));
    total = b.createOrFold<arith::AddIOp>(
        loc, b.createOrFold<arith::AndIOp>(loc, count, mask), total);
  };
  advance(builder, taken, here);
  advance(sizer, takenInSizer, bytes);
  workspaceBytes =
      sizer.createOrFold<arith::MaxUIOp>(loc, workspaceBytes, takenInSizer);
  return describe(view);
}

Accesses getCopy(Accesses accesses, Access factor, Access output) {
  accesses.all.truncate(accesses.numTensors);
  accesses.all.append({std::move(factor), std::move(output)});
  accesses.guards.clear();
  accesses.prune();
  return accesses;
}

/// Sets every cell of an array whose subscripts are indices of `names`.
IndirectEinsumOp HostBuilder::fill(Location loc, const Access &array,
                                   const Accesses &names, double value) {
  Accesses whole = names;
  whole.all = {array};
  whole.numTensors = 0;
  whole.guards.clear();
  whole.late.clear();
  whole.further.clear();
  whole.prune();
  return createProduct(builder, loc, whole, Combiner::Assign,
                       array.type.getElementType(), value);
}

void HostBuilder::prepareSharedRows(IndirectEinsumOp op, Accesses accesses) {
  Location loc = op.getLoc();
  Value shared = op.getShared(), merges = op.getMerges();
  Combiner combiner = op.getCombiner();
  Type sum = op.getAccumulatorType();
  op.getSharedMutable().clear();
  // The same output cells, but for the shared rows alone.
  Access &rows = accesses.all[*accesses.getSortedRowTensor()];
  rows.value = shared;
  rows.name = builder.getStringAttr("shared");
  rows.type = cast<ShapedType>(shared.getType());
  rows.facts = FactsAttr::get(op.getContext(), /*in_bounds=*/true, false,
                              /*sorted=*/true, /*unique=*/!merges, 1);
  if (!merges && accesses.getOutput().type.getElementType() == sum &&
      !op.getFinishBlock()) {
    if (combiner == Combiner::Assign) {
      createClear(builder, loc, accesses);
      startEarly(op, /*onlyAtomicsWait=*/true);
    }
    return;
  }

  // The pieces of a softmax are its scores and values in turn.
  Accesses pieces = accesses;
  pieces.all.truncate(accesses.numTensors);
  for (const IndexSet &varying :
       accesses.getSumIndices(op.getTermBlock(), combiner)) {
    SmallVector<Length> lengths = {Length::of(shared, 0)};
    SmallVector<Subscript> subscripts = {{0}};
    for (unsigned index : getPartialIndices(accesses, varying)) {
      lengths.push_back(Length::of(accesses, index));
      subscripts.push_back({index});
    }
    const Access &partials =
        pieces.all.emplace_back(takeWorkspace(op, sum, lengths, subscripts));
    op.getPartialsMutable().append(partials.value);
    if (merges)
      continue;
    fill(loc, partials, accesses,
         isExtreme(combiner) ? getIdentity(combiner) : 0);
    startEarly(op, /*onlyAtomicsWait=*/true);
  }
  pieces.all.push_back(accesses.getOutput());
  pieces.guards.clear();
  pieces.prune();
  OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointAfter(op);
  IndirectEinsumOp merge = createFinished(
      builder, loc, pieces, combiner,
      [](OpBuilder &, ValueRange elements) {
        return SmallVector<Value>(elements);
      },
      op.getFinishBlock());
  startEarly(merge, /*onlyAtomicsWait=*/false);
  if (merges) {
    merge.getRunsMutable().assign(merges);
    merge.setWholeRuns(true);
    merge.setSingleRuns(merge.isWide());
    merge.setDeterministic(true);
    if (Attribute loose = op->getAttr(kLooseAttrName))
      merge->setAttr(kLooseAttrName, loose);
  }
}

/// A statement with an index for each axis of the output, which it has alone.
static Accesses getWholeOutput(const Accesses &accesses) {
  Accesses whole;
  Access &output = whole.all.emplace_back(accesses.getOutput());
  int64_t targets = accesses.targets;
  for (auto [axis, subscript] : llvm::enumerate(output.subscripts)) {
    whole.indexNames.push_back(
        StringAttr::get(output.name.getContext(), "d" + Twine(axis)));
    whole.estimates.push_back(
        subscript.isPlainIndex() ? accesses.estimates[subscript.index]
        : subscript.tensor >= 0 && targets > 0 ? std::exchange(targets, 1)
                                               : ShapedType::kDynamic);
    subscript = {int64_t(axis)};
  }
  return whole;
}

/// Counts each cell's terms, in f64, which is exact in any order. The counts
/// have length 1 along an axis that cannot change them, and come with the
/// subscripts of `getWholeOutput`.
Access HostBuilder::countTerms(IndirectEinsumOp op, Accesses accesses) {
  IndexSet free = accesses.getDirect();
  for (const Access &tensor : accesses.getTensors())
    free.reset(accesses.getIndices(tensor));
  Access output = accesses.getOutput();
  for (const Access &access : accesses.all)
    for (const Subscript &subscript : access.subscripts)
      if (subscript.index >= 0 &&
          (!subscript.isPlainIndex() ||
           accesses.getStaticExtent(subscript.index) == 0 ||
           llvm::count(output.subscripts, subscript) > 1))
        free.reset(subscript.index);
  auto isFree = [&](const Subscript &subscript) {
    return subscript.index >= 0 && free[subscript.index];
  };
  SmallVector<Length> lengths;
  SmallVector<Subscript> cells;
  for (auto [axis, subscript] : llvm::enumerate(output.subscripts)) {
    lengths.push_back(isFree(subscript) ? Length{1}
                                        : Length::of(output.value, axis));
    cells.push_back(isFree(subscript) ? Subscript() : Subscript{int64_t(axis)});
  }
  Access counts = takeWorkspace(op, builder.getF64Type(), lengths, cells);
  counts.name = builder.getStringAttr("counts");
  fill(op.getLoc(), counts, getWholeOutput(accesses), 0);

  // The factors are never read, but their subscripts decide which terms exist.
  accesses.all.back() = counts;
  accesses.all.back().subscripts = output.subscripts;
  for (Access &access : accesses.all)
    for (Subscript &subscript : access.subscripts)
      if (isFree(subscript))
        subscript = Subscript();
  accesses.prune();
  IndirectEinsumOp count = createStatement(
      builder, op.getLoc(), accesses, Combiner::Add, [&](ValueRange) {
        return arith::ConstantOp::create(builder, op.getLoc(),
                                         builder.getF64FloatAttr(1));
      });
  count.getStatusMutable().assign(status);
  count.getLimitsMutable().assign(op.getLimits());
  if (op.getGuards())
    count.setGuardsAttr(
        AffineMapAttr::get(accesses.getMap(accesses.guards, op.getContext())));
  return counts;
}

static void redirect(IndirectEinsumOp op, const Accesses &accesses,
                     const Access &sums) {
  op.getOutputMutable().assign(sums.value);
  SmallVector<Attribute> facts;
  for (const Access &access : accesses.all)
    facts.push_back(access.facts);
  facts.back() = sums.facts;
  op.setFactsAttr(ArrayAttr::get(op.getContext(), facts));
}

SmallVector<Length> getLengths(const Access &array) {
  return llvm::map_to_vector(
      llvm::seq<unsigned>(array.type.getRank()),
      [&](unsigned axis) { return Length::of(array.value, axis); });
}

/// Makes `op` add to copies of its output, and then adds those to it.
void HostBuilder::prepareCopies(IndirectEinsumOp op, const Accesses &accesses) {
  Accesses whole = getWholeOutput(accesses);
  SmallVector<Length> lengths = getLengths(whole.getOutput());
  SmallVector<Subscript> subscripts = whole.getOutput().subscripts;
  lengths.insert(lengths.begin(), {op.getScheduleAttr().getCopies()});
  subscripts.insert(subscripts.begin(), {whole.getNumIndices()});
  whole.indexNames.push_back(builder.getStringAttr("copy"));
  whole.estimates.push_back(lengths[0].size);
  Access copies =
      takeWorkspace(op, op.getAccumulatorType(), lengths, subscripts);
  fill(op.getLoc(), copies, whole, getIdentity(op.getCombiner()));
  op.getPartialsMutable().append(copies.value);
  whole.all.insert(whole.all.begin(), copies);
  OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointAfter(op);
  createProduct(builder, op.getLoc(), whole, op.getCombiner(),
                op.getAccumulatorType());
}

/// Makes `op` gather its sums in the workspace, and then brings those that it
/// has touched to the output, or all if it `replaces` that.
void HostBuilder::prepareWholeSums(IndirectEinsumOp op,
                                   const Accesses &accesses, bool replaces) {
  Location loc = op.getLoc();
  Type sum = op.getAccumulatorType();
  bool mean = op.getCombiner() == Combiner::Mean, overwrite = op.getOverwrite();
  Accesses whole = getWholeOutput(accesses);
  Access output = whole.all.pop_back_val();
  Access sums = takeWorkspace(op, sum, getLengths(output), output.subscripts);
  fill(loc, sums, whole, replaces ? 0 : getIdentity(op.getCombiner()));
  whole.all.push_back(sums);
  if (mean || overwrite)
    whole.all.push_back(countTerms(op, accesses));
  whole.all.push_back(output);

  if (mean)
    op.setCombiner(Combiner::Add);
  op.setOverwrite(false);
  redirect(op, accesses, sums);

  OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointAfter(op);
  auto finish = [&](ValueRange elements) -> Value {
    if (elements.size() == 1)
      return elements[0];
    Value count = elements[1], value = elements[0];
    if (!sum.isInteger())
      count = convertNumber(builder, loc, count, sum);
    if (mean)
      value = arith::DivFOp::create(builder, loc, value, count);
    Value any =
        arith::CmpFOp::create(builder, loc, arith::CmpFPredicate::OGT, count,
                              createNumber(builder, loc, count.getType(), 0));
    return arith::SelectOp::create(
        builder, loc, any, value,
        createNumber(builder, loc, sum, mean && !replaces ? -0.0 : 0.0));
  };
  createStatement(builder, loc, whole,
                  overwrite || replaces ? Combiner::Assign : op.getCombiner(),
                  finish)
      .setSparing(!overwrite && !replaces);
}

/// Gives a scalar that is -1 unless too many terms of `op` meet in some cell.
Access HostBuilder::findLongSums(IndirectEinsumOp op, Accesses accesses) {
  Location loc = op.getLoc();
  Accesses whole = getWholeOutput(accesses);
  SmallVector<Length> lengths;
  SmallVector<Subscript> axes, cells;
  Access output = accesses.getOutput();
  for (auto [axis, subscript] : llvm::enumerate(output.subscripts)) {
    // An unrolled table adds up its terms before it writes.
    if (subscript.tensor < 0 ||
        (accesses.all[subscript.tensor].facts.getValues() &&
         !op.getScheduleAttr().getUnroll().empty()))
      continue;
    lengths.push_back(Length::of(output.value, axis));
    axes.push_back({int64_t(axis)});
    cells.push_back(subscript);
  }
  accesses.all.truncate(accesses.numTensors);
  accesses.all.push_back(output);
  accesses.all.back().subscripts = cells;
  int64_t targets = accesses.targets;
  accesses.prune();
  // A count of each cell would cost a GPU as much as adding a narrow row. Cells
  // may share a count, which can only be too high, and few counts fit on chip.
  constexpr int64_t kMostBuckets = 8192;
  double writes = 1;
  for (unsigned index = 0; index < accesses.getNumIndices(); ++index)
    writes *= accesses.getEstimate(index);
  int64_t buckets = llvm::PowerOf2Ceil(
      uint64_t(std::max(512.0, 4 * writes / ::insum::kMostAdditions)));
  bool isHashed = op.getScheduleAttr().isForGpu() && cells.size() == 1 &&
                  !cells[0].isBlocked() && buckets < targets &&
                  buckets <= kMostBuckets;
  if (isHashed) {
    lengths = {Length{buckets}};
    whole.estimates[axes[0].index] = buckets;
  }
  // A count in f32 may stall, but only far above the limit.
  Type type = isHashed ? Type(builder.getI32Type()) : builder.getF32Type();
  Access counts = takeWorkspace(op, type, lengths, axes);
  counts.name = builder.getStringAttr("counts");
  fill(loc, counts, whole, 0);
  cells = accesses.getOutput().subscripts;
  accesses.all.back() = counts;
  accesses.all.back().subscripts = cells;
  IndirectEinsumOp count =
      createProduct(builder, loc, accesses, Combiner::Add, type);
  count.getStatusMutable().assign(status);
  if (isHashed)
    count->setAttr(kHashedAttrName, builder.getUnitAttr());

  Access flag = takeWorkspace(op, builder.getI32Type(), {}, {});
  flag.name = builder.getStringAttr("long");
  fill(loc, flag, whole, -1);
  createStatement(
      builder, loc, getCopy(whole, counts, flag), Combiner::Max,
      [&](ValueRange count) -> Value {
        Type real = builder.getF32Type();
        Value isShort = arith::CmpFOp::create(
            builder, loc, arith::CmpFPredicate::OLE,
            convertNumber(builder, loc, count[0], real),
            createNumber(builder, loc, real, ::insum::kMostAdditions));
        return arith::ExtSIOp::create(builder, loc, builder.getI32Type(),
                                      isShort);
      });
  flag.facts = FactsAttr::getEmpty(op.getContext()).withInBounds();
  return flag;
}

/// Surrounds a scatter that adds in f32 with one in f64, whose result replaces
/// its own. Those launches end at once unless a sum is too long, so the host
/// never waits to learn whether one is.
void HostBuilder::redoLongSums(IndirectEinsumOp op, Accesses accesses) {
  Location loc = op.getLoc();
  Type wide = builder.getF64Type();
  Access flag = findLongSums(op, accesses);
  auto createIfLong = [&](Accesses own, Combiner combiner,
                          function_ref<Value(ValueRange)> term) {
    IndirectEinsumOp made =
        createStatement(builder, loc, own, combiner, [&](ValueRange elements) {
          return convertNumber(builder, loc, term(elements), wide);
        });
    makeConditional(made, flag);
    made.setAsWritten();
    return made;
  };
  auto copy = [](ValueRange elements) { return elements[0]; };
  Accesses whole = getWholeOutput(accesses);
  const Access &output = whole.getOutput();
  Access sums = takeWorkspace(op, wide, getLengths(output), output.subscripts);
  createIfLong(getCopy(whole, output, sums), Combiner::Assign, copy);

  SmallVector<Subscript> cells = accesses.getOutput().subscripts;
  accesses.all.back() = sums;
  accesses.all.back().subscripts = cells;
  IndirectEinsumOp again =
      createIfLong(accesses, Combiner::Add, [&](ValueRange elements) {
        return cloneBlock(builder, op.getBody().front(), elements)[0];
      });
  again.getStatusMutable().assign(status);
  again.setDeterministic(op.getDeterministic());

  OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointAfter(op);
  createIfLong(getCopy(whole, sums, output), Combiner::Assign, copy);
}

} // namespace mlir::insum::host
