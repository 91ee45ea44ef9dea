//===- Layouts.cpp - The dialect, and its two kinds of layout -------------===//

#include "insum/Dialect/InsumGPU/IR/InsumGPU.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::insum;

#include "insum/Dialect/InsumGPU/IR/InsumGPUDialect.cpp.inc"

#define GET_ATTRDEF_CLASSES
#include "insum/Dialect/InsumGPU/IR/InsumGPUAttrs.cpp.inc"

#define GET_TYPEDEF_CLASSES
#include "insum/Dialect/InsumGPU/IR/InsumGPUTypes.cpp.inc"

using EmitError = function_ref<InFlightDiagnostic()>;

/// The largest step, size or offset, which keeps all arithmetic on them exact.
static constexpr int64_t kLargest = 1 << 22;

namespace {
struct Aliases : OpAsmDialectInterface {
  using OpAsmDialectInterface::OpAsmDialectInterface;

  AliasResult getAlias(Attribute attribute, raw_ostream &os) const override {
    return name(isa<LinearLayoutAttr>(attribute), "layout", os);
  }
  AliasResult getAlias(Type type, raw_ostream &os) const override {
    return name(isa<SharedTileType>(type), "shared", os);
  }
  static AliasResult name(bool applies, StringRef alias, raw_ostream &os) {
    if (!applies)
      return AliasResult::NoAlias;
    os << alias;
    return AliasResult::FinalAlias;
  }
};
} // namespace

void InsumGPUDialect::initialize() {
  addAttributes<LinearLayoutAttr>();
  addTypes<SharedTileType>();
  addOperations<
#define GET_OP_LIST
#include "insum/Dialect/InsumGPU/IR/InsumGPUOps.cpp.inc"
      >();
  addInterfaces<Aliases>();
}

RankedTensorType mlir::insum::getTileType(Value tile) {
  if (auto shared = dyn_cast<SharedTileType>(tile.getType()))
    return shared.getTile();
  return cast<RankedTensorType>(tile.getType());
}

//===----------------------------------------------------------------------===//
// Registers
//===----------------------------------------------------------------------===//

static ParseResult parseStep(AsmParser &parser, ThreadBit &bit) {
  SMLoc start = parser.getCurrentLocation();
  StringRef name;
  if (failed(parser.parseOptionalKeyword(&name)))
    return parser.parseInteger(bit.step);
  if (!name.consume_front("d") || name.getAsInteger(10, bit.axis))
    return parser.emitError(start, "expected an axis, such as d0");
  return failure(parser.parseStar() || parser.parseInteger(bit.step));
}

static void printStep(AsmPrinter &printer, ThreadBit bit) {
  if (bit.axis >= 0)
    printer << 'd' << bit.axis << " * ";
  printer << bit.step;
}

Attribute LinearLayoutAttr::parse(AsmParser &parser, Type) {
  SMLoc start = parser.getCurrentLocation();
  ThreadBit vector{-1, 1};
  SmallVector<ThreadBit> threads;
  if (parser.parseLess() ||
      (succeeded(parser.parseOptionalKeyword("vector")) &&
       (parser.parseEqual() || parseStep(parser, vector) ||
        parser.parseComma())) ||
      parser.parseKeyword("threads") || parser.parseEqual() ||
      parser.parseCommaSeparatedList(
          AsmParser::Delimiter::Square,
          [&] { return parseStep(parser, threads.emplace_back()); }) ||
      parser.parseGreater())
    return {};
  return parser.getChecked<LinearLayoutAttr>(
      start, parser.getContext(), vector.axis, vector.step, ArrayRef(threads));
}

void LinearLayoutAttr::print(AsmPrinter &printer) const {
  printer << '<';
  if (getVector() >= 0) {
    printStep(printer << "vector = ", {getVector(), getWidth()});
    printer << ", ";
  }
  printer << "threads = [";
  llvm::interleaveComma(getThreads(), printer,
                        [&](ThreadBit bit) { printStep(printer, bit); });
  printer << "]>";
}

LogicalResult LinearLayoutAttr::verify(EmitError emitError, int64_t vector,
                                       int64_t width,
                                       ArrayRef<ThreadBit> threads) {
  auto isStep = [](int64_t step) {
    return step <= kLargest && step > 0 && llvm::isPowerOf2_64(step);
  };
  if (!isStep(width) || (vector < 0 && width > 1) || threads.size() > 10)
    return emitError() << "expected a width that is a power of two, along an "
                          "axis, and at most 1024 threads";
  for (ThreadBit bit : threads)
    if (!(bit == ThreadBit()) &&
        (bit.axis < 0 || !isStep(bit.step) || llvm::count(threads, bit) > 1 ||
         (bit.axis == vector && bit.step < width)))
      return emitError() << "expected steps that are different powers of two, "
                            "and none within the vector";
  return success();
}

LogicalResult LinearLayoutAttr::verifyEncoding(ArrayRef<int64_t> shape, Type,
                                               EmitError emitError) const {
  if (llvm::any_of(shape, [](int64_t size) { return size < 1; }) ||
      llvm::product_of(shape, 1.0) > kLargest)
    return emitError() << "expected a tile of 1 to " << kLargest << " elements";
  SmallVector<ThreadBit> bits(getThreads());
  bits.push_back({getVector(), getWidth() / 2});
  for (auto [axis, step] : bits) {
    if (axis >= int64_t(shape.size()))
      return emitError() << "expected a layout of " << shape.size() << " axes";
    if (step > 0 && !llvm::isPowerOf2_64(shape[axis]) &&
        shape[axis] % (2 * step) != 0)
      return emitError() << "expected a tile that is whole rounds of " << *this
                         << ", found a size of " << shape[axis];
  }
  return success();
}

LinearLayoutAttr LinearLayoutAttr::of(LayoutAttr lanes) {
  SmallVector<ThreadBit> bits(llvm::Log2_64(lanes.getTeamSize()));
  for (auto [axis, count] : llvm::enumerate(lanes.getLanes()))
    for (int64_t lane = 1; lane < count; lane *= 2)
      bits[llvm::Log2_64(lane * lanes.getLaneStride(axis))] = {
          int64_t(axis), lane * lanes.getWidthAlong(axis)};
  return get(lanes.getContext(), lanes.getVector(), lanes.getWidth(), bits);
}

LinearMap LinearLayoutAttr::getThreadMap(int64_t axis, int64_t size) const {
  LinearMap map;
  for (ThreadBit bit : getThreads())
    map.images.push_back(bit.axis == axis && bit.step < size ? bit.step : 0);
  return map;
}

LinearLayoutAttr LinearLayoutAttr::getWarpLayout() const {
  return get(getContext(), getVector(), getWidth(),
             getThreads().take_front(llvm::Log2_64(kWarpSize)));
}

Distribution::Distribution(ArrayRef<int64_t> shape, LinearLayoutAttr layout)
    : shape(shape), layout(layout), starts(shape.size()) {
  for (auto [axis, size] : llvm::enumerate(shape)) {
    int64_t taken = getThreadMap(axis).getOutputBits();
    if (int64_t(axis) == layout.getVector()) {
      width = std::min(layout.getWidth(), size);
      taken |= width - 1;
    }
    for (int64_t at = 0; at < size; at = ((at | taken) + 1) & ~taken)
      starts[axis].push_back(at);
  }
}

int64_t Distribution::getCopyBits() const {
  int64_t bits = layout.getNumThreads() - 1;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    bits &= ~getThreadMap(axis).getInputBits();
  return bits;
}

int64_t Distribution::getNumRegisters() const {
  int64_t count = 1;
  for (const Coordinates &along : starts)
    count *= int64_t(along.size());
  return count;
}

SmallVector<Coordinates> Distribution::getRegisters() const {
  SmallVector<Coordinates> registers(getNumRegisters(), shape);
  for (auto [number, coordinates] : llvm::enumerate(registers)) {
    size_t rest = number;
    for (size_t axis = shape.size(); axis-- > 0; rest /= starts[axis].size())
      coordinates[axis] = starts[axis][rest % starts[axis].size()];
  }
  return registers;
}

int64_t Distribution::find(ArrayRef<int64_t> coordinates) const {
  int64_t number = 0;
  for (auto [along, coordinate] : llvm::zip_equal(starts, coordinates))
    number = number * int64_t(along.size()) +
             (llvm::upper_bound(along, coordinate) - along.begin() - 1);
  return number;
}

bool Distribution::isLike(const Distribution &other) const {
  return starts == other.starts && width == other.width &&
         (width == 1 || layout.getVector() == other.layout.getVector()) &&
         llvm::all_of(llvm::seq<int64_t>(shape.size()), [&](int64_t axis) {
           return getThreadMap(axis) == other.getThreadMap(axis);
         });
}

//===----------------------------------------------------------------------===//
// Shared memory
//===----------------------------------------------------------------------===//

static size_t countBits(ArrayRef<int64_t> shape) {
  size_t bits = 0;
  for (int64_t size : shape)
    bits += llvm::Log2_64_Ceil(size);
  return bits;
}

SharedTileType SharedTileType::get(ShapedType tile, ArrayRef<LinearMap> axes) {
  SmallVector<int64_t> offsets;
  for (auto [size, map] : llvm::zip_equal(tile.getShape(), axes))
    for (int64_t bit = 1; bit < size; bit *= 2)
      offsets.push_back(map(bit));
  return get(tile.getContext(),
             RankedTensorType::get(tile.getShape(), tile.getElementType()),
             offsets);
}

Type SharedTileType::parse(AsmParser &parser) {
  SMLoc start = parser.getCurrentLocation();
  RankedTensorType tile;
  SmallVector<int64_t> offsets;
  auto parseList = [&](function_ref<ParseResult()> element) {
    return parser.parseCommaSeparatedList(AsmParser::Delimiter::Square,
                                          element);
  };
  int64_t axes = 0;
  auto parseAxis = [&]() -> ParseResult {
    if (parseList([&] { return parser.parseInteger(offsets.emplace_back()); }))
      return failure();
    ++axes;
    if (tile.hasStaticShape() && tile.getNumElements() > 0 &&
        axes < tile.getRank() &&
        offsets.size() != countBits(tile.getShape().take_front(axes)))
      return parser.emitError(start, "expected an offset for each bit of axis ")
             << axes - 1;
    return success();
  };
  if (parser.parseLess() || parser.parseType(tile) || parser.parseComma() ||
      parseList(parseAxis) || parser.parseGreater())
    return {};
  return parser.getChecked<SharedTileType>(start, parser.getContext(), tile,
                                           ArrayRef(offsets));
}

void SharedTileType::print(AsmPrinter &printer) const {
  printer << '<' << getTile() << ", [";
  llvm::interleaveComma(
      llvm::seq(getTile().getRank()), printer, [&](int64_t axis) {
        printer << '[' << ArrayRef(getMap(axis).images) << ']';
      });
  printer << "]>";
}

LogicalResult SharedTileType::verify(EmitError emitError, RankedTensorType tile,
                                     ArrayRef<int64_t> offsets) {
  if (!tile.hasStaticShape() || tile.getNumElements() < 1 ||
      tile.getEncoding() || !tile.getElementType().isIntOrFloat() ||
      !llvm::is_contained({8, 16, 32, 64}, tile.getElementTypeBitWidth()))
    return emitError() << "expected a static tile of whole bytes, without a "
                          "layout of registers";
  if (offsets.size() != countBits(tile.getShape()) ||
      llvm::any_of(offsets, [](int64_t at) { return at < 0 || at > kLargest; }))
    return emitError() << "expected " << countBits(tile.getShape())
                       << " offsets from 0 to " << kLargest;
  // An offset of 0 repeats the elements. No other may be made of the rest.
  SmallVector<int64_t> basis;
  for (int64_t offset : offsets) {
    int64_t rest = offset;
    for (int64_t known : basis)
      rest = std::min(rest, rest ^ known);
    if (rest == 0 && offset != 0)
      return emitError() << "expected offsets that keep the elements apart";
    basis.push_back(rest);
  }
  return success();
}

LinearMap SharedTileType::getMap(int64_t axis) const {
  LinearMap map;
  llvm::append_range(map.images,
                     getOffsets().slice(countBits(getShape().take_front(axis)),
                                        countBits(getShape()[axis])));
  return map;
}

int64_t SharedTileType::getSize() const {
  LinearMap all;
  llvm::append_range(all.images, getOffsets());
  return all.getOutputBits() + 1;
}

int64_t SharedTileType::getContiguity(int64_t axis) const {
  LinearMap map = getMap(axis);
  int64_t count = 1;
  auto has = [&](int64_t offset) { return (offset & count) != 0; };
  while (map(count) == count && llvm::count_if(getOffsets(), has) == 1)
    count *= 2;
  return count;
}

int64_t SharedTileType::getContiguousAxis() const {
  for (int64_t axis : llvm::seq(getTile().getRank()))
    if (getMap(axis)(1) == 1)
      return axis;
  return -1;
}
