//===- Unrolling.cpp - A statement with its tables written out ------------===//

#include "Unrolling.h"
#include "Statements.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include <map>

namespace mlir::insum {

/// Every term and every cell becomes code.
static constexpr int64_t kMostTerms = 2048;
static constexpr size_t kMostCells = 128;

namespace {
class Unroller {
public:
  Unroller(const Accesses &source, ArrayRef<int64_t> indices)
      : source(source), indices(indices), unrolled(source.getNumIndices()),
        point(source.getNumIndices()) {
    for (int64_t index : indices)
      unrolled.set(index);
  }
  StringRef findObstacle() const;
  Unrolling unroll();

private:
  bool isKnown(const Subscript &subscript) const {
    if (subscript.tensor >= 0)
      return subscript.index < 0 && isKnown(source.all[subscript.tensor]);
    return subscript.index < 0 ||
           (subscript.isPlainIndex() && unrolled[subscript.index]);
  }
  bool isKnown(const Access &access) const {
    return access.facts.getValues() &&
           llvm::all_of(access.subscripts,
                        [&](const Subscript &each) { return isKnown(each); });
  }
  bool fitsAxis(const Subscript &subscript, int64_t length) const;
  /// The known subscripts at `point`, or nothing if one is padding.
  std::optional<SmallVector<int64_t>> evaluate(const Access &access) const;
  Attribute read(const Access &access, ArrayRef<int64_t> place) const;
  SmallVector<Subscript> substitute(const Access &access,
                                    ArrayRef<int64_t> known) const;

  const Accesses &source;
  ArrayRef<int64_t> indices;
  IndexSet unrolled;
  SmallVector<int64_t> point;
};
} // namespace

bool Unroller::fitsAxis(const Subscript &subscript, int64_t length) const {
  if (subscript.tensor < 0)
    return true;
  FactsAttr facts = source.all[subscript.tensor].facts;
  return llvm::all_of(facts.getValues().getValues<APInt>(), [&](APInt value) {
    return value.isAllOnes() ? facts.getPadded()
                             : value.isNonNegative() &&
                                   (facts.getInBounds() || value.slt(length));
  });
}

StringRef Unroller::findObstacle() const {
  int64_t terms = 1;
  for (int64_t index : indices) {
    int64_t extent = source.getStaticExtent(index);
    if (extent < 1 || extent > kMostTerms / terms)
      return "their extents must be static, and give 1 to 2048 terms";
    terms *= extent;
  }
  if (source.getIndices(source.guards).anyCommon(unrolled))
    return "a guard depends on one";
  for (auto [position, access] : llvm::enumerate(source.all)) {
    if (position < source.numTensors && !isKnown(access) &&
        source.getIndices(access).anyCommon(unrolled))
      return "an index tensor that is not constant depends on one";
    for (auto [axis, subscript] : llvm::enumerate(access.subscripts)) {
      if (!isKnown(subscript)) {
        if (source.getIndices(subscript).anyCommon(unrolled))
          return "a block depends on one";
      } else if (!fitsAxis(subscript, access.type.getDimSize(axis))) {
        return "a constant index tensor may lie outside its axis";
      }
    }
  }
  return "";
}

Attribute Unroller::read(const Access &access, ArrayRef<int64_t> place) const {
  return access.facts.getValues().getValues<Attribute>()[linearize(
      place, computeStrides(access.type.getShape()))];
}

std::optional<SmallVector<int64_t>>
Unroller::evaluate(const Access &access) const {
  SmallVector<int64_t> values;
  for (const Subscript &subscript : access.subscripts) {
    if (!isKnown(subscript))
      continue;
    values.push_back(subscript.index >= 0 ? point[subscript.index]
                                          : subscript.constant);
    if (subscript.tensor < 0)
      continue;
    const Access &table = source.all[subscript.tensor];
    std::optional<SmallVector<int64_t>> place = evaluate(table);
    values.back() =
        place ? cast<IntegerAttr>(read(table, *place)).getInt() : -1;
    if (values.back() < 0)
      return std::nullopt;
  }
  return values;
}

SmallVector<Subscript> Unroller::substitute(const Access &access,
                                            ArrayRef<int64_t> known) const {
  SmallVector<Subscript> subscripts = access.subscripts;
  for (Subscript &subscript : subscripts)
    if (isKnown(subscript))
      subscript = {-1, -1, 1, known.consume_front()};
  return subscripts;
}

static double toDouble(Attribute number) {
  if (auto integer = dyn_cast<IntegerAttr>(number))
    return double(integer.getInt());
  return cast<FloatAttr>(number).getValueAsDouble();
}

Unrolling Unroller::unroll() {
  Unrolling result{source};
  result.accesses.all.truncate(source.numTensors);
  result.accesses.unrolled.assign(indices.begin(), indices.end());
  std::map<std::pair<const Access *, SmallVector<int64_t>>, unsigned> numbers;
  SmallVector<int64_t> extents;
  for (int64_t index : indices)
    extents.push_back(source.getStaticExtent(index));
  for (int64_t number : llvm::seq(computeProduct(extents))) {
    for (auto [index, value] :
         llvm::zip_equal(indices, delinearize(number, computeStrides(extents))))
      point[index] = value;
    const Access &output = source.getOutput();
    std::optional<SmallVector<int64_t>> cell = evaluate(output);
    if (!cell)
      continue;
    auto [known, isNew] =
        numbers.try_emplace({&output, *cell}, result.cells.size());
    if (isNew)
      result.cells.push_back(substitute(output, *cell));
    if (llvm::any_of(source.getFactors(),
                     [&](const Access &each) { return !evaluate(each); }))
      continue;
    Unrolling::Term term{known->second, 1};
    for (const Access &factor : source.getFactors()) {
      SmallVector<int64_t> place = *evaluate(factor);
      if (isKnown(factor)) {
        term.scale *= toDouble(read(factor, place));
        continue;
      }
      auto [access, added] =
          numbers.try_emplace({&factor, place}, result.accesses.all.size());
      if (added)
        result.accesses.all.emplace_back(factor).subscripts =
            substitute(factor, place);
      term.factors.push_back(access->second);
    }
    result.terms.push_back(term);
  }
  if (!result.cells.empty())
    result.accesses.all.emplace_back(source.getOutput()).subscripts =
        result.cells.front();
  return result;
}

std::optional<Unrolling> Unrolling::of(const Accesses &accesses,
                                       ArrayRef<int64_t> indices,
                                       StringRef &obstacle) {
  Unroller unroller(accesses, indices);
  obstacle = unroller.findObstacle();
  if (!obstacle.empty())
    return std::nullopt;
  Unrolling result = unroller.unroll();
  obstacle = "they must leave a factor, and address 1 to 128 cells";
  if (result.cells.empty() || result.cells.size() > kMostCells ||
      result.accesses.getFactors().empty())
    return std::nullopt;
  return result;
}

FailureOr<Unrolling> Unrolling::of(IndirectEinsumOp op) {
  StringRef obstacle = "the op must be a sum of products of floats, with no "
                       "runs or fetch";
  ScheduleAttr schedule = op.getScheduleAttr();
  std::optional<double> scale = matchProduct(op);
  if (scale && !isExtreme(op.getCombiner()) && !op.getRuns() &&
      schedule.getFetch().empty() && !op.getAccumulatorType().isInteger()) {
    if (auto result = of(Accesses(op), schedule.getUnroll(), obstacle)) {
      for (Term &term : result->terms)
        term.scale *= *scale;
      return *result;
    }
  }
  return op.emitError("cannot unroll the indices: ") << obstacle;
}

SmallVector<int64_t> findTableIndices(const Accesses &accesses) {
  IndexSet indices(accesses.getNumIndices());
  for (ArrayRef<Access> operands :
       {accesses.getTensors(), accesses.getFactors()})
    if (indices.none())
      for (const Access &operand : operands)
        if (operand.facts.getValues())
          indices |= accesses.getIndices(operand);
  return llvm::to_vector_of<int64_t>(indices.set_bits());
}

} // namespace mlir::insum
