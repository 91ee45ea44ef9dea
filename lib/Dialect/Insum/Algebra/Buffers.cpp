//===- Buffers.cpp - Temporaries and views of dense tensors ---------------===//

#include "Decomposition.h"
#include "Dialect/Insum/Analysis/Requests.h"
#include "insum/Dialect/Insum/Transforms/Passes.h"
#include "insum/Runtime/Patterns.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include <numeric>

namespace mlir::insum::algebra {

using ::insum::Affine;

static RankedTensorType getTensorType(ArrayRef<OpFoldResult> shape,
                                      Type element) {
  return RankedTensorType::get(decomposeMixedValues(shape).first, element);
}

/// That of a row-major array which starts on 16 bytes.
int64_t Decomposition::findAlignment(DType dtype,
                                     ArrayRef<OpFoldResult> shape) const {
  if (shape.empty() || isComplex(dtype))
    return 1;
  int64_t bytes = ::insum::getBytes(dtype);
  std::optional<int64_t> known = getConstantIntValue(shape.back());
  int64_t alignment =
      std::gcd<int64_t>(16, bytes * known.value_or(std::max<int64_t>(
                                        1, divisors.lookup(shape.back()))));
  return alignment == 16 || (known && alignment > bytes) ? alignment : 1;
}

Buffer Decomposition::wrap(Value tensor, Lengths shape) {
  DType dtype = *findDType(getElementTypeOrSelf(tensor));
  return std::make_shared<Variable>(
      Variable{tensor, dtype, shape, findAlignment(dtype, shape)});
}

Buffer Decomposition::getBuffer(const Access &access) {
  if (Buffer known = tensors[access.tensor].buffer)
    return known;
  Lengths shape = getDenseShape(access);
  shape.insert(shape.begin(), countEntries(access));
  Tensor &tensor = tensors[access.tensor];
  Lengths stored = shape;
  if (isComplex(tensor.dtype))
    stored.push_back(b.getIndexAttr(2));
  Type element = getElementType(b.getContext(), getRealType(tensor.dtype));
  return tensor.buffer = std::make_shared<Variable>(Variable{
             create<ValuesOp>(getTensorType(stored, element), tensor.source),
             tensor.dtype, shape, findAlignment(tensor.dtype, shape)});
}

Buffer Decomposition::allocate(DType dtype, Lengths shape,
                               const std::string &purpose) {
  // No size may overflow. One with a `purpose` is also held to the host's
  // memory, so that the message can say what it is for.
  double limit = purpose.empty() || target.isGpu() || explains()
                     ? 0x1p56
                     : ::insum::getMemoryLimit();
  if (oracle)
    decide({shape}, [=](const std::vector<double> &elements) {
      if (double bytes = elements[0] * ::insum::getBytes(dtype); bytes > limit)
        fail("cannot allocate ", bytes / 1e9, " GB for a temporary of ",
             elements[0], " elements", purpose);
      return true;
    });
  Lengths stored = shape;
  if (isComplex(dtype))
    stored.push_back(b.getIndexAttr(2));
  Value empty = tensor::EmptyOp::create(
      b, stored, getElementType(b.getContext(), getRealType(dtype)));
  return std::make_shared<Variable>(
      Variable{empty, dtype, shape, findAlignment(dtype, shape)});
}

Buffer Decomposition::getPart(const Buffer &complex, int part) {
  return std::make_shared<Variable>(Variable{
      nullptr, getRealType(complex->dtype), complex->shape, 1, complex, part});
}

Buffer Decomposition::view(const Buffer &source, std::vector<Affine> subscripts,
                           Lengths shape) {
  Value value = source->whole ? source->whole->value : source->value;
  if (source->whole)
    subscripts.push_back({{}, source->part});
  auto countUses = [&](int64_t index) {
    return llvm::count_if(subscripts, [&](const Affine &subscript) {
      return llvm::any_of(subscript.steps,
                          [&](auto step) { return step.index == index; });
    });
  };
  int64_t contiguous = -1, alignment = 1;
  if (int64_t axis = findContiguousAxis(value); axis >= 0) {
    const Affine &along = subscripts[axis];
    Shape units;
    std::vector<Lengths> lengths;
    for (auto [index, size] : along.steps) {
      if (size == 1 && countUses(index) == 1) {
        units.push_back(index);
        lengths.push_back({shape[index]});
      }
    }
    // Of a position and its offset in a window, lanes should follow the longer.
    if (units.size() > 1)
      contiguous = units[decide(lengths, [](const std::vector<double> &found) {
        return size_t(llvm::max_element(found) - found.begin());
      })];
    else if (!units.empty())
      contiguous = units[0];
    if (contiguous >= 0 && along == Affine{{{contiguous, 1}}} &&
        shape[contiguous] == source->shape[axis])
      alignment = source->alignment;
  }
  SmallVector<AffineExpr> results;
  for (const Affine &subscript : subscripts)
    results.push_back(toExpr(subscript, b.getContext()));
  Value result = ViewOp::create(
      b, getTensorType(shape, getElementTypeOrSelf(value)), value,
      toValues(shape), AffineMap::get(shape.size(), 0, results, b.getContext()),
      contiguous);
  return std::make_shared<Variable>(
      Variable{result, source->dtype, shape, alignment});
}

Buffer Decomposition::flatten(const Buffer &source, int64_t axes,
                              OpFoldResult length) {
  auto type = cast<RankedTensorType>(source->value.getType());
  SmallVector<int64_t> stored = {ShapedType::kDynamic};
  llvm::append_range(stored, type.getShape().drop_front(axes));
  Lengths shape = {length};
  shape.append(source->shape.begin() + axes, source->shape.end());
  return std::make_shared<Variable>(
      Variable{FlattenOp::create(b, type.clone(stored), source->value, axes),
               source->dtype, shape, findAlignment(source->dtype, shape)});
}

Buffer Decomposition::tabulate(int64_t offset, int64_t step,
                               OpFoldResult count) {
  Buffer table = allocate(DType::I64, {count});
  Location loc =
      beginStep(concat("numbers[k] = ", offset, " + ", step, " * k"));
  auto fill = [&](OpBuilder &builder, Location, ValueRange) {
    ImplicitLocOpBuilder at(loc, builder);
    Value position = arith::IndexCastOp::create(at, at.getI64Type(),
                                                linalg::IndexOp::create(at, 0));
    Value scaled = arith::MulIOp::create(
        at, position, arith::ConstantIntOp::create(at, step, 64));
    Value first = arith::ConstantIntOp::create(at, offset, 64);
    linalg::YieldOp::create(
        at, arith::AddIOp::create(at, first, scaled).getResult());
  };
  table->value = linalg::GenericOp::create(
                     b, loc, table->value.getType(), ValueRange(), table->value,
                     b.getDimIdentityMap(), utils::IteratorType::parallel, fill)
                     .getResult(0);
  if (offset == 0 && step == 1)
    table->value.getDefiningOp()->setAttr(kCountsAttrName, b.getUnitAttr());
  return table;
}

Buffer Decomposition::getOnes(Lengths shape) {
  if (!one) {
    one = allocate(DType::I32, {});
    emit(addDense("one", one, {}), Statement::Assign, {}, /*fresh=*/true);
  }
  return view(one, {}, std::move(shape));
}

bool Decomposition::marksPadding(const Access &access) const {
  const Buffer &buffer = tensors[access.tensor].buffer;
  auto view = one && buffer && buffer->value
                  ? buffer->value.getDefiningOp<ViewOp>()
                  : nullptr;
  return view && view.getSource() == one->value && mayBePadding(access);
}

Buffer Decomposition::gather(const Buffer &rows, Buffer sources) {
  Lengths shape = rows->shape;
  shape[0] = sources->shape[0];
  // No kernel writes 8 bits, and these hold every such value.
  DType dtype = ::insum::getBytes(rows->dtype) > 1 ? rows->dtype
                : isInteger(rows->dtype)           ? DType::I32
                                                   : DType::F16;
  Buffer result = allocate(dtype, shape);
  Subscripts to = addIndices(shape), from = to;
  from[0] = addLookup("sources", std::move(sources), {to[0]}, {});
  emit(addDense("gathered", result, to), Statement::Assign,
       {1, {addDense("values", rows, from)}}, /*fresh=*/true);
  return result;
}

} // namespace mlir::insum::algebra
