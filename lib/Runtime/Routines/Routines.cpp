//===- Routines.cpp - The routines that give views and values -------------===//

#include "Derivations.h"
#include "insum/Runtime/Cuda.h"
#include "insum/Support/Affine.h"
#include "insum/Support/Error.h"
#include <algorithm>
#include <utility>

namespace insum {

/// The parameters are the contiguous axis, or -1, and the subscripts.
static Array view(const Shape &parameters, const Data &operands) {
  const Array &source = operands[0].array;
  Array view = source;
  view.shape.clear();
  for (size_t at = 1; at < operands.size(); ++at)
    view.shape.push_back(operands[at].number);
  view.strides.assign(view.shape.size(), 0);
  if (std::any_of(view.shape.begin(), view.shape.end(),
                  [](int64_t length) { return length <= 0; }))
    return view;
  std::vector<Affine> subscripts = decodeAffines(parameters, 1);
  for (size_t axis = 0; axis < subscripts.size(); ++axis) {
    auto [least, most] = *subscripts[axis].getRange(view.shape);
    if (least < 0 || most >= source.shape[axis])
      fail("a subscript reaches ", least < 0 ? least : most, ", outside axis ",
           axis, " of a tensor, which has length ", source.shape[axis]);
    int64_t stride = source.strides[axis];
    view.data += subscripts[axis].offset * stride * getBytes(source.dtype);
    // Only the steps that are taken have been checked against the axis.
    for (auto [index, size] : subscripts[axis].steps)
      if (view.shape[index] > 1)
        view.strides[index] += size * stride;
  }
  if (int64_t axis = parameters[0]; axis >= 0) {
    if (view.shape[axis] > 1 && view.strides[axis] != 1)
      fail("expected axis ", axis, " of a view to be contiguous");
    view.strides[axis] = 1;
  }
  return view;
}

static Array flatten(const Array &source, int64_t axes) {
  if (!source.isRowMajor())
    fail("expected a row-major tensor to flatten");
  return reshape(
      source, axes,
      {countElements({source.shape.begin(), source.shape.begin() + axes})});
}

static Array unflatten(const Data &operands) {
  Array source = operands[0].array;
  Shape lengths;
  for (size_t at = 1; at < operands.size(); ++at)
    lengths.push_back(operands[at].number);
  if (!source.isRowMajor() || source.shape[0] != countElements(lengths))
    fail("expected a row-major tensor with ", countElements(lengths),
         " rows, found the shape ", formatShape(source.shape));
  return reshape(source, 1, lengths);
}

static int64_t findBound(const Data &operands, const Site &site) {
  int64_t largest = -1;
  for (const Datum &operand : operands) {
    if (operand.array.device != kHost && cuda::isCapturing(site.queue.stream))
      fail(
          "a temporary's length depends on the values of an index tensor, so "
          "this call cannot be captured; let that tensor subscript an operand");
    Array values = cuda::copyTo(kHost, operand.array, site.queue);
    for (int64_t at = 0; at < values.getNumBytes();
         at += getBytes(values.dtype))
      largest = std::max(largest, loadInteger(values.data + at, values.dtype));
  }
  if (largest >= int64_t(1) << 40)
    fail("an index tensor holds ", largest,
         ", and no temporary can be that long");
  return largest + 1;
}

/// Any axis after the modes has the parts of a complex value.
static Data findNonzeros(const Array &source, int64_t modes, const Site &site) {
  if (site.device != kHost && cuda::isCapturing(site.queue.stream))
    fail("a conversion from dense to sparse waits for its stream, so a graph "
         "cannot capture it; pass a plan as an argument");
  Array dense = cuda::copyTo(kHost, source, site.queue);
  Shape shape(dense.shape.begin(), dense.shape.begin() + modes), cells;
  int64_t parts = dense.getRank() > modes ? 2 : 1,
          bytes = getBytes(dense.dtype);
  for (int64_t at = 0, end = dense.getNumElements(); at < end; ++at)
    if (const char *element = dense.data + at * bytes;
        (isInteger(dense.dtype) ? loadInteger(element, dense.dtype) != 0
                                : loadFloat(element, dense.dtype) != 0) &&
        (cells.empty() || cells.back() != at - at % parts))
      cells.push_back(at - at % parts);
  int64_t count = cells.size();
  Array coords = Array::allocate(DType::I64, {modes, count});
  Array values = Array::allocate(dense.dtype, parts > 1 ? Shape{count, parts}
                                                        : Shape{count});
  for (int64_t entry = 0; entry < count; ++entry) {
    std::copy_n(dense.data + cells[entry] * bytes, parts * bytes,
                values.data + entry * parts * bytes);
    for (int64_t mode = 0; mode < modes; ++mode)
      coords.as<int64_t>()[mode * count + entry] =
          cells[entry] / dense.strides[mode] % shape[mode];
  }
  return {Datum::of(std::make_shared<SharedPattern>(Pattern(coords, shape))),
          Datum::of(cuda::copyTo(site.device, values, site.queue))};
}

static Data listFields(const Format &format, const Shape &modes,
                       const std::shared_ptr<const Plan> &plan,
                       const Array &values) {
  Data fields;
  for (size_t mode = 0; !format.dense && mode < modes.size(); ++mode)
    fields.push_back({modes[mode]});
  plan->forEachArray(format, modes.size(), values, [&](const Array &array) {
    fields.push_back(Datum::of(array, plan));
  });
  return fields;
}

/// One byte of the plan stands in for values that nothing reads.
static Array getNoValues(const Plan &plan) {
  Array any = plan.coordinates[0];
  any.dtype = DType::I8;
  any.shape = any.strides = {1};
  return any;
}

static Data findIncidence(const Request &request, const Data &operands,
                          const Site &site) {
  const Shape &parameters = request.parameters;
  const Array &values = operands[0].array;
  int64_t rows = operands[1].number;
  // A computed list may have the address that another had.
  Sorts *sorts = parameters[2] < kIntermediateTag ? site.sorts : nullptr;
  for (size_t at = 0; sorts && at < sorts->made.size(); ++at)
    if (const Sorts::Sort &sort = sorts->made[at];
        sort.request.parameters == parameters &&
        sort.request.text == request.text && sort.list.data == values.data &&
        sort.list.shape == values.shape &&
        sort.list.strides == values.strides && sort.rows == rows)
      return sort.fields;
  RowList list{values,
               rows,
               parameters[0] != 0,
               parameters[1] != 0,
               operands[2].array.as<int64_t>(),
               int64_t(uint64_t(parameters[2] + 1) << 56),
               sorts && sorts->isOpen};
  Format format = Format::parse(request.text);
  Array one;
  auto plan = std::make_shared<Plan>(planList(list, format, site.queue, &one));
  Shape modes = values.shape;
  modes.insert(modes.begin(), rows);
  Data fields = listFields(format, modes, plan, one);
  if (list.lasts)
    sorts->made.push_back({request, values, rows, fields});
  return fields;
}

static Data planWithoutValues(Format format, SharedPattern &pattern,
                              const Site &site) {
  if (!std::exchange(format.uniform, false))
    fail("expected the format of a pattern without values to be uniform");
  std::shared_ptr<const PlacedPlan> plan =
      pattern.getPlan(format, site.device, site.queue);
  return listFields(format, pattern.shape, plan, getNoValues(*plan));
}

/// The values are a sparse tensor, or else an array with a row for each entry.
static Data plan(Format format, const Data &operands, const Site &site) {
  const auto &pattern = operands[0].pattern;
  if (operands[1].pattern && !operands[1].sparse)
    return planWithoutValues(format, *pattern, site);
  std::optional<Sparse> temporary;
  const Sparse *values = operands[1].sparse;
  if (!values) {
    const Array &rows = operands[1].array;
    if (!rows.isRowMajor() || rows.shape[0] != pattern->countValues())
      fail("expected a row-major tensor with a value for each of ",
           pattern->countValues(), " entries, found the shape ",
           formatShape(rows.shape));
    values = &temporary.emplace(pattern, rows, /*brief=*/true);
  } else if (values->pattern->getNumEntries() != pattern->countValues()) {
    fail("expected a sparse tensor with ", pattern->countValues(), " values");
  }
  bool uniform = std::exchange(format.uniform, false);
  if (uniform && !values->uniform)
    fail("this code was compiled for a sparse tensor whose values are all the "
         "same");
  std::shared_ptr<const PlacedPlan> plan =
      pattern->getPlan(format, site.device, site.queue);
  Array packed =
      uniform ? reshape(values->lendValues(site.device, site.queue), 1, {1})
              : values->getPacked(plan, site.queue);
  return listFields(format, pattern->shape, plan, packed);
}

/// The parameters are the alignment that the rows must have, and `holes`.
static Data densify(const Shape &parameters, const Data &operands,
                    const Site &site) {
  Format dense;
  dense.dense = true;
  dense.holes = parameters[1];
  Data results = plan(dense, operands, site);
  const Array &array = results[0].array;
  if (array.shape.back() * getBytes(array.dtype) % parameters[0] != 0)
    fail("this code was compiled for rows that are a multiple of ",
         parameters[0], " bytes long");
  return results;
}

static void assume(const Request &request, const Data &operands) {
  static constexpr const char *kExpected[] = {
      "is sorted and has no duplicates", "has no duplicates",
      "has an entry in every row or cell",
      "has the same entries as another, in the same order",
      "has rows short enough to sum in f32"};
  const Shape &parameters = request.parameters;
  if (!hasProperty(Property(parameters[0]),
                   {parameters.begin() + 1, parameters.end()}, operands))
    fail("this code was compiled for a sparse tensor ",
         request.text.empty() ? "" : concat("'", request.text, "' "), "that ",
         kExpected[parameters[0]]);
}

Data compute(const Request &request, const Data &operands, const Site &site) {
  const Shape &parameters = request.parameters;
  const Datum &first = operands[0];
  switch (request.routine) {
  case Routine::Pattern:
    return {Datum::of(first.sparse->pattern)};
  case Routine::Values:
    return {Datum::of(
        viewAsReal(first.sparse->lendValues(site.device, site.queue)))};
  case Routine::Dim:
    return {{(first.sparse ? first.sparse->shape
                           : first.pattern->shape)[parameters[0]]}};
  case Routine::Count:
    return {{first.pattern->getNumEntries()}};
  case Routine::Coordinates:
    return computeCoordinates(parameters, operands, site);
  case Routine::Select:
    return computeSelect(parameters, operands, site);
  case Routine::Match:
    return computeMatch(parameters, operands, site);
  case Routine::Repeat:
    return computeRepeat(operands);
  case Routine::Union:
    return computeUnion(parameters, operands);
  case Routine::Positions:
    return computePositions(parameters, operands, site);
  case Routine::Number:
    return computeNumber(parameters, operands);
  case Routine::Sort:
    return computeSort(parameters, operands, site);
  case Routine::Label:
    return computeLabel(parameters, operands);
  case Routine::Join:
    return computeJoin(parameters, operands, site);
  case Routine::Split:
    return computeSplit(Format::parse(request.text), operands);
  case Routine::Assume:
    assume(request, operands);
    return {};
  case Routine::RequireLength:
    if (first.number != operands[1].number)
      fail("expected ", request.text, " to have length ", operands[1].number,
           ", found ", first.number);
    return {};
  case Routine::View:
    return {Datum::of(view(parameters, operands))};
  case Routine::Flatten:
    return {Datum::of(flatten(first.array, parameters[0]))};
  case Routine::Densify:
    return densify(parameters, operands, site);
  case Routine::Plan:
    return plan(Format::parse(request.text), operands, site);
  case Routine::Deal:
    return computeDeal(JoinWork(parameters[0]), *first.pairs, site);
  case Routine::Unflatten:
    return {Datum::of(unflatten(operands))};
  case Routine::Bound:
    return {{findBound(operands, site)}};
  case Routine::Incidence:
    return findIncidence(request, operands, site);
  case Routine::Nonzeros:
    return findNonzeros(first.array, parameters[0], site);
  case Routine::Cover:
    return computeCover(parameters, operands, site);
  case Routine::Keep:
  case Routine::Allocate:
  case Routine::Return:
    break;
  }
  fail("this code needs a newer runtime");
}

} // namespace insum
