//===- InsumOps.cpp - Verifiers, folders and effects ----------------------===//

#include "insum/Dialect/Insum/IR/Accesses.h"
#include "insum/Dialect/Insum/IR/Bitmap.h"
#include "insum/Dialect/Insum/IR/Numbers.h"
#include "mlir/Dialect/LLVMIR/LLVMTypes.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/OpImplementation.h"

using namespace mlir;
using namespace mlir::insum;

#define GET_OP_CLASSES
#include "insum/Dialect/Insum/IR/InsumOps.cpp.inc"

using Effects =
    SmallVectorImpl<SideEffects::EffectInstance<MemoryEffects::Effect>>;

static LogicalResult verifyMap(Operation *op, const Twine &what, AffineMap map,
                               size_t dims, size_t symbols, size_t results) {
  if (map.getNumDims() != dims || map.getNumSymbols() != symbols ||
      map.getNumResults() != results)
    return op->emitOpError("expected ")
           << what << " to have " << dims << " dimensions, " << symbols
           << " symbols and " << results << " results, found "
           << AffineMapAttr::get(map);
  bool isPlain = isa<EinsumOp>(op);
  for (auto [axis, expr] : llvm::enumerate(map.getResults())) {
    std::optional<::insum::Affine> affine = toAffine(expr);
    if (!Subscript::of(expr, /*mayCut=*/!isPlain) &&
        !(isPlain && affine && !affine->steps.empty()))
      return op->emitOpError("expected subscript ")
             << axis << " of " << what << " to be a constant, d, s"
             << (isPlain ? ", multiples of indices plus a constant," : "")
             << " or s * c + d, found " << AffineMapAttr::get(map);
  }
  return success();
}

//===----------------------------------------------------------------------===//
// Statements
//===----------------------------------------------------------------------===//

static LogicalResult verifyLength(Operation *op, StringRef what, size_t found,
                                  size_t expected) {
  if (found == expected)
    return success();
  return op->emitOpError("expected ")
         << expected << " " << what << ", found " << found;
}

/// Constraints 1, 2 and 5, which must hold before `Accesses` can be read.
template <typename Op>
static LogicalResult verifyMaps(Op op) {
  if (getShapedType(op.getOutput().getType()).getElementType().isInteger() &&
      op.getCombiner() == Combiner::Mean)
    return op.emitOpError("expected a float output under mean");
  size_t count = op.getIndices().size() + op.getFactors().size() + 1;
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
  if (!isa<YieldOp>(block.back()))
    return op.emitOpError("expected the region to end in insum.yield");
  if (isa<TermType>(block.back().getOperand(0).getType())) {
    if (isa<EinsumOp>(op) &&
        llvm::all_of(block.without_terminator(), [](Operation &inner) {
          return isa<ProductOp, AddOp, SumOp, EqualOp>(inner);
        }))
      return success();
    return op.emitOpError("expected an expression to be that of an "
                          "insum.einsum, and to have no other ops");
  }
  for (Operation &inner : block.without_terminator()) {
    bool scalar = inner.getNumResults() == 1 &&
                  inner.getResult(0).getType().isIntOrFloat();
    if (!scalar || !(OpTrait::hasElementwiseMappableTraits(&inner) ||
                     inner.hasTrait<OpTrait::ConstantLike>()))
      return op.emitOpError("expected elementwise scalar ops, found ")
             << inner.getName();
  }
  Type cell = getShapedType(op.getOutput().getType()).getElementType();
  if (isa<ComplexType>(cell))
    return op.emitOpError("expected an expression for a complex output");
  if (getBytes(cell) > getBytes(op.getAccumulatorType()))
    return op.emitOpError("expected a term at least as wide as the output");
  if (cell.isInteger() != op.getAccumulatorType().isInteger())
    return op.emitOpError(
        "expected an integer term just for an integer output");
  return success();
}

LogicalResult EinsumOp::verify() {
  if (getBodies().size() > 1)
    return emitOpError("expected at most one region");
  if (getTermBlock() && (getScale().convertToDouble() != 1 || getConditions()))
    return emitOpError("expected no scale or conditions beside a region");
  if (getCombiner() == Combiner::Check)
    return emitOpError("expected a combiner other than check");
  if (getConditions() > getFactors().size())
    return emitOpError("expected no more conditions than factors");
  if (failed(verifyMaps(*this)))
    return failure();
  if (!getTermBlock() &&
      getShapedType(getType()).getElementType().isInteger() &&
      (!getScale().isInteger() || getConditions() > 0 ||
       llvm::any_of(getFactors().getTypes(), [](Type type) {
         return !getShapedType(type).getElementType().isInteger();
       })))
    return emitOpError("expected integer factors, a whole scale and no "
                       "conditions for an integer output");
  return verifyAccesses(*this, Accesses(*this));
}

LogicalResult EinsumOp::verifyRegions() {
  return getTermBlock() ? verifyTerm(*this, *getTermBlock()) : success();
}

Block *EinsumOp::getTermBlock() {
  return getBodies().empty() ? nullptr : &getBodies().front().front();
}

bool EinsumOp::hasExpression() {
  Block *block = getTermBlock();
  return block && isa<TermType>(block->back().getOperand(0).getType());
}

MutableOperandRange EinsumOp::getDpsInitsMutable() {
  MutableOperandRange output = getOutputMutable();
  return output.slice(0, isa<TensorType>(getOutput().getType()));
}

Type EinsumOp::getAccumulatorType() {
  if (Block *block = getTermBlock())
    return cast<YieldOp>(block->back()).getTerm().getType();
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
       !getWholeRuns() || getShared() || getMerges() || getPartials()))
    return emitOpError("expected a gang that is a power of two up to 1024, "
                       "with whole runs and no shared, merges or partials");
  if (!getRuns()) {
    if (getShared() || getMerges() || getPartials())
      return emitOpError("expected runs beside shared, merges or partials");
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
  int64_t partialAxes = accesses.getIndices(accesses.getOutput()).count();
  if (getPartials() && getPartials().getType().getRank() != partialAxes)
    return emitOpError("expected partials with ") << partialAxes << " axes";
  return success();
}

LogicalResult IndirectEinsumOp::verifyRegions() {
  if (failed(verifyTerm(*this, getBody().front())))
    return failure();
  if (getPartials() &&
      getPartials().getType().getElementType() != getAccumulatorType())
    return emitOpError("expected partials of the term's type");
  return success();
}

Value IndirectEinsumOp::getTerm() {
  return cast<YieldOp>(getBody().front().back()).getTerm();
}

bool IndirectEinsumOp::isClear() {
  return getCombiner() == Combiner::Assign && isPositiveZero(getTerm());
}

void IndirectEinsumOp::getEffects(Effects &effects) {
  for (OpOperand &operand : getOperation()->getOpOperands()) {
    Value value = operand.get();
    if (!isa<MemRefType>(value.getType()))
      continue;
    effects.emplace_back(MemoryEffects::Read::get(), &operand);
    if (value == getOutput() || value == getPartials() || value == getStatus())
      effects.emplace_back(MemoryEffects::Write::get(), &operand);
  }
}

//===----------------------------------------------------------------------===//
// Sparse tensors and their arrays
//===----------------------------------------------------------------------===//

static LogicalResult verifyParts(Operation *op, Type sparse, TypeRange parts) {
  SparseFormat format = *SparseFormat::of(sparse);
  if (!format.isChosen())
    return op->emitOpError("expected a sparse type with a group and a mode");
  SmallVector<Type> expected = format.getPartTypes();
  if (!llvm::equal(expected, parts))
    return op->emitOpError("expected the parts ")
           << expected << ", found " << parts;
  return success();
}

LogicalResult PackOp::verify() {
  return verifyParts(*this, getType(), getOperandTypes());
}

LogicalResult UnpackOp::verify() {
  return verifyParts(*this, getSource().getType(), getResultTypes());
}

LogicalResult UnpackOp::fold(FoldAdaptor,
                             SmallVectorImpl<OpFoldResult> &results) {
  auto pack = getSource().getDefiningOp<PackOp>();
  if (!pack)
    return failure();
  llvm::append_range(results, pack.getOperands());
  return success();
}

//===----------------------------------------------------------------------===//
// Tiles and lanes
//===----------------------------------------------------------------------===//

template <typename Op>
static LogicalResult verifyTileAccess(Op op) {
  auto tile = cast<ShapedType>(op.getTile().getType());
  if (failed(verifyMap(op, "the map", op.getMap(), tile.getRank(),
                       op.getIndices().size(),
                       op.getBuffer().getType().getRank())) ||
      failed(verifyLength(op, "entries in the origin", op.getOrigin().size(),
                          tile.getRank())) ||
      failed(verifyLength(op, "limits", op.getLimits().size(),
                          op.getRagged().size())))
    return failure();
  for (int64_t index : op.getRagged())
    if (index < 0 || index >= tile.getRank())
      return op.emitOpError("expected ragged indices below ")
             << tile.getRank() << ", found " << index;
  if (!llvm::isPowerOf2_64(op.getAlignment()))
    return op.emitOpError("expected an alignment that is a power of two");
  for (Type type : op.getIndices().getTypes()) {
    ArrayRef<int64_t> shape = cast<ShapedType>(type).getShape();
    auto fits = [](int64_t part, int64_t whole) {
      return part == 1 || part == whole;
    };
    if (type.getTypeID() != tile.getTypeID() ||
        !llvm::equal(shape, tile.getShape(), fits))
      return op.emitOpError("expected index tiles that broadcast to ")
             << tile << ", found " << type;
  }
  return success();
}

LogicalResult GatherOp::verify() {
  Type element = getBuffer().getType().getElementType();
  if (getElementTypeOrSelf(getTile()) != element ||
      getFill().getType() != element)
    return emitOpError("expected a tile and a fill of type ") << element;
  if (bool(getBound()) != bool(getStatus()) ||
      (getBound() && !element.isInteger()))
    return emitOpError("expected a check to have integers, a bound and a "
                       "status word");
  if (getLayout() &&
      failed(verifyLength(*this, "axes in the layout",
                          getLayout()->getLanes().size(), getOrigin().size())))
    return failure();
  return verifyTileAccess(*this);
}

void GatherOp::getEffects(Effects &effects) {
  effects.emplace_back(MemoryEffects::Read::get(), &getBufferMutable());
  for (OpOperand &status : getStatusMutable()) {
    effects.emplace_back(MemoryEffects::Read::get(), &status);
    effects.emplace_back(MemoryEffects::Write::get(), &status);
  }
}

LogicalResult ScatterOp::verify() {
  Type cell = getBuffer().getType().getElementType();
  Type sum = getElementTypeOrSelf(getTile());
  if (getCombiner() == Combiner::Check || getCombiner() == Combiner::Mean)
    return emitOpError("expected the combiner assign, add, max or min");
  if (cell.getIntOrFloatBitWidth() > sum.getIntOrFloatBitWidth())
    return emitOpError("expected a tile at least as wide as ") << cell;
  if (cell.isInteger() != sum.isInteger())
    return emitOpError("expected integers on both sides or neither");
  if (getAtomic() && (getCombiner() == Combiner::Assign || cell != sum))
    return emitOpError(
        "expected an atomic scatter to combine without rounding");
  return verifyTileAccess(*this);
}

LogicalResult SliceOp::verify() {
  auto source = cast<ShapedType>(getSource().getType());
  auto result = cast<ShapedType>(getType());
  SmallVector<int64_t> shape(source.getShape());
  if (source.getRank() == result.getRank() && getAxis() < shape.size())
    shape[getAxis()] = std::min(shape[getAxis()], result.getDimSize(getAxis()));
  if (getAxis() >= shape.size() || source.getTypeID() != result.getTypeID() ||
      !llvm::equal(shape, result.getShape()))
    return emitOpError("expected a result that is no longer along the axis "
                       "and otherwise the same");
  return success();
}

LogicalResult MergeOp::verify() {
  if (getCombiner() != Combiner::Add && !isExtreme(getCombiner()))
    return emitOpError("expected the combiner add, max or min");
  return success();
}

LogicalResult ExpandOp::verify() {
  auto result = cast<ShapedType>(getType());
  SmallVector<int64_t> shape(result.getShape());
  if (getAxis() >= shape.size() || shape[getAxis()] % kBitmapCells != 0)
    return emitOpError("expected a multiple of 32 elements along the axis");
  for (auto [part, share] : {std::pair<Value, int64_t>(getValues(), 2),
                             {getBitmap(), kBitmapCells}}) {
    shape[getAxis()] = result.getDimSize(getAxis()) / share;
    if (Type type = result.clone(shape, getElementTypeOrSelf(part));
        part.getType().getTypeID() != type.getTypeID() ||
        !llvm::equal(shape, getShapedType(part.getType()).getShape()))
      return emitOpError("expected an operand of type ")
             << type << ", found " << part.getType();
  }
  return success();
}

static LogicalResult verifyWgmmaSums(Operation *op) {
  auto sums = dyn_cast<LLVM::LLVMStructType>(op->getResult(0).getType());
  ArrayRef<Type> body = sums ? sums.getBody() : ArrayRef<Type>();
  if (body.empty() || body.size() % 4 != 0 || body.size() > 128 ||
      !llvm::all_of(body, llvm::IsaPred<Float32Type>))
    return op->emitOpError("expected a struct of 4 to 128 f32, in fours");
  return success();
}

LogicalResult SparseWgmmaOp::verify() {
  if (!getElement().isF16() && !getElement().isBF16())
    return emitOpError("expected matrices of f16 or bf16");
  return verifyWgmmaSums(*this);
}

LogicalResult HeldWgmmaOp::verify() {
  if (getA().getType().getShape() != ArrayRef<int64_t>{4, 2})
    return emitOpError("expected four registers of two elements");
  return verifyWgmmaSums(*this);
}

LogicalResult AtomicAddOp::verify() {
  MemRefType buffer = getBuffer().getType();
  VectorType value = getValue().getType();
  if (buffer.getElementType() != value.getElementType() || value.getRank() != 1)
    return emitOpError("expected a 1-D vector of ") << buffer.getElementType();
  if (value.getNumElements() > 1 &&
      (buffer.getRank() == 0 || !buffer.isLastDimUnitStride()))
    return emitOpError("expected a buffer whose last axis is contiguous");
  return verifyLength(*this, "indices", getIndices().size(), buffer.getRank());
}

LogicalResult TensorMapOp::verify() {
  MemRefType buffer = getBuffer().getType();
  if (!isa<LLVM::LLVMPointerType>(getType()))
    return emitOpError("expected a result of type !llvm.ptr");
  if (!buffer.getLayout().isIdentity() || buffer.getRank() < 1 ||
      buffer.getRank() > 5)
    return emitOpError("expected a row-major buffer with 1 to 5 axes");
  if (failed(verifyLength(*this, "sizes in the box", getBox().size(),
                          buffer.getRank())))
    return failure();
  if (llvm::any_of(getBox(),
                   [](int64_t size) { return size < 1 || size > 256; }) ||
      !llvm::is_contained({32, 64, 128}, getBox().back() * getBytes(buffer)))
    return emitOpError("expected a box of sizes from 1 to 256, whose rows have "
                       "32, 64 or 128 bytes");
  return success();
}
