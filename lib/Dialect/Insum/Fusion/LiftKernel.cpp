//===- LiftKernel.cpp - From an einsum to its nodes -----------------------===//

#include "Dialect/Insum/Algebra/Entries.h"
#include "Dialect/Insum/Analysis/Statements.h"
#include "Kernel.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::insum::fusion {

/// The first op like the one that these arguments would make, as early as it
/// can be.
template <typename Op, typename... Attributes>
static Value getShared(Type type, Value source, Attributes... attributes) {
  OpBuilder builder(source.getContext());
  builder.setInsertionPointAfterValue(source);
  Op made = Op::create(builder, source.getLoc(), type, source, attributes...);
  for (Operation *user : source.getUsers()) {
    if (user != made && isa<Op>(user) && user->getBlock() == made->getBlock() &&
        user->getPropertiesAsAttribute() == made->getPropertiesAsAttribute()) {
      user->moveBefore(made);
      made.erase();
      return user->getResult(0);
    }
  }
  return made;
}

static bool canLift(EinsumOp op, const Accesses &accesses) {
  if (!findObstacle(op).empty() || op.getScheduleAttr() ||
      op.getFinishBlock() || op.isWide() || op.getConditions() > 0 ||
      op.getIns().empty())
    return false;
  return llvm::all_of(accesses.all, [](const Access &access) {
    std::optional<SparseFormat> format =
        SparseFormat::of(access.value.getType());
    auto assembled = access.value.getDefiningOp<AssembleOp>();
    Value source = assembled ? assembled.getValues() : access.value;
    return !access.facts.getValues() && !access.facts.getBitmap() &&
           !access.facts.getReadsZero() && !access.facts.getHoles() &&
           llvm::none_of(
               access.subscripts,
               [](const Subscript &each) { return each.isBlocked(); }) &&
           (!format || (format->mode < 0 && format->block.empty() &&
                        (isa<BlockArgument>(source) ||
                         isa<TensorType>(source.getType()))));
  });
}

/// The tensor that an op has filled with `value`, if the result serves only
/// one.
static Value findFilled(Value result, double value) {
  auto op = result.getDefiningOp<EinsumOp>();
  if (!op || !result.hasOneUse() || !op.getIns().empty() ||
      op->getNumRegions() || op.getCombiner() != Combiner::Assign ||
      op.getScale().convertToDouble() != value)
    return nullptr;
  Accesses accesses(op);
  ArrayRef<Subscript> cell = accesses.getOutput().subscripts;
  bool covers =
      cell.size() == accesses.getNumIndices() &&
      llvm::all_of(cell, [](auto &each) { return each.isPlainIndex(); });
  return covers ? op.getOutput() : Value();
}

namespace {
class Lifter {
public:
  Lifter(EinsumOp op, Graph &graph, Lengths &lengths)
      : op(op), accesses(op), graph(graph), lengths(lengths),
        indices(accesses.getNumIndices()) {}
  Kernel run();

private:
  void addEntries(const Access &sparse);
  void addIndex(unsigned index);
  Refs getSubscripts(ArrayRef<Subscript> subscripts);
  Ref getLoad(const Access &access);
  Ref getTerm(Refs factors);

  EinsumOp op;
  Accesses accesses;
  Graph &graph;
  Lengths &lengths;
  Refs indices;
  Kernel kernel;
  Access values;
  Ref entry = nullptr;
};
} // namespace

void Lifter::addEntries(const Access &sparse) {
  Builder builder(op);
  int64_t modes = SparseFormat::of(sparse.value.getType())->getNumModes();
  Value source = sparse.value, pattern;
  if (auto assembled = source.getDefiningOp<AssembleOp>()) {
    pattern = assembled.getPattern();
    source = assembled.getValues();
  } else {
    pattern = getShared<PatternOp>(builder.getType<PatternType>(modes), source);
  }
  if (!isa<TensorType>(source.getType()))
    source = getShared<ValuesOp>(getValuesType(source.getType()), source);
  auto type = cast<ShapedType>(source.getType());
  FactsAttr none = FactsAttr::getEmpty(op.getContext());
  kernel.sparse = sparse;
  values = {source,
            type,
            {},
            none.withAlignment(getRowMajorAlignment(type)),
            builder.getStringAttr(sparse.name.getValue() + "_values")};
  entry = graph.addIndex(builder.getStringAttr("e"), lengths.ofEntries(pattern),
                         ShapedType::kDynamic);
  for (int64_t mode = 0; mode < modes; ++mode) {
    int64_t index = sparse.subscripts[mode].index;
    Value list = getShared<CoordinatesOp>(
        RankedTensorType::get({ShapedType::kDynamic}, builder.getI32Type()),
        pattern, mode);
    indices[index] = graph.getLoad(
        {list,
         cast<ShapedType>(list.getType()),
         {},
         none.withInBounds(),
         builder.getStringAttr(sparse.name.getValue() + "_" +
                               accesses.indexNames[index].getValue())},
        {entry});
  }
}

void Lifter::addIndex(unsigned index) {
  std::optional<int64_t> length;
  for (const Access &access : accesses.all) {
    for (auto [axis, subscript] : llvm::enumerate(access.subscripts)) {
      if (!(subscript == Subscript{index}))
        continue;
      int64_t own =
          isa<TensorType>(access.value.getType())
              ? lengths.ofAxis(access.value, axis)
              : lengths.ofAxis(values.value, values.type.getRank() -
                                                 access.type.getRank() + axis);
      lengths.join(own, length.value_or(own));
      length = own;
    }
  }
  indices[index] = graph.addIndex(accesses.indexNames[index], *length,
                                  accesses.getStaticExtent(index));
}

Refs Lifter::getSubscripts(ArrayRef<Subscript> subscripts) {
  return llvm::map_to_vector<6>(subscripts, [&](const Subscript &each) {
    return each.tensor >= 0  ? getLoad(accesses.all[each.tensor])
           : each.index >= 0 ? indices[each.index]
                             : graph.getConstant(each.constant);
  });
}

Ref Lifter::getLoad(const Access &access) {
  if (isa<TensorType>(access.value.getType()))
    return graph.getLoad(access, getSubscripts(access.subscripts));
  Refs subscripts = getSubscripts(
      ArrayRef(access.subscripts).take_back(values.type.getRank() - 1));
  subscripts.insert(subscripts.begin(), entry);
  return kernel.values = graph.getLoad(values, subscripts);
}

Ref Lifter::getTerm(Refs factors) {
  if (!op.getTermBlock())
    kernel.factors = factors;
  // In a sum, the narrow factors of a product may meet before the wide ones.
  if (!op.getTermBlock() && kernel.isSum() && !accesses.getDirect().all())
    for (Ref *next = factors.begin(); next != factors.end(); ++next)
      std::rotate(std::upper_bound(factors.begin(), next, *next,
                                   [](Ref left, Ref right) {
                                     return left->free.size() <
                                            right->free.size();
                                   }),
                  next, next + 1);
  Ref term = graph.build(factors, [&](OpBuilder &builder, ValueRange elements) {
    return createTerm(builder, op, elements);
  });
  // What only marks padding becomes a guard.
  return graph.rewrite(term, [](Ref node) -> Ref {
    for (size_t side = 0; node->is<arith::MulFOp>() && side < 2; ++side)
      if (Ref one = node->operands[side];
          one->is<arith::SIToFPOp>() && marksPadding(one->operands[0]))
        return node->operands[1 - side];
    return nullptr;
  });
}

Kernel Lifter::run() {
  kernel.ops = {op};
  kernel.combiner = op.getCombiner();
  for (const Access &factor : accesses.getFactors())
    if (!isa<TensorType>(factor.value.getType()))
      addEntries(factor);
  for (unsigned index = 0; index < indices.size(); ++index)
    if (!indices[index])
      addIndex(index);
  Refs factors = llvm::map_to_vector<6>(
      accesses.getFactors(), [&](const Access &each) { return getLoad(each); });
  Ref term = getTerm(factors);
  RefSet used = listNodes(term);
  for (Ref factor : factors)
    if (!used.contains(factor))
      kernel.guards.push_back(factor);

  const Access &given = accesses.getOutput();
  Output &output = kernel.outputs.emplace_back(
      Output{op.getResult(), given.value, nullptr,
             getSubscripts(given.subscripts), term, given.name, given.facts});
  kernel.dropGuards();
  if (kernel.combiner == Combiner::Add)
    output.blank = findFilled(output.start, 0);
  else if (kernel.isDetached())
    output.blank = findFilled(output.start, -HUGE_VAL);
  else if (kernel.combiner == Combiner::Assign &&
           llvm::all_of(given.subscripts, [&](const Subscript &each) {
             return each.isPlainIndex() &&
                    llvm::count(given.subscripts, each) == 1;
           }))
    output.blank = output.start;
  if (!kernel.isSum() || !kernel.getSummed().empty() ||
      !kernel.guards.empty() || !kernel.listPadded().empty()) {
    kernel.terms = {term};
    output.value = graph.getTotal(0, term->type);
  }
  return kernel;
}

std::optional<Kernel> liftKernel(EinsumOp op, Graph &graph, Lengths &lengths) {
  if (!canLift(op, Accesses(op)))
    return std::nullopt;
  return Lifter(op, graph, lengths).run();
}

} // namespace mlir::insum::fusion
