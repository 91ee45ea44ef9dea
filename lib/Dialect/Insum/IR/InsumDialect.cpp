//===- InsumDialect.cpp - The dialect, its attributes and its types -------===//

#include "Interfaces.h"
#include "Migration.h"
#include "Parsing.h"
#include "insum/Dialect/Insum/IR/Bitmap.h"
#include "insum/Dialect/Insum/IR/Formats.h"
#include "insum/Dialect/Insum/IR/Join.h"
#include "mlir/IR/Builders.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::insum;

#include "insum/Dialect/Insum/IR/InsumDialect.cpp.inc"
#include "insum/Dialect/Insum/IR/InsumEnums.cpp.inc"

#define GET_ATTRDEF_CLASSES
#include "insum/Dialect/Insum/IR/InsumAttrs.cpp.inc"

#define GET_TYPEDEF_CLASSES
#include "insum/Dialect/Insum/IR/InsumTypes.cpp.inc"

void InsumDialect::initialize() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "insum/Dialect/Insum/IR/InsumAttrs.cpp.inc"
      >();
  addTypes<
#define GET_TYPEDEF_LIST
#include "insum/Dialect/Insum/IR/InsumTypes.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "insum/Dialect/Insum/IR/InsumOps.cpp.inc"
      >();
  addOperations<JoinOp>();
  addDialectInterfaces(*this);
}

Attribute InsumDialect::parseAttribute(DialectAsmParser &parser,
                                       Type type) const {
  if (std::optional<Attribute> migrated = migrateAttribute(parser))
    return *migrated;
  SMLoc start = parser.getCurrentLocation();
  StringRef mnemonic;
  Attribute attribute;
  if (!generatedAttributeParser(parser, &mnemonic, type, attribute).has_value())
    parser.emitError(start, "unknown attribute '") << mnemonic << "'";
  return attribute;
}

void InsumDialect::printAttribute(Attribute attribute,
                                  DialectAsmPrinter &printer) const {
  (void)generatedAttributePrinter(attribute, printer);
}

using EmitError = function_ref<InFlightDiagnostic()>;

static bool isPowerOfTwo(int64_t value) {
  return value > 0 && value <= (1 << 20) && llvm::isPowerOf2_64(value);
}

/// Saturates, so that absurd sizes fail the limits that they are checked
/// against.
static uint64_t multiplyAll(ArrayRef<int64_t> values) {
  uint64_t product = 1;
  for (int64_t value : values)
    product = llvm::SaturatingMultiply<uint64_t>(product, value);
  return product;
}

//===----------------------------------------------------------------------===//
// Attributes
//===----------------------------------------------------------------------===//

LogicalResult FactsAttr::verify(EmitError emitError, bool, bool, bool, bool,
                                int64_t alignment, DenseElementsAttr, bool,
                                bool, ArrayRef<int64_t>, bool, bool) {
  if (!isPowerOfTwo(alignment))
    return emitError() << "expected an alignment that is a power of two, found "
                       << alignment;
  return success();
}

FactsAttr FactsAttr::getEmpty(MLIRContext *context) {
  return get(context, false, false, false, false, 1);
}

FactsAttr FactsAttr::withAlignment(int64_t alignment) const {
  return get(getContext(), getInBounds(), getPadded(), getSorted(), getUnique(),
             alignment, getValues(), getBitmap(), getReadsZero(), getLonger(),
             getHoles(), getCounts());
}

FactsAttr FactsAttr::withInBounds() const {
  return get(getContext(), true, getPadded(), getSorted(), getUnique(),
             getAlignment(), getValues(), getBitmap(), getReadsZero(),
             getLonger(), getHoles(), getCounts());
}

FactsAttr FactsAttr::withReadsZero() const {
  return get(getContext(), getInBounds(), getPadded(), getSorted(), getUnique(),
             getAlignment(), getValues(), getBitmap(), true, getLonger(),
             getHoles(), getCounts());
}

FactsAttr FactsAttr::withHoles() const {
  return get(getContext(), getInBounds(), getPadded(), getSorted(), getUnique(),
             getAlignment(), getValues(), getBitmap(), getReadsZero(),
             getLonger(), true, getCounts());
}

FactsAttr FactsAttr::withCounts() const {
  return get(getContext(), getInBounds(), getPadded(), getSorted(), getUnique(),
             getAlignment(), getValues(), getBitmap(), getReadsZero(),
             getLonger(), getHoles(), true);
}

FactsAttr FactsAttr::withLonger(ArrayRef<int64_t> axes) const {
  return get(getContext(), getInBounds(), getPadded(), getSorted(), getUnique(),
             getAlignment(), getValues(), getBitmap(), getReadsZero(), axes,
             getHoles(), getCounts());
}

FactsAttr FactsAttr::withoutOrder() const {
  return get(getContext(), getInBounds(), getPadded(), false, false,
             getAlignment(), getValues(), getBitmap(), getReadsZero(),
             getLonger(), getHoles(), getCounts());
}

FactsAttr FactsAttr::withValues(DenseElementsAttr values) const {
  return get(getContext(), getInBounds(), getPadded(), getSorted(), getUnique(),
             getAlignment(), values, getBitmap(), getReadsZero(), getLonger(),
             getHoles(), getCounts());
}

LogicalResult
StatisticsAttr::verify(EmitError emitError, ArrayRef<int64_t> extents,
                       ArrayRef<int64_t> occupied, ArrayRef<int64_t> groups,
                       ArrayRef<int64_t> longest, int64_t targets) {
  if (!longest.empty() && longest.size() != occupied.size())
    return emitError() << "expected a longest for each of " << occupied.size()
                       << " modes, found " << longest.size();
  if (groups.size() != kGroupSizes * occupied.size())
    return emitError() << "expected " << kGroupSizes
                       << " group counts for each of " << occupied.size()
                       << " modes, found " << groups.size();
  for (ArrayRef<int64_t> list :
       {extents, occupied, groups, longest, ArrayRef(targets)})
    if (llvm::any_of(list, [](int64_t count) { return count < 0; }))
      return emitError() << "expected statistics that are not negative";
  return success();
}

LogicalResult LayoutAttr::verify(EmitError emitError, ArrayRef<int64_t> lanes,
                                 int64_t vector, int64_t width) {
  if (!llvm::all_of(lanes, isPowerOfTwo) || !isPowerOfTwo(width))
    return emitError() << "expected lanes and a width that are powers of two";
  if (multiplyAll(lanes) > 1024)
    return emitError() << "expected at most 1024 lanes";
  if (vector < -1 || vector >= static_cast<int64_t>(lanes.size()))
    return emitError() << "expected a vector axis below " << lanes.size()
                       << ", found " << vector;
  if (vector < 0 && width != 1)
    return emitError() << "expected a vector axis for the width " << width;
  return success();
}

int64_t LayoutAttr::getTeamSize() const { return multiplyAll(getLanes()); }

int64_t LayoutAttr::getLaneStride(unsigned axis) const {
  if (axis == getVector())
    return 1;
  int64_t stride = 1;
  for (auto [other, count] : llvm::enumerate(getLanes()))
    if (other > axis || static_cast<int64_t>(other) == getVector())
      stride *= count;
  return stride;
}

LogicalResult
ScheduleAttr::verify(EmitError emitError, Family family, ArrayRef<int64_t> run,
                     ArrayRef<int64_t> tile, LayoutAttr layout, int64_t segment,
                     ArrayRef<int64_t> fetch, int64_t threads, int64_t stages,
                     int64_t producers, ArrayRef<int64_t> unroll, int64_t band,
                     bool persistent, int64_t copies, int64_t spread,
                     int64_t table) {
  if (spread < 0 || spread > (1 << 20))
    return emitError() << "expected a spread of 0 to 2^20, found " << spread;
  if (table < 0 || table > (1 << 20) ||
      (table > 0 &&
       (family != Family::Lanes || copies != 1 || layout.getTeamSize() > 32)))
    return emitError() << "expected a table of at most 2^20 cells, for teams "
                          "of lanes within a warp, and one copy";
  if (copies < 1 || copies > (family == Family::Tiles ? 1 : 4096))
    return emitError() << "expected 1 to 4096 copies, and 1 on tensor cores";
  ArrayRef<int64_t> lanes = layout.getLanes();
  if (run.size() != tile.size() || lanes.size() != tile.size() ||
      (!fetch.empty() && fetch.size() != tile.size()))
    return emitError() << "expected run, tile, lanes and fetch of one length";
  for (auto [index, size] : llvm::enumerate(tile)) {
    bool isVector = int64_t(index) == layout.getVector() && size > 0;
    if ((!isVector && !isPowerOfTwo(size)) ||
        (!fetch.empty() && !isPowerOfTwo(fetch[index])))
      return emitError() << "expected tiles and fetches that are powers of two";
    int64_t round = lanes[index] * layout.getWidthAlong(index);
    if (size % round != 0)
      return emitError() << "expected the tile of index " << index
                         << " to be a multiple of " << round << ", found "
                         << size;
    if (run[index] < 0 || run[index] % size != 0)
      return emitError() << "expected the run of index " << index
                         << " to be a multiple of " << size << ", found "
                         << run[index];
  }
  int64_t team = layout.getTeamSize();
  int64_t mostLanes = family == Family::Cores ? 1 : 32;
  if (team > mostLanes && (family != Family::Lanes || team != threads))
    return emitError() << "expected a team of at most " << mostLanes
                       << (family == Family::Lanes ? " or of all the threads"
                                                   : "")
                       << ", found " << team;
  // Every register becomes code, so a larger tile would compile for minutes.
  uint64_t mostElements = family == Family::Tiles ? 1 << 26 : 1024 * team;
  if (multiplyAll(tile) > mostElements)
    return emitError() << "expected a tile of at most " << mostElements
                       << " elements";
  if (segment < -1 || segment >= static_cast<int64_t>(tile.size()))
    return emitError() << "expected a segment below " << tile.size()
                       << ", found " << segment;
  if (segment >= 0 && lanes[segment] * layout.getWidthAlong(segment) != 1)
    return emitError() << "expected a segment outside lanes and vectors";
  if (multiplyAll(fetch) > std::min<uint64_t>(team, 32) ||
      (!fetch.empty() && family != Family::Lanes))
    return emitError()
           << "expected a fetch no larger than a team of lanes or a warp";
  if (family != Family::Cores &&
      (threads < 32 || threads > 1024 || threads % 32 != 0))
    return emitError() << "expected 1 to 32 whole warps, found " << threads
                       << " threads";
  if (family == Family::Tiles && threads != 32 * team)
    return emitError() << "expected " << 32 * team << " threads for " << team
                       << " warps, found " << threads;
  if (int64_t fewest = family == Family::Tiles ? 2 : 1;
      (family == Family::Tiles || team > 32) &&
      (stages < fewest || stages > 16))
    return emitError() << "expected " << fewest << " to 16 stages, found "
                       << stages;
  if (producers != 0 && (family != Family::Tiles || threads > 512 ||
                         !llvm::is_contained({32, 64, 128}, producers)))
    return emitError() << "expected 32, 64 or 128 producers, beside at most "
                          "512 threads on tensor cores";
  for (int64_t index : unroll)
    if (index < 0 || index >= static_cast<int64_t>(tile.size()) ||
        tile[index] != 1 || run[index] != 0 || index == segment ||
        llvm::count(unroll, index) > 1 || family == Family::Tiles)
      return emitError() << "expected different unrolled indices, with tile 1 "
                            "and run 0, outside the segment and tensor cores";
  if (band < 1 || band > (1 << 20))
    return emitError() << "expected a band of 1 to 2^20, found " << band;
  if (persistent && producers == 0)
    return emitError() << "expected producers in a persistent schedule";
  return success();
}

ScheduleAttr ScheduleAttr::withThreads(int64_t threads) const {
  return get(getContext(), getFamily(), getRun(), getTile(), getLayout(),
             getSegment(), getFetch(), threads, getStages(), getProducers(),
             getUnroll(), getBand(), getPersistent(), getCopies(), getSpread(),
             getTable());
}

//===----------------------------------------------------------------------===//
// Types
//===----------------------------------------------------------------------===//

static LogicalResult verifySparse(EmitError emitError, RankedTensorType tensor,
                                  int64_t dense, int64_t group, int64_t mode,
                                  int64_t bits, bool complete, int64_t run,
                                  int64_t split, bool ordered, int64_t gang) {
  int64_t modes = tensor.getRank() - dense;
  Type element = tensor.getElementType();
  if (!findDType(element) || element.isIndex() || element.isInteger(16))
    return emitError() << "expected f16, bf16, f32, f64, fp8, i8, i32, i64 or "
                          "complex values, found "
                       << element;
  if (dense < 0 || modes < 1)
    return emitError() << "expected at least one mode, found " << dense
                       << " dense axes of " << tensor.getRank();
  if (mode < -1 || mode >= modes)
    return emitError() << "expected a mode below " << modes << ", found "
                       << mode;
  if (group < 0 || run < 0 || split < 0)
    return emitError() << "expected group, run and split not to be negative";
  if (gang != 0 && (!isPowerOfTwo(gang) || gang > 1024 || run == 0 || ordered))
    return emitError() << "expected a gang that is a power of two up to 1024, "
                          "of runs that are not ordered";
  // Padding is marked in the slot coordinates, which one mode does not have.
  if (modes == 1 && (group > 1 || complete))
    return emitError() << "expected no padding in a tensor with one mode";
  if (bits != 16 && bits != 32 && bits != 64)
    return emitError() << "expected coordinates of 16, 32 or 64 bits, found "
                       << bits;
  return success();
}

LogicalResult GroupCOOType::verify(EmitError emitError, RankedTensorType tensor,
                                   int64_t dense, int64_t group, int64_t mode,
                                   int64_t bits, bool complete, int64_t run,
                                   int64_t split, bool ordered, bool uniform,
                                   bool loose, int64_t gang, bool) {
  if (loose && (gang > 0 || (split > 0 && !ordered)))
    return emitError() << "expected a loose tensor to have no gang, and to be "
                          "ordered if it is split";
  if (uniform && (dense > 0 || tensor.getRank() < 2))
    return emitError() << "expected a uniform tensor to have several modes and "
                          "no dense axes";
  return verifySparse(emitError, tensor, dense, group, mode, bits, complete,
                      run, split, ordered, gang);
}

LogicalResult BlockGroupCOOType::verify(
    EmitError emitError, RankedTensorType tensor, ArrayRef<int64_t> block,
    int64_t dense, int64_t group, int64_t mode, int64_t bits, bool complete,
    int64_t run, int64_t split, bool ordered, int64_t panel, bool twoOfFour,
    ArrayRef<int64_t> wave, bool uniform, int64_t gang, bool) {
  if (uniform && (dense > 0 || panel > 1 || twoOfFour))
    return emitError()
           << "expected uniform blocks to have no dense axes, panel "
              "or bitmap";
  auto isCount = [](int64_t count) { return count > 0 && count <= 1 << 20; };
  if (!wave.empty() && (wave.size() != 2 || !llvm::all_of(wave, isCount) ||
                        run != 1 || split == 0 || gang != 0))
    return emitError() << "expected a wave of two counts from 1 to 2^20, with "
                          "run = 1, a split and no gang";
  if (panel < 1 || panel > 32 || (panel > 1 && tensor.getRank() - dense < 2))
    return emitError() << "expected a panel of 1 to 32 blocks, and of 1 in a "
                          "tensor with one mode";
  if (static_cast<int64_t>(block.size()) != tensor.getRank() - dense ||
      llvm::any_of(block, [](int64_t size) { return size < 1; }))
    return emitError() << "expected a positive block size for each of "
                       << tensor.getRank() - dense << " modes";
  if (twoOfFour && (tensor.getRank() != 2 || dense > 0 || panel > 1 ||
                    block[1] % kBitmapCells != 0))
    return emitError() << "expected, for 2:4, a matrix with no panels, whose "
                          "blocks have a multiple of 32 columns";
  return verifySparse(emitError, tensor, dense, group, mode, bits, complete,
                      run, split, ordered, gang);
}

double mlir::insum::getIdentity(Combiner combiner) {
  if (!isExtreme(combiner))
    return -0.0;
  return combiner == Combiner::Max ? -HUGE_VAL : HUGE_VAL;
}

ShapedType mlir::insum::getShapedType(Type type) {
  if (std::optional<SparseFormat> format = SparseFormat::of(type))
    return format->tensor;
  return cast<ShapedType>(type);
}
