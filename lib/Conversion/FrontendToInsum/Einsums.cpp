//===- Einsums.cpp - A syntax tree as an einsum ---------------------------===//

#include "Einsums.h"
#include "Dialect/Insum/Analysis/Statements.h"
#include "insum/Support/Error.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::insum {

using ::insum::Statement;
using Term = Statement::Term;

EinsumOp createEinsum(ImplicitLocOpBuilder &b, const Statement &statement,
                      ArrayRef<Binding> tensors, bool hasRegion,
                      ArrayRef<int64_t> optional) {
  using Kind = Statement::Subscript;
  MLIRContext *context = b.getContext();
  SmallVector<Value> operands;
  SmallVector<AffineMap> maps;
  SmallVector<Attribute> facts, names;
  auto add = [&](const Statement::Access &access, bool isIndex) {
    const auto &[value, known, part] = tensors[access.tensor];
    SmallVector<AffineExpr> results;
    SmallVector<int64_t> longer;
    for (auto [kind, number] : access.subscripts) {
      results.push_back(kind == Kind::Index ? b.getAffineDimExpr(number)
                        : kind == Kind::Constant
                            ? b.getAffineConstantExpr(number)
                        : kind == Kind::Indirect
                            ? b.getAffineSymbolExpr(number)
                            : toExpr(statement.affines[number], context));
      if (kind == Kind::Affine && isa<AffineDimExpr>(results.back()))
        longer.push_back(results.size() - 1);
    }
    if (part)
      results.push_back(b.getAffineConstantExpr(*part));
    operands.push_back(value);
    maps.push_back(AffineMap::get(statement.indices.size(),
                                  statement.lookups.size(), results, context));
    facts.push_back(FactsAttr::get(
        context, known.getInBounds(), isIndex && known.getPadded(),
        known.getSorted(), known.getUnique(), known.getAlignment(),
        known.getValues(),
        /*bitmap=*/false, isIndex && known.getReadsZero(), longer,
        known.getHoles(), known.getCounts()));
    names.push_back(b.getStringAttr(statement.tensors[access.tensor]));
  };
  for (const Statement::Access &access : statement.lookups)
    add(access, true);
  for (const Statement::Access &access : statement.factors)
    add(access, false);
  for (int64_t lookup : optional) {
    facts[lookup] = cast<FactsAttr>(facts[lookup]).withReadsZero();
    add(statement.lookups[lookup], false);
    facts.back() = FactsAttr::getEmpty(context);
  }
  add(statement.output, false);

  EinsumOp::Properties properties{};
  properties.combiner =
      CombinerAttr::get(context, kCombiners[statement.combiner]);
  properties.maps = b.getAffineMapArrayAttr(maps);
  properties.facts = b.getArrayAttr(facts);
  properties.names = b.getArrayAttr(names);
  properties.index_names = b.getStrArrayAttr(SmallVector<StringRef>(
      statement.indices.begin(), statement.indices.end()));
  properties.operandSegmentSizes = {
      int32_t(statement.lookups.size()),
      int32_t(statement.factors.size() + optional.size()), 1};
  auto op = EinsumOp::create(b, operands.back().getType(), operands, properties,
                             hasRegion);
  if (hasRegion) {
    Block &block = op.getBodies().front().emplaceBlock();
    for (Type type : op.getFactors().getTypes())
      block.addArgument(getShapedType(type).getElementType(), op.getLoc());
  }
  return op;
}

std::optional<double> findScale(const Term &term, bool isInteger) {
  // The attribute is an f64, which holds no longer integers.
  const Term &body = term.getBody();
  double scale = body.scale.getReal();
  if (body.isPlainProduct() && (!isInteger || std::abs(scale) < 0x1p53))
    return scale;
  return std::nullopt;
}

/// Whether the left side addresses every cell of the output once.
static bool coversOutput(const Statement &statement) {
  IndexSet seen(statement.indices.size());
  for (auto [kind, value] : statement.output.subscripts) {
    if (kind != Statement::Subscript::Index || seen[value])
      return false;
    seen.set(value);
  }
  return true;
}

void prepareFreshOutput(ImplicitLocOpBuilder &b, Statement &statement,
                        Binding &output) {
  bool covered = coversOutput(statement);
  if (statement.combiner != Statement::Mean)
    statement.combiner = covered ? Statement::Assign : Statement::Add;
  if (covered)
    return;
  Statement clear{{}, {statement.tensors[0]}};
  clear.output.tensor = 0;
  for (int64_t axis : llvm::seq(statement.output.subscripts.size())) {
    clear.indices.push_back(::insum::concat("d", axis));
    clear.output.subscripts.push_back({Statement::Subscript::Index, axis});
  }
  EinsumOp op = createEinsum(b, clear, output, /*hasRegion=*/false);
  op.setScaleAttr(b.getF64FloatAttr(0));
  output.value = op;
}

static Value importExpression(ImplicitLocOpBuilder &b, const Term &term) {
  if (term.kind == Term::Factor)
    return b.getBlock()->getArgument(term.factor);
  SmallVector<Value> operands;
  for (const Term &operand : term.operands)
    operands.push_back(importExpression(b, operand));
  Type type = b.getType<TermType>();
  StringRef builtin = getInfo(term.builtin).name;
  if (term.kind == Term::Call)
    return ApplyOp::create(b, type, builtin, operands);
  if (term.kind == Term::Reduce)
    return ReductionOp::create(b, type, builtin, llvm::to_vector(term.indices),
                               operands[0]);
  if (term.kind == Term::Position)
    return IndexValueOp::create(b, type, term.access.subscripts[0].value);
  if (term.kind == Term::Softmax) {
    SmallVector<int64_t> indices;
    IntegerAttr key;
    for (auto [kind, value] : term.access.subscripts) {
      if (kind == Statement::Subscript::Index)
        indices.push_back(value);
      else
        key = b.getI64IntegerAttr(value);
    }
    return SoftmaxOp::create(b, type, b.getDenseI64ArrayAttr(indices), key,
                             operands[0]);
  }
  if (term.kind == Term::Add)
    return AddOp::create(b, type, operands);
  if (term.kind == Term::Equal)
    return EqualOp::create(b, type, operands);
  if (term.kind == Term::Sum)
    return SumOp::create(b, type, llvm::to_vector(term.indices), operands[0]);
  Attribute scale;
  if (!term.scale.fits(DType::I64))
    scale = b.getF64FloatAttr(term.scale.getReal());
  else if (!term.scale.is(1))
    scale = b.getI64IntegerAttr(term.scale.getInteger());
  return ProductOp::create(b, type, operands, scale);
}

/// Adds a factor that has nothing but the length of the measured axis.
static void addMeasure(ImplicitLocOpBuilder &b, Statement &statement,
                       std::vector<Binding> &tensors,
                       const Statement::Measure &measure) {
  Value source = tensors[measure.tensor].value;
  OpFoldResult length =
      isa<TensorType>(source.getType())
          ? tensor::getMixedSize(b, b.getLoc(), source, measure.axis)
          : DimOp::create(b, b.getIndexType(), source, measure.axis)
                .getResult();
  statement.factors.push_back(
      {int(tensors.size()), {{Statement::Subscript::Index, measure.index}}});
  statement.tensors.push_back(statement.tensors[measure.tensor]);
  tensors.push_back({tensor::EmptyOp::create(b, length, b.getI8Type()),
                     FactsAttr::getEmpty(b.getContext())});
}

EinsumOp importStatement(ImplicitLocOpBuilder &b, Statement statement,
                         std::vector<Binding> tensors, bool isFresh) {
  Type output = tensors[0].value.getType();
  Type cell = getShapedType(output).getElementType();
  std::optional<double> scale = findScale(statement.term, cell.isInteger());
  if (!statement.measures.empty())
    scale.reset();
  for (const Statement::Measure &measure : statement.measures)
    addMeasure(b, statement, tensors, measure);
  EinsumOp op = createEinsum(b, statement, tensors, /*hasRegion=*/!scale);
  if (scale && *scale != 1)
    op.setScaleAttr(b.getF64FloatAttr(*scale));
  if (!scale) {
    auto inner =
        ImplicitLocOpBuilder::atBlockEnd(b.getLoc(), op.getTermBlock());
    const Term &body = statement.term.getBody();
    YieldOp::create(inner,
                    importExpression(inner, body.kind == Term::Factor
                                                ? Term{Term::Product, {body}}
                                                : body));
  }
  if (!isFresh || !isa<TensorType>(output))
    return op;
  // Where there will be several steps, the first to write can do the clearing.
  if (statement.isExtreme() || !findObstacle(op).empty()) {
    op.setOverwrite(true);
    return op;
  }
  ImplicitLocOpBuilder before(b.getLoc(), op);
  prepareFreshOutput(before, statement, tensors[0]);
  op.getOutputMutable().assign(tensors[0].value);
  op.setCombiner(kCombiners[statement.combiner]);
  return op;
}

EinsumOp importRewritten(ImplicitLocOpBuilder &b, LiftedEinsum einsum,
                         bool isFresh, EinsumOp source) {
  Statement &whole = einsum.statement;
  ::insum::Indices measured;
  for (const Statement::Measure &measure : whole.measures)
    measured.insert(measure.index);
  auto note = [&](const Statement::Access &access) {
    for (auto [kind, value] : whole.getAllSubscripts(access))
      if (kind == Statement::Subscript::Index)
        measured.insert(value);
  };
  note(whole.output);
  whole.term.visit(note);
  for (const auto &[tensor, subscripts] :
       llvm::concat<Statement::Access>(whole.factors, whole.lookups))
    for (auto [axis, subscript] : llvm::enumerate(subscripts))
      if (subscript.kind == Statement::Subscript::Index &&
          measured.insert(subscript.value).second)
        whole.measures.push_back(
            {tensor, int(subscripts.size()), int(axis), subscript.value});

  Statement pruned = prune(whole);
  std::vector<Binding> tensors;
  for (const std::string &name : pruned.tensors)
    tensors.push_back(einsum.tensors[whole.findTensor(name)]);
  EinsumOp op = importStatement(b, pruned, tensors, isFresh);
  op.setZeroFill(source && source.getZeroFill());
  op.setDeterministic(source && source.getDeterministic());
  return op;
}

} // namespace mlir::insum
