//===- Accesses.cpp - The subscripts of a statement -----------------------===//

#include "insum/Dialect/Insum/IR/Accesses.h"
#include "insum/Dialect/Insum/IR/Bitmap.h"

namespace mlir::insum {

std::optional<Subscript> Subscript::of(AffineExpr expr, bool mayCut) {
  Subscript subscript;
  if (auto constant = dyn_cast<AffineConstantExpr>(expr)) {
    subscript.constant = constant.getValue();
    return subscript.constant >= 0 ? std::optional(subscript) : std::nullopt;
  }
  bool divides = expr.getKind() == AffineExprKind::FloorDiv;
  if (mayCut && (divides || expr.getKind() == AffineExprKind::Mod)) {
    auto cut = cast<AffineBinaryOpExpr>(expr);
    auto dim = dyn_cast<AffineDimExpr>(cut.getLHS());
    auto size = dyn_cast<AffineConstantExpr>(cut.getRHS());
    if (!dim || !size || size.getValue() < 1)
      return std::nullopt;
    subscript.index = dim.getPosition();
    (divides ? subscript.divisor : subscript.modulus) = size.getValue();
    return subscript;
  }
  SmallVector<AffineExpr, 2> parts = {expr};
  if (expr.getKind() == AffineExprKind::Add) {
    auto sum = cast<AffineBinaryOpExpr>(expr);
    parts = {sum.getLHS(), sum.getRHS()};
  }
  for (AffineExpr part : parts) {
    auto dim = dyn_cast<AffineDimExpr>(part);
    if (dim && subscript.index < 0) {
      subscript.index = dim.getPosition();
      continue;
    }
    if (part.getKind() == AffineExprKind::Mul && parts.size() == 2) {
      auto product = cast<AffineBinaryOpExpr>(part);
      auto scale = dyn_cast<AffineConstantExpr>(product.getRHS());
      if (!scale || scale.getValue() < 1)
        return std::nullopt;
      subscript.scale = scale.getValue();
      part = product.getLHS();
    }
    auto symbol = dyn_cast<AffineSymbolExpr>(part);
    if (!symbol || subscript.tensor >= 0)
      return std::nullopt;
    subscript.tensor = symbol.getPosition();
  }
  return subscript;
}

AffineExpr Subscript::getExpr(MLIRContext *context) const {
  if (arithmetic)
    return arithmetic;
  AffineExpr expr = getAffineConstantExpr(constant, context);
  if (tensor >= 0)
    expr = expr + getAffineSymbolExpr(tensor, context) * scale;
  if (index >= 0)
    expr = expr + getAffineDimExpr(index, context);
  if (divisor > 0)
    return expr.floorDiv(divisor);
  return modulus > 0 ? expr % modulus : expr;
}

/// Adds `times` the expression to `affine`.
static bool accumulate(AffineExpr expr, int64_t times,
                       ::insum::Affine &affine) {
  auto add = [](int64_t &total, int64_t left, int64_t right) {
    int64_t product = 0;
    return !llvm::MulOverflow(left, right, product) &&
           !llvm::AddOverflow(total, product, total);
  };
  if (auto constant = dyn_cast<AffineConstantExpr>(expr))
    return add(affine.offset, times, constant.getValue());
  if (auto dim = dyn_cast<AffineDimExpr>(expr)) {
    for (auto &[index, size] : affine.steps)
      if (index == dim.getPosition())
        return add(size, times, 1);
    affine.steps.push_back({dim.getPosition(), times});
    return true;
  }
  auto binary = dyn_cast<AffineBinaryOpExpr>(expr);
  if (expr.getKind() == AffineExprKind::Add)
    return accumulate(binary.getLHS(), times, affine) &&
           accumulate(binary.getRHS(), times, affine);
  if (expr.getKind() != AffineExprKind::Mul)
    return false;
  auto factor = dyn_cast<AffineConstantExpr>(binary.getRHS());
  int64_t scale = 0;
  return factor && add(scale, times, factor.getValue()) &&
         accumulate(binary.getLHS(), scale, affine);
}

std::optional<::insum::Affine> toAffine(AffineExpr expr) {
  ::insum::Affine affine;
  if (!accumulate(expr, 1, affine))
    return std::nullopt;
  llvm::erase_if(affine.steps, [](auto step) { return step.size == 0; });
  return affine;
}

AffineExpr toExpr(const ::insum::Affine &affine, MLIRContext *context) {
  AffineExpr expr = getAffineConstantExpr(0, context);
  for (auto [index, size] : affine.steps)
    expr = expr + getAffineDimExpr(index, context) * size;
  return expr + affine.offset;
}

static Subscript getArithmetic(AffineExpr expr) {
  Subscript subscript;
  subscript.arithmetic = expr;
  return subscript;
}

SmallVector<Subscript> getSubscripts(AffineMap map) {
  SmallVector<Subscript> subscripts;
  for (AffineExpr expr : map.getResults())
    subscripts.push_back(
        Subscript::of(expr, /*mayCut=*/true).value_or(getArithmetic(expr)));
  return subscripts;
}

int64_t Access::getBitmapIndex() const {
  for (const Subscript &subscript : subscripts)
    if (facts.getBitmap() && subscript.divisor == kBitmapCells)
      return subscript.index;
  return -1;
}

template <typename Op>
static void readAccesses(Op op, Accesses &accesses) {
  MLIRContext *context = op.getContext();
  auto getName = [&](ArrayAttr names, unsigned position, const char *prefix) {
    return names ? cast<StringAttr>(names[position])
                 : StringAttr::get(context, prefix + Twine(position));
  };
  accesses.numTensors = op.getIndices().size();
  if (op.getStatisticsAttr())
    accesses.targets = op.getStatisticsAttr().getTargets();
  unsigned numIndices = 0;
  for (auto [position, map] : llvm::enumerate(
           op.getMaps().template getAsValueRange<AffineMapAttr>())) {
    Value value = op->getOperand(position);
    accesses.all.push_back(
        {value, getShapedType(value.getType()), getSubscripts(map),
         op.getFactsAttr() ? cast<FactsAttr>(op.getFactsAttr()[position])
                           : FactsAttr::getEmpty(context),
         getName(op.getNamesAttr(), position, "T")});
    Access &access = accesses.all.back();
    for (int64_t axis : access.facts.getLonger())
      if (size_t(axis) < access.subscripts.size() &&
          access.subscripts[axis].isPlainIndex())
        access.subscripts[axis] = getArithmetic(map.getResult(axis));
    numIndices = map.getNumDims();
  }
  SmallVectorImpl<Access> &all = accesses.all;
  accesses.further.assign(all.end() - op.getOuts().size() + 1, all.end());
  all.pop_back_n(accesses.further.size());
  Access *late = all.end() - 1 - op.getLate().size();
  accesses.late.assign(late, all.end() - 1);
  all.erase(late, all.end() - 1);
  if (Block *term = op.getTermBlock())
    for (AcrossOp across : term->getOps<AcrossOp>())
      for (int64_t index : across.getIndices())
        if (!llvm::is_contained(accesses.held, index))
          accesses.held.push_back(index);
  for (unsigned index = 0; index < numIndices; ++index) {
    accesses.indexNames.push_back(getName(op.getIndexNamesAttr(), index, "d"));
    accesses.estimates.push_back(
        op.getStatisticsAttr() ? op.getStatisticsAttr().getExtents()[index]
                               : ShapedType::kDynamic);
  }
}

Accesses::Accesses(EinsumOp op) { readAccesses(op, *this); }

Accesses::Accesses(IndirectEinsumOp op) {
  readAccesses(op, *this);
  if (op.getGuards())
    guards = getSubscripts(*op.getGuards());
}

SmallVector<Access> Accesses::listOperands() const {
  SmallVector<Access> operands(all.begin(), all.end() - 1);
  operands.append(late);
  operands.append(listOutputs());
  return operands;
}

SmallVector<Access> Accesses::listOutputs() const {
  SmallVector<Access> outputs = {getOutput()};
  outputs.append(further);
  return outputs;
}

IndexSet Accesses::getIndices(Value scalar) const {
  DenseMap<Value, IndexSet> known;
  Block *block = scalar.getParentBlock();
  for (auto [element, factor] : llvm::zip(block->getArguments(), getFactors()))
    known[element] = getIndices(factor);
  for (Operation &op : block->without_terminator()) {
    IndexSet indices(getNumIndices());
    for (Value operand : op.getOperands())
      indices |= known[operand];
    if (auto across = dyn_cast<AcrossOp>(op))
      for (int64_t index : across.getIndices())
        indices.reset(index);
    known[op.getResult(0)] = indices;
  }
  return known[scalar];
}

SmallVector<IndexSet> Accesses::getSumIndices(Block *term,
                                              Combiner combiner) const {
  IndexSet whole = getIndices(getOutput());
  if (!term || term->back().getNumOperands() == 1)
    return {whole};
  // Padding may drop a term at any value of an index tensor's indices.
  IndexSet common(getNumIndices());
  for (const Access &tensor : getTensors())
    common |= getIndices(tensor);
  common |= getIndices(guards);
  SmallVector<IndexSet> sums;
  for (Value value : term->back().getOperands()) {
    sums.push_back((getIndices(value) | common) & whole);
    if (combiner == Combiner::Softmax)
      sums.back() |= sums[sums.size() > 2];
  }
  return sums;
}

IndexSet Accesses::getIndices(ArrayRef<Subscript> subscripts) const {
  IndexSet indices(getNumIndices());
  for (const Subscript &subscript : subscripts) {
    if (subscript.index >= 0)
      indices.set(subscript.index);
    if (subscript.tensor >= 0)
      indices |= getIndices(all[subscript.tensor]);
  }
  return indices;
}

bool Accesses::reaches(const Access &access, const Subscript &subscript) const {
  return llvm::any_of(access.subscripts, [&](const Subscript &other) {
    return other == subscript ||
           (other.tensor >= 0 && reaches(all[other.tensor], subscript));
  });
}

IndexSet Accesses::getDirect() const {
  IndexSet direct(getNumIndices());
  for (const Subscript &subscript : getOutput().subscripts) {
    if (subscript.index >= 0 && !slides(subscript))
      direct.set(subscript.index);
    if (subscript.tensor >= 0 && all[subscript.tensor].facts.getUnique())
      for (const Subscript &inner : all[subscript.tensor].subscripts)
        if (inner.isPlainIndex())
          direct.set(inner.index);
  }
  return direct;
}

IndexSet Accesses::getScattered() const {
  return getIndices(getOutput()).reset(getDirect());
}

std::optional<unsigned> Accesses::getSortedRowTensor() const {
  std::optional<unsigned> found;
  for (const Subscript &subscript : getOutput().subscripts) {
    if (subscript.index == 0 ||
        (subscript.tensor >= 0 && found && *found != subscript.tensor))
      return std::nullopt;
    if (subscript.tensor >= 0)
      found = subscript.tensor;
  }
  if (!found || getNumIndices() == 0)
    return std::nullopt;
  const Access &rows = all[*found];
  IndexSet others = getScattered().reset(0);
  if (rows.subscripts.size() != 1 || !(rows.subscripts[0] == Subscript{0}) ||
      !rows.facts.getSorted() || !rows.facts.getInBounds() ||
      rows.facts.getPadded() || others.any())
    return std::nullopt;
  return found;
}

std::optional<std::pair<unsigned, unsigned>>
Accesses::findAxis(unsigned index) const {
  std::optional<std::pair<unsigned, unsigned>> found;
  for (auto [position, access] : llvm::enumerate(all))
    for (auto [axis, subscript] : llvm::enumerate(access.subscripts))
      if (subscript == Subscript{index} &&
          (!found || !access.type.isDynamicDim(axis)))
        found = {position, axis};
  return found;
}

int64_t Accesses::getStaticExtent(unsigned index) const {
  if (llvm::is_contained(unrolled, index))
    return 1;
  if (auto found = findAxis(index))
    return all[found->first].type.getDimSize(found->second);
  for (const Access &access : all)
    for (const Subscript &subscript : access.subscripts)
      if (subscript.isBlocked() && subscript.index == index)
        return subscript.scale;
  for (const Subscript &guard : guards)
    if (guard.index == index)
      return guard.scale;
  return ShapedType::kDynamic;
}

int64_t Accesses::getEstimate(unsigned index) const {
  for (int64_t extent : {getStaticExtent(index), estimates[index]})
    if (!ShapedType::isDynamic(extent))
      return std::clamp<int64_t>(extent, 1, int64_t(1) << 40);
  return 1 << 16;
}

AffineMap Accesses::getMap(ArrayRef<Subscript> subscripts,
                           MLIRContext *context) const {
  SmallVector<AffineExpr> results;
  for (const Subscript &subscript : subscripts)
    results.push_back(subscript.getExpr(context));
  return AffineMap::get(getNumIndices(), numTensors, results, context);
}

void Accesses::prune() {
  IndexSet usedIndices(getNumIndices());
  llvm::SmallBitVector used(all.size());
  used.set(numTensors, all.size());
  auto mark = [&](ArrayRef<Subscript> subscripts) {
    for (const Subscript &subscript : subscripts) {
      if (subscript.index >= 0)
        usedIndices.set(subscript.index);
      if (subscript.tensor >= 0)
        used.set(subscript.tensor);
    }
  };
  mark(guards);
  for (unsigned position : llvm::reverse(llvm::seq<unsigned>(all.size())))
    if (used[position])
      mark(all[position].subscripts);

  Accesses kept;
  SmallVector<int64_t> newIndex, newTensor;
  for (unsigned index = 0; index < getNumIndices(); ++index) {
    newIndex.push_back(kept.indexNames.size());
    if (usedIndices[index]) {
      kept.indexNames.push_back(indexNames[index]);
      kept.estimates.push_back(estimates[index]);
    }
  }
  auto renumber = [&](MutableArrayRef<Subscript> subscripts) {
    for (Subscript &subscript : subscripts) {
      if (subscript.index >= 0)
        subscript.index = newIndex[subscript.index];
      if (subscript.tensor >= 0)
        subscript.tensor = newTensor[subscript.tensor];
    }
  };
  for (auto [position, access] : llvm::enumerate(all)) {
    newTensor.push_back(kept.all.size());
    if (!used[position])
      continue;
    kept.numTensors += position < numTensors;
    renumber(kept.all.emplace_back(access).subscripts);
  }
  kept.late = late;
  kept.further = further;
  for (Access &access : llvm::concat<Access>(kept.late, kept.further))
    renumber(access.subscripts);
  kept.guards = guards;
  renumber(kept.guards);
  *this = std::move(kept);
}

static void print(const Accesses &accesses, const Access &access,
                  raw_ostream &os) {
  os << access.name.getValue() << '[';
  auto printSubscript = [&](const Subscript &subscript) {
    if (subscript.isBlocked())
      os << subscript.scale << '*';
    if (subscript.tensor >= 0)
      print(accesses, accesses.all[subscript.tensor], os);
    if (subscript.isBlocked())
      os << '+';
    if (subscript.index >= 0)
      os << accesses.indexNames[subscript.index].getValue();
    if (subscript.isCut())
      os << (subscript.divisor > 0 ? '/' : '%')
         << subscript.divisor + subscript.modulus;
    if (subscript.index < 0 && subscript.tensor < 0)
      os << subscript.constant;
  };
  llvm::interleave(access.subscripts, os, printSubscript, ",");
  os << ']';
}

std::string Accesses::str(Combiner combiner, bool isProduct,
                          bool hasFinish) const {
  std::string text;
  llvm::raw_string_ostream os(text);
  auto printAll = [&](ArrayRef<Access> accesses, StringRef separator) {
    llvm::interleave(
        accesses, os, [&](const Access &each) { print(*this, each, os); },
        separator);
  };
  bool isSoftmax = combiner == Combiner::Softmax;
  printAll(listOutputs(), ", ");
  os << ' '
     << (combiner == Combiner::Add ? "+"
         : combiner == Combiner::Assign || isSoftmax
             ? ""
             : stringifyCombiner(combiner))
     << (hasFinish ? "= finish(" : "= ")
     << (isSoftmax   ? "softmax("
         : isProduct ? ""
                     : "term(");
  printAll(getFactors(), isProduct ? " * " : ", ");
  os << (isProduct ? "" : ")") << (late.empty() ? "" : ", ");
  printAll(late, ", ");
  return hasFinish ? text + ")" : text;
}

} // namespace mlir::insum
