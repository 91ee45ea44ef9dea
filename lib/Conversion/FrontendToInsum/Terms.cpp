//===- Terms.cpp - A syntax tree as the region of an einsum, and back -----===//
//
// A bracket is computed in the type of the sums, unless it would lose by that:
// one of integers is exact, and one whose floats are all scalars has f64, as
// both would in NumPy.
//
//===----------------------------------------------------------------------===//

#include "Terms.h"
#include "insum/Dialect/Insum/IR/Numbers.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Matchers.h"

namespace mlir::insum {

using ::insum::Indices;
using ::insum::Number;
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
                                         const ::insum::Signature &signature) {
  Indices required = findRequiredLookups(statement, statement.term);
  required.merge(getLookups(statement, statement.output));
  SmallVector<int64_t> optional;
  for (auto [number, lookup] : llvm::enumerate(statement.lookups))
    if (!required.count(number) && signature.operands[lookup.tensor].padded)
      optional.push_back(number);
  return optional;
}

namespace {
/// A node's value, and where it exists. Null stands for 1, and for everywhere.
struct Partial {
  Value value, exists;
};

class TermImporter {
public:
  TermImporter(ImplicitLocOpBuilder &b, const Statement &statement,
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

Type TermImporter::getType(ArrayRef<Term> operands) const {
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

Value TermImporter::orZero(const Partial &partial) {
  if (!partial.exists)
    return partial.value;
  return arith::SelectOp::create(
      b, partial.exists, partial.value,
      createNumber(b, b.getLoc(), partial.value.getType(), 0));
}

Partial TermImporter::importFactor(const Term &factor) {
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
Partial TermImporter::importProduct(const Term &product, Type type) {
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

Partial TermImporter::importAdd(const Term &add) {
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
Partial TermImporter::importEqual(const Term &equal) {
  Value result = import(equal.operands[0]).value;
  Type cell = result.getType();
  bool wide = cell.isF64() || equal.any([&](const Term &node) {
    return !node.access.subscripts.empty() &&
           elements[node.factor].getType().isF64();
  });
  Type type = cell.isInteger() ? cell : wide ? b.getF64Type() : b.getF32Type();
  Value term = convert(TermImporter(b, statement, optional, elements, type)
                           .importRoot(equal.operands[1])
                           .value,
                       cell);
  if (cell.isInteger())
    return {nullptr,
            arith::CmpIOp::create(b, arith::CmpIPredicate::eq, result, term)};
  return {nullptr,
          arith::CmpFOp::create(b, arith::CmpFPredicate::OEQ, result, term)};
}

Partial TermImporter::import(const Term &term) {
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

Partial TermImporter::importRoot(const Term &term) {
  return importProduct(
      term.kind == Term::Product ? term : Term{Term::Product, {term}}, sum);
}

void importTerm(EinsumOp op, const Statement &statement,
                ArrayRef<int64_t> optional, Type sum) {
  ImplicitLocOpBuilder b(op.getLoc(), op);
  Block *block = b.createBlock(&op.getBodies().front());
  for (Type type : op.getFactors().getTypes())
    block->addArgument(getShapedType(type).getElementType(), op.getLoc());
  TermImporter importer(b, statement, optional, block->getArguments(), sum);
  YieldOp::create(
      b, importer.orZero(importer.importRoot(statement.term.getBody())));
}

/// A sign is an integer, so that it folds.
static Term exportNumber(double value) {
  return Term::multiply(std::abs(value) == 1 ? Number(int(value))
                                             : Number(value));
}

static Term exportValue(Value value, ArrayRef<Statement::Access> factors) {
  if (auto argument = dyn_cast<BlockArgument>(value))
    return Term::of(factors[argument.getArgNumber()]);
  if (APFloat constant(0.0); matchPattern(value, m_ConstantFloat(&constant)))
    return exportNumber(constant.convertToDouble());
  if (APInt constant; matchPattern(value, m_ConstantInt(&constant)))
    return Term::multiply(constant.getSExtValue());
  Operation *op = value.getDefiningOp();
  std::vector<Term> operands;
  for (Value operand : op->getOperands())
    operands.push_back(exportValue(operand, factors));
  if (isa<arith::MulFOp, arith::NegFOp, arith::SIToFPOp>(op))
    return Term::multiply(isa<arith::NegFOp>(op) ? -1 : 1, operands);
  Term right = Term::multiply(isa<arith::SubFOp>(op) ? -1 : 1, {operands[1]});
  operands = operands[0].getSummands();
  operands.push_back(right);
  return Term::add(operands);
}

Term exportTerm(EinsumOp op, ArrayRef<Statement::Access> factors) {
  std::vector<Term> operands;
  if (Block *block = op.getTermBlock()) {
    Value rest = cast<YieldOp>(block->back()).getTerm();
    while (auto product = rest.getDefiningOp<arith::MulFOp>()) {
      operands.push_back(exportValue(product.getRhs(), factors));
      rest = product.getLhs();
    }
    operands.push_back(exportValue(rest, factors));
    std::reverse(operands.begin(), operands.end());
  } else {
    operands.push_back(exportNumber(op.getScale().convertToDouble()));
    llvm::transform(factors, std::back_inserter(operands), Term::of);
  }
  return Term::multiply(1, operands);
}

} // namespace mlir::insum
