//===- Specialize.cpp - What of a call's operands its code may rely on ----===//

#include "Operands.h"
#include "insum/Support/Error.h"
#include "llvm/ADT/IntEqClasses.h"
#include "llvm/ADT/STLExtras.h"
#include <numeric>

namespace insum {

using Access = Statement::Access;
using Subscript = Statement::Subscript;
static constexpr int64_t kUnknown = OperandType::kUnknown;

namespace {
/// How a program uses the axes that its indices tie together.
struct Axes {
  bool isSparse = false, isConstant = false;
  /// Whether one of them leads its access, or is a later axis of a dense input
  /// or of a left side.
  bool leads = false, isInputWidth = false, isOutputWidth = false;
  bool isLookedUp = false, hasIndex = false;
};

/// Finds the shapes with only their dense widths left. An index counts entries
/// or rows if it is sparse or leads some access, and so does an indirect axis.
class StaticShapes {
public:
  /// Without `widths`, every width is fixed.
  StaticShapes(const Program &program, const Operands &operands,
               const ProgramTypes &types, Widths *widths);
  Shape get(size_t tensor) const;

private:
  void join(size_t statement, int tensor, const Access &access);
  void note(size_t statement, int tensor, const Access &access);
  bool isConstant(size_t tensor) const {
    return tensor < program.numOperands && operands[tensor].constant;
  }
  bool isStatic(const Axes &uses, int64_t length) const;
  bool keepsChanging(unsigned axes, int64_t length) const;

  const Program &program;
  const Operands &operands;
  const ProgramTypes &types;
  Widths *widths;
  /// The number of each tensor's first axis, and of each statement's first
  /// index.
  Shape firstAxis, firstIndex;
  llvm::IntEqClasses classes;
  std::vector<Axes> uses;
  std::set<int64_t> tabled;
};
} // namespace

StaticShapes::StaticShapes(const Program &program, const Operands &operands,
                           const ProgramTypes &types, Widths *widths)
    : program(program), operands(operands), types(types), widths(widths) {
  int64_t count = 0;
  for (const OperandType &type : types.tensors)
    firstAxis.push_back(std::exchange(count, count + type.shape.size()));
  for (const Shape &extents : types.extents)
    firstIndex.push_back(std::exchange(count, count + extents.size()));
  classes.grow(count);
  program.visit([&](auto &&...each) { join(each...); });
  classes.compress();
  uses.resize(classes.getNumClasses());
  program.visit([&](auto &&...each) { note(each...); });
}

void StaticShapes::join(size_t statement, int tensor, const Access &access) {
  for (auto [axis, subscript] : llvm::enumerate(access.subscripts))
    if (subscript.kind == Subscript::Index)
      classes.join(firstAxis[tensor] + axis,
                   firstIndex[statement] + subscript.value);
}

void StaticShapes::note(size_t at, int tensor, const Access &access) {
  const Statement &statement = program.statements[at];
  const OperandType &type = types.tensors[tensor];
  bool isOutput = &access == &statement.output, isFirst = true;
  for (auto [axis, subscript] : llvm::enumerate(access.subscripts)) {
    int64_t length = type.shape[axis];
    // A constant table fixes the width of an axis that it subscripts. A long
    // first axis counts rows.
    if (subscript.kind == Subscript::Indirect && type.modes == 0 &&
        length > 0 &&
        isConstant(
            program.numbers[at][statement.lookups[subscript.value].tensor]) &&
        length <= (axis > 0 ? 1 << 16 : 2048))
      tabled.insert(firstAxis[tensor] + axis);
    if (subscript.kind == Subscript::Index) {
      Axes &own = uses[classes[firstAxis[tensor] + axis]];
      own.hasIndex = true;
      own.isSparse |= !isOutput && int(axis) < type.modes;
      own.isConstant |= isConstant(tensor) && countElements(type.shape) > 0;
      own.isLookedUp |= llvm::is_contained(statement.lookups, access);
      (isFirst    ? own.leads
       : isOutput ? own.isOutputWidth
                  : own.isInputWidth) = true;
    }
    isFirst &= subscript.kind == Subscript::Constant;
  }
}

bool StaticShapes::isStatic(const Axes &own, int64_t length) const {
  if (!own.hasIndex || own.isSparse || own.isConstant)
    return own.isConstant && !own.isSparse;
  // A bias, or a weight for each head, leads with what is a width elsewhere.
  bool isPolynomial = program.isPolynomial();
  bool isProduct =
      isPolynomial && program.statements[0].term.getBody().isPlainProduct();
  bool isWidth = own.isInputWidth && !isProduct &&
                 (own.isOutputWidth || (!isPolynomial && length <= 1024));
  // Past a few, the values of an index tensor along any axis are entries too.
  return (!own.leads || isWidth) && length > 0 &&
         length <= (own.isLookedUp ? 32 : 1 << 16);
}

bool StaticShapes::keepsChanging(unsigned axes, int64_t length) const {
  // Fusion holds a sum up to this long in a term, if its length is fixed.
  constexpr int64_t kLongestHeld = 512;
  return widths && !uses[axes].isConstant &&
         (program.isPolynomial() || length > kLongestHeld) &&
         !widths->mayFix(axes, length);
}

Shape StaticShapes::get(size_t tensor) const {
  Shape shape = types.tensors[tensor].shape;
  for (auto [axis, length] : llvm::enumerate(shape)) {
    int64_t number = firstAxis[tensor] + axis;
    // Nothing but its type gives a sparse output a length that no input has.
    bool isOwn = types.tensors[tensor].modes > 0 && !program.isInput(tensor) &&
                 !program.findLength(
                     {int(tensor), int(axis)},
                     [&](int other) { return program.isInput(other); },
                     /*guesses=*/false);
    if (!isOwn && !isConstant(tensor) && !tabled.count(number) &&
        (!isStatic(uses[classes[number]], length) ||
         keepsChanging(classes[number], length)))
      length = kUnknown;
  }
  return shape;
}

static void describeMemory(const Array &array, bool isIndexTensor,
                           OperandSignature &operand) {
  int64_t unit = array.getRank() - 1, bytes = getBytes(array.dtype);
  bool rowMajor = array.isRowMajor();
  if (!rowMajor) {
    while (unit >= 0 && (array.strides[unit] != 1 || array.shape[unit] == 1))
      --unit;
    operand.strides.assign(array.getRank(), kUnknown);
    if (unit >= 0)
      operand.strides[unit] = 1;
  }
  if (unit < 0 || isIndexTensor)
    return;
  int64_t alignment = std::gcd(std::gcd<int64_t>(intptr_t(array.data) & 15, 16),
                               array.shape[unit] * bytes);
  for (int64_t axis = 0; !rowMajor && axis < array.getRank(); ++axis)
    if (axis != unit && array.shape[axis] > 1)
      alignment = std::gcd(alignment, array.strides[axis] * bytes);
  if (alignment == 16 || (alignment > bytes && operand.shape[unit] != kUnknown))
    operand.alignment = alignment;
}

/// That of an array which has the type and the shape of `model`, or of its
/// values.
static OperandSignature specializeLike(const OperandSignature &model,
                                       const Array &array) {
  OperandSignature result{OperandType{model.dtype, model.shape, model.modes}};
  takeRows(result, kUnknown);
  describeMemory(array, /*isIndexTensor=*/false, result);
  return result;
}

Signature specialize(const Function &function, const Operands &operands) {
  const Options &options = function.options;
  ProgramTypes types = infer(function, operands);
  const Program &program = types.arranged ? *types.arranged : function.program;
  Signature signature;
  signature.fast = options.fast;
  signature.deterministic = options.deterministic;
  signature.schedule = options.schedule;
  // A fixed order of sums must not turn on the calls that came before.
  StaticShapes shapes(program, operands, types,
                      options.deterministic || !options.schedule.empty()
                          ? nullptr
                          : function.widths.get());
  for (size_t tensor = 0; tensor < program.numOperands; ++tensor) {
    const Operand &operand = operands[tensor];
    const std::string &name = function.names[tensor];
    OperandSignature &result = signature.operands.emplace_back(
        OperandSignature{types.tensors[tensor]});
    result.shape = shapes.get(tensor);
    result.fresh =
        !program.isInput(tensor) && operand.kind != InsumOperandDense;
    if (operand.sparse)
      continue;
    if (options.formats.count(name))
      fail("'", name, "' is dense, so it takes no format");
    if (result.modes > 0) {
      if (options.returnsValues)
        signature.values = specializeLike(result, operand.array);
      continue;
    }
    if (operand.kind == InsumOperandAbsent)
      fail("the output '", name, "' is dense");
    result.unique = options.unique.count(name);
    result.padded = options.padded;
    if (operand.constant && !isComplex(result.dtype))
      result.values = operand.array;
    describeMemory(operand.array, program.isIndexTensor(tensor), result);
  }
  for (size_t tensor = program.numOperands; tensor < function.names.size();
       ++tensor) {
    size_t model = function.models[tensor];
    OperandType expected = getRows(operands[model]);
    const Array &array = operands[tensor].array;
    // The compiled code knows how many entries a sparse result has.
    if (operands[model].kind == InsumOperandAbsent)
      takeRows(expected = types.tensors[model],
               array.shape.empty() ? 0 : array.shape[0]);
    if (operands[tensor].sparse || array.dtype != expected.dtype ||
        array.shape != expected.shape)
      fail("expected '", function.names[tensor], "' to be a dense ",
           formatShape(expected.shape), " array of ", getName(expected.dtype));
    signature.operands.push_back(
        specializeLike(signature.operands[model], array));
  }
  return signature;
}

Shape getKey(const Signature &signature, const Operands &operands) {
  Shape key;
  for (const Operand &operand : operands)
    key.push_back(operand.constant ? operand.constant->serial
                                   : -operand.isStandIn);
  auto append = [&](const Shape &list) {
    key.push_back(list.size());
    key.insert(key.end(), list.begin(), list.end());
  };
  auto appendOperand = [&](const OperandSignature &operand) {
    append({int64_t(operand.dtype), operand.modes, operand.alignment,
            operand.fresh});
    append(operand.shape);
    append(operand.strides);
  };
  std::for_each(signature.operands.begin(), signature.operands.end(),
                appendOperand);
  if (signature.values)
    appendOperand(*signature.values);
  return key;
}

} // namespace insum
