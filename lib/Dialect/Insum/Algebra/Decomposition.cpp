//===- Decomposition.cpp - The tensors and the steps of one einsum --------===//

#include "Decomposition.h"
#include "Dialect/Insum/Analysis/Destination.h"
#include "Dialect/Insum/Analysis/Requests.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::insum::algebra {

using ::insum::OperandType;

static OperandType describe(Type type) {
  ShapedType shaped = getShapedType(type);
  std::optional<SparseFormat> format = SparseFormat::of(type);
  OperandType described{*findDType(shaped.getElementType()), shaped.getShape(),
                        format ? int(format->getNumModes()) : 0};
  llvm::replace(described.shape, ShapedType::kDynamic, OperandType::kUnknown);
  return described;
}

static Statement settle(LiftedEinsum &lifted) {
  settleAbsence(lifted.statement, [&](int tensor) {
    return describe(lifted.tensors[tensor].value.getType()).modes;
  });
  return std::move(lifted.statement);
}

Decomposition::Decomposition(EinsumOp op, LiftedEinsum lifted,
                             const Target &target, Oracle *oracle)
    : op(op), b(op.getLoc(), op), statement(settle(lifted)), target(target),
      oracle(oracle), tables(statement), before(op->getPrevNode()) {
  tables.measures.clear();
  // The statements of a program share their patterns.
  for (Operation &earlier :
       llvm::make_range(op->getBlock()->begin(), op->getIterator()))
    if (getRequest(&earlier))
      interned.push_back(&earlier);
  std::vector<OperandType> types;
  for (const Binding &binding : lifted.tensors)
    types.push_back(describe(binding.value.getType()));
  const OperandType &output = types[0];
  outputModes = output.modes;
  int modes =
      infer(statement, types, {output.dtype, output.shape, outputModes > 0})
          .output.modes;
  if (modes != outputModes)
    fail("expected an output with ", modes, " sparse axes, found ",
         outputModes);
  if (outputModes > 0 && !op.getOutput().getDefiningOp<EmptyOp>())
    fail("expected a sparse output to be an insum.empty");
  accumulator = getAccumulatorType(statement, types, output.dtype);
  for (const Binding &binding : lifted.tensors)
    addOperand(binding);
  findExtents();
  requireLengths();
}

void Decomposition::addOperand(const Binding &binding) {
  Value value = binding.value;
  OperandType type = describe(value.getType());
  Tensor &tensor = tensors.emplace_back(Tensor{type.dtype, binding.facts});
  tensor.modes = type.modes;
  if (auto assembled = value.getDefiningOp<AssembleOp>();
      assembled && isa<TensorType>(assembled.getValues().getType())) {
    tensor.pattern = assembled.getPattern();
    value = assembled.getValues();
  } else if (type.modes > 0) {
    tensor.source = value;
    return;
  } else if (isComplex(type.dtype)) {
    auto cast = value.getDefiningOp<UnrealizedConversionCastOp>();
    if (!cast)
      fail(
          "expected a complex tensor to be an argument of the function, or the "
          "result of an einsum");
    value = cast.getOperand(0);
    tensor.facts = FactsAttr::getEmpty(b.getContext());
  }
  Lengths shape = tensor::getMixedSizes(b, b.getLoc(), value);
  shape.truncate(shape.size() - isComplex(type.dtype));
  tensor.buffer = std::make_shared<Variable>(
      Variable{value, type.dtype, shape, tensor.facts.getAlignment()});
}

OpFoldResult Decomposition::getLength(int number, int64_t axis) {
  Tensor &tensor = tensors[number];
  if (tensor.modes == 0)
    return tensor.buffer->shape[axis];
  if (!tensor.source)
    return axis >= tensor.modes
               ? tensor.buffer->shape[1 + axis - tensor.modes]
               : create<DimOp>(b.getIndexType(), tensor.pattern, axis)
                     .getResult();
  Value source = tensor.source;
  int64_t length = getShapedType(source.getType()).getDimSize(axis);
  if (ShapedType::isStatic(length))
    return b.getIndexAttr(length);
  if (source.getDefiningOp<EmptyOp>())
    return nullptr;
  return create<DimOp>(b.getIndexType(), source, axis).getResult();
}

/// Calls `visit` with each axis that an index subscripts alone.
static void forEachPlainAxis(
    const Statement &statement,
    function_ref<void(int tensor, int64_t axis, int64_t index)> visit) {
  for (const Access &access : llvm::concat<const Access>(
           ArrayRef(statement.output), statement.lookups, statement.factors))
    for (auto [axis, subscript] : llvm::enumerate(access.subscripts))
      if (subscript.kind == Subscript::Index)
        visit(access.tensor, axis, subscript.value);
}

/// A static length is best, and then that of a dense tensor.
void Decomposition::findExtents() {
  extents.resize(statement.indices.size());
  for (bool takesSparse : {false, true})
    forEachPlainAxis(statement, [&](int tensor, int64_t axis, int64_t index) {
      if ((tensors[tensor].modes > 0) != takesSparse)
        return;
      OpFoldResult length = getLength(tensor, axis);
      if (length && (!extents[index] || isa<Attribute>(length)))
        extents[index] = length;
    });
  for (auto [index, extent] : llvm::enumerate(extents)) {
    if (!extent)
      fail("expected the index ", statement.indices[index],
           " to have an extent");
    if (StatisticsAttr statistics = op.getStatisticsAttr())
      estimates[extent] = statistics.getExtents()[index];
  }
  // An operand's alignment says something of the length of its rows, which a
  // temporary with rows of that length can use.
  forEachPlainAxis(statement, [&](int tensor, int64_t axis, int64_t index) {
    const Buffer &buffer = tensors[tensor].buffer;
    if (tensors[tensor].modes > 0)
      return;
    if (findContiguousAxis(buffer->value) == axis) {
      int64_t &divisor = divisors[extents[index]];
      divisor = std::max(divisor, buffer->alignment / getBytes(buffer->dtype));
    }
    if (isa<Value>(buffer->shape[axis]))
      buffer->shape[axis] = extents[index];
  });
}

/// Kernels compare the lengths of their own operands. Those of a pattern meet
/// the others only here.
void Decomposition::requireLengths() {
  forEachPlainAxis(statement, [&](int tensor, int64_t axis, int64_t index) {
    const Tensor &operand = tensors[tensor];
    if (tensor == 0 && operand.modes > 0)
      return;
    OpFoldResult found =
        operand.modes > 0
            ? getLength(tensor, axis)
            : tensor::getMixedSize(b, b.getLoc(), operand.buffer->value, axis);
    auto dim = isa<Value>(extents[index])
                   ? cast<Value>(extents[index]).getDefiningOp<tensor::DimOp>()
                   : nullptr;
    if (found == extents[index] ||
        (dim && operand.buffer && dim.getSource() == operand.buffer->value &&
         dim.getConstantIndex() == axis))
      return;
    SmallVector<Value> pair = toValues({found, extents[index]});
    RequireLengthOp::create(
        b, pair[0], pair[1],
        concat("axis ", axis, " of '", statement.tensors[tensor], "'"));
  });
}

void Decomposition::finish(Value result) {
  if (explains())
    oracle->notes[b.getUnknownLoc()].before += remarks;
  // Each step that takes a sparse operand may want a plan of its own.
  for (auto &[source, steps] : directUses) {
    for (EinsumOp step :
         steps.size() > 1 ? ArrayRef(steps) : ArrayRef<EinsumOp>()) {
      OpBuilder::InsertionGuard guard(b);
      b.setInsertionPointAfterValue(source);
      Value pattern = PatternOp::create(
          b, getPatternType(describe(source.getType()).modes), source);
      step->replaceUsesOfWith(
          source, AssembleOp::create(b, source.getType(), pattern, source));
    }
  }
  if (result.getType() != op.getType())
    result = UnrealizedConversionCastOp::create(b, op.getType(), result)
                 .getResult(0);
  if (result != op)
    op.getResult().replaceAllUsesWith(result);

  Block *block = op->getBlock();
  auto listNewOps = [&] {
    return llvm::to_vector(llvm::make_pointer_range(llvm::make_range(
        before ? std::next(before->getIterator()) : block->begin(),
        op->getIterator())));
  };
  auto eraseUnused = [&] {
    auto all = listNewOps();
    for (Operation *made : llvm::reverse(all)) {
      if (made != result.getDefiningOp() && isOpTriviallyDead(made)) {
        made->erase();
      }
    }
  };
  // Where only kernels are left, they check their own lengths.
  eraseUnused();
  if (llvm::all_of(listNewOps(), [](Operation *made) {
        return !getRequest(made) ||
               isa<DimOp, RequireLengthOp, ViewOp, PatternOp>(made);
      })) {
    for (Operation *made : listNewOps())
      if (isa<RequireLengthOp>(made))
        made->erase();
    eraseUnused();
  }
  if (result == op)
    return;
  SetVector<Value> operands(op->operand_begin(), op->operand_end());
  op.erase();
  for (Value operand : operands)
    if (operand.use_empty() &&
        isa_and_present<EmptyOp, tensor::EmptyOp, AssembleOp>(
            operand.getDefiningOp()))
      operand.getDefiningOp()->erase();
}

Subscript Decomposition::addIndex(const std::string &name,
                                  OpFoldResult extent) {
  extents.push_back(extent);
  return {Subscript::Index, ::insum::addName(tables.indices, name)};
}

Subscripts Decomposition::addIndices(ArrayRef<OpFoldResult> shape) {
  Subscripts indices;
  for (OpFoldResult length : shape)
    indices.push_back(addIndex("d" + std::to_string(extents.size()), length));
  return indices;
}

Access Decomposition::add(const std::string &name, Tensor tensor,
                          Subscripts subscripts) {
  if (!tensor.facts)
    tensor.facts = FactsAttr::getEmpty(b.getContext());
  tensors.push_back(std::move(tensor));
  return {::insum::addName(tables.tensors, name), std::move(subscripts)};
}

Access Decomposition::addDense(const std::string &name, Buffer buffer,
                               Subscripts subscripts) {
  return add(name, {buffer->dtype, nullptr, buffer}, std::move(subscripts));
}

Access Decomposition::addSparse(const std::string &name,
                                const SparseValue &tensor,
                                Subscripts subscripts) {
  int modes = cast<PatternType>(tensor.pattern.getType()).getModes();
  return add(
      name,
      {tensor.values->dtype, nullptr, tensor.values, tensor.pattern, modes},
      std::move(subscripts));
}

Access Decomposition::addBracket(Term term) {
  if (term.kind == Term::Factor)
    return term.access;
  Subscripts subscripts;
  DType dtype = DType::F32;
  term.visit([&](const Access &access) {
    for (const Subscript &subscript : access.subscripts)
      if (!std::count(subscripts.begin(), subscripts.end(), subscript))
        subscripts.push_back(subscript);
    if (!access.subscripts.empty() && getType(access) == DType::F64)
      dtype = DType::F64;
  });
  Access access = add("()", {dtype}, subscripts);
  brackets[access.tensor] = std::move(term);
  return access;
}

Subscript Decomposition::addLookup(const std::string &name, Buffer buffer,
                                   Subscripts subscripts, Promises promises) {
  auto facts =
      FactsAttr::get(b.getContext(), promises.inBounds, promises.padded,
                     /*sorted=*/false, promises.unique, 1);
  tables.lookups.push_back(
      add(name, {buffer->dtype, facts, buffer}, std::move(subscripts)));
  return {Subscript::Indirect, int64_t(tables.lookups.size() - 1)};
}

void Decomposition::forgetOrder(int tensor) {
  tensors[tensor].facts = tensors[tensor].facts.withoutOrder();
}

std::vector<OperandType> Decomposition::getTypes() const {
  std::vector<OperandType> types;
  for (const Tensor &tensor : tensors)
    types.push_back({tensor.dtype, {}, tensor.modes});
  return types;
}

Subscripts Decomposition::getModes(const Access &access) const {
  auto first = access.subscripts.begin();
  return {first, first + countModes(access.tensor)};
}

Subscripts Decomposition::getDenseAxes(const Access &access) const {
  return {access.subscripts.begin() + getModes(access).size(),
          access.subscripts.end()};
}

bool Decomposition::mayBePadding(const Access &access) const {
  return llvm::any_of(tables.getAllSubscripts(access), [&](Subscript each) {
    return each.kind == Subscript::Indirect &&
           tensors[tables.lookups[each.value].tensor].facts.getPadded();
  });
}

Term Decomposition::getTerm(const Product &product) const {
  std::vector<Term> operands;
  operands.reserve(product.factors.size());
  for (const Access &factor : product.factors) {
    auto bracket = brackets.find(factor.tensor);
    operands.push_back(bracket == brackets.end() ? Term::of(factor)
                                                 : bracket->second);
  }
  return Term::multiply(product.scale, std::move(operands));
}

Lengths Decomposition::getShape(const Subscripts &subscripts) const {
  Lengths shape;
  for (const Subscript &subscript : subscripts)
    shape.push_back(extents[subscript.value]);
  return shape;
}

OpFoldResult Decomposition::getRange(Subscript lookup) {
  for (const Access &access : llvm::concat<const Access>(
           statement.factors, statement.lookups, ArrayRef(statement.output)))
    for (auto [axis, subscript] : llvm::enumerate(access.subscripts))
      if (subscript.kind == Subscript::Indirect &&
          tables.lookups[subscript.value].tensor ==
              tables.lookups[lookup.value].tensor)
        return getLength(access.tensor, axis);
  Value values = getBuffer(tables.lookups[lookup.value])->value;
  // Another statement may use it on an operand.
  for (auto other : op->getBlock()->getOps<EinsumOp>()) {
    Accesses accesses(other);
    for (const insum::Access &access : accesses.all)
      for (auto [axis, subscript] : llvm::enumerate(access.subscripts))
        if (Value root = getDestination(access.value);
            subscript.tensor >= 0 && !subscript.isBlocked() &&
            accesses.all[subscript.tensor].value == values &&
            isa<BlockArgument>(root) && isa<TensorType>(root.getType()))
          return tensor::getMixedSize(b, b.getLoc(), root, axis);
  }
  return create<BoundOp>(b.getIndexType(), ValueRange(values)).getResult();
}

Lengths Decomposition::getDenseShape(const Access &access) {
  Lengths shape;
  for (size_t axis = countModes(access.tensor); axis < access.subscripts.size();
       ++axis)
    shape.push_back(getLength(access.tensor, axis));
  return shape;
}

} // namespace mlir::insum::algebra
