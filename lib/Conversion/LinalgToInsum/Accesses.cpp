//===- Accesses.cpp - The tensors and subscripts of a raised statement ----===//

#include "Writer.h"
#include "insum/Dialect/Insum/IR/Formats.h"
#include "insum/Support/Error.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::insum::raising {

using Access = ::insum::Statement::Access;
using Kind = ::insum::Statement::Subscript;

Writer::Writer(Elements &elements, Operation *op, Type cell)
    : elements(elements), root(op), cell(cell) {
  statement.output.tensor = addTensor({});
}

std::nullopt_t Writer::refuse(const Twine &why) {
  obstacle = why.str();
  return std::nullopt;
}

int Writer::addTensor(Tensor tensor) {
  for (auto [at, known] : llvm::enumerate(tensors))
    if (tensor.value && known.value == tensor.value)
      return at;
  statement.tensors.push_back(::insum::concat("t", tensors.size()));
  tensors.push_back(std::move(tensor));
  return tensors.size() - 1;
}

static std::vector<Kind> listIndices(Ref node) {
  std::vector<Kind> subscripts;
  for (int64_t index : node->getIndices())
    subscripts.push_back({Kind::Index, index});
  return subscripts;
}

void Writer::pad(Ref node, int64_t length) {
  auto [least, most] = elements.getRange(node);
  if (least >= 0 && most < length)
    return;
  auto create = [=](ImplicitLocOpBuilder &b) {
    Type type = b.getIntegerType(llvm::isInt<32>(length) ? 32 : 64);
    return materialize(b, elements, node, type, [&](Value value) -> Value {
      value = castInteger(b, value, b.getIndexType());
      Value fits =
          arith::CmpIOp::create(b, arith::CmpIPredicate::ult, value,
                                arith::ConstantIndexOp::create(b, length));
      return arith::SelectOp::create(b, fits, value,
                                     arith::ConstantIndexOp::create(b, -1));
    });
  };
  stored[node] = {addTensor({{}, create, /*isPadded=*/true}),
                  listIndices(node)};
  if (length > 0)
    elements.assume(node, length);
}

static bool mayLeave(const Elements &elements, Ref node) {
  for (auto [axis, subscript] : llvm::enumerate(node->operands)) {
    auto [least, most] = elements.getRange(subscript);
    if (node->kind == Node::Element &&
        (subscript->getIndex() < 0 || subscript->isLoose) &&
        (least < 0 || most >= Extent::of(node->value, axis).length))
      return true;
  }
  return false;
}

static bool mayTrap(Ref node) {
  return node->is<arith::DivSIOp, arith::DivUIOp, arith::RemSIOp,
                  arith::RemUIOp, arith::CeilDivSIOp, arith::CeilDivUIOp,
                  arith::FloorDivSIOp>() &&
         llvm::is_contained({0, -1},
                            node->operands[1]->getInteger().value_or(0));
}

/// The element of which a node is a function, if it depends on nothing else.
static Ref findOnlyElement(Ref node) {
  if (node->kind == Node::Element)
    return node;
  Ref found = nullptr;
  for (Ref operand : node->operands) {
    if (operand->getIndices().empty() &&
        !operand->any([](Ref each) { return each->kind == Node::Element; }))
      continue;
    Ref own = findOnlyElement(operand);
    if (!own || (found && found != own))
      return nullptr;
    found = own;
  }
  return found;
}

/// A tensor that a linalg op computes beforehand. If it subscripts an axis,
/// that has this length.
std::optional<Access> Writer::store(Ref node, Type type, int64_t length) {
  if (auto known = stored.find(node); known != stored.end())
    return known->second;
  ::insum::Indices indices = node->getIndices();
  bool isSmall = indices.size() < 2 || node->any([&](Ref each) {
    return each->kind == Node::Element && each->getIndices() == indices;
  });
  ::insum::Indices kept = statement.getIndices(statement.output);
  if (!isSmall &&
      !std::includes(kept.begin(), kept.end(), indices.begin(), indices.end()))
    return refuse("its integer or boolean work would need a tensor larger than "
                  "any that it reads");
  if (node->any([&](Ref each) {
        return each->value &&
               (isSparse(each->value) ||
                root->isAncestor(
                    Value(each->value).getParentBlock()->getParentOp()));
      }))
    return refuse("it compares or does integer work on a sparse value or its "
                  "own output");
  auto [least, most] = elements.getRange(node);
  bool fits = least >= 0 && most < length;
  if (fits && llvm::isInt<32>(length))
    type = IntegerType::get(root->getContext(), 32);
  // Only an einsum checks a subscript, so one that may not fit is left to it.
  bool isSafe = !node->any([&](Ref each) { return mayLeave(elements, each); });
  Ref only = isSafe ? nullptr : findOnlyElement(node);
  if (!isSafe && !only)
    return refuse("it does integer work on several elements, of which one may "
                  "be out of bounds");
  if ((only || !elements.assumed.empty()) && node->any(mayTrap))
    return refuse("it would divide by integers that the source leaves out");
  auto create = [=](ImplicitLocOpBuilder &b) {
    return materialize(b, elements, node, type, nullptr, only);
  };
  std::optional<Access> access =
      only ? writeAccess(only, create)
           : Access{addTensor({{}, create}), listIndices(node)};
  if (access)
    stored[node] = *access;
  return access;
}

std::optional<Kind> Writer::writeSubscript(Ref node, int64_t length) {
  auto [least, most] = elements.getRange(node);
  bool mayFit =
      length < 0 || most == INT64_MAX || (least >= 0 && most < length);
  if (node->kind == Node::Affine && mayFit && !stored.contains(node)) {
    if (std::optional<int64_t> number = node->getInteger(); number >= 0)
      return Kind{Kind::Constant, *number};
    // An index alone would take the whole of its axis.
    if (node->getIndex() >= 0 &&
        (!node->isLoose || (length >= 0 && length == most + 1)))
      return Kind{Kind::Index, node->getIndex()};
    statement.affines.push_back(node->affine);
    return Kind{Kind::Affine, int64_t(statement.affines.size()) - 1};
  }
  Type type = node->getType();
  bool isDirect = node->kind == Node::Element && !stored.contains(node) &&
                  !isSparse(node->value) &&
                  (type.isInteger(32) || type.isInteger(64));
  std::optional<Access> lookup =
      isDirect ? writeAccess(node)
               : store(node, IntegerType::get(root->getContext(), 64), length);
  if (!lookup)
    return std::nullopt;
  if (!llvm::is_contained(statement.lookups, *lookup))
    statement.lookups.push_back(*lookup);
  return Kind{Kind::Indirect, llvm::find(statement.lookups, *lookup) -
                                  statement.lookups.begin()};
}

std::optional<Access> Writer::writeAccess(Ref element, const Create &create) {
  Value tensor = element->value;
  Access access;
  for (auto [axis, node] : llvm::enumerate(element->operands)) {
    auto subscript = writeSubscript(node, Extent::of(tensor, axis).length);
    if (!subscript)
      return std::nullopt;
    if (subscript->kind == Kind::Indirect && isSparse(tensor))
      return refuse("a subscript of a sparse operand depends on data");
    access.subscripts.push_back(*subscript);
  }
  access.tensor = addTensor(create ? Tensor{{}, create} : Tensor{tensor});
  return access;
}

bool Writer::setOutput(ArrayRef<Ref> subscripts, bool isUnique) {
  for (auto [axis, node] : llvm::enumerate(subscripts)) {
    auto subscript =
        writeSubscript(node, Extent::of(root->getResult(0), axis).length);
    if (!subscript)
      return false;
    statement.output.subscripts.push_back(*subscript);
  }
  // A list has no value twice only if it is the whole of each position.
  auto isBatch = [&](Kind each) {
    return llvm::is_contained(statement.lookups[0].subscripts, each);
  };
  if (isUnique && statement.lookups.size() == 1 && !tensors.back().value &&
      llvm::none_of(statement.output.subscripts, isBatch))
    tensors.back().isUnique = true;
  return true;
}

bool Writer::hasSparse(const Term &term) const {
  return term.any([&](const Term &node) {
    Value tensor =
        node.kind == Term::Factor ? tensors[node.access.tensor].value : Value();
    return tensor && isSparse(tensor);
  });
}

bool Writer::setTerm(Term term, Statement::Combiner combiner, size_t count) {
  statement.indices.clear();
  for (size_t index : llvm::seq(elements.extents.size()))
    statement.indices.push_back(::insum::concat("d", index));
  ::insum::Indices kept = statement.getIndices(statement.output),
                   used = statement.getIndices(term), summed, measured;
  auto note = [&](const Access &access) {
    for (auto [kind, value] : statement.getAllSubscripts(access))
      if (kind == Kind::Index)
        measured.insert(value);
  };
  // A sparse output has only the lengths that its type gives.
  if (!isSparse(root->getResult(0)) ||
      getShapedType(root->getResult(0).getType()).hasStaticShape())
    note(statement.output);
  term.visit(note);
  for (int64_t index : llvm::seq<int64_t>(count)) {
    Extent extent = elements.extents[index];
    if (!kept.count(index) && !used.count(index) && extent.length == 1)
      continue;
    if (!kept.count(index))
      summed.insert(index);
    auto create = [=](ImplicitLocOpBuilder &b) -> Value {
      return tensor::EmptyOp::create(b, extent.create(b, b.getLoc()),
                                     b.getI8Type());
    };
    if (!measured.count(index))
      statement.measures.push_back({addTensor({{}, create}), 1, 0, index});
  }
  statement.combiner = combiner;
  if (statement.isExtreme() && hasSparse(term)) {
    refuse("the absent entries of its sparse operand would count as zeros in a "
           "maximum or a minimum");
    return false;
  }
  statement.term =
      Term::sum(summed, statement.isExtreme() ? asOneTerm(term) : term);
  return true;
}

bool Writer::gathers() const { return !prune(statement).lookups.empty(); }

bool Writer::givesSparse() const {
  std::vector<::insum::OperandType> types(tensors.size());
  for (auto [type, tensor] : llvm::zip(types, tensors))
    if (tensor.value && isSparse(tensor.value))
      type.modes = getShapedType(tensor.value.getType()).getRank();
  return findSparseAxes(statement, types).back();
}

EinsumOp Writer::create(ImplicitLocOpBuilder &b, Value output, bool isFresh) {
  tensors[0].value = output;
  Statement pruned = prune(statement);
  std::vector<Binding> bindings;
  for (const std::string &name : pruned.tensors) {
    const Tensor &tensor = tensors[statement.findTensor(name)];
    bindings.push_back(
        {tensor.value ? tensor.value : tensor.create(b),
         FactsAttr::get(b.getContext(), /*in_bounds=*/false, tensor.isPadded,
                        /*sorted=*/false, tensor.isUnique, /*alignment=*/1)});
  }
  EinsumOp op = importStatement(b, pruned, bindings, isFresh);
  // A call's messages name the arguments by their positions.
  for (auto each = op; each && each != output.getDefiningOp();
       each = each.getOutput().getDefiningOp<EinsumOp>()) {
    each.removeNamesAttr();
    each.removeIndexNamesAttr();
    if (llvm::all_of(each.getFactsAttr(), [&](Attribute facts) {
          return facts == FactsAttr::getEmpty(b.getContext());
        }))
      each.removeFactsAttr();
  }
  return op;
}

} // namespace mlir::insum::raising
