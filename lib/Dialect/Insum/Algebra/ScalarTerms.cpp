//===- ScalarTerms.cpp - An expression as the arithmetic of one kernel ----===//
//
// A bracket is computed in the type of the sums, unless it would lose by that:
// one of integers is exact, and one whose floats are all scalars has f64, as
// both would in NumPy.
//
//===----------------------------------------------------------------------===//

#include "ScalarTerms.h"
#include "insum/Dialect/Insum/IR/Numbers.h"
#include "mlir/Dialect/Arith/IR/Arith.h"

namespace mlir::insum {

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

  ImplicitLocOpBuilder &b;
  const Statement &statement;
  ArrayRef<int64_t> optional;
  ValueRange elements;
  Type sum;
};
} // namespace

Type TermBuilder::getType(ArrayRef<Term> operands) const {
  auto any = [&](auto test) {
    return llvm::any_of(operands,
                        [&](const Term &operand) { return operand.any(test); });
  };
  if (sum.isInteger())
    return sum;
  if (!any([&](const Term &node) {
        return !node.scale.fits(::insum::DType::I64) ||
               (node.kind == Term::Factor &&
                !elements[node.factor].getType().isInteger());
      }))
    return b.getI64Type();
  return any([&](const Term &node) {
    return !node.access.subscripts.empty() &&
           !elements[node.factor].getType().isInteger();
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
    auto [value, exists] = import(operand);
    result.exists = both(result.exists, exists);
    if (!value)
      continue;
    value = convert(value, type);
    result.value = result.value
                       ? createMultiply(b, b.getLoc(), result.value, value)
                       : value;
  }
  if (!result.value)
    result.value = createScale();
  return result;
}

Partial TermBuilder::importAdd(const Term &add) {
  Partial first = import(add.operands[0]);
  Partial result{orZero(first), first.exists};
  for (size_t count = 2; count <= add.operands.size(); ++count) {
    const Term &summand = add.operands[count - 1];
    bool subtracts = summand.scale.is(-1) && summand.operands.size() == 1;
    Partial next = import(subtracts ? summand.operands[0] : summand);
    Type type = getType(ArrayRef(add.operands).take_front(count));
    Value left = convert(result.value, type),
          right = convert(orZero(next), type);
    result.value =
        !subtracts
            ? createCombination(b, b.getLoc(), Combiner::Add, left, right)
        : type.isInteger() ? arith::SubIOp::create(b, left, right).getResult()
                           : arith::SubFOp::create(b, left, right);
    result.exists = result.exists && next.exists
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
  case Term::Sum:
    break;
  }
  llvm_unreachable("a simple statement has no sum within its term");
}

Partial TermBuilder::importRoot(const Term &term) {
  return importProduct(
      term.kind == Term::Product ? term : Term{Term::Product, {term}}, sum);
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
