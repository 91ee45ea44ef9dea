//===- ScalarTerms.cpp - An expression as the arithmetic of one kernel ----===//
//
// A bracket is computed in the type of the sums, unless it would lose by that:
// one of integers is exact, and one whose floats are all scalars has f64, as
// both would in NumPy.
//
//===----------------------------------------------------------------------===//

#include "ScalarTerms.h"
#include "ScalarFunctions.h"
#include "insum/Dialect/Insum/IR/Numbers.h"
#include "mlir/Dialect/Arith/IR/Arith.h"

namespace mlir::insum {

using ::insum::Builtin;
using ::insum::Indices;
using ::insum::Statement;
using Term = Statement::Term;

static Indices getLookups(const Statement &statement,
                          const Statement::Access &access) {
  Indices lookups;
  for (auto [kind, value] : statement.getAllSubscripts(access))
    if (kind == Statement::Subscript::Indirect)
      lookups.insert(value);
  return lookups;
}

/// The lookups without whose values `term` does not exist.
static Indices findRequiredLookups(const Statement &statement,
                                   const Term &term) {
  Indices required = getLookups(statement, term.access);
  for (const Term &operand : term.operands) {
    Indices own = findRequiredLookups(statement, operand);
    if (term.kind != Term::Add || &operand == term.operands.data())
      required.merge(own);
    else
      for (int64_t lookup : Indices(required))
        if (!own.count(lookup))
          required.erase(lookup);
  }
  return required;
}

SmallVector<int64_t> findOptionalLookups(const Statement &statement,
                                         ArrayRef<Binding> tensors) {
  Indices required = findRequiredLookups(statement, statement.term);
  required.merge(getLookups(statement, statement.output));
  SmallVector<int64_t> optional;
  for (auto [number, lookup] : llvm::enumerate(statement.lookups))
    if (!required.count(number) && tensors[lookup.tensor].facts.getPadded())
      optional.push_back(number);
  return optional;
}

namespace {
/// A node's value, and where it exists. Null stands for 1, and for everywhere.
struct Partial {
  Value value, exists;
};

class TermBuilder {
public:
  TermBuilder(ImplicitLocOpBuilder &b, const Statement &statement,
              ArrayRef<int64_t> optional, ValueRange elements, Type sum)
      : b(b), statement(statement), optional(optional), elements(elements),
        sum(sum) {}

  /// The whole term, in the type of the sums.
  Partial importRoot(const Term &term);
  Value orZero(const Partial &partial);

private:
  /// The type in which these are added or multiplied.
  Type getType(ArrayRef<Term> operands) const;
  Value convert(Value value, Type type) {
    return convertNumber(b, b.getLoc(), value, type);
  }
  Value both(Value left, Value right) {
    return left && right ? arith::AndIOp::create(b, left, right)
           : left        ? left
                         : right;
  }
  Partial import(const Term &term);
  Partial importFactor(const Term &factor);
  Partial importProduct(const Term &product, Type type);
  Partial importAdd(const Term &add);
  Partial importEqual(const Term &equal);
  Partial importComparison(const Term &comparison);
  Partial importCall(const Term &call);

  ImplicitLocOpBuilder &b;
  const Statement &statement;
  ArrayRef<int64_t> optional;
  ValueRange elements;
  Type sum;
};
} // namespace

Type TermBuilder::getType(ArrayRef<Term> operands) const {
  auto any = [&](auto test) {
    return llvm::any_of(
        operands, [&](const Term &operand) { return operand.anyValue(test); });
  };
  auto holdsFloats = [&](const Term &node) {
    return node.kind == Term::Factor &&
           !elements[node.factor].getType().isInteger();
  };
  if (sum.isInteger())
    return sum;
  if (!any([&](const Term &node) {
        return !node.scale.fits(::insum::DType::I64) || node.givesFloat() ||
               holdsFloats(node);
      }))
    return b.getI64Type();
  bool calls = any([](const Term &node) {
    return node.kind == Term::Call && node.givesFloat();
  });
  return any([&](const Term &node) {
    return !node.access.subscripts.empty() && (calls || holdsFloats(node));
  })
             ? sum
             : b.getF64Type();
}

Value TermBuilder::orZero(const Partial &partial) {
  if (!partial.exists)
    return partial.value;
  return arith::SelectOp::create(
      b, partial.exists, partial.value,
      createNumber(b, b.getLoc(), partial.value.getType(), 0));
}

Partial TermBuilder::importFactor(const Term &factor) {
  Partial result{elements[factor.factor]};
  Indices lookups = getLookups(statement, factor.access);
  for (auto [lookup, index] :
       llvm::zip_equal(optional, elements.take_back(optional.size())))
    if (lookups.count(lookup))
      result.exists = both(
          result.exists, arith::CmpIOp::create(
                             b, arith::CmpIPredicate::sge, index,
                             createNumber(b, b.getLoc(), index.getType(), 0)));
  return result;
}

/// The order is that of an einsum without a region, as a gradient may test the
/// one against the other.
Partial TermBuilder::importProduct(const Term &product, Type type) {
  auto createScale = [&]() -> Value {
    if (type.isInteger())
      return arith::ConstantIntOp::create(b, type, product.scale.getInteger());
    return createNumber(b, b.getLoc(), type, product.scale.getReal());
  };
  Partial result;
  if (product.scale.getReal() != 1)
    result.value = createScale();
  for (const Term &operand : product.operands) {
    // In a sum, one reciprocal may serve many terms.
    bool divides = operand.is(Builtin::Reciprocal) && result.value &&
                   (statement.term.kind != Term::Sum || statement.isExtreme() ||
                    &product != &statement.term.getBody());
    auto [value, exists] = import(divides ? operand.operands[0] : operand);
    result.exists = both(result.exists, exists);
    if (!value)
      continue;
    value = convert(value, type);
    if (divides) {
      result.value = arith::DivFOp::create(b, result.value, value);
      continue;
    }
    result.value = result.value
                       ? createMultiply(b, b.getLoc(), result.value, value)
                       : value;
  }
  if (!result.value)
    result.value = createScale();
  return result;
}

Partial TermBuilder::importAdd(const Term &add) {
  bool isStrict = add.kind == Term::Call;
  auto getValue = [&](const Partial &partial) {
    return isStrict ? partial.value : orZero(partial);
  };
  Partial first = import(add.operands[0]);
  Partial result{getValue(first), first.exists};
  for (size_t count = 2; count <= add.operands.size(); ++count) {
    const Term &summand = add.operands[count - 1];
    bool subtracts = summand.scale.is(-1) && summand.operands.size() == 1;
    Partial next = import(subtracts ? summand.operands[0] : summand);
    Type type = getType(ArrayRef(add.operands).take_front(count));
    Value left = convert(result.value, type),
          right = convert(getValue(next), type);
    result.value =
        !subtracts
            ? createCombination(b, b.getLoc(), Combiner::Add, left, right)
        : type.isInteger() ? arith::SubIOp::create(b, left, right).getResult()
                           : arith::SubFOp::create(b, left, right);
    result.exists = isStrict ? both(result.exists, next.exists)
                    : result.exists && next.exists
                        ? arith::OrIOp::create(b, result.exists, next.exists)
                        : Value();
  }
  return result;
}

/// The term must come out bit for bit as in the op that made the result, so it
/// has the type of that op's sums.
Partial TermBuilder::importEqual(const Term &equal) {
  Value result = import(equal.operands[0]).value;
  Type cell = result.getType();
  bool wide = cell.isF64() || equal.any([&](const Term &node) {
    return !node.access.subscripts.empty() &&
           elements[node.factor].getType().isF64();
  });
  Type type = cell.isInteger() ? cell : wide ? b.getF64Type() : b.getF32Type();
  Value term = convert(TermBuilder(b, statement, optional, elements, type)
                           .importRoot(equal.operands[1])
                           .value,
                       cell);
  if (cell.isInteger())
    return {nullptr,
            arith::CmpIOp::create(b, arith::CmpIPredicate::eq, result, term)};
  return {nullptr,
          arith::CmpFOp::create(b, arith::CmpFPredicate::OEQ, result, term)};
}

/// The sides meet in the type of their own tensors, as they would in PyTorch.
Partial TermBuilder::importComparison(const Term &comparison) {
  auto has = [&](auto test) {
    return comparison.any([&](const Term &node) {
      return !node.access.subscripts.empty() &&
             test(elements[node.factor].getType());
    });
  };
  bool isNarrow = has([](Type type) { return !type.isInteger(); }) &&
                  !has([](Type type) { return type.isF64(); });
  TermBuilder own(b, statement, optional, elements,
                  isNarrow ? b.getF32Type() : b.getF64Type());
  Type type = own.getType(comparison.operands);
  Partial left = own.import(comparison.operands[0]);
  Partial right = own.import(comparison.operands[1]);
  Value first = convert(left.value, type), second = convert(right.value, type);
  return {createComparison(b, comparison.builtin, first, second),
          both(left.exists, right.exists)};
}

Partial TermBuilder::importCall(const Term &call) {
  if (call.is(Builtin::Plus))
    return importAdd(call);
  if (getInfo(call.builtin).kind == ::insum::BuiltinInfo::Comparison)
    return importComparison(call);
  Type type = getType(call);
  if (call.is(Builtin::Infinity))
    return {createNumber(b, b.getLoc(), type, HUGE_VAL)};
  SmallVector<Value> arguments;
  Value exists;
  for (const Term &operand : call.operands) {
    Partial own = import(operand);
    bool isCondition = own.value.getType().isInteger(1);
    arguments.push_back(isCondition ? own.value : convert(own.value, type));
    exists = both(exists, own.exists);
  }
  if (call.is(Builtin::Power) && call.operands[1].isNumber())
    if (Value power =
            createFixedPower(b, arguments[0], call.operands[1].scale.getReal()))
      return {power, exists};
  return {createFunction(b, call.builtin, arguments), exists};
}

Partial TermBuilder::import(const Term &term) {
  switch (term.kind) {
  case Term::Factor:
    return importFactor(term);
  case Term::Product:
    return importProduct(term, getType(term));
  case Term::Add:
    return importAdd(term);
  case Term::Equal:
    return importEqual(term);
  case Term::Call:
    return importCall(term);
  case Term::Sum:
  case Term::Reduce:
  case Term::Softmax:
  case Term::Position:
    break;
  }
  llvm_unreachable("a simple statement has no sum within its term");
}

Partial TermBuilder::importRoot(const Term &term) {
  if (term.kind == Term::Product)
    return importProduct(term, sum);
  return importProduct({Term::Product, {term}}, sum);
}

void createScalarTerm(EinsumOp op, const Statement &statement,
                      ArrayRef<int64_t> optional, Type sum) {
  Block *block = op.getTermBlock();
  auto b = ImplicitLocOpBuilder::atBlockEnd(op.getLoc(), block);
  TermBuilder importer(b, statement, optional, block->getArguments(), sum);
  YieldOp::create(
      b, importer.orZero(importer.importRoot(statement.term.getBody())));
}

} // namespace mlir::insum
