//===- EinsumOps.cpp - What the two einsum ops must be like ---------------===//

#include "Verifiers.h"
#include "insum/Dialect/Insum/IR/Accesses.h"
#include "insum/Dialect/Insum/IR/Numbers.h"

using namespace mlir;
using namespace mlir::insum;

/// What must hold before the inputs can be told apart.
template <typename Op>
static LogicalResult verifyShapeOfRegions(Op op) {
  if (op.getOuts().empty())
    return op.emitOpError("expected an output");
  if (op->getNumRegions() > 2)
    return op.emitOpError("expected at most a term and a finish");
  for (Region &region : op->getRegions()) {
    if (region.empty() && region.getRegionNumber() + 1 < op->getNumRegions())
      continue;
    if (region.empty() || region.front().empty() ||
        !isa<YieldOp>(region.front().back()) ||
        region.front().back().getNumOperands() == 0)
      return op.emitOpError("expected the region to end in insum.yield");
  }
  Block *finish = op.getFinishBlock();
  Combiner combiner = op.getCombiner();
  if (!finish && (op.getOuts().size() > 1 || op.getNumSums() > 1 ||
                  combiner == Combiner::Softmax))
    return op.emitOpError(
        "expected a finish beside several sums or outputs, or a softmax");
  if (finish &&
      (finish->getNumArguments() < op.getNumSums() ||
       finish->getNumArguments() > op.getNumSums() + op.getIns().size()))
    return op.emitOpError("expected the finish to take each sum, and an "
                          "element of each input past the factors");
  if (finish && (isExtreme(combiner) || combiner == Combiner::Mean))
    return op.emitOpError("expected no finish under max, min and mean");
  return success();
}

/// Constraints 1, 2 and 5, which must hold before `Accesses` can be read.
template <typename Op>
static LogicalResult verifyMaps(Op op) {
  if (failed(verifyShapeOfRegions(op)))
    return failure();
  if (getShapedType(op.getOutput().getType()).getElementType().isInteger() &&
      op.getCombiner() == Combiner::Mean)
    return op.emitOpError("expected a float output under mean");
  size_t count =
      op.getIndices().size() + op.getIns().size() + op.getOuts().size();
  if (failed(verifyLength(op, "maps", op.getMaps().size(), count)))
    return failure();
  auto maps =
      llvm::to_vector(op.getMaps().template getAsValueRange<AffineMapAttr>());
  size_t dims = maps.front().getNumDims();
  for (auto [position, map] : llvm::enumerate(maps))
    if (failed(verifyMap(
            op, "map " + Twine(position), map, dims, op.getIndices().size(),
            getShapedType(op->getOperand(position).getType()).getRank())))
      return failure();
  auto verifyList = [&](StringRef what, ArrayAttr list, size_t expected) {
    return !list || succeeded(verifyLength(op, what, list.size(), expected));
  };
  StatisticsAttr statistics = op.getStatisticsAttr();
  return success(verifyList("facts", op.getFactsAttr(), count) &&
                 verifyList("names", op.getNamesAttr(), count) &&
                 verifyList("index names", op.getIndexNamesAttr(), dims) &&
                 (!statistics || succeeded(verifyLength(
                                     op, "estimated extents",
                                     statistics.getExtents().size(), dims))));
}

/// Whether an axis of `size` is just what a cut index takes, in whole parts.
static bool fitsCut(const Accesses &accesses, const Subscript &cut,
                    int64_t size) {
  int64_t extent = accesses.getStaticExtent(cut.index);
  int64_t part = cut.divisor + cut.modulus;
  return !accesses.findAxis(cut.index) && extent > 0 && extent % part == 0 &&
         size == (cut.divisor > 0 ? extent / part : part);
}

/// Constraints 3 and 4.
static LogicalResult verifyAccesses(Operation *op, const Accesses &accesses) {
  IndexSet seen(accesses.getNumIndices());
  for (auto [position, access] : llvm::enumerate(accesses.all)) {
    if (DenseElementsAttr values = access.facts.getValues();
        values && (values.getType().getShape() != access.type.getShape() ||
                   values.getElementType() != access.type.getElementType()))
      return op->emitOpError("expected the values of operand ")
             << position << " to have its shape and element type";
    if (!access.facts.getLonger().empty() && !isa<EinsumOp>(op))
      return op->emitOpError("expected no axis to be longer than its index");
    bool isIndex = position < accesses.numTensors;
    if (access.facts.getBitmap() &&
        (!isIndex || access.getBitmapIndex() < 0 || access.facts.getValues() ||
         !access.facts.getInBounds() || !access.facts.getPadded() ||
         !access.type.getElementType().isInteger(32)))
      return op->emitOpError("expected bitmap ")
             << position << " to be a padded, in-bounds index tensor of i32 "
             << "with no values and a subscript d floordiv 32";
    if (access.facts.getReadsZero() &&
        (!isIndex || !access.facts.getPadded() || access.facts.getBitmap()))
      return op->emitOpError("expected operand ")
             << position << ", which reads zero, to be a padded index tensor";
    if (isIndex && getBytes(access.type) == 2 && !access.facts.getInBounds())
      return op->emitOpError("expected index tensor ")
             << position << " of 16 bits to be in bounds";
    for (auto [axis, subscript] : llvm::enumerate(access.subscripts)) {
      if (subscript.tensor >= static_cast<int64_t>(position))
        return op->emitOpError("expected index tensor ")
               << position << " to be subscripted by earlier ones, found "
               << subscript.tensor;
      if (subscript.index >= 0)
        seen.set(subscript.index);
      if (subscript.isBlocked() &&
          accesses.getStaticExtent(subscript.index) != subscript.scale)
        return op->emitOpError("expected index ")
               << subscript.index << " to have the static extent "
               << subscript.scale << " of its block";
      if (subscript.isCut() &&
          (position + 1 == accesses.all.size() ||
           !fitsCut(accesses, subscript, access.type.getDimSize(axis))))
        return op->emitOpError("expected axis ")
               << axis << " of operand " << position
               << " to be an input's, and to hold whole parts of a block";
      if (access.type.isDynamicDim(axis) || subscript.tensor >= 0 ||
          subscript.isCut() || subscript.arithmetic)
        continue;
      int64_t size = access.type.getDimSize(axis);
      if (subscript.index < 0 && subscript.constant >= size)
        return op->emitOpError("expected a subscript below ")
               << size << " for axis " << axis << " of operand " << position
               << ", found " << subscript.constant;
      if (subscript.index >= 0 &&
          size != accesses.getStaticExtent(subscript.index))
        return op->emitOpError("expected index ")
               << subscript.index << " to have one extent, found " << size
               << " and " << accesses.getStaticExtent(subscript.index);
    }
  }
  if (!seen.all())
    return op->emitOpError("expected index ")
           << seen.find_first_unset() << " to subscript an operand";
  for (int64_t index : accesses.held)
    if (size_t(index) >= accesses.getNumIndices() ||
        accesses.getStaticExtent(index) <= 0)
      return op->emitOpError("expected insum.across to take indices with "
                             "static extents, found ")
             << index;
  for (const Access &access :
       llvm::concat<const Access>(accesses.late, accesses.further))
    if (!isa<ShapedType>(access.value.getType()) ||
        !llvm::all_of(access.subscripts, [&](const Subscript &each) {
          return each == Subscript{-1, -1, 1, each.constant} ||
                 llvm::is_contained(accesses.getOutput().subscripts, each);
        }))
      return op->emitOpError("expected the operands of a finish to be dense, "
                             "with subscripts of the first output");
  return success();
}

static LogicalResult verifyScalarOps(Operation *op, Block &block, bool isTerm) {
  for (Operation &inner : block.without_terminator()) {
    bool scalar = inner.getNumResults() == 1 &&
                  inner.getResult(0).getType().isIntOrFloat();
    if (!scalar || !(OpTrait::hasElementwiseMappableTraits(&inner) ||
                     inner.hasTrait<OpTrait::ConstantLike>() ||
                     (isTerm && isa<AcrossOp>(inner))))
      return op->emitOpError("expected elementwise scalar ops, found ")
             << inner.getName();
  }
  return success();
}

static LogicalResult verifyCell(Operation *op, Value output, Type value) {
  Type cell = getShapedType(output.getType()).getElementType();
  if (isa<ComplexType>(cell))
    return op->emitOpError("expected an expression for a complex output");
  if (!value.isIntOrFloat() || getBytes(cell) > getBytes(value))
    return op->emitOpError("expected a term at least as wide as the output");
  if (cell.isInteger() != value.isInteger())
    return op->emitOpError(
        "expected an integer term just for an integer output");
  return success();
}

/// Constraint 7.
template <typename Op>
static LogicalResult verifyFinish(Op op) {
  Block *finish = op.getFinishBlock(), *term = op.getTermBlock();
  if (!finish)
    return success();
  if (!llvm::all_of(op.getOuts().getTypes(), llvm::IsaPred<ShapedType>) ||
      (term && !term->back().getOperand(0).getType().isIntOrFloat()))
    return op.emitOpError("expected dense outputs and no expression beside a "
                          "finish");
  if (op.getOuts().size() > 1 && op.getCombiner() == Combiner::Add)
    return op.emitOpError("expected an op with several outputs to assign");
  Type sum = op.getAccumulatorType();
  SmallVector<Type> types(op.getNumSums(), sum);
  if ((term && !llvm::equal(term->back().getOperandTypes(), types)) ||
      (op.getCombiner() == Combiner::Softmax &&
       (sum.isInteger() || types.size() < 2)))
    return op.emitOpError(
        "expected sums of one type, and two or more floats for a softmax");
  for (Value late : op.getLate())
    types.push_back(getElementTypeOrSelf(late));
  if (!llvm::equal(finish->getArgumentTypes(), types))
    return op.emitOpError("expected the finish to take each sum, and an "
                          "element of each input past the factors");
  Operation &yield = finish->back();
  if (failed(verifyScalarOps(op, *finish, /*isTerm=*/false)) ||
      failed(verifyLength(op, "values from the finish", yield.getNumOperands(),
                          op.getOuts().size())))
    return failure();

  Accesses accesses(op);
  DenseMap<Value, IndexSet> varies;
  SmallVector<IndexSet> given = accesses.getSumIndices(term, op.getCombiner());
  for (const Access &late : accesses.late)
    given.push_back(accesses.getIndices(late));
  for (auto [element, indices] : llvm::zip_equal(finish->getArguments(), given))
    varies[element] = indices;
  for (Operation &inner : finish->without_terminator()) {
    IndexSet indices;
    for (Value operand : inner.getOperands())
      indices |= varies[operand];
    varies[inner.getResult(0)] = indices;
  }
  for (auto [output, value] :
       llvm::zip_equal(accesses.listOutputs(), yield.getOperands())) {
    if (failed(verifyCell(op, output.value, value.getType())))
      return failure();
    if (!isSubset(varies[value], accesses.getIndices(output)))
      return op.emitOpError("expected the value of '")
             << output.name.getValue() << "' to vary only along its indices";
  }
  return success();
}

/// Constraint 6.
template <typename Op>
static LogicalResult verifyTerm(Op op, Block &block) {
  auto elements = llvm::map_range(op.getFactors().getTypes(), [](Type type) {
    return getShapedType(type).getElementType();
  });
  if (!llvm::equal(block.getArgumentTypes(), elements))
    return op.emitOpError(
        "expected the region to take an element of each factor");
  if (isa<TermType>(block.back().getOperand(0).getType())) {
    if (isa<EinsumOp>(op) &&
        llvm::all_of(block.without_terminator(), [](Operation &inner) {
          return isa<ProductOp, AddOp, SumOp, EqualOp, ApplyOp, IndexValueOp,
                     ReductionOp, SoftmaxOp>(inner);
        }))
      return success();
    return op.emitOpError("expected an expression to be that of an "
                          "insum.einsum, and to have no other ops");
  }
  if (failed(verifyScalarOps(op, block, /*isTerm=*/true)))
    return failure();
  return op.getFinishBlock()
             ? success()
             : verifyCell(op, op.getOutput(), op.getAccumulatorType());
}

LogicalResult EinsumOp::verify() {
  if (getTermBlock() && (getScale().convertToDouble() != 1 || getConditions()))
    return emitOpError("expected no scale or conditions beside a region");
  if (getCombiner() == Combiner::Check)
    return emitOpError("expected a combiner other than check");
  if (getConditions() > getFactors().size())
    return emitOpError("expected no more conditions than factors");
  if (failed(verifyMaps(*this)))
    return failure();
  if (!getTermBlock() &&
      (getFinishBlock() ? getAccumulatorType()
                        : getShapedType(getType()).getElementType())
          .isInteger() &&
      (!getScale().isInteger() || getConditions() > 0 ||
       llvm::any_of(getFactors().getTypes(), [](Type type) {
         return !getShapedType(type).getElementType().isInteger();
       })))
    return emitOpError("expected integer factors, a whole scale and no "
                       "conditions for an integer output");
  return verifyAccesses(*this, Accesses(*this));
}

LogicalResult EinsumOp::verifyRegions() {
  if (getTermBlock() && failed(verifyTerm(*this, *getTermBlock())))
    return failure();
  return verifyFinish(*this);
}

static Block *findBlock(Operation *op, unsigned region) {
  return region < op->getNumRegions() && !op->getRegion(region).empty()
             ? &op->getRegion(region).front()
             : nullptr;
}

Block *EinsumOp::getTermBlock() { return findBlock(*this, 0); }
Block *EinsumOp::getFinishBlock() { return findBlock(*this, 1); }
Block *IndirectEinsumOp::getTermBlock() { return findBlock(*this, 0); }
Block *IndirectEinsumOp::getFinishBlock() { return findBlock(*this, 1); }

template <typename Op>
static bool isWide(Op op) {
  Block *term = op.getTermBlock();
  return op.getNumSums() > 1 || op.getCombiner() == Combiner::Softmax ||
         (term && !term->getOps<AcrossOp>().empty());
}

bool EinsumOp::isWide() { return ::isWide(*this); }
bool IndirectEinsumOp::isWide() { return ::isWide(*this); }

bool EinsumOp::hasExpression() {
  Block *block = getTermBlock();
  return block && isa<TermType>(block->back().getOperand(0).getType());
}

MutableOperandRange EinsumOp::getDpsInitsMutable() {
  MutableOperandRange outputs = getOutsMutable();
  return llvm::all_of(getOuts().getTypes(), llvm::IsaPred<TensorType>)
             ? outputs
             : outputs.slice(0, 0);
}

Type EinsumOp::getAccumulatorType() {
  if (Block *block = getTermBlock())
    return block->back().getOperand(0).getType();
  if (Block *finish = getFinishBlock())
    return finish->getArgument(0).getType();
  Type cell = getElementTypeOrSelf(getOutput());
  if (cell.isInteger())
    return cell.isInteger(64) ? cell : IntegerType::get(getContext(), 32);
  bool wide = cell.isF64();
  for (Type type : getFactors().getTypes()) {
    ShapedType shaped = getShapedType(type);
    wide |= shaped.getRank() > 0 && shaped.getElementType().isF64();
  }
  Builder builder(getContext());
  return wide ? builder.getF64Type() : builder.getF32Type();
}

/// These are not among the op's properties, which bytecode stores by position.
static constexpr llvm::StringLiteral kGangAttrName = "insum.gang";
static constexpr llvm::StringLiteral kAsWrittenAttrName = "insum.as_written";

bool IndirectEinsumOp::isAsWritten() {
  return (*this)->hasAttr(kAsWrittenAttrName);
}

void IndirectEinsumOp::setAsWritten() {
  (*this)->setAttr(kAsWrittenAttrName, UnitAttr::get(getContext()));
}

int64_t IndirectEinsumOp::getGang() {
  auto gang = (*this)->getAttrOfType<IntegerAttr>(kGangAttrName);
  return gang ? gang.getValue().getLimitedValue(INT32_MAX) : 0;
}

void IndirectEinsumOp::setGang(int64_t gang) {
  if (gang == 0)
    (*this)->removeAttr(kGangAttrName);
  else
    (*this)->setAttr(kGangAttrName, Builder(*this).getI64IntegerAttr(gang));
}

LogicalResult IndirectEinsumOp::verify() {
  if (getOverwrite() && !isExtreme(getCombiner()))
    return emitOpError("expected only max and min to overwrite");
  if (failed(verifyMaps(*this)))
    return failure();
  unsigned dims = cast<AffineMapAttr>(getMaps()[0]).getValue().getNumDims();
  if (getGuards()
          ? failed(verifyMap(*this, "the guards", *getGuards(), dims,
                             getIndices().size(), getLimits().size()))
          : failed(verifyLength(*this, "limits", getLimits().size(), 0)))
    return failure();
  Accesses accesses(*this);
  if (failed(verifyAccesses(*this, accesses)))
    return failure();
  if (llvm::any_of(accesses.guards,
                   [](const Subscript &guard) { return guard.tensor < 0; }))
    return emitOpError("expected an index tensor in every guard");

  bool onTensors = isa<TensorType>(getOutput().getType());
  for (Type type : getOperandTypes())
    if (isa<ShapedType>(type) && isa<TensorType>(type) != onTensors)
      return emitOpError("expected all tensors or all buffers");
  if (getSchedule() &&
      failed(verifyLength(*this, "scheduled indices",
                          getSchedule()->getTile().size(), dims)))
    return failure();

  if ((*this)->hasAttr(kGangAttrName) &&
      (!llvm::isPowerOf2_64(getGang()) || getGang() > 1024 || !getRuns() ||
       !getWholeRuns() || getShared() || getMerges() || !getPartials().empty()))
    return emitOpError("expected a gang that is a power of two up to 1024, "
                       "with whole runs and no shared, merges or partials");
  if (!getRuns()) {
    bool areCopies = getPartials().size() == 1 && getScheduleAttr() &&
                     getScheduleAttr().getCopies() > 1;
    if (getShared() || getMerges() || (!getPartials().empty() && !areCopies))
      return emitOpError("expected runs beside shared, merges or partials");
    if (areCopies &&
        (cast<ShapedType>(getPartials()[0].getType()).getRank() !=
             cast<ShapedType>(getOutput().getType()).getRank() + 1 ||
         getElementTypeOrSelf(getPartials()[0]) != getAccumulatorType()))
      return emitOpError("expected copies of the output, in the term's type");
    return success();
  }
  for (Value table : {getRuns(), getMerges()})
    if (auto runs = table ? cast<ShapedType>(table.getType()) : nullptr;
        runs && (runs.getRank() != 2 || runs.getDimSize(1) != 3))
      return emitOpError("expected runs with three columns, found ") << runs;
  if (getShared() && cast<ShapedType>(getShared().getType()).getRank() != 1)
    return emitOpError("expected shared to have one axis");
  if (!accesses.getSortedRowTensor())
    return emitOpError("expected, with runs, an output subscripted by one "
                       "sorted, in-bounds index tensor over the first index");
  return success();
}

LogicalResult IndirectEinsumOp::verifyRegions() {
  if (failed(verifyTerm(*this, getBody().front())) ||
      failed(verifyFinish(*this)))
    return failure();
  if (getPartials().empty() || !getRuns())
    return success();
  if (failed(
          verifyLength(*this, "partials", getPartials().size(), getNumSums())))
    return failure();
  for (auto [type, indices] : llvm::zip_equal(
           getPartials().getTypes(),
           Accesses(*this).getSumIndices(getTermBlock(), getCombiner()))) {
    if (cast<ShapedType>(type).getRank() != int64_t(indices.count()))
      return emitOpError("expected partials with ")
             << indices.count() << " axes";
    if (getElementTypeOrSelf(type) != getAccumulatorType())
      return emitOpError("expected partials of the term's type");
  }
  return success();
}

Value IndirectEinsumOp::getTerm() {
  return getBody().front().back().getOperand(0);
}

bool IndirectEinsumOp::isClear() {
  return getCombiner() == Combiner::Assign && isPositiveZero(getTerm()) &&
         !getFinishBlock();
}

void IndirectEinsumOp::getEffects(Effects &effects) {
  for (OpOperand &operand : getOperation()->getOpOperands()) {
    Value value = operand.get();
    if (!isa<MemRefType>(value.getType()))
      continue;
    effects.emplace_back(MemoryEffects::Read::get(), &operand);
    if (llvm::is_contained(getOuts(), value) ||
        llvm::is_contained(getPartials(), value) || value == getStatus())
      effects.emplace_back(MemoryEffects::Write::get(), &operand);
  }
}
