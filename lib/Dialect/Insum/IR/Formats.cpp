//===- Formats.cpp - The dialect's types as the runtime knows them --------===//

#include "insum/Dialect/Insum/IR/Formats.h"
#include "insum/Dialect/Insum/IR/Bitmap.h"
#include "insum/Support/Error.h"
#include "mlir/IR/Builders.h"

namespace mlir::insum {

Type getElementType(MLIRContext *context, DType dtype) {
  Builder b(context);
  Type types[] = {b.getF16Type(),
                  b.getBF16Type(),
                  b.getF32Type(),
                  b.getF64Type(),
                  b.getI32Type(),
                  b.getI64Type(),
                  b.getI8Type(),
                  b.getType<Float8E4M3FNType>(),
                  b.getType<Float8E5M2Type>(),
                  ComplexType::get(b.getF32Type()),
                  ComplexType::get(b.getF64Type()),
                  b.getI8Type(),
                  b.getI16Type()};
  return types[int(dtype)];
}

std::optional<DType> findDType(Type element) {
  if (element.isIndex())
    return DType::I64;
  for (int dtype = 0; dtype <= int(DType::I16); ++dtype)
    if (getElementType(element.getContext(), DType(dtype)) == element)
      return DType(dtype);
  return std::nullopt;
}

std::optional<SparseFormat> SparseFormat::of(Type type) {
  auto read = [](auto sparse) {
    SparseFormat format{{}, sparse.getTensor(), sparse.getDense()};
    format.group = sparse.getGroup();
    format.mode = sparse.getMode();
    format.bits = sparse.getBits();
    format.complete = sparse.getComplete();
    format.run = sparse.getRun();
    format.split = sparse.getSplit();
    format.ordered = sparse.getOrdered();
    format.gang = sparse.getGang();
    format.reordered = sparse.getReordered();
    return format;
  };
  std::optional<SparseFormat> format;
  if (auto sparse = dyn_cast<GroupCOOType>(type)) {
    format = read(sparse);
    format->uniform = sparse.getUniform();
    format->loose = sparse.getLoose();
  } else if (auto blocks = dyn_cast<BlockGroupCOOType>(type)) {
    format = read(blocks);
    format->block = blocks.getBlock();
    format->panel = blocks.getPanel();
    format->twoOfFour = blocks.getTwoOfFour();
    format->wave = blocks.getWave();
    format->uniform = blocks.getUniform();
  }
  return format;
}

Type SparseFormat::getType() const {
  MLIRContext *context = tensor.getContext();
  if (block.empty())
    return GroupCOOType::get(context, tensor, denseAxes, group, mode, bits,
                             complete, run, split, ordered, uniform, loose,
                             gang, reordered);
  return BlockGroupCOOType::get(context, tensor, block, denseAxes, group, mode,
                                bits, complete, run, split, ordered, panel,
                                twoOfFour, wave, uniform, gang, reordered);
}

SmallVector<Type> SparseFormat::getPartTypes() const {
  MLIRContext *context = tensor.getContext();
  Type coordinate = IntegerType::get(context, std::max<int64_t>(bits, 32));
  constexpr int64_t kAny = ShapedType::kDynamic;
  auto getValuesType = [&] {
    SmallVector<int64_t> shape = {kAny};
    if (panel == 1)
      shape.push_back(group);
    llvm::append_range(shape, block);
    llvm::append_range(shape, tensor.getShape().take_back(denseAxes));
    if (twoOfFour)
      shape.back() /= 2;
    return uniform ? tensor.clone({1}) : tensor.clone(shape);
  };
  return llvm::map_to_vector<6>(
      listFields(getNumModes()), [&](Field field) -> Type {
        switch (field) {
        case Field::Extent:
          return IndexType::get(context);
        case Field::GroupCoordinates:
        case Field::Shared:
          return RankedTensorType::get({kAny}, coordinate);
        case Field::SlotCoordinates:
          return RankedTensorType::get({kAny, group},
                                       IntegerType::get(context, bits));
        case Field::Bitmap:
          return RankedTensorType::get(
              {kAny, group, block[1] / kBitmapCells, block[0]},
              IntegerType::get(context, 32));
        case Field::PanelBlocks:
          return RankedTensorType::get({kAny, group, panel}, coordinate);
        case Field::Values:
          return getValuesType();
        case Field::Runs:
        case Field::Merges:
          return RankedTensorType::get({kAny, 3}, coordinate);
        }
        llvm_unreachable("no other field");
      });
}

FailureOr<Target> lookUpTarget(StringRef name, Location loc, bool mayBeCpu) {
  try {
    return mayBeCpu ? Target::lookUp(name) : Target::lookUpGpu(name);
  } catch (const ::insum::Error &error) {
    return emitError(loc, error.what());
  }
}

} // namespace mlir::insum
