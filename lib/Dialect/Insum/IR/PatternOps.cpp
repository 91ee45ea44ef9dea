//===- PatternOps.cpp - Verifiers of the ops that the runtime computes ----===//

#include "insum/Dialect/Insum/IR/Accesses.h"
#include "insum/Support/Error.h"

namespace mlir::insum {

static int64_t countModes(Value pattern) {
  return cast<PatternType>(pattern.getType()).getModes();
}

static LogicalResult verifyCount(Operation *op, Value pattern, int64_t modes) {
  modes = std::max<int64_t>(modes, 1);
  if (countModes(pattern) == modes)
    return success();
  return op->emitOpError("expected a pattern of ")
         << modes << " modes, found " << pattern.getType();
}

static LogicalResult verifyModes(Operation *op, Value pattern,
                                 ArrayRef<int64_t> modes) {
  for (int64_t mode : modes)
    if (mode < 0 || mode >= countModes(pattern))
      return op->emitOpError("expected a mode below ")
             << countModes(pattern) << ", found " << mode;
  return success();
}

static LogicalResult verifyLinear(Operation *op, AffineMap map, size_t dims,
                                  size_t results) {
  if (map.getNumDims() == dims && map.getNumResults() == results &&
      llvm::all_of(map.getResults(), toAffine))
    return success();
  return op->emitOpError("expected a map from ")
         << dims << " indices to " << results
         << " subscripts, each multiples of them plus a constant";
}

/// Checks that `values` suit a tensor with these modes.
static LogicalResult verifyValues(Operation *op, Type values, ShapedType whole,
                                  int64_t modes) {
  Type element = whole.getElementType();
  SmallVector<int64_t> shape(whole.getShape());
  if (modes >= 1 && modes <= whole.getRank() && isa<TensorType>(values)) {
    shape.erase(shape.begin() + 1, shape.begin() + modes);
    shape[0] = ShapedType::kDynamic;
    if (auto complex = dyn_cast<ComplexType>(element)) {
      element = complex.getElementType();
      shape.push_back(2);
    }
  }
  ShapedType found = getShapedType(values);
  if (modes >= 1 && modes <= whole.getRank() &&
      found.getElementType() == element &&
      succeeded(verifyCompatibleShape(found.getShape(), shape)))
    return success();
  return op->emitOpError("expected the values of ")
         << whole << " with " << modes << " modes, found " << values;
}

LogicalResult PatternOp::verify() {
  return verifyCount(*this, getResult(),
                     SparseFormat::of(getSource().getType())->getNumModes());
}

LogicalResult ValuesOp::verify() {
  SparseFormat format = *SparseFormat::of(getSource().getType());
  return verifyValues(*this, getType(), format.tensor, format.getNumModes());
}

LogicalResult DimOp::verify() {
  uint64_t rank = isa<PatternType>(getSource().getType())
                      ? countModes(getSource())
                      : getShapedType(getSource().getType()).getRank();
  if (getAxis() >= rank)
    return emitOpError("expected an axis below ") << rank;
  return success();
}

LogicalResult AssembleOp::verify() {
  SparseFormat format = *SparseFormat::of(getType());
  return success(
      succeeded(verifyCount(*this, getPattern(), format.getNumModes())) &&
      (isa<PatternType>(getValues().getType())
           ? succeeded(verifyCount(*this, getValues(), format.tensor.getRank()))
           : succeeded(verifyValues(*this, getValues().getType(), format.tensor,
                                    format.getNumModes()))));
}

LogicalResult IncidenceOp::verify() {
  SparseFormat format = *SparseFormat::of(getType());
  if (format.tensor.getRank() != 1 + getList().getType().getRank() ||
      !format.uniform || !format.loose ||
      !format.tensor.getElementType().isInteger(8) || format.bits != 32 ||
      (format.isChosen() &&
       (format.group != 1 || format.mode != 0 || format.run == 0)))
    return emitOpError("expected a tensor of i8 that is uniform and loose, "
                       "with one more axis than the list, "
                       "groups of one in mode 0, runs, and 32 bits");
  return success();
}

LogicalResult DensifyOp::verify() {
  return verifyValues(*this, getValues().getType(), getType(),
                      countModes(getPattern()));
}

LogicalResult NonzerosOp::verify() {
  RankedTensorType type = getSource().getType();
  if (auto complex = dyn_cast<ComplexType>(type.getElementType()))
    type = RankedTensorType::Builder(type)
               .insertDim(2, type.getRank())
               .setElementType(complex.getElementType());
  int64_t modes = countModes(getPattern());
  SmallVector<int64_t> rows = {ShapedType::kDynamic};
  if (type.getRank() == modes + 1 && type.getShape().back() == 2)
    rows.push_back(2);
  if (modes + int64_t(rows.size()) - 1 != type.getRank() ||
      getValues().getType() != type.clone(rows))
    return emitOpError(
        "expected a mode for each axis, and a list of the elements");
  return success();
}

LogicalResult CoordinatesOp::verify() {
  return verifyModes(*this, getPattern(), getMode());
}

LogicalResult SelectOp::verify() {
  return success(
      succeeded(verifyLinear(*this, getMap(), getLengths().size(),
                             countModes(getPattern()))) &&
      succeeded(verifyCount(*this, getResult(), getLengths().size())));
}

LogicalResult MatchOp::verify() {
  return success(
      succeeded(verifyModes(*this, getPattern(), getKeys())) &&
      succeeded(verifyCount(*this, getTable(), getKeys().size())) &&
      succeeded(verifyCount(*this, getResult(), countModes(getPattern()) + 1)));
}

LogicalResult RepeatOp::verify() {
  return verifyCount(*this, getResult(),
                     countModes(getPattern()) + getLengths().size());
}

static LogicalResult verifyUnion(Operation *op, ArrayRef<int64_t> modes,
                                 uint64_t source) {
  size_t count = op->getNumOperands();
  if (source >= count || modes.size() % count != 0)
    return op->emitOpError("expected more than ")
           << source << " patterns, and the same number of modes for each";
  size_t each = modes.size() / count;
  for (auto [number, pattern] : llvm::enumerate(op->getOperands()))
    if (failed(verifyModes(op, pattern, modes.slice(number * each, each))))
      return failure();
  return success();
}

LogicalResult UnionOp::verify() {
  return success(succeeded(verifyUnion(*this, getModes(), 0)) &&
                 succeeded(verifyCount(*this, getResult(),
                                       getModes().size() / getNumOperands())));
}

LogicalResult PositionsOp::verify() {
  return verifyUnion(*this, getModes(), getSource());
}

LogicalResult SortOp::verify() {
  return success(succeeded(verifyModes(*this, getPattern(), getModes())) &&
                 succeeded(verifyCount(*this, getResult(), getModes().size())));
}

LogicalResult LabelOp::verify() {
  return success(
      succeeded(verifyUnion(*this, getModes(), getSource())) &&
      succeeded(verifyModes(*this, getOperand(getSource()), getKept())) &&
      succeeded(verifyCount(*this, getResult(), getKept().size() + 1)));
}

LogicalResult NumberOp::verify() {
  return success(
      succeeded(verifyModes(*this, getPattern(), getKept())) &&
      succeeded(verifyCount(*this, getResult(), getKept().size() + 1)));
}

LogicalResult PatternJoinOp::verify() {
  int64_t columns = countModes(getRight()) - getKeys().size();
  if (getRows() > uint64_t(countModes(getLeft())) || columns < 1)
    return emitOpError("expected no more rows than the left has modes, and "
                       "fewer keys than the right has");
  int64_t modes = getRows() + columns;
  return success(
      succeeded(verifyModes(*this, getLeft(), getKeys())) &&
      (!getMask() || succeeded(verifyCount(*this, getMask(), modes))) &&
      succeeded(verifyCount(*this, getResult(), modes)));
}

LogicalResult CoverOp::verify() {
  int64_t modes = countModes(getPattern());
  if (int64_t(getBlock().size()) != modes ||
      llvm::any_of(getBlock(), [](int64_t size) { return size < 1; }))
    return emitOpError("expected a positive size for each of ")
           << modes << " modes";
  return verifyCount(*this, getBlocks(), modes);
}

LogicalResult SplitOp::verify() {
  int64_t modes = countModes(getPattern());
  try {
    if (int64_t(::insum::Format::parse(getFormat()).block.size()) != modes)
      return emitOpError("expected a format with blocks of ")
             << modes << " modes";
  } catch (const ::insum::Error &error) {
    return emitOpError(error.what());
  }
  return success(succeeded(verifyCount(*this, getBlocks(), modes)) &&
                 succeeded(verifyCount(*this, getRest(), modes)));
}

LogicalResult AssumeOp::verify() {
  if (getPatterns().size() != (getProperty() == Property::Same ? 2 : 1))
    return emitOpError("expected two patterns for same, and otherwise one");
  return verifyModes(*this, getPatterns()[0], getModes());
}

LogicalResult ViewOp::verify() {
  RankedTensorType source = getSource().getType();
  int64_t rank = getType().getRank(), contiguous = getContiguous();
  if (source.getElementType() != getType().getElementType() ||
      int64_t(getLengths().size()) != rank || contiguous < -1 ||
      contiguous >= rank)
    return emitOpError("expected the source's elements, a length for each "
                       "axis, and -1 or an axis to be contiguous");
  return verifyLinear(*this, getMap(), rank, source.getRank());
}

StridedLayoutAttr ViewOp::getLayout() {
  SmallVector<int64_t> strides(getType().getRank(), ShapedType::kDynamic);
  if (int64_t axis = getContiguous(); axis >= 0)
    strides[axis] = 1;
  return StridedLayoutAttr::get(getContext(), 0, strides);
}

LogicalResult FlattenOp::verify() {
  return verifyValues(*this, getType(), getSource().getType(), getAxes());
}

LogicalResult UnflattenOp::verify() {
  return verifyValues(*this, getSource().getType(), getType(),
                      getLengths().size());
}

LogicalResult BoundOp::verify() {
  return getTensors().empty() ? emitOpError("expected an index tensor")
                              : LogicalResult::success();
}

LogicalResult CallOp::verify() {
  auto canPass = [](Type type) {
    if (isa<RankedTensorType, MemRefType>(type))
      return findDType(getElementTypeOrSelf(type)).has_value();
    return isa<IndexType, PatternType, PairsType>(type) ||
           SparseFormat::of(type);
  };
  if (!llvm::all_of(getOperandTypes(), canPass) ||
      !llvm::all_of(getResultTypes(), canPass))
    return emitOpError("expected only indices, arrays, "
                       "sparse tensors, patterns and pairs");
  if (getShares() && (*getShares() >= getNumResults() ||
                      !isa<ShapedType>(getResult(*getShares()).getType())))
    return emitOpError("expected an array to be the result that shares");
  return success();
}

} // namespace mlir::insum
