//===- Views.cpp - Factors as other views of their memory -----------------===//

#include "Steps.h"
#include "insum/Runtime/Overlap.h"
#include <array>
#include <utility>

namespace insum {

/// Each complex factor doubles the number of real products.
static constexpr size_t kMaxRealProducts = 1024;

namespace {
/// The summands of the real and of the imaginary part.
using Parts = std::array<std::vector<Term>, 2>;

class Separator {
public:
  explicit Separator(Workspace &work) : work(work) {}
  Parts separate(const Term &term);

private:
  Term view(const Access &factor, int part);
  Parts multiply(const Term &product);

  Workspace &work;
  std::map<std::pair<int, int>, int> views;
};
} // namespace

Term Separator::view(const Access &factor, int part) {
  auto [found, isNew] = views.try_emplace({factor.tensor, part});
  if (!isNew)
    return Term::of({found->second, factor.subscripts});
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
  return Term::of(access);
}

static void checkSize(const std::vector<Term> &products) {
  size_t size = 0;
  for (const Term &product : products)
    product.visit([&](const Access &) { ++size; });
  if (products.size() > kMaxRealProducts ||
      size > kMaxRealProducts * kMostAccesses)
    fail("the complex factors make more than ", kMaxRealProducts,
         " real products");
}

/// Each part of a bracket stays a bracket.
Parts Separator::multiply(const Term &product) {
  // Each real product, and the power of i that it stands for.
  std::vector<Term> products = {{Term::Product, {}, product.scale}};
  std::vector<int> powers = {0};
  for (const Term &operand : product.operands) {
    auto [real, imaginary] = separate(operand);
    for (size_t at = 0, count = products.size(); at < count; ++at) {
      if (!imaginary.empty()) {
        products.push_back(products[at]);
        products.back().operands.push_back(Term::add(imaginary));
        powers.push_back(powers[at] + 1);
      }
      products[at].operands.push_back(Term::add(real));
    }
    checkSize(products);
  }
  Parts parts;
  for (size_t at = 0; at < products.size(); ++at)
    parts[powers[at] % 2].push_back(
        Term::multiply(powers[at] % 4 < 2 ? product.scale : -product.scale,
                       products[at].operands));
  return parts;
}

Parts Separator::separate(const Term &term) {
  if (term.kind == Term::Product)
    return multiply(term);
  if (term.kind == Term::Factor && isComplex(work.getType(term.access)))
    return {{{view(term.access, 0)}, {view(term.access, 1)}}};
  if (term.kind == Term::Factor)
    return {{{term}, {}}};
  Parts parts;
  for (const Term &operand : term.operands) {
    Parts own = separate(operand);
    // Products with sums stay apart, so that each can have its best kernel.
    bool isWhole = operand.kind == Term::Add ||
                   (term.kind == Term::Add && isElementwise(work, operand));
    for (int part : {0, 1}) {
      if (isWhole && !own[part].empty())
        own[part] = {Term::add(own[part])};
      for (const Term &summand : own[part])
        parts[part].push_back(Term::sum(term.indices, summand));
      checkSize(parts[part]);
    }
  }
  return parts;
}

std::vector<std::optional<Term>> separateParts(Workspace &work,
                                               const Term &term) {
  if (!isComplex(work.output.dtype))
    return {term};
  std::vector<std::optional<Term>> parts;
  for (std::vector<Term> &summands : Separator(work).separate(term))
    parts.push_back(summands.empty() ? std::nullopt
                                     : std::optional(Term::add(summands)));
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

/// The value of an affine subscript at each value of its indices.
static Array tabulate(Workspace &work, Subscripts &subscripts) {
  Statement::Affine affine = work.tables.affines[subscripts[0].value];
  auto [least, most] = affine.getRange(work.extents).value_or(std::pair(0, 0));
  double cells = 1;
  for (auto [index, size] : affine.steps)
    cells *= work.extents[index];
  // A view of consecutive numbers is no longer than the span of the values.
  if (most < kTabulatedNumbers || double(most - least) <= cells) {
    Array numbers = work.getNumbers(least, most - least + 1);
    if (numbers.data)
      numbers.data -= least * getBytes(numbers.dtype);
    return unfold(work, numbers, subscripts);
  }
  std::vector<Term> summands = {Term::multiply(affine.offset)};
  subscripts.clear();
  for (auto [index, size] : affine.steps) {
    subscripts.push_back({Subscript::Index, index});
    Access numbers =
        work.addDense("numbers", work.getNumbers(0, work.extents[index]),
                      {subscripts.back()});
    summands.push_back(Term::multiply(size, {Term::of(numbers)}));
  }
  Array table = work.allocate(DType::I64, work.getShape(subscripts));
  work.launch(work.addDense(work.nameTemporary(), table, subscripts),
              Statement::Assign, {1, {work.addBracket(Term::add(summands))}},
              /*fresh=*/true);
  return table;
}

void tabulateAffines(Workspace &work, Access &access) {
  for (Subscript &subscript : access.subscripts) {
    if (subscript.kind != Subscript::Affine)
      continue;
    Subscripts indices = {subscript}, unused = indices;
    Array table = tabulate(work, indices);
    bool unique = !overlapsItself(
        unfold(work, {nullptr, DType::I8, {INT64_MAX}, {1}}, unused));
    Subscript lookup = work.addLookup("(" + work.tables.str(subscript) + ")",
                                      table, indices, unique);
    work.tabulated[lookup.value] = std::exchange(subscript, lookup);
  }
}

EntryList::EntryList(Workspace &work, Access factor)
    : entry(
          work.addIndex("e", work.getSparse(factor)->pattern->getNumEntries())),
      work(work), factor(std::move(factor)) {}

void EntryList::replace(Access &access) {
  if (auto bracket = work.brackets.find(access.tensor);
      bracket != work.brackets.end()) {
    Term term = bracket->second;
    term.edit([&](Access &inner) { replace(inner); });
    access = work.addBracket(term);
    return;
  }
  Patterns sources = {work.getSparse(factor)->pattern};
  Indices used = work.getIndices(access);
  for (int64_t mode = 0; mode < sources[0]->getNumModes(); ++mode) {
    int64_t index = factor.subscripts[mode].value;
    if (!used.count(index) || coordinates.count(index))
      continue;
    const Derivation &listed =
        work.derive(sources, {kCoordinates, mode}, [&](Derivation &result) {
          result.arrays.emplace_back(viewMode(sources[0]->getOnHost(), mode));
        });
    coordinates[index] = work.addCoordinates(
        work.getName(factor) + "_" + work.tables.indices[index],
        work.getArray(listed.arrays[0]), entry);
  }
  for (int tensor : substitute(work.tables, access.subscripts, coordinates))
    work.forgetUnique(tensor);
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
