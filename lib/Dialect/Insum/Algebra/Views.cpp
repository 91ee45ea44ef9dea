//===- Views.cpp - Factors as other views of their memory -----------------===//

#include "Steps.h"
#include <array>
#include <utility>

namespace mlir::insum::algebra {

/// Each complex factor doubles the number of real products.
static constexpr size_t kMaxRealProducts = 1024;

namespace {
/// The summands of the real and of the imaginary part.
using Parts = std::array<std::vector<Term>, 2>;

class Separator {
public:
  explicit Separator(Decomposition &work) : work(work) {}
  Parts separate(const Term &term);

private:
  Term view(const Access &factor, int part);
  Parts multiply(const Term &product);

  Decomposition &work;
  std::map<std::pair<int, int>, int> views;
};
} // namespace

Term Separator::view(const Access &factor, int part) {
  auto [found, isNew] = views.try_emplace({factor.tensor, part});
  if (!isNew)
    return Term::of({found->second, factor.subscripts});
  std::string name = work.getName(factor) + (part ? "_imag" : "_real");
  Buffer values = Decomposition::getPart(work.getBuffer(factor), part);
  bool sparse = work.isSparse(factor);
  if (sparse) {
    Buffer packed = work.allocate(values->dtype, values->shape);
    work.copy(name + "_view", values, name + "_values", packed);
    values = packed;
  }
  Access access = sparse
                      ? work.addSparse(name, {work.getPattern(factor), values},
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
  if (term.kind == Term::Factor || term.kind > Term::Equal)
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

std::vector<std::optional<Term>> separateParts(Decomposition &work,
                                               const Term &term) {
  if (!isComplex(work.getType(work.statement.output)))
    return {term};
  std::vector<std::optional<Term>> parts;
  for (std::vector<Term> &summands : Separator(work).separate(term))
    parts.push_back(summands.empty() ? std::nullopt
                                     : std::optional(Term::add(summands)));
  return parts;
}

/// Replaces each axis that has an affine subscript by one for each of its
/// indices, whose elements may then be reached more than once.
static Buffer unfold(Decomposition &work, const Buffer &source,
                     Subscripts &subscripts) {
  std::vector<::insum::Affine> map;
  Subscripts unfolded;
  Lengths shape;
  auto addAxis = [&](Subscript subscript, OpFoldResult length) -> int64_t {
    unfolded.push_back(subscript);
    shape.push_back(length);
    return shape.size() - 1;
  };
  for (auto [subscript, length] : llvm::zip_equal(subscripts, source->shape)) {
    if (subscript.kind != Subscript::Affine) {
      map.push_back({{{addAxis(subscript, length), 1}}});
      continue;
    }
    map.push_back(work.tables.affines[subscript.value]);
    for (auto &[index, size] : map.back().steps)
      index = addAxis({Subscript::Index, index}, work.extents[index]);
  }
  subscripts = std::move(unfolded);
  return work.view(source, std::move(map), std::move(shape));
}

/// Whether the static extents show that no two points give one value.
static bool isOneToOne(const Decomposition &work, ::insum::Affine affine) {
  llvm::sort(affine.steps, [](auto left, auto right) {
    return std::abs(left.size) < std::abs(right.size);
  });
  double reach = 0;
  for (auto [index, size] : affine.steps) {
    if (std::abs(size) <= reach)
      return false;
    std::optional<int64_t> extent = getConstantIntValue(work.extents[index]);
    reach += extent ? std::abs(double(size)) * double(*extent - 1) : HUGE_VAL;
  }
  return true;
}

void tabulateAffines(Decomposition &work, Access &access) {
  for (size_t axis = 0; axis < access.subscripts.size(); ++axis) {
    Subscript &subscript = access.subscripts[axis];
    if (subscript.kind != Subscript::Affine)
      continue;
    ::insum::Affine affine = work.tables.affines[subscript.value];
    Subscripts indices = {subscript};
    Buffer table;
    // With several indices, a view of the axis' positions is the smaller.
    bool isView = affine.steps.size() > 1;
    if (isView) {
      OpFoldResult length =
          work.getDenseShape(access)[axis - work.countModes(access.tensor)];
      table = unfold(work, work.tabulate(0, 1, length), indices);
    } else {
      auto [index, size] = affine.steps[0];
      indices = {{Subscript::Index, index}};
      table = work.tabulate(affine.offset, size, work.extents[index]);
    }
    Subscript lookup =
        work.addLookup("(" + work.tables.str(subscript) + ")", table, indices,
                       {/*inBounds=*/isView, isOneToOne(work, affine)});
    work.tabulated[lookup.value] = std::exchange(subscript, lookup);
  }
}

void tabulatePositions(Decomposition &work, Term &term) {
  std::map<int64_t, Access> tables;
  std::function<void(Term &)> visit = [&](Term &node) {
    llvm::for_each(node.operands, visit);
    if (node.kind != Term::Position)
      return;
    int64_t index = node.access.subscripts[0].value;
    if (!tables.count(index))
      tables[index] = work.addDense(work.tables.indices[index] + "_values",
                                    work.tabulate(0, 1, work.extents[index]),
                                    node.access.subscripts);
    node = Term::of(tables[index]);
  };
  visit(term);
}

EntryList::EntryList(Decomposition &work, Access factor)
    : entry(work.addIndex("e", work.countEntries(factor))), work(work),
      factor(std::move(factor)) {}

void EntryList::replace(Access &access) {
  if (auto bracket = work.brackets.find(access.tensor);
      bracket != work.brackets.end()) {
    Term term = bracket->second;
    term.edit([&](Access &inner) { replace(inner); });
    access = work.addBracket(term);
    return;
  }
  Indices used = work.getIndices(access);
  for (int64_t mode = 0; mode < work.countModes(factor.tensor); ++mode) {
    int64_t index = factor.subscripts[mode].value;
    if (!used.count(index) || coordinates.count(index))
      continue;
    Value list = work.create<CoordinatesOp>(work.getListType(),
                                            work.getPattern(factor), mode);
    coordinates[index] =
        work.addLookup(work.getName(factor) + "_" + work.tables.indices[index],
                       work.wrap(list, work.getShape({entry})), {entry}, {});
  }
  for (int tensor : substitute(work.tables, access.subscripts, coordinates))
    work.forgetOrder(tensor);
}

/// Keeps the entries that a repeated index, a constant or an affine subscript
/// reaches.
static Access selectEntries(Decomposition &work, const Access &factor) {
  Subscripts indices;
  SmallVector<AffineExpr> modes;
  for (auto [kind, value] : work.getModes(factor)) {
    if (kind == Subscript::Indirect)
      fail("a sparse axis of '", work.getName(factor), "' has the subscript ",
           work.tables.str({kind, value}),
           ", but it cannot take an index tensor");
    ::insum::Affine mode;
    if (kind == Subscript::Affine)
      mode = work.tables.affines[value];
    else if (kind == Subscript::Index)
      mode.steps = {{value, 1}};
    else
      mode.offset = value;
    for (auto &[axis, size] : mode.steps) {
      Subscript index{Subscript::Index, axis};
      axis = std::find(indices.begin(), indices.end(), index) - indices.begin();
      if (axis == indices.size())
        indices.push_back(index);
    }
    modes.push_back(toExpr(mode, work.b.getContext()));
  }
  auto selected = work.create<SelectOp>(
      work.getPatternType(indices.size()), work.getListType(),
      work.getPattern(factor), work.toValues(work.getShape(indices)),
      AffineMap::get(indices.size(), 0, modes, work.b.getContext()));
  SparseValue taken = takeEntries(work, work.getBuffer(factor),
                                  selected.getResult(), selected.getSources());
  if (indices.empty())
    indices = work.addUnitIndex();
  Subscripts dense = work.getDenseAxes(factor);
  indices.insert(indices.end(), dense.begin(), dense.end());
  Access result = work.addSparse(work.getName(factor), taken, indices);
  if (work.explains())
    work.remark(concat("selection: ", work.tables.str(result), " is the ",
                       int64_t(work.count(Lengths{taken.values->shape[0]})[0]),
                       " entries of ", work.tables.str(factor)));
  return result;
}

Access simplify(Decomposition &work, Access factor) {
  if (work.isSparse(factor)) {
    if (!hasPlainModes(factor, work.countModes(factor.tensor)))
      factor = selectEntries(work, factor);
    tabulateAffines(work, factor);
    return factor;
  }
  if (std::none_of(
          factor.subscripts.begin(), factor.subscripts.end(),
          [](const Subscript &each) { return each.kind == Subscript::Affine; }))
    return factor;
  Subscripts subscripts = factor.subscripts;
  Buffer view = unfold(work, work.getBuffer(factor), subscripts);
  Access result = work.addDense(work.getName(factor), view, subscripts);
  if (work.explains())
    work.remark(concat("view: ", work.tables.str(result), " is ",
                       work.tables.str(factor)));
  return result;
}

Access makeAxesSparse(Decomposition &work, const Access &factor) {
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
  Buffer values = work.getBuffer(factor);
  Value expanded = work.create<RepeatOp>(
      work.getPatternType(subscripts.size()), work.getPattern(factor),
      work.toValues(work.getDenseShape(factor)));
  values =
      work.flatten(values, values->shape.size(), work.countEntries(expanded));
  return simplify(work, work.addSparse(work.getName(factor), {expanded, values},
                                       subscripts));
}

} // namespace mlir::insum::algebra
