//===- PatternValues.cpp - Patterns as values, and what is known of them --===//

#include "Decomposition.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"

namespace mlir::insum::algebra {

using ::insum::Data;

/// Without an oracle or statistics: a length, and the entries of a pattern.
static constexpr double kUsualLength = 1 << 16, kUsualEntries = 1 << 20;

void fitLists(Operation *op, Oracle &oracle) {
  for (Value list : op->getResults())
    if (auto type = dyn_cast<RankedTensorType>(list.getType()))
      list.setType(type.clone(getElementType(
          op->getContext(), oracle.ask({list}, [](const Data &found) {
            return found[0].array.dtype;
          }))));
}

Operation *Decomposition::intern(Operation *made) {
  for (Operation *known : interned) {
    if (known->getName() == made->getName() &&
        llvm::equal(known->getOperands(), made->getOperands()) &&
        known->getPropertiesAsAttribute() == made->getPropertiesAsAttribute()) {
      made->erase();
      return known;
    }
  }
  interned.push_back(made);
  if (oracle && !isa<ValuesOp>(made))
    fitLists(made, *oracle);
  return made;
}

SmallVector<Value> Decomposition::toValues(ArrayRef<OpFoldResult> lengths) {
  return getValueOrCreateConstantIndexOp(b, b.getLoc(), lengths);
}

Value Decomposition::getPattern(const Access &access) {
  Tensor &tensor = tensors[access.tensor];
  if (tensor.pattern)
    return tensor.pattern;
  Value own = create<PatternOp>(getPatternType(tensor.modes), tensor.source);
  // Tensors from with_values share a pattern, and then so may the result.
  for (size_t at = 0; oracle && at < interned.size(); ++at) {
    auto other = dyn_cast<PatternOp>(interned[at]);
    if (!other || other.getType() != own.getType())
      continue;
    if (other == own.getDefiningOp())
      break;
    if (oracle->ask({own, other.getResult()}, [](const Data &both) {
          return both[0].pattern == both[1].pattern;
        })) {
      create<AssumeOp>(Property::Same, ValueRange{own, other},
                       ArrayRef<int64_t>(), b.getStringAttr(getName(access)));
      return tensor.pattern = other;
    }
  }
  return tensor.pattern = own;
}

OpFoldResult Decomposition::countEntries(Value pattern) {
  Value count = create<CountOp>(b.getIndexType(), pattern);
  StatisticsAttr statistics = op.getStatisticsAttr();
  if (statistics && !statistics.getGroups().empty() && isOperand(pattern) &&
      llvm::count_if(statement.factors, [&](const Access &factor) {
        return isSparse(factor);
      }) == 1)
    estimates[count] = statistics.getGroups()[0];
  return count;
}

bool Decomposition::isOperand(Value pattern) const {
  return llvm::any_of(
      ArrayRef(tensors).take_front(statement.tensors.size()),
      [&](const Tensor &tensor) { return tensor.pattern == pattern; });
}

Value Decomposition::assemble(const SparseValue &tensor, Type type) {
  const Variable &values = *tensor.values;
  if (!type) {
    SmallVector<int64_t> shape(
        cast<PatternType>(tensor.pattern.getType()).getModes(),
        ShapedType::kDynamic);
    ArrayRef<int64_t> dense = cast<ShapedType>(values.value.getType())
                                  .getShape()
                                  .slice(1, values.shape.size() - 1);
    llvm::append_range(shape, dense);
    type =
        SparseFormat{{},
                     RankedTensorType::get(
                         shape, getElementType(b.getContext(), values.dtype)),
                     int64_t(dense.size())}
            .getType();
  }
  return AssembleOp::create(b, type, tensor.pattern, values.value);
}

bool Decomposition::assume(Property property, Value pattern,
                           ArrayRef<int64_t> modes) {
  bool isCanonical =
      isa_and_present<UnionOp, SortOp, PatternJoinOp>(pattern.getDefiningOp());
  bool keepsAll =
      int64_t(modes.size()) == cast<PatternType>(pattern.getType()).getModes();
  if (isCanonical && (property == Property::Canonical ||
                      (property == Property::Distinct && keepsAll)))
    return true;
  if (!oracle ||
      !oracle->ask({pattern}, [property, own = modes.vec()](const Data &found) {
        return hasProperty(::insum::Property(property), own, found);
      }))
    return false;
  require(property, pattern, modes);
  return true;
}

bool Decomposition::isDistinct(const Access &factor) {
  return assume(Property::Distinct, getPattern(factor),
                llvm::to_vector(llvm::seq<int64_t>(countModes(factor.tensor))));
}

void Decomposition::require(Property property, Value pattern,
                            ArrayRef<int64_t> modes) {
  StringAttr name;
  for (auto [tensor, named] : llvm::zip(tensors, statement.tensors))
    if (!name && tensor.pattern == pattern)
      name = b.getStringAttr(named);
  create<AssumeOp>(property, pattern, modes, name);
}

double Decomposition::estimate(OpFoldResult length) const {
  if (std::optional<int64_t> known = getConstantIntValue(length))
    return *known;
  if (auto found = estimates.find(length); found != estimates.end())
    return found->second;
  return cast<Value>(length).getDefiningOp<CountOp>() ? kUsualEntries
                                                      : kUsualLength;
}

std::vector<double> Decomposition::count(ArrayRef<Lengths> counts) {
  std::vector<double> products;
  for (const Lengths &lengths : counts) {
    double &product = products.emplace_back(1);
    for (OpFoldResult length : lengths)
      product *= oracle ? oracle->look(length)[0].number : estimate(length);
  }
  return products;
}

} // namespace mlir::insum::algebra
