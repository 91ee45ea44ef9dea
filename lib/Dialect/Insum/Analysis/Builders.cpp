//===- Builders.cpp - Building einsums from their accesses ----------------===//

#include "Statements.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/IRMapping.h"

namespace mlir::insum {

/// Sets the maps, the facts and the names, and gives the operands.
template <typename Properties>
static SmallVector<Value> describe(const Accesses &accesses, Builder builder,
                                   Properties &properties) {
  SmallVector<Value> operands;
  SmallVector<AffineMap> maps;
  SmallVector<Attribute> facts, names;
  for (const Access &access : accesses.listOperands()) {
    operands.push_back(access.value);
    maps.push_back(accesses.getMap(access.subscripts, builder.getContext()));
    facts.push_back(access.facts);
    names.push_back(access.name);
  }
  properties.maps = builder.getAffineMapArrayAttr(maps);
  properties.facts = builder.getArrayAttr(facts);
  properties.names = builder.getArrayAttr(names);
  properties.operandSegmentSizes = {
      int32_t(accesses.numTensors),
      int32_t(accesses.getFactors().size() + accesses.late.size()),
      int32_t(1 + accesses.further.size())};
  return operands;
}

static ArrayAttr getIndexNames(const Accesses &accesses, Builder builder) {
  return builder.getArrayAttr(SmallVector<Attribute>(
      accesses.indexNames.begin(), accesses.indexNames.end()));
}

static SmallVector<Type> getResultTypes(const Accesses &accesses) {
  SmallVector<Type> types;
  for (const Access &output : accesses.listOutputs())
    if (isa<TensorType>(output.value.getType()))
      types.push_back(output.value.getType());
  return types;
}

void fillRegion(Region &region, TypeRange arguments, RegionBody body) {
  Location loc = region.getLoc();
  OpBuilder builder(loc.getContext());
  Block *block = builder.createBlock(
      &region, {}, arguments, SmallVector<Location>(arguments.size(), loc));
  YieldOp::create(builder, loc, body(builder, block->getArguments()));
}

SmallVector<Type> getElementTypes(ArrayRef<Access> accesses) {
  return llvm::map_to_vector(
      accesses, [](const Access &each) { return each.type.getElementType(); });
}

EinsumOp createEinsum(OpBuilder &builder, Location loc,
                      const Accesses &accesses, Combiner combiner,
                      unsigned regions) {
  EinsumOp::Properties properties{};
  SmallVector<Value> operands = describe(accesses, builder, properties);
  properties.combiner = CombinerAttr::get(builder.getContext(), combiner);
  properties.index_names = getIndexNames(accesses, builder);
  return EinsumOp::create(builder, loc, getResultTypes(accesses), operands,
                          properties, regions);
}

IndirectEinsumOp createFinished(OpBuilder &builder, Location loc,
                                const Accesses &accesses, Combiner combiner,
                                RegionBody term, Block *finish) {
  MLIRContext *context = builder.getContext();
  IndirectEinsumOp::Properties properties{};
  SmallVector<Value> operands = describe(accesses, builder, properties);
  properties.combiner = CombinerAttr::get(context, combiner);
  properties.index_names = getIndexNames(accesses, builder);
  SmallVector<int64_t> estimates;
  for (unsigned index = 0; index < accesses.getNumIndices(); ++index)
    estimates.push_back(accesses.getEstimate(index));
  properties.statistics =
      StatisticsAttr::get(context, estimates, {}, {}, {}, accesses.targets);
  auto op = IndirectEinsumOp::create(
      builder, loc, getResultTypes(accesses), operands, properties,
      ArrayRef<NamedAttribute>(), finish ? 2 : 1);
  fillRegion(op.getBody(), getElementTypes(accesses.getFactors()), term);
  if (IRMapping mapping; finish)
    finish->getParent()->cloneInto(&op.getFinishes().front(), mapping);
  return op;
}

IndirectEinsumOp createStatement(OpBuilder &builder, Location loc,
                                 const Accesses &accesses, Combiner combiner,
                                 function_ref<Value(ValueRange)> term) {
  auto body = [&](OpBuilder &inner, ValueRange elements) {
    OpBuilder::InsertionGuard guard(builder);
    builder.restoreInsertionPoint(inner.saveInsertionPoint());
    return SmallVector<Value>{term(elements)};
  };
  return createFinished(builder, loc, accesses, combiner, body, nullptr);
}

Value multiply(OpBuilder &builder, Location loc, ValueRange elements, Type type,
               double scale) {
  Value product;
  if (scale != 1 || elements.empty())
    product = createNumber(builder, loc, type, scale);
  for (Value element : elements) {
    element = convertNumber(builder, loc, element, type);
    product =
        product ? createMultiply(builder, loc, product, element) : element;
  }
  return product;
}

IndirectEinsumOp createProduct(OpBuilder &builder, Location loc,
                               const Accesses &accesses, Combiner combiner,
                               Type sum, double scale) {
  return createStatement(builder, loc, accesses, combiner,
                         [&](ValueRange elements) {
                           return multiply(builder, loc, elements, sum, scale);
                         });
}

SmallVector<Value> cloneBlock(OpBuilder &builder, Block &block,
                              ValueRange elements) {
  IRMapping mapping;
  mapping.map(block.getArguments(), elements);
  for (Operation &inner : block.without_terminator())
    builder.clone(inner, mapping);
  return llvm::map_to_vector<6>(block.back().getOperands(), [&](Value value) {
    return mapping.lookup(value);
  });
}

Value createTerm(OpBuilder &builder, EinsumOp op, ValueRange elements) {
  if (Block *block = op.getTermBlock())
    return cloneBlock(builder, *block, elements)[0];
  Location loc = op.getLoc();
  Type sum = op.getAccumulatorType();
  size_t count = op.getConditions();
  Value term = multiply(builder, loc, elements.drop_back(count), sum,
                        op.getScale().convertToDouble());
  if (count == 0)
    return term;
  // The product must come out bit for bit as in the op that made the value.
  ValueRange tested = elements.take_back(count);
  FloatType type = builder.getF32Type();
  for (auto [position, factor] :
       llvm::enumerate(op.getFactors().take_back(count)))
    if (ShapedType shaped = getShapedType(factor.getType());
        shaped.getElementType().isF64() &&
        (position == 0 || shaped.getRank() > 0))
      type = builder.getF64Type();
  Value product = multiply(builder, loc, tested.drop_front(), type,
                           op.getConditionScale().convertToDouble());
  Value equal = arith::CmpFOp::create(
      builder, loc, arith::CmpFPredicate::OEQ, tested[0],
      convertNumber(builder, loc, product, tested[0].getType()));
  return arith::SelectOp::create(builder, loc, equal, term,
                                 multiply(builder, loc, {}, sum, 0));
}

void setAccesses(EinsumOp op, const Accesses &accesses) {
  SmallVector<Value> operands =
      describe(accesses, Builder(op), op.getProperties());
  op->setOperands(operands);
  if (Builder builder(op); op.getIndexNamesAttr())
    op.setIndexNamesAttr(getIndexNames(accesses, builder));
  for (auto [result, output] : llvm::zip(op.getResults(), op.getOuts()))
    result.setType(output.getType());
}

void setAccesses(IndirectEinsumOp op, const Accesses &accesses) {
  IndirectEinsumOp::Properties own{};
  SmallVector<Value> operands = describe(accesses, Builder(op), own);
  ValueRange rest = operands;
  op.getIndicesMutable().assign(rest.take_front(accesses.numTensors));
  rest = rest.drop_front(accesses.numTensors);
  op.getInsMutable().assign(rest.drop_back(op.getOuts().size()));
  op.getOutsMutable().assign(rest.take_back(op.getOuts().size()));
  op.setMapsAttr(own.maps);
  op.setFactsAttr(own.facts);
  op.setNamesAttr(own.names);
}

EinsumOp replaceTerm(EinsumOp op, const Accesses &accesses,
                     function_ref<Value(OpBuilder &, ValueRange)> term) {
  return replaceTerms(op, accesses,
                      [&](OpBuilder &builder, ValueRange elements) {
                        return SmallVector<Value>{term(builder, elements)};
                      });
}

EinsumOp replaceTerms(EinsumOp op, const Accesses &accesses, RegionBody terms) {
  OpBuilder builder(op);
  auto result = EinsumOp::create(builder, op.getLoc(), op->getResultTypes(),
                                 op->getOperands(), op.getProperties(),
                                 std::max(1u, op->getNumRegions()));
  result->setDiscardableAttrs(op->getDiscardableAttrDictionary());
  result.removeScaleAttr();
  result.removeConditionsAttr();
  result.removeConditionScaleAttr();
  setAccesses(result, accesses);
  fillRegion(result->getRegion(0), getElementTypes(accesses.getFactors()),
             terms);
  if (op.getFinishBlock())
    result->getRegion(1).takeBody(op->getRegion(1));
  op->replaceAllUsesWith(result);
  op.erase();
  return result;
}

SmallVector<Value> createTerms(OpBuilder &builder, EinsumOp op,
                               ValueRange elements) {
  if (Block *block = op.getTermBlock())
    return cloneBlock(builder, *block, elements);
  return {createTerm(builder, op, elements)};
}

void widenSums(Block &term, Block *finish) {
  OpBuilder builder(&term.back());
  Type wide = builder.getF64Type();
  for (OpOperand &value : term.back().getOpOperands()) {
    Type narrow = value.get().getType();
    Location loc = value.get().getLoc();
    value.set(convertNumber(builder, loc, value.get(), wide));
    if (!finish)
      continue;
    Value sum = finish->getArgument(value.getOperandNumber());
    sum.setType(wide);
    auto start = OpBuilder::atBlockBegin(finish);
    Value rounded = convertNumber(start, loc, sum, narrow);
    sum.replaceAllUsesExcept(rounded, rounded.getDefiningOp());
  }
}

void dropUnusedFactors(EinsumOp op) {
  Accesses accesses(op);
  Block *term = op.getTermBlock();
  for (unsigned factor : llvm::reverse(llvm::seq(term->getNumArguments()))) {
    const Access *own = &accesses.getFactors()[factor];
    // Another operand must say how far each index goes, and where padding is.
    auto isElsewhere = [&](const Subscript &subscript) {
      return (subscript.index < 0 && subscript.tensor < 0) ||
             llvm::any_of(accesses.all, [&](const Access &other) {
               return &other != own &&
                      llvm::is_contained(other.subscripts, subscript);
             });
    };
    if (!term->getArgument(factor).use_empty() ||
        !isa<TensorType>(own->value.getType()) ||
        !llvm::all_of(own->subscripts, isElsewhere))
      continue;
    term->eraseArgument(factor);
    accesses.all.erase(own);
  }
  setAccesses(op, accesses);
}

IndirectEinsumOp createLike(OpBuilder &builder, EinsumOp source,
                            const Accesses &accesses, Combiner combiner) {
  IndirectEinsumOp op = createFinished(
      builder, source.getLoc(), accesses, combiner,
      [&](OpBuilder &inner, ValueRange elements) {
        return createTerms(inner, source, elements);
      },
      source.getFinishBlock());
  SmallVector<int64_t, 0> held = Accesses(source).held;
  for (AcrossOp across : op.getBody().getOps<AcrossOp>())
    across.setIndices(
        llvm::map_to_vector(across.getIndices(), [&](int64_t index) {
          return accesses.held[llvm::find(held, index) - held.begin()];
        }));
  if (source.getTermBlock())
    op.setAsWritten();
  return op;
}

IndirectEinsumOp createClear(OpBuilder &builder, Location loc,
                             Accesses accesses) {
  accesses.all.erase(accesses.all.begin() + accesses.numTensors,
                     accesses.all.end() - 1);
  accesses.guards.clear();
  accesses.prune();
  Type sum = accesses.getOutput().type.getElementType();
  if (getBytes(sum) < 4)
    sum = sum.isInteger() ? Type(builder.getI32Type()) : builder.getF32Type();
  return createProduct(builder, loc, accesses, Combiner::Assign, sum, 0);
}

} // namespace mlir::insum
