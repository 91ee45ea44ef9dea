//===- Raising.cpp - One op as an einsum ----------------------------------===//

#include "Raising.h"
#include "Dialect/Insum/Algebra/Entries.h"
#include "Dialect/Insum/Analysis/Destination.h"
#include "Foreign.h"
#include "insum/Dialect/Insum/IR/Formats.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/SparseTensor/IR/SparseTensor.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/Support/ScopedPrinter.h"

namespace mlir::insum::raising {

using linalg::LinalgOp;

bool Raising::applies(Operation *op) {
  return isa<LinalgOp, linalg::SoftmaxOp>(op) || Scatter::is(op) ||
         (isa<sparse_tensor::ConvertOp>(op) && isSparse(op->getOperand(0)) &&
          !isSparse(op->getResult(0)));
}

/// A loop that is divided is cut in two, and the op is read again.
Raising::Raising(Operation *op) : op(op) {
  constexpr int kMostCuts = 8;
  for (int cuts = 0; cuts <= kMostCuts; ++cuts) {
    obstacle.clear();
    origins.clear();
    numLoops = 0;
    elements.emplace();
    isMatched = match();
    auto [index, inner] = elements->wantedSplit.value_or(std::pair(-1, 0));
    if (size_t(index) >= origins.size() || origins[index].second < 0)
      return;
    auto [loop, place] = origins[index];
    parts[loop][place] /= inner;
    parts[loop].insert(parts[loop].begin() + place + 1, inner);
  }
}

bool Raising::refuse(const Twine &why) {
  obstacle = why.str();
  return false;
}

Ref Raising::addLoop(Extent extent, bool maySplit) {
  size_t loop = numLoops++;
  if (parts.size() == loop)
    parts.push_back({extent.length});
  Ref whole = elements->getNumber(0);
  for (auto [place, length] : llvm::enumerate(parts[loop])) {
    origins.emplace_back(loop, maySplit ? place : -1);
    extent.length = length;
    Ref index = elements->addIndex(extent);
    whole = place == 0 ? index : elements->add(index, whole, length);
  }
  return whole;
}

bool Raising::finish(std::optional<Term> term, Statement::Combiner combiner) {
  return (term && writer->setTerm(*term, combiner, origins.size())) ||
         refuse(writer->obstacle);
}

static bool isBlank(Value tensor) {
  auto allocation = tensor.getDefiningOp<bufferization::AllocTensorOp>();
  return tensor.getDefiningOp<tensor::EmptyOp>() ||
         (allocation && !allocation.getCopy());
}

bool Raising::matchLinalg(LinalgOp structured) {
  start = structured.getDpsInits()[0];
  SmallVector<AffineMap> maps = structured.getIndexingMapsArray();
  Refs loops;
  for (unsigned loop : llvm::seq(structured.getNumLoops())) {
    std::optional<Extent> extent;
    for (auto [operand, map] : llvm::zip(op->getOperands(), maps))
      if (auto axis =
              map.getResultPosition(getAffineDimExpr(loop, op->getContext()));
          axis && (!extent || (extent->length < 0 && !isSparse(operand)) ||
                   Extent::of(operand, *axis).length >= 0))
        extent = Extent::of(operand, *axis);
    if (!extent)
      return refuse("loop " + Twine(loop) + " is no operand's whole axis");
    loops.push_back(addLoop(*extent, !maps.back().isFunctionOfDim(loop)));
  }
  std::optional<Refs> cell = elements->readMap(maps.back(), loops);
  Ref body = cell ? elements->readBody(structured, 0, loops) : nullptr;
  if (!body)
    return refuse(elements->obstacle);
  if (!writer->setOutput(*cell, /*isUnique=*/false))
    return refuse(writer->obstacle);

  // An empty sparse tensor is all zeros.
  bool isZero =
      isSparse(start) ? isBlank(start) : isFilledWith(*elements, start, 0);
  bool covers = maps.back().isProjectedPermutation();
  std::optional<Update> update = Update::of(structured, 0, body);
  bool isOnce = maps.back().isPermutation();
  if (isSparse(start) &&
      (!covers || (update && update->combiner != Statement::Add)))
    return refuse(
        "its sparse result is neither a sum nor written in every cell");
  if (!update) {
    if (!isOnce && (structured.getNumReductionLoops() > 0 ||
                    !maps.back().dropZeroResults().isPermutation()))
      return refuse("it does not write each cell once, and its body ends in no "
                    "add, maximumf, maxsi, minimumf or minsi of the old value");
    body = elements->readBody(structured, 0, loops, /*readsOld=*/true);
    if (isZero && isSparse(start) &&
        !structured.getRegionOutputArgs()[0].use_empty())
      return refuse(
          "it reads its empty sparse output, other than to add to it");
    if (!isSparse(start) && isa<BlockArgument>(getBufferOrigin(start)) &&
        llvm::none_of(op->getOperands(), isSparse) &&
        body->any([&](Ref node) { return node->value == start; }))
      return refuse(
          "it changes an argument in place, which an einsum would copy");
    isFresh = isOnce;
    return finish(writer->writeResult(body), Statement::Assign);
  }
  isFresh = update->combiner == Statement::Add && (isZero || isSparse(start));
  std::optional<Term> term = writer->writeResult(update->term);
  if (term && update->isSubtracted)
    term = Term::multiply(-1, {*term});
  if (!finish(term, isFresh && covers ? Statement::Assign : update->combiner))
    return false;
  return !isSparse(start) || isZero ||
         writer->addToTerm(elements->getElement(start, *cell)) ||
         refuse(writer->obstacle);
}

bool Raising::matchScatter() {
  std::optional<Scatter> scatter = Scatter::read(op, obstacle);
  if (!scatter)
    return false;
  start = scatter->start;
  Refs loops, cell;
  for (int64_t loop :
       llvm::seq(getShapedType(scatter->updates.getType()).getRank()))
    loops.push_back(addLoop(Extent::of(scatter->updates, loop),
                            llvm::none_of(scatter->cell, [&](auto each) {
                              return each.loop == loop;
                            })));
  for (auto [loop, component] : scatter->cell) {
    Refs position;
    for (Scatter::Subscript each : scatter->position)
      position.push_back(each.loop >= 0 ? loops[each.loop]
                                        : elements->getNumber(component));
    cell.push_back(loop >= 0
                       ? loops[loop]
                       : elements->getElement(scatter->indices, position));
  }
  for (auto [axis, subscript] : llvm::enumerate(scatter->cell)) {
    int64_t length = Extent::of(start, axis).length;
    if (scatter->drops && length < 0)
      return refuse("the shape of its result is dynamic");
    if (scatter->drops && subscript.loop < 0)
      writer->pad(cell[axis], length);
  }
  if (!writer->setOutput(cell, scatter->combiner == Statement::Assign))
    return refuse(writer->obstacle);
  isFresh =
      scatter->combiner == Statement::Add && isFilledWith(*elements, start, 0);
  std::optional<Term> term =
      writer->write(elements->getElement(scatter->updates, loops));
  if (term && scatter->isSubtracted)
    term = Term::multiply(-1, {*term});
  return finish(term, scatter->combiner);
}

bool Raising::matchWhole(Value source, std::optional<int64_t> softmaxAxis) {
  Refs cell;
  for (int64_t axis : llvm::seq(getShapedType(source.getType()).getRank()))
    cell.push_back(addLoop(Extent::of(source, axis), /*maySplit=*/false));
  isFresh = writer->setOutput(cell, /*isUnique=*/false);
  std::optional<Term> term = writer->write(elements->getElement(source, cell));
  if (term && softmaxAxis) {
    if (writer->hasSparse(*term) ||
        !elements->getElement(source, cell)->getIndices().count(*softmaxAxis))
      return refuse("its scores are sparse, or the same along its axis");
    term = Term{Term::Softmax, {*term}};
    term->access.subscripts = {{Statement::Subscript::Index, *softmaxAxis}};
  }
  return finish(term, Statement::Assign);
}

bool Raising::match() {
  if (llvm::any_of(op->getOperandTypes(), llvm::IsaPred<BaseMemRefType>))
    return refuse("it works on buffers");
  if (op->getNumResults() != 1)
    return refuse("it has " + Twine(op->getNumResults()) + " results, not one");
  Type cell = getShapedType(op->getResult(0).getType()).getElementType();
  std::optional<DType> dtype = findDType(cell);
  if (!dtype || cell.isIndex() || cell.isInteger(16) ||
      ::insum::getBytes(*dtype) == 1)
    return refuse("its result holds " + llvm::to_string(cell) +
                  ", and an einsum's holds floats of 16 bits or more, i32, i64 "
                  "or complex values");
  writer.emplace(*elements, op, cell);
  if (auto structured = dyn_cast<LinalgOp>(op))
    return matchLinalg(structured);
  if (auto softmax = dyn_cast<linalg::SoftmaxOp>(op)) {
    start = softmax.getOutput();
    return matchWhole(softmax.getInput(), softmax.getDimension());
  }
  return Scatter::is(op) ? matchScatter()
                         : matchWhole(op->getOperand(0), std::nullopt);
}

Value createNonzeros(ImplicitLocOpBuilder &b, Value dense, Type sparse) {
  while (auto cast = dense.getDefiningOp<tensor::CastOp>())
    if (isa<RankedTensorType>(cast.getSource().getType()))
      dense = cast.getSource();
    else
      break;
  auto type = cast<RankedTensorType>(dense.getType());
  Type rows = type.clone({ShapedType::kDynamic});
  if (isa<ComplexType>(type.getElementType()))
    rows = getPairsType(rows);
  auto found = NonzerosOp::create(b, b.getType<PatternType>(type.getRank()),
                                  rows, dense);
  return AssembleOp::create(b, sparse, found.getPattern(), found.getValues());
}

SmallVector<Operation *> Raising::replace() {
  ImplicitLocOpBuilder b(op->getLoc(), op);
  Type type = op->getResult(0).getType();
  bool isMadeSparse = isSparse(op->getResult(0)) && !writer->givesSparse();
  Value output = start;
  // A fill need not run, but where it wrote may be the caller's memory.
  if (auto fill = output ? output.getDefiningOp<LinalgOp>() : LinalgOp();
      fill && isFresh && elements->absorbed.contains(fill))
    output = fill.getTiedOpOperand(cast<OpResult>(output))->get();
  if (isSparse(op->getResult(0)) && !isMadeSparse) {
    output = EmptyOp::create(b, type);
  } else if (!output || isMadeSparse ||
             (isFresh && !output.getDefiningOp<tensor::EmptyOp>() &&
              !isa<BlockArgument>(getBufferOrigin(output)))) {
    Value like = isMadeSparse || !output ? Value() : output;
    SmallVector<Value> lengths;
    auto shape = cast<RankedTensorType>(getShapedType(type));
    for (int64_t axis : llvm::seq(shape.getRank()))
      if (shape.isDynamicDim(axis))
        lengths.push_back(getValueOrCreateConstantIndexOp(
            b, b.getLoc(),
            (like ? Extent::of(like, axis) : writer->getOutputExtent(axis))
                .create(b, b.getLoc())));
    output = tensor::EmptyOp::create(b, shape, lengths);
  }
  Value result = writer->create(b, output, isFresh);
  op->getResult(0).replaceAllUsesWith(
      isMadeSparse ? createNonzeros(b, result, type) : result);
  op->erase();
  return llvm::to_vector(elements->absorbed);
}

} // namespace mlir::insum::raising
