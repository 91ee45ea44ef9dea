//===- Entries.cpp - A sparse factor as a list of its entries -------------===//

#include "Entries.h"
#include "insum/Support/Error.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::insum {

using ::insum::addName;
using ::insum::fail;
using ::insum::Indices;
using ::insum::Statement;
using Term = Statement::Term;
using Kind = Statement::Subscript;

std::set<int> substitute(Statement &statement, std::vector<Kind> &subscripts,
                         const std::map<int64_t, Kind> &replacements) {
  std::set<int> changed;
  for (Kind &subscript : subscripts) {
    auto [kind, value] = subscript;
    if (kind == Kind::Affine)
      for (auto [index, size] : statement.affines[value].steps)
        if (replacements.count(index))
          fail("expected no sparse index in the subscript ",
               statement.str(subscript));
    if (kind == Kind::Index && replacements.count(value))
      subscript = replacements.at(value);
    if (kind != Kind::Indirect)
      continue;
    Statement::Access lookup = statement.lookups[value];
    changed.merge(substitute(statement, lookup.subscripts, replacements));
    if (lookup == statement.lookups[value])
      continue;
    changed.insert(lookup.tensor);
    subscript.value = statement.lookups.size();
    statement.lookups.push_back(lookup);
  }
  return changed;
}

/// How many times each product of `term` has the tensor, if they agree.
static std::optional<int> findDegree(const Term &term, int tensor) {
  int degree = term.kind == Term::Factor && term.access.tensor == tensor;
  for (const Term &operand : term.operands) {
    std::optional<int> own = findDegree(operand, tensor);
    if (!own || (term.kind == Term::Add && &operand != term.operands.data() &&
                 own != degree))
      return std::nullopt;
    degree = term.kind == Term::Add ? *own : degree + *own;
  }
  return degree;
}

static std::vector<Statement::Access> listSparse(const Term &term,
                                                 ArrayRef<int> modes) {
  std::vector<Statement::Access> found;
  term.visit([&](const Statement::Access &access) {
    if (modes[access.tensor] > 0)
      found.push_back(access);
  });
  return found;
}

bool canListEntries(const Statement &statement, ArrayRef<int> modes,
                    bool onEntries) {
  std::vector<Statement::Access> uses = listSparse(statement.term, modes);
  if (uses.empty() || !statement.term.isPolynomial())
    return false;
  int tensor = uses[0].tensor;
  auto getModes = [&](const Statement::Access &access) {
    return ArrayRef(access.subscripts).take_front(modes[tensor]);
  };
  Indices sparse;
  for (auto [kind, index] : getModes(uses[0]))
    if (kind != Kind::Index || !sparse.insert(index).second)
      return false;
  auto differs = [&](const Statement::Access &use) {
    return use.tensor != tensor || getModes(use) != getModes(uses[0]);
  };
  if (llvm::any_of(uses, differs) || findDegree(statement.term, tensor) != 1 ||
      (onEntries && (getModes(statement.output) != getModes(uses[0]) ||
                     statement.combiner > Statement::Add)))
    return false;

  bool suits = true;
  auto checkAffines = [&](const Statement::Access &access) {
    for (auto [kind, value] : statement.getAllSubscripts(access))
      if (kind == Kind::Affine)
        for (auto [index, size] : statement.affines[value].steps)
          suits &= !sparse.count(index);
  };
  checkAffines(statement.output);
  statement.term.visit(checkAffines);
  // A bracket must not sum over a sparse index.
  for (const Term &summand : statement.term.getSummands()) {
    Indices free = statement.getIndices(summand.getBody());
    suits &= llvm::includes(free, sparse);
  }
  return suits;
}

RankedTensorType getValuesType(Type type) {
  auto tensor = cast<RankedTensorType>(getShapedType(type));
  std::optional<SparseFormat> format = SparseFormat::of(type);
  if (!format)
    return tensor;
  SmallVector<int64_t> shape = {ShapedType::kDynamic};
  llvm::append_range(shape, tensor.getShape().take_back(format->denseAxes));
  return tensor.clone(shape);
}

RankedTensorType getPairsType(Type complex) {
  auto tensor = cast<RankedTensorType>(complex);
  SmallVector<int64_t> shape(tensor.getShape());
  shape.push_back(2);
  return tensor.clone(
      shape, cast<ComplexType>(tensor.getElementType()).getElementType());
}

/// An earlier op on `source` that `matches`, or else a new one.
template <typename Op, typename... Attributes>
static Value findOrCreate(ImplicitLocOpBuilder &b, Type type, Value source,
                          Attributes... attributes) {
  Op made = Op::create(b, type, source, attributes...);
  for (Operation *user : source.getUsers()) {
    if (isa<Op>(user) && user->getBlock() == made->getBlock() &&
        user->isBeforeInBlock(made) &&
        user->getPropertiesAsAttribute() == made->getPropertiesAsAttribute()) {
      made.erase();
      return user->getResult(0);
    }
  }
  return made;
}

/// The pattern and the values of a sparse tensor.
static std::pair<Value, Value> takeApart(ImplicitLocOpBuilder &b, Value sparse,
                                         int modes) {
  auto assembled = sparse.getDefiningOp<AssembleOp>();
  if (assembled && isa<TensorType>(assembled.getValues().getType()))
    return {assembled.getPattern(), assembled.getValues()};
  if (assembled)
    sparse = assembled.getValues();
  if (!isa<BlockArgument>(sparse))
    fail("expected a sparse factor to be an argument of the function, or to be "
         "assembled");
  Value pattern =
      assembled
          ? assembled.getPattern()
          : findOrCreate<PatternOp>(b, b.getType<PatternType>(modes), sparse);
  RankedTensorType type = getValuesType(sparse.getType());
  if (!isa<ComplexType>(type.getElementType()))
    return {pattern, findOrCreate<ValuesOp>(b, type, sparse)};
  // insum-decompose expects a complex tensor to be a cast of its parts.
  Value pairs = findOrCreate<ValuesOp>(b, getPairsType(type), sparse);
  return {pattern,
          UnrealizedConversionCastOp::create(b, type, pairs).getResult(0)};
}

/// Coordinates are in bounds only if each axis that they subscript is as long
/// as their mode.
static void requireLengths(ImplicitLocOpBuilder &b, const LiftedEinsum &einsum,
                           const Statement::Access &access, Value pattern,
                           ArrayRef<Kind> modes) {
  const Statement &statement = einsum.statement;
  Value tensor = einsum.tensors[access.tensor].value;
  for (auto [axis, subscript] : llvm::enumerate(access.subscripts)) {
    if (subscript.kind == Kind::Indirect)
      requireLengths(b, einsum, statement.lookups[subscript.value], pattern,
                     modes);
    size_t mode = llvm::find(modes, subscript) - modes.begin();
    if (mode == modes.size() || !isa<TensorType>(tensor.getType()))
      continue;
    Value found = b.createOrFold<tensor::DimOp>(tensor, axis);
    RequireLengthOp::create(
        b, found, findOrCreate<DimOp>(b, b.getIndexType(), pattern, mode),
        ::insum::concat("axis ", axis, " of '",
                        statement.tensors[access.tensor], "'"));
  }
}

void listEntries(ImplicitLocOpBuilder &b, LiftedEinsum &einsum,
                 bool onEntries) {
  Statement &statement = einsum.statement;
  SmallVector<int> modes;
  for (const Binding &binding : einsum.tensors) {
    auto format = SparseFormat::of(binding.value.getType());
    modes.push_back(format ? format->getNumModes() : 0);
  }
  std::vector<Statement::Access> uses = listSparse(statement.term, modes);
  if (uses.empty() && !onEntries)
    return;
  if (!canListEntries(statement, modes, onEntries))
    fail(onEntries
             ? "expected a sum of products whose result has the pattern of "
               "its one sparse tensor, which each product has once"
             : "expected one sparse factor with plain subscripts; run "
               "insum-decompose first");

  int sparse = uses[0].tensor, count = modes[sparse];
  ArrayRef<Kind> leading = ArrayRef(uses[0].subscripts).take_front(count);
  std::string name = statement.tensors[sparse];
  Value pattern, values;
  std::tie(pattern, values) = takeApart(b, einsum.tensors[sparse].value, count);
  FactsAttr none = FactsAttr::getEmpty(b.getContext());
  int rows = einsum.add(name + "_values", {values, none});
  Kind entry{Kind::Index, addName(statement.indices, "e")};
  std::map<int64_t, Kind> coordinates;
  for (auto [mode, subscript] : llvm::enumerate(leading)) {
    Value list = findOrCreate<CoordinatesOp>(
        b, RankedTensorType::get({ShapedType::kDynamic}, b.getI32Type()),
        pattern, mode);
    coordinates[subscript.value] = {Kind::Indirect,
                                    int64_t(statement.lookups.size())};
    statement.lookups.push_back(
        {einsum.add(name + "_" + statement.indices[subscript.value],
                    {list, none.withInBounds()}),
         {entry}});
  }

  auto replace = [&](Statement::Access &access) {
    std::vector<Kind> &subscripts = access.subscripts;
    if (access.tensor == sparse || (onEntries && access.tensor == 0)) {
      subscripts.erase(subscripts.begin() + 1, subscripts.begin() + count);
      subscripts[0] = entry;
      access.tensor = access.tensor == sparse ? rows : 0;
    }
    requireLengths(b, einsum, access, pattern, leading);
    for (int tensor : substitute(statement, subscripts, coordinates))
      einsum.tensors[tensor].facts =
          einsum.tensors[tensor].facts.withoutOrder();
  };
  replace(statement.output);
  bool keepsEntry = statement.getIndices(statement.output).count(entry.value);
  std::vector<Term> summands;
  for (const Term &summand : statement.term.getSummands()) {
    Term body = summand.getBody();
    Indices summed = summand.indices;
    for (const Kind &mode : leading)
      summed.erase(mode.value);
    if (!keepsEntry)
      summed.insert(entry.value);
    body.edit(replace);
    summands.push_back(Term::sum(summed, body));
  }
  statement.term = Term::add(summands);
}

} // namespace mlir::insum
