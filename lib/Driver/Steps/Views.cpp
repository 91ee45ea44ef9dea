//===- Views.cpp - Factors as other views of their memory -----------------===//

#include "Steps.h"
#include "insum/Runtime/Overlap.h"
#include <utility>

namespace insum {

/// Each complex factor doubles the number of real products.
static constexpr size_t kMaxRealProducts = 1024;

std::vector<Sum> separateParts(Workspace &work, const Sum &sum) {
  if (!isComplex(work.output.dtype))
    return {sum};
  std::map<std::pair<int, int>, int> known;
  auto view = [&](const Access &factor, int part) -> Access {
    auto [found, isNew] = known.try_emplace({factor.tensor, part});
    if (!isNew)
      return {found->second, factor.subscripts};
    std::string name = work.getName(factor) + (part ? "_imag" : "_real");
    Array values = getPart(work.getArray(factor), part);
    const Sparse *sparse = work.getSparse(factor);
    if (sparse) {
      Array packed = work.allocate(values.dtype, values.shape);
      work.copy(name + "_view", values, name + "_values", packed);
      values = packed;
    }
    Access access = sparse ? work.addSparse(name, {sparse->pattern, values},
                                            factor.subscripts)
                           : work.addDense(name, values, factor.subscripts);
    found->second = access.tensor;
    return access;
  };

  std::vector<Sum> parts(2);
  for (const Product &product : sum) {
    // Each real product, with the power of i that it stands for.
    std::vector<std::pair<Product, int>> expanded = {{{product.scale}, 0}};
    for (const Access &factor : product.factors) {
      size_t count = expanded.size();
      bool complex = isComplex(work.getType(factor));
      if (complex && 2 * count * sum.size() > kMaxRealProducts)
        fail("the complex factors make more than ", kMaxRealProducts,
             " real products");
      for (size_t at = 0; at < count; ++at) {
        if (complex) {
          expanded.push_back(expanded[at]);
          expanded.back().first.factors.push_back(view(factor, 1));
          ++expanded.back().second;
        }
        expanded[at].first.factors.push_back(complex ? view(factor, 0)
                                                     : factor);
      }
    }
    for (auto &[real, power] : expanded) {
      if (power % 4 >= 2)
        real.scale = -real.scale;
      parts[power % 2].push_back(std::move(real));
    }
  }
  return parts;
}

/// Replaces each axis that has an affine subscript by one for each of its
/// indices, whose elements may then be reached more than once.
static Array unfold(const Workspace &work, Array array,
                    Subscripts &subscripts) {
  Array view = array;
  view.shape.clear();
  view.strides.clear();
  Subscripts unfolded;
  for (size_t axis = 0; axis < subscripts.size(); ++axis) {
    int64_t stride = array.strides[axis];
    if (subscripts[axis].kind != Subscript::Affine) {
      unfolded.push_back(subscripts[axis]);
      view.shape.push_back(array.shape[axis]);
      view.strides.push_back(stride);
      continue;
    }
    // Only the steps that are taken have been checked against the axis.
    const Statement::Affine &affine =
        work.tables.affines[subscripts[axis].value];
    bool empty = !affine.getRange(work.extents);
    if (!empty && view.data)
      view.data += affine.offset * stride * getBytes(array.dtype);
    for (auto [index, size] : affine.steps) {
      unfolded.push_back({Subscript::Index, index});
      view.shape.push_back(work.extents[index]);
      view.strides.push_back(empty || work.extents[index] == 1 ? 0
                                                               : size * stride);
    }
  }
  subscripts = std::move(unfolded);
  return view;
}

void tabulateAffines(Workspace &work, Access &access) {
  for (Subscript &subscript : access.subscripts) {
    if (subscript.kind != Subscript::Affine)
      continue;
    // The table is a view of consecutive numbers, so it is no longer than the
    // axis.
    auto range = work.tables.affines[subscript.value].getRange(work.extents);
    Subscripts indices = {subscript};
    Array table =
        unfold(work, work.getNumbers(range ? range->second + 1 : 0), indices);
    bool unique = !overlapsItself(table);
    Subscript lookup = work.addLookup("(" + work.tables.str(subscript) + ")",
                                      table, indices, unique);
    work.tabulated[lookup.value] = std::exchange(subscript, lookup);
  }
}

/// Keeps the entries that a repeated index, a constant or an affine subscript
/// reaches.
static Access selectEntries(Workspace &work, const Access &factor) {
  Subscripts indices;
  std::vector<Statement::Affine> modes;
  Shape key = {kSelect};
  for (auto [kind, value] : work.getModes(factor)) {
    if (kind == Subscript::Indirect)
      fail("a sparse axis of '", work.getName(factor), "' has the subscript ",
           work.tables.str({kind, value}),
           ", but it cannot take an index tensor");
    Statement::Affine &mode = modes.emplace_back();
    if (kind == Subscript::Affine)
      mode = work.tables.affines[value];
    else if (kind == Subscript::Index)
      mode.steps = {{value, 1}};
    else
      mode.offset = value;
    key.insert(key.end(), {mode.offset, int64_t(mode.steps.size())});
    for (auto &[axis, size] : mode.steps) {
      Subscript index{Subscript::Index, axis};
      axis = std::find(indices.begin(), indices.end(), index) - indices.begin();
      if (axis == indices.size())
        indices.push_back(index);
      key.insert(key.end(), {axis, size});
    }
  }
  Shape shape = work.getShape(indices);
  key.insert(key.end(), shape.begin(), shape.end());
  Patterns sources = {work.getSparse(factor)->pattern};
  const Derivation &selected =
      work.derive(sources, key, [&](Derivation &result) {
        Selection selection = select(sources[0]->getOnHost(), modes, shape);
        result.pattern = std::make_shared<SharedPattern>(selection.pattern);
        if (selection.sources)
          result.arrays.emplace_back(*selection.sources);
      });
  Array values = work.getArray(factor);
  if (!selected.arrays.empty())
    values = work.gather(values, selected.arrays[0]);
  if (indices.empty())
    indices = work.addIndices({1});
  Subscripts dense = work.getDenseAxes(factor);
  indices.insert(indices.end(), dense.begin(), dense.end());
  Access result =
      work.addSparse(work.getName(factor), {selected.pattern, values}, indices);
  if (work.inspection)
    work.remark(concat("selection: ", work.tables.str(result), " is the ",
                       values.shape[0], " entries of ",
                       work.tables.str(factor)));
  return result;
}

Access simplify(Workspace &work, Access factor) {
  if (const Sparse *sparse = work.getSparse(factor)) {
    if (!hasPlainModes(factor, sparse->pattern->getNumModes()))
      factor = selectEntries(work, factor);
    tabulateAffines(work, factor);
    return factor;
  }
  if (std::none_of(
          factor.subscripts.begin(), factor.subscripts.end(),
          [](const Subscript &each) { return each.kind == Subscript::Affine; }))
    return factor;
  Subscripts subscripts = factor.subscripts;
  Array view = unfold(work, work.getArray(factor), subscripts);
  Access result = work.addDense(work.getName(factor), view, subscripts);
  if (work.inspection)
    work.remark(concat("view: ", work.tables.str(result), " is ",
                       work.tables.str(factor)));
  return result;
}

Access makeAxesSparse(Workspace &work, const Access &factor) {
  if (work.getDenseAxes(factor).empty())
    return factor;
  Subscripts subscripts = factor.subscripts;
  for (Subscript &subscript : subscripts) {
    if (subscript.kind != Subscript::Indirect)
      continue;
    if (!work.tabulated.count(subscript.value))
      fail("'", work.getName(factor), "' has the subscript ",
           work.tables.str(subscript),
           ", so it cannot be joined with another sparse factor");
    subscript = work.tabulated[subscript.value];
  }
  Array values = work.getArray(factor);
  Shape lengths(values.shape.begin() + 1, values.shape.end()), key = lengths;
  key.insert(key.begin(), kExpand);
  Patterns sources = {work.getSparse(factor)->pattern};
  const Derivation &expanded =
      work.derive(sources, key, [&](Derivation &result) {
        result.setPattern(expand(sources[0]->getOnHost(), lengths), {});
      });
  values = reshape(values, values.getRank(), {values.getNumElements()});
  return simplify(work, work.addSparse(work.getName(factor),
                                       {expanded.pattern, values}, subscripts));
}

} // namespace insum
