//===- Statements.cpp - Questions about an einsum and its formats ---------===//

#include "Statements.h"
#include "insum/Dialect/Insum/IR/Bitmap.h"
#include "insum/Dialect/Insum/IR/Formats.h"
#include "insum/Dialect/Insum/Transforms/Passes.h"
#include "insum/Runtime/Request.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SparseTensor/IR/SparseTensor.h"
#include "mlir/IR/Matchers.h"
#include <numeric>

namespace mlir::insum {

std::string findObstacleInOperands(EinsumOp op) {
  Accesses accesses(op);
  if (!isa<TensorType>(op.getType()))
    return "a dense output";
  const Access *found = nullptr;
  for (const Access &access : accesses.all) {
    std::string name = "'" + access.name.str() + "'";
    if (isa<ComplexType>(access.type.getElementType()))
      return name + " to be real";
    if (cast<RankedTensorType>(access.type).getEncoding())
      return name + " to have no encoding";
    if (llvm::any_of(access.subscripts,
                     [](const Subscript &each) { return each.arithmetic; }))
      return "no arithmetic in the subscripts of " + name;
    auto format = SparseFormat::of(access.value.getType());
    if (!format)
      continue;
    if (found)
      return "at most one sparse factor, found '" + found->name.str() +
             "' and " + name;
    found = &access;
    IndexSet seen(accesses.getNumIndices());
    for (const Subscript &subscript :
         ArrayRef(access.subscripts).drop_back(format->denseAxes)) {
      if (!subscript.isPlainIndex() || seen[subscript.index])
        return "a different index on each sparse axis of " + name;
      if (llvm::is_contained(accesses.held, subscript.index))
        return "no insum.across over a sparse axis of " + name;
      seen.set(subscript.index);
    }
    for (const Access &other : accesses.all)
      for (const Subscript &subscript : other.subscripts)
        if (subscript.isBlocked() && seen[subscript.index])
          return "no sparse index within a block";
  }
  return "";
}

std::string findObstacle(EinsumOp op) {
  if (op.hasExpression())
    return "scalar ops in place of an expression";
  if (op.getOverwrite() && !isExtreme(op.getCombiner()))
    return "only max and min to overwrite";
  return findObstacleInOperands(op);
}

std::optional<SparseFormat> findFormatOfEncoding(RankedTensorType type) {
  auto encoding = sparse_tensor::getSparseTensorEncoding(type);
  if (!encoding || encoding.isSlice())
    return std::nullopt;
  SparseFormat format{{}, type.dropEncoding()};
  if (AffineMap levels = encoding.getDimToLvl();
      levels && sparse_tensor::isBlockSparsity(levels)) {
    format.block.assign(type.getRank(), 1);
    for (AffineExpr level : levels.getResults())
      if (auto within = dyn_cast<AffineBinaryOpExpr>(level))
        format.block[cast<AffineDimExpr>(within.getLHS()).getPosition()] =
            cast<AffineConstantExpr>(within.getRHS()).getValue();
  }
  return format;
}

FailureOr<std::optional<unsigned>> findSparseFactor(EinsumOp op) {
  if (std::string obstacle = findObstacle(op); !obstacle.empty())
    return op.emitError("expected ")
           << obstacle << "; run insum-decompose first";
  for (OpOperand &factor : op.getInsMutable())
    if (SparseFormat::of(factor.get().getType()))
      return std::optional(factor.getOperandNumber());
  return std::optional<unsigned>();
}

Value createBound(ImplicitLocOpBuilder &b, IndirectEinsumOp op,
                  const Accesses &accesses, unsigned tensor) {
  Value bound = arith::ConstantIndexOp::create(b, INT64_MAX);
  auto lower = [&](const Subscript &subscript, Value length) {
    Value scale = arith::ConstantIndexOp::create(b, subscript.scale);
    bound = b.createOrFold<arith::MinSIOp>(
        b.createOrFold<arith::CeilDivUIOp>(length, scale), bound);
  };
  for (const Access &access :
       ArrayRef(accesses.all).drop_back(op->hasAttr(kHashedAttrName)))
    for (auto [axis, subscript] : llvm::enumerate(access.subscripts))
      if (subscript.tensor == tensor)
        lower(subscript, b.createOrFold<memref::DimOp>(access.value, axis));
  for (auto [guard, limit] : llvm::zip_equal(accesses.guards, op.getLimits()))
    if (guard.tensor == tensor)
      lower(guard, limit);
  return bound;
}

SmallVector<unsigned> getModeOrder(const SparseFormat &format) {
  SmallVector<unsigned> order = {static_cast<unsigned>(format.mode)};
  for (unsigned mode = 0; mode < format.getNumModes(); ++mode)
    if (mode != format.mode)
      order.push_back(mode);
  return order;
}

int64_t getRowMajorAlignment(ShapedType type) {
  int64_t bytes = type.getElementTypeBitWidth() / 8;
  if (type.getRank() == 0 || ShapedType::isDynamic(type.getShape().back()))
    return bytes;
  return std::gcd(bytes * type.getShape().back(), int64_t(16));
}

int64_t getStatusTag(Value tensor) {
  using ::insum::kIntermediateTag;
  auto argument = dyn_cast<BlockArgument>(tensor);
  return argument ? std::min<int64_t>(argument.getArgNumber(), kIntermediateTag)
                  : kIntermediateTag;
}

Accesses substituteFormat(const Accesses &plain, unsigned sparse,
                          const SparseFormat &format) {
  MLIRContext *context = format.tensor.getContext();
  const Access &source = plain.all[sparse];
  unsigned modes = format.getNumModes();
  Accesses result;
  unsigned arrays = format.getNumCoordinateArrays();
  result.numTensors = plain.numTensors + arrays;
  result.targets = plain.targets;
  auto addIndex = [&](std::string name, int64_t estimate) -> int64_t {
    while (llvm::is_contained(plain.indexNames, name) ||
           llvm::is_contained(result.indexNames, name))
      name += '_';
    result.indexNames.push_back(StringAttr::get(context, name));
    result.estimates.push_back(estimate);
    return result.getNumIndices() - 1;
  };
  Subscript group{addIndex("p", ShapedType::kDynamic)};
  Subscript slot{addIndex("q", format.group)};

  SmallVector<Subscript> replacements(plain.getNumIndices());
  for (auto [tensor, mode] : llvm::enumerate(getModeOrder(format)))
    replacements[source.subscripts[mode].index].tensor = tensor;
  for (auto [index, replacement] : llvm::enumerate(replacements)) {
    if (replacement.tensor >= 0)
      continue;
    replacement.index = result.getNumIndices();
    result.indexNames.push_back(plain.indexNames[index]);
    result.estimates.push_back(plain.estimates[index]);
  }
  SmallVector<Subscript> stored = {group, slot};
  for (auto [mode, size] : llvm::enumerate(format.block)) {
    int64_t index = source.subscripts[mode].index;
    bool cut = format.panel > 1 && int64_t(mode) == format.mode;
    Subscript &whole = replacements[index];
    whole.scale = cut ? size * format.panel : size;
    whole.index = addIndex(plain.indexNames[index].str(), whole.scale);
    stored.push_back({whole.index});
    if (cut && size == 1)
      stored.back() = Subscript();
    else if (cut)
      stored.back().modulus = size;
  }

  SmallVector<Type> parts = format.getPartTypes();
  auto getName = [&](const Twine &suffix) {
    return StringAttr::get(context, source.name.getValue() + suffix);
  };
  for (auto [tensor, mode] : llvm::enumerate(getModeOrder(format))) {
    bool grouped = tensor == 0;
    Access &array = result.all.emplace_back();
    array.type = cast<ShapedType>(parts[modes + tensor]);
    array.subscripts.assign(stored.begin(), stored.begin() + (grouped ? 1 : 2));
    array.facts = FactsAttr::get(context, /*in_bounds=*/true,
                                 /*padded=*/!grouped, /*sorted=*/grouped,
                                 /*unique=*/false, /*alignment=*/1);
    array.name = grouped     ? getName("M")
                 : modes > 2 ? getName("K" + Twine(tensor))
                             : getName("K");
    result.guards.push_back(replacements[source.subscripts[mode].index]);
  }
  if (format.panel > 1) {
    Subscript member{result.guards[0].index};
    if (int64_t size = format.block[format.mode]; size > 1)
      member.divisor = size;
    result.all.push_back(
        {Value(),
         cast<ShapedType>(parts[format.find(Field::PanelBlocks)]),
         {group, slot, member},
         result.all.back().facts,
         getName("S")});
    stored.erase(stored.begin());
    stored.front() = {-1, modes};
  }
  if (format.twoOfFour) {
    auto type = cast<ShapedType>(parts[format.find(Field::Bitmap)]);
    Subscript words = std::exchange(stored.back(), {-1, modes});
    words.divisor = kBitmapCells;
    result.all.push_back(
        {Value(),
         type,
         {group, slot, words, stored[2]},
         FactsAttr::get(context, /*in_bounds=*/true, /*padded=*/true, false,
                        false, getRowMajorAlignment(type), nullptr,
                        /*bitmap=*/true, /*reads_zero=*/false, {},
                        /*holes=*/false, /*counts=*/false),
         getName("E")});
  }
  if (format.uniform)
    stored = {Subscript()};
  auto substitute = [&](Access access) {
    for (Subscript &subscript : access.subscripts) {
      if (subscript.isPlainIndex()) {
        subscript = replacements[subscript.index];
        continue;
      }
      if (subscript.tensor >= 0)
        subscript.tensor += arrays;
      if (subscript.index >= 0)
        subscript.index = replacements[subscript.index].index;
    }
    return access;
  };
  llvm::append_range(result.all, llvm::map_range(plain.all, substitute));
  llvm::append_range(result.late, llvm::map_range(plain.late, substitute));
  llvm::append_range(result.further,
                     llvm::map_range(plain.further, substitute));
  for (int64_t index : plain.held)
    result.held.push_back(replacements[index].index);
  Access &values = result.all[arrays + sparse];
  llvm::append_range(stored, ArrayRef(values.subscripts).drop_front(modes));
  auto type = cast<ShapedType>(parts[modes + arrays]);
  values = {Value(), type, stored,
            FactsAttr::get(context, false, /*padded=*/!format.uniform, false,
                           false, getRowMajorAlignment(type)),
            getName("V")};
  return result;
}

bool dropsPadding(const Accesses &accesses) {
  return llvm::none_of(accesses.getTensors(), [](const Access &tensor) {
    return tensor.facts.getReadsZero();
  });
}

std::optional<double> matchProduct(IndirectEinsumOp op) {
  if (op.isAsWritten() || op.getNumSums() > 1 || !dropsPadding(Accesses(op)))
    return std::nullopt;
  double scale = 1;
  llvm::SmallBitVector seen(op.getFactors().size());
  SmallVector<Value> pending = {op.getTerm()};
  while (!pending.empty()) {
    Value value = pending.pop_back_val();
    if (isa_and_present<arith::MulFOp, arith::MulIOp>(value.getDefiningOp())) {
      llvm::append_range(pending, value.getDefiningOp()->getOperands());
      continue;
    }
    if (APFloat constant(0.0);
        matchPattern(value, m_ConstantFloat(&constant))) {
      scale *= constant.convertToDouble();
      continue;
    }
    if (APInt constant; matchPattern(value, m_ConstantInt(&constant))) {
      scale *= double(constant.getSExtValue());
      // Past this, a double would drop the low bits, which are all that count.
      if (std::abs(scale) >= 0x1p53)
        return std::nullopt;
      continue;
    }
    if (isa_and_present<arith::ExtFOp, arith::TruncFOp, arith::ExtSIOp,
                        arith::TruncIOp, arith::SIToFPOp>(
            value.getDefiningOp()))
      value = value.getDefiningOp()->getOperand(0);
    auto argument = dyn_cast<BlockArgument>(value);
    if (!argument || seen[argument.getArgNumber()])
      return std::nullopt;
    seen.set(argument.getArgNumber());
  }
  return seen.all() && std::isfinite(scale) ? std::optional(scale)
                                            : std::nullopt;
}

SmallVector<unsigned> getPartialIndices(const Accesses &accesses,
                                        const IndexSet &varying) {
  SmallVector<unsigned> indices;
  for (const Subscript &subscript : accesses.getOutput().subscripts)
    if (subscript.index >= 0 && varying[subscript.index] &&
        !llvm::is_contained(indices, subscript.index))
      indices.push_back(subscript.index);
  return indices;
}

} // namespace mlir::insum
