//===- Terms.cpp - The right side of a raised statement -------------------===//
//
// An op that made an operand is computed within the statement if it gathers, as
// its result would have a row for each edge. Any other becomes an einsum of its
// own, which insum-fuse merges where that pays.
//
//===----------------------------------------------------------------------===//

#include "Writer.h"
#include "insum/Dialect/Insum/IR/Formats.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Complex/IR/Complex.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/Support/SaveAndRestore.h"
#include "llvm/Support/ScopedPrinter.h"

namespace mlir::insum::raising {

using ::insum::Builtin;
using ::insum::Statement;
using Term = Statement::Term;
using Kind = Statement::Subscript;

/// A value that is used twice is written twice, at each level.
static constexpr size_t kMostNodes = 256;

static bool isAddition(Ref node) {
  return node->is<arith::AddFOp, arith::AddIOp, complex::AddOp>();
}
static bool isSubtraction(Ref node) {
  return node->is<arith::SubFOp, arith::SubIOp, complex::SubOp>();
}

/// The language would not round such a float before it compares it.
static bool isNarrow(Ref node) {
  auto real = dyn_cast_if_present<FloatType>(node->getType());
  return real && real.getWidth() < 32;
}

std::optional<Update> Update::of(linalg::LinalgOp op, unsigned result,
                                 Ref body) {
  Value old = op.getRegionOutputArgs()[result];
  if (body->operands.size() != 2)
    return std::nullopt;
  bool isFirst = body->operands[0]->value == old;
  Ref term = body->operands[isFirst];
  if (body->operands[!isFirst]->value != old ||
      term->any([&](Ref node) { return node->value == old; }))
    return std::nullopt;
  if (isAddition(body) || (isSubtraction(body) && isFirst))
    return Update{Statement::Add, term, isSubtraction(body)};
  if (body->is<arith::MaximumFOp, arith::MaxSIOp>())
    return Update{Statement::Max, term};
  if (body->is<arith::MinimumFOp, arith::MinSIOp>())
    return Update{Statement::Min, term};
  return std::nullopt;
}

bool isFilledWith(Elements &elements, Value tensor, double number) {
  Elements own;
  Refs at;
  for (int64_t axis : llvm::seq(getShapedType(tensor.getType()).getRank()))
    at.push_back(own.addIndex(Extent::of(tensor, axis)));
  if (own.getElement(tensor, at)->getReal() != number)
    return false;
  elements.absorbed.insert_range(own.absorbed);
  return true;
}

/// A constant that no number of the language is, or a value from outside.
std::optional<Term> Writer::writeNumber(Ref node) {
  if (std::optional<int64_t> whole = node->getInteger())
    return Term::multiply(*whole);
  if (std::optional<double> real = node->getReal(); real && !std::isnan(*real))
    return std::isinf(*real) ? Term::multiply(*real < 0 ? -1 : 1,
                                              {Term::call(Builtin::Infinity)})
                             : Term::multiply(*real);
  if (!node->getType() || !node->getType().isIntOrIndexOrFloat())
    return refuse("it has a complex scalar; pass a tensor of rank 0");
  Type type = isa<FloatType>(node->getType())
                  ? node->getType()
                  : IntegerType::get(root->getContext(), 64);
  auto access = store(node, type, 0);
  return access ? MaybeTerm(Term::of(*access)) : std::nullopt;
}

std::optional<Term> Writer::writeElement(Ref node) {
  // Computed a second time, a value might not equal what was stored of it.
  bool mayRepeat = !isCompared || (node->value.hasOneUse() && !isNarrow(node));
  Ref body = elements.expand(node);
  if (mayRepeat && !node->isGathered() && (isScore || elements.gathers(node)))
    if (MaybeTerm term = body != node ? write(body)
                         : isScore    ? writeSum(node)
                                      : std::nullopt)
      return term;
  Type type = node->getType();
  std::optional<DType> dtype = findDType(type);
  bool isFactor = dtype && dtype != DType::I16 && !type.isIndex() &&
                  !type.isInteger(1) && !stored.contains(node);
  if (!isFactor && !type.isSignlessIntOrIndex())
    return refuse("an operand holds " + llvm::to_string(type));
  auto access = isFactor
                    ? writeAccess(node)
                    : store(node, IntegerType::get(root->getContext(), 64), 0);
  return access ? MaybeTerm(Term::of(*access)) : std::nullopt;
}

/// An integer whose value matters, and not only its low bits. The language
/// would compute it in 64.
std::optional<Term> Writer::writeExact(Ref node) {
  if (node->kind != Node::Op || !node->getType().isIntOrIndex())
    return write(node);
  unsigned bits = node->getType().isInteger(1) ? 8 : 64;
  auto access = store(node, IntegerType::get(root->getContext(), bits), 0);
  return access ? MaybeTerm(Term::of(*access)) : std::nullopt;
}

/// The comparison of the language, and whether it gives the opposite.
static std::optional<std::pair<Builtin, bool>> findComparison(Ref node) {
  StringRef name;
  if (auto real = dyn_cast_if_present<arith::CmpFOp>(node->op))
    name = stringifyEnum(real.getPredicate());
  else if (auto whole = dyn_cast_if_present<arith::CmpIOp>(node->op);
           whole && !whole.getLhs().getType().isInteger(1) &&
           !stringifyEnum(whole.getPredicate()).starts_with("u"))
    name = stringifyEnum(whole.getPredicate());
  using Found = std::pair<Builtin, bool>;
  return StringSwitch<std::optional<Found>>(name)
      .Cases({"olt", "slt", "uge"}, Found(Builtin::Less, name == "uge"))
      .Cases({"ole", "sle", "ugt"}, Found(Builtin::LessEqual, name == "ugt"))
      .Cases({"ogt", "sgt", "ule"}, Found(Builtin::Greater, name == "ule"))
      .Cases({"oge", "sge", "ult"}, Found(Builtin::GreaterEqual, name == "ult"))
      .Cases({"oeq", "eq"}, Found(Builtin::Same, false))
      .Cases({"une", "ne"}, Found(Builtin::Different, false))
      .Default(std::nullopt);
}

std::optional<Term> Writer::writeChoice(Ref node) {
  Ref condition = node->operands[0];
  auto comparison = findComparison(condition);
  if (comparison && llvm::any_of(condition->operands, [](Ref side) {
        return side->op && isNarrow(side);
      }))
    comparison.reset();
  MaybeTerm left, right = Term::multiply(0);
  {
    llvm::SaveAndRestore compared(isCompared, true);
    left = writeExact(comparison ? condition->operands[0] : condition);
    if (comparison && left)
      right = writeExact(condition->operands[1]);
  }
  auto [builtin, isOpposite] =
      comparison.value_or(std::pair(Builtin::Different, false));
  MaybeTerm yes =
      left && right ? writeExact(node->operands[1 + isOpposite]) : std::nullopt;
  MaybeTerm no =
      yes ? writeExact(node->operands[2 - isOpposite]) : std::nullopt;
  if (!no)
    return std::nullopt;
  Term choice = Term::call(Builtin::Where,
                           {Term::call(builtin, {*left, *right}), *yes, *no});
  if (hasSparse(choice))
    return refuse("it selects by or among sparse values");
  return choice;
}

static std::optional<Builtin> findFunction(Operation *op) {
  return StringSwitch<std::optional<Builtin>>(op->getName().getStringRef())
      .Cases({"math.absf", "math.absi"}, Builtin::Abs)
      .Case("math.sqrt", Builtin::Sqrt)
      .Case("math.rsqrt", Builtin::Rsqrt)
      .Case("math.exp", Builtin::Exp)
      .Case("math.log", Builtin::Log)
      .Case("math.sin", Builtin::Sin)
      .Case("math.cos", Builtin::Cos)
      .Case("math.tanh", Builtin::Tanh)
      .Case("math.erf", Builtin::Erf)
      .Cases({"math.powf", "math.fpowi"}, Builtin::Power)
      .Cases({"arith.maximumf", "arith.maxsi"}, Builtin::Maximum)
      .Cases({"arith.minimumf", "arith.minsi"}, Builtin::Minimum)
      .Default(std::nullopt);
}

/// A product without brackets, so that the compiler chooses its order.
static Term multiply(const std::vector<Term> &operands) {
  Term product;
  for (const Term &operand : operands) {
    bool isFlat = operand.kind == Term::Product;
    product.scale = isFlat ? product.scale * operand.scale : product.scale;
    llvm::append_range(product.operands,
                       isFlat ? ArrayRef(operand.operands) : ArrayRef(operand));
  }
  // Numbers that each fit a float need not do so together.
  bool isAlone = llvm::count_if(operands, [](const Term &each) {
                   return each.kind == Term::Product &&
                          std::abs(each.scale.getReal()) != 1;
                 }) < 2;
  if (product.scale.isInteger()
          ? product.scale.fits(DType::I64)
          : isAlone || std::isnormal(float(product.scale.getReal())))
    return Term::multiply(product.scale, product.operands);
  return {Term::Product, operands};
}

std::optional<Term> Writer::writeOp(Ref node) {
  Operation *op = node->op;
  Type type = node->getType();
  if (node->is<arith::SelectOp>() && !type.isInteger(1))
    return writeChoice(node);
  if (node->is<arith::DivFOp>())
    if (MaybeTerm softmax = writeSoftmax(node->operands[0], node->operands[1]))
      return softmax;
  bool adds = isAddition(node) || isSubtraction(node);
  bool multiplies = node->is<arith::MulFOp, arith::MulIOp, complex::MulOp>();
  std::optional<Builtin> function = findFunction(op);
  // Sums and products have the right low bits in any width.
  if (type.isIntOrIndex() &&
      (type != cell || isCompared || !(adds || multiplies || function)))
    return writeExact(node);
  // Here it matters how an integer is rounded.
  if (node->is<arith::SIToFPOp, arith::UIToFPOp>() &&
      (isCompared || (type.isF32() && cell.isF64())))
    if (auto access = store(node, type, 0))
      return Term::of(*access);

  std::vector<Term> operands;
  for (Ref operand : node->operands) {
    MaybeTerm term = adds || multiplies ? write(operand) : writeExact(operand);
    if (!term)
      return std::nullopt;
    operands.push_back(std::move(*term));
  }
  if (isSubtraction(node) || node->is<arith::NegFOp, complex::NegOp>())
    operands.back() = Term::multiply(-1, {operands.back()});
  if (node->is<math::FmaOp>())
    operands = {multiply({operands[0], operands[1]}), operands[2]};
  if (adds || node->is<math::FmaOp>()) {
    std::vector<Term> summands = operands[0].getSummands();
    summands.push_back(operands[1]);
    return Term::add(summands);
  }
  bool isUnsigned = node->is<arith::UIToFPOp>() &&
                    (op->getOperand(0).getType().isInteger(1) ||
                     elements.getRange(node->operands[0]).first >= 0);
  if (node->is<arith::NegFOp, complex::NegOp, arith::ExtFOp>())
    return operands[0];
  if (!isCompared &&
      (isUnsigned || (node->is<arith::SIToFPOp>() &&
                      !op->getOperand(0).getType().isInteger(1))))
    return multiply({Term::multiply(1.0), operands[0]});
  if (node->is<arith::DivFOp>() && !hasSparse(operands[1]))
    return multiply(
        {operands[0], Term::call(Builtin::Reciprocal, {operands[1]})});
  if (multiplies)
    return multiply(operands);
  if (function == Builtin::Maximum && node->operands[1]->getReal() == 0)
    return Term::call(Builtin::Relu, {operands[0]});
  StringRef name = op->getName().getStringRef();
  if (!function && !node->is<arith::DivFOp>())
    return refuse("no function of the language is " + name);
  bool keepsZero =
      node->is<math::AbsFOp, math::AbsIOp, math::SqrtOp, math::SinOp,
               math::TanhOp, math::ErfOp>() ||
      (function == Builtin::Power && node->operands[1]->getReal() > 0);
  if (!keepsZero &&
      llvm::any_of(operands, [&](auto &each) { return hasSparse(each); }))
    return refuse(
        "an absent entry of its sparse operand need not give 0 under " + name);
  // With that number it would be a root, which differs at -0 and -inf.
  if (function == Builtin::Power &&
      std::abs(node->operands[1]->getReal().value_or(0)) == 0.5)
    operands[1] = Term::of(*store(node->operands[1], type, 0));
  return Term::call(*function, operands);
}

std::optional<Term> Writer::write(Ref node) {
  if (++nodes > kMostNodes)
    return refuse("its term has more than " + Twine(kMostNodes) + " nodes");
  if (node->kind == Node::Element)
    return writeElement(node);
  if (node->kind == Node::Op)
    return writeOp(node);
  if (node->kind != Node::Affine || node->getInteger())
    return writeNumber(node);
  std::vector<Term> summands;
  for (auto [index, size] : node->affine.steps) {
    Term position{Term::Position};
    position.access.subscripts = {{Kind::Index, index}};
    summands.push_back(Term::multiply(size, {position}));
  }
  if (node->affine.offset != 0)
    summands.push_back(Term::multiply(node->affine.offset));
  return Term::add(summands);
}

std::optional<Term> Writer::writeResult(Ref node) {
  bool isFromF32 =
      node->is<arith::TruncFOp>() && node->op->getOperand(0).getType().isF32();
  return write(isFromF32 ? node->operands[0] : node);
}

bool Writer::addToTerm(Ref element) {
  MaybeTerm old = write(element);
  if (old)
    statement.term = Term::add({*old, statement.term});
  return old.has_value();
}

} // namespace mlir::insum::raising
