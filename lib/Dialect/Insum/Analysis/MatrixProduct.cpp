//===- MatrixProduct.cpp - A statement as a product of two matrices -------===//

#include "MatrixProduct.h"
#include "Schedules.h"
#include "Statements.h"
#include "Unrolling.h"
#include "insum/Dialect/Insum/Transforms/Passes.h"

namespace mlir::insum {

/// Below this, most of each instruction would multiply padding.
static constexpr int64_t kShortestIndex = 5;

/// Each holds 8 of the 24 bits of f32.
static constexpr int kMostParts = 3;

static int countParts(const Accesses &accesses, ArrayRef<unsigned> factors) {
  unsigned bits = 0;
  for (unsigned factor : factors) {
    Type type = accesses.all[factor].type.getElementType();
    bits += type.isInteger() ? type.getIntOrFloatBitWidth()
                             : cast<FloatType>(type).getFPMantissaWidth();
  }
  return std::min<int>(kMostParts, llvm::divideCeil(bits, 8));
}

SmallVector<std::array<int, 2>> MatrixProduct::listPairs() const {
  SmallVector<std::array<int, 2>> pairs;
  for (int depth = kMostParts - 1; depth >= 0; --depth)
    for (int left = 0; left <= depth; ++left)
      if (left < parts[0] && depth - left < parts[1])
        pairs.push_back({left, depth - left});
  return pairs;
}

/// The narrowest type that holds both matrices exactly, or else TF32 if it is
/// allowed.
static Type chooseElement(const Accesses &accesses,
                          const MatrixOptions &options,
                          const MatrixProduct &product, StringRef &obstacle) {
  if (options.sum.isF64())
    return options.sum;
  auto getType = [&](unsigned side) {
    return product.sides[side].size() == 1
               ? accesses.all[product.sides[side][0]].type.getElementType()
               : options.sum;
  };
  Type narrow = getType(0), wide = getType(1);
  if (getBytes(narrow) > getBytes(wide))
    std::swap(narrow, wide);
  if (options.sum.isInteger()) {
    obstacle = "they multiply no integers but i8, and sum them in i32";
    return options.sum.isInteger(32) && wide.isInteger(8) ? wide : Type();
  }
  // The instructions for fp8 keep fewer bits of a sum than f32 has.
  if (getBytes(wide) == 1)
    return options.allowsFp8 && narrow == wide && !wide.isInteger()
               ? wide
               : Float16Type::get(wide.getContext());
  if (getBytes(wide) == 2 && (narrow == wide || getBytes(narrow) == 1))
    return wide;
  obstacle = product.sides[0].size() + product.sides[1].size() > 2
                 ? "a third factor has the contracted index, so unless its "
                   "matrix is split it takes TF32, which needs precision=fast"
             : getBytes(wide) == 2
                 ? "a product of f16 and bf16 that is not split takes TF32, "
                   "which needs precision=fast"
                 : "a factor has more than 16 bits, so unless it is split it "
                   "takes TF32, which needs precision=fast";
  return options.allowsTF32 ? options.sum : Type();
}

/// Whether a side is one factor whose bitmap runs along the contracted index.
static bool isTwoOfFour(const Accesses &accesses, const MatrixProduct &product,
                        unsigned side) {
  const Access &factor = accesses.all[product.sides[side][0]];
  ArrayRef<Subscript> subscripts = factor.subscripts;
  if (product.sides[side].size() > 1 || subscripts.back().tensor < 0 ||
      subscripts.back().isBlocked() || getBytes(product.element) != 2 ||
      factor.type.getElementType() != product.element)
    return false;
  const Access &bitmap = accesses.all[subscripts.back().tensor];
  return bitmap.getBitmapIndex() == product.contracted &&
         accesses.getIndices(bitmap)[product.free[side]] &&
         !accesses.getIndices(subscripts.drop_back())[product.contracted];
}

std::optional<MatrixProduct>
MatrixProduct::match(const Accesses &accesses, const MatrixOptions &options,
                     std::array<unsigned, 3> indices, StringRef &obstacle) {
  auto [m, n, k] = indices;
  MatrixProduct product{{m, n}, k};
  IndexSet summed = accesses.getReduced();
  if (options.sumsRuns)
    summed.set(0);
  if (!options.product) {
    obstacle = "the statement is not a sum of products";
    return std::nullopt;
  }
  if (m == n || summed[m] || summed[n] || !accesses.getReduced()[k])
    return std::nullopt;
  IndexSet reached[] = {IndexSet(summed.size()), IndexSet(summed.size())};
  SmallVector<unsigned> either;
  for (unsigned factor = accesses.numTensors; factor + 1 < accesses.all.size();
       ++factor) {
    IndexSet used = accesses.getIndices(accesses.all[factor]);
    if (!used.anyCommon(summed)) {
      product.outer.push_back(factor);
    } else if (used[m] && used[n]) {
      return std::nullopt;
    } else if (!used[k] && options.sum.isF32()) {
      product.scales.push_back(factor);
    } else if (used[m] || used[n]) {
      product.sides[used[n]].push_back(factor);
      reached[used[n]] |= used;
    } else {
      either.push_back(factor);
    }
  }
  if (!reached[0][k] || !reached[1][k])
    return std::nullopt;
  llvm::append_range(product.sides[product.sides[1].size() > 1], either);
  product.element = chooseElement(accesses, options, product, obstacle);
  if (!product.element && options.allowsParts && options.sum.isF32()) {
    product.element = BFloat16Type::get(options.sum.getContext());
    // A product of two factors could leave the range of one part.
    for (int side : {0, 1})
      product.parts[side] = std::max(countParts(accesses, product.sides[side]),
                                     1 + (product.sides[side].size() > 1));
    return product;
  }
  if (!product.element)
    return std::nullopt;
  for (int side : {1, 0})
    if (isTwoOfFour(accesses, product, side))
      product.sparseSide = side;
  return product;
}

std::optional<MatrixProduct> MatrixProduct::find(const Accesses &accesses,
                                                 const MatrixOptions &options,
                                                 const IndexSet &allowed,
                                                 StringRef &obstacle) {
  obstacle = "no three indices of more than 4 values are an M, an N and a K";
  IndexSet usable = allowed;
  // The values of a sorted index tensor are the rows that runs deal out.
  for (const Access &tensor : accesses.getTensors())
    if (tensor.facts.getSorted())
      usable.reset(accesses.getIndices(tensor));
  for (unsigned index = 0; index < usable.size(); ++index)
    if (accesses.getEstimate(index) < kShortestIndex)
      usable.reset(index);
  std::optional<MatrixProduct> best;
  ArrayRef<Subscript> cell = accesses.getOutput().subscripts;
  int64_t largest = 0, written = cell.empty() ? -1 : cell.back().index;
  for (unsigned m : usable.set_bits()) {
    for (unsigned n : usable.set_bits()) {
      for (unsigned k : usable.set_bits()) {
        int64_t size = 1;
        for (unsigned index : {m, n, k})
          size *= std::min<int64_t>(accesses.getEstimate(index), 256);
        // Otherwise each element that a tile writes takes a sector.
        if (written == m || written == n)
          size *= 4;
        // So does each that it reads, unless that tensor is contiguous along
        // one.
        for (const Access &factor : accesses.getFactors())
          if (IndexSet used = accesses.getIndices(factor);
              used[k] && (used[m] || used[n]) &&
              llvm::is_contained<int64_t>({m, n, k},
                                          getContiguousIndex(factor)))
            size += size / 2;
        if (m >= n || size < largest)
          continue;
        if (auto found = match(accesses, options, {m, n, k}, obstacle)) {
          best = found;
          largest = size;
        }
      }
    }
  }
  return best;
}

static MatrixOptions getOptions(IndirectEinsumOp op) {
  return {op.getAccumulatorType(),
          !isExtreme(op.getCombiner()) && matchProduct(op),
          op.getZeroFill() || op.getScheduleAttr().isStaged(),
          op.getRuns() && op.getSingleRuns(),
          op.getZeroFill() && op.getScheduleAttr().getProducers() > 0,
          op.getScheduleAttr().getFamily() == Family::Tiles};
}

/// The product along the three indices that the op's schedule tiles.
static std::optional<MatrixProduct>
matchTiled(IndirectEinsumOp op, const Accesses &accesses, StringRef &obstacle) {
  SmallVector<unsigned> tiled;
  const IndexSet reduced = accesses.getReduced();
  for (auto [index, size] : llvm::enumerate(op.getScheduleAttr().getTile()))
    if (size > 1)
      tiled.push_back(index);
  llvm::sort(tiled, [&](unsigned left, unsigned right) {
    return std::pair(reduced[left], left) < std::pair(reduced[right], right);
  });
  obstacle = "the tile must be along one output index of each "
             "matrix, and one index that they contract";
  if (tiled.size() != 3)
    return std::nullopt;
  return MatrixProduct::match(accesses, getOptions(op),
                              {tiled[0], tiled[1], tiled[2]}, obstacle);
}

FailureOr<MatrixProduct> MatrixProduct::of(IndirectEinsumOp op,
                                           const Accesses &accesses) {
  StringRef obstacle;
  if (auto product = matchTiled(op, accesses, obstacle))
    return *product;
  return op.emitError("cannot use tensor cores: ") << obstacle;
}

bool multipliesMatrices(IndirectEinsumOp op, const Accesses &accesses) {
  ScheduleAttr schedule = op.getScheduleAttr();
  if (schedule.getFamily() == Family::Tiles)
    return !op.isWide();
  StringRef obstacle;
  std::optional<MatrixProduct> product;
  if (schedule.isStaged() && !op.getRuns() && hasHoles(accesses))
    product = matchTiled(op, accesses, obstacle);
  return product && schedule.getLayout().getLanes()[product->contracted] == 1 &&
         schedule.getLayout().getVector() != product->contracted;
}

std::string describeInstruction(IndirectEinsumOp op) {
  ScheduleAttr schedule = op.getScheduleAttr();
  if (!schedule || !schedule.isForGpu() || op.getFactors().size() < 2)
    return "";
  Accesses accesses(op);
  if (!schedule.getUnroll().empty())
    return "none, as constant tables are unrolled";
  if (schedule.getFamily() != Family::Tiles) {
    StringRef obstacle;
    std::string aside;
    if (SmallVector<int64_t> tabled = findTableIndices(accesses);
        !tabled.empty() && !Unrolling::of(accesses, tabled, obstacle))
      aside = "; the indices of the constants are not unrolled, as " +
              obstacle.str();
    MatrixOptions options = getOptions(op);
    options.allowsTF32 = op.getZeroFill();
    if (MatrixProduct::find(accesses, options,
                            IndexSet(accesses.getNumIndices(), true), obstacle))
      obstacle = op.getDeterministic() ? "the order of the sums must be fixed"
                                       : "lanes should be faster, or the "
                                         "format or the schedule was given";
    return "none, as " + obstacle.str() + aside;
  }
  std::string text;
  llvm::raw_string_ostream os(text);
  if (std::optional<Chain> chain = Chain::of(op, accesses)) {
    os << (schedule.getProducers() > 0 ? "wgmma in " : "mma.sync in ")
       << chain->element << ", a chain of "
       << chain->scores.size() +
              llvm::count_if(chain->sums,
                             [](auto &sum) { return sum.feature >= 0; })
       << " products along " << accesses.indexNames[chain->row].getValue()
       << " and " << accesses.indexNames[chain->column].getValue();
    return text;
  }
  FailureOr<MatrixProduct> product = MatrixProduct::of(op, accesses);
  if (failed(product))
    return "";
  bool sparse = product->sparseSide >= 0;
  if (schedule.getProducers() > 0)
    os << (sparse ? "wgmma.sp in " : "wgmma in ");
  else
    os << (sparse ? "mma.sp in " : "mma.sync in ");
  if (product->element.isF32())
    os << "TF32";
  else
    os << product->element;
  if (product->isSplit())
    os << ", as " << product->listPairs().size() << " products of exact parts";
  os << ", along " << accesses.indexNames[product->free[0]].getValue()
     << " and " << accesses.indexNames[product->free[1]].getValue()
     << ", contracting " << accesses.indexNames[product->contracted].getValue();
  for (auto [number, factor] : llvm::enumerate(product->scales))
    os << (number == 0 ? "; each step is scaled by " : " and ")
       << accesses.all[factor].name.getValue();
  return text;
}

} // namespace mlir::insum
