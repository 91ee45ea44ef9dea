//===- SparseTypes.cpp - From upstream's encodings to our sparse types ----===//

#include "SparseTypes.h"
#include "Dialect/Insum/Analysis/Statements.h"
#include "Pipelines/Guest.h"
#include "Raising.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/SparseTensor/IR/SparseTensor.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/ADT/EquivalenceClasses.h"

namespace mlir::insum::raising {

using sparse_tensor::ConvertOp;

static bool isEncoded(Value value) {
  return isa<TensorType>(value.getType()) && isSparse(value);
}

static SmallVector<Value> listEncoded(Operation *op) {
  SmallVector<Value> values(op->getOperands());
  llvm::append_range(values, op->getResults());
  return llvm::filter_to_vector(values, isEncoded);
}

bool hasEncoding(Operation *op) { return !listEncoded(op).empty(); }

/// Why an op that is not itself raised cannot take or give our types, or
/// nothing.
static std::string findObstacle(Operation *op, func::FuncOp function) {
  std::string name = op->getName().getStringRef().str();
  if (isa<sparse_tensor::AssembleOp>(op))
    return "its sparse operand is assembled, which only insum-export raises";
  if (auto dim = dyn_cast<tensor::DimOp>(op);
      dim && uint64_t(dim.getConstantIndex().value_or(-1)) <
                 dim.getSource().getType().getRank())
    return "";
  if (isa<ConvertOp>(op)) {
    Type from = getElementTypeOrSelf(op->getOperand(0));
    bool isPlain = from == getElementTypeOrSelf(op->getResult(0)) &&
                   (isEncoded(op->getOperand(0)) ||
                    (findDType(from) && !from.isIndex() && !from.isInteger(1) &&
                     !from.isInteger(16)));
    return isPlain ? ""
                   : "its sparse operand is converted from another element "
                     "type, or one that no einsum has";
  }
  if (isa<tensor::EmptyOp, bufferization::AllocTensorOp>(op) &&
      listEncoded(op).size() == 1 &&
      llvm::all_of(op->getUses(), [](OpOperand &use) {
        auto user = dyn_cast<linalg::LinalgOp>(use.getOwner());
        return user ? user.isDpsInit(&use)
                    : isa<tensor::DimOp, bufferization::DeallocTensorOp>(
                          use.getOwner());
      }))
    return "";
  auto isMade = [](Value result) {
    while (auto conversion = result.getDefiningOp<ConvertOp>()) {
      result = conversion.getSource();
      if (!isEncoded(result))
        return true;
    }
    return !isa<BlockArgument>(result);
  };
  if (isa<func::ReturnOp>(op) && !function.getBody().hasOneBlock())
    return "a function of several blocks returns a sparse tensor of it";
  if (isa<func::ReturnOp>(op) && llvm::all_of(listEncoded(op), isMade))
    return !isReferenced(function, function->getParentOp())
               ? ""
               : "its function has callers; make it private, or run --inline "
                 "first";
  return isa<bufferization::DeallocTensorOp, EinsumOp>(op)
             ? ""
             : "a sparse tensor of it is also made or used by " + name +
                   ", which cannot be raised";
}

static std::string findObstacle(Value value, func::FuncOp function) {
  if (!findFormatOfEncoding(cast<RankedTensorType>(value.getType())))
    return "a sparse tensor of it is a slice, or has another dialect's "
           "encoding";
  if (isa<BlockArgument>(value) && value.getParentBlock() != &function.front())
    return "a loop or a branch carries a sparse tensor of it";
  if (isa<BlockArgument>(value) &&
      isReferenced(function, function->getParentOp()))
    return "its function has callers; make it private, or run --inline first";
  return "";
}

/// A named op finds its maps from its operands' types, which are about to be
/// ours.
static Operation *generalize(linalg::LinalgOp op) {
  OpBuilder builder(op);
  auto generic = linalg::GenericOp::create(
      builder, op.getLoc(), op->getResultTypes(), op.getDpsInputs(),
      op.getDpsInits(), op.getIndexingMapsArray(), op.getIteratorTypesArray());
  generic.getRegion().takeBody(op->getRegion(0));
  op->replaceAllUsesWith(generic);
  op->erase();
  return generic;
}

void retypeSparse(func::FuncOp function, Obstacles &left) {
  llvm::EquivalenceClasses<void *> groups;
  SetVector<Value> values;
  SmallVector<Operation *> ops;
  function.walk([&](Operation *op) {
    SmallVector<Value> encoded = listEncoded(op);
    for (Value value : encoded)
      groups.unionSets(
          value.getAsOpaquePointer(),
          (isa<func::ReturnOp>(op) ? value : encoded[0]).getAsOpaquePointer());
    values.insert_range(encoded);
    if (!encoded.empty())
      ops.push_back(op);
  });
  DenseMap<void *, std::string> blocked;
  auto getObstacle = [&](Value value) -> std::string & {
    return blocked[groups.getLeaderValue(value.getAsOpaquePointer())];
  };
  auto block = [&](Value value, const std::string &why) {
    if (getObstacle(value).empty())
      getObstacle(value) = why;
  };
  for (Value value : values)
    block(value, findObstacle(value, function));
  for (Operation *op : ops) {
    std::string why = findObstacle(op, function);
    if (Raising::applies(op)) {
      Raising raising(op);
      if (!raising.matches())
        left[op] = raising.obstacle;
      why = raising.matches() ? "" : why + ", as " + raising.obstacle;
    }
    for (Value value : listEncoded(op))
      block(value, why);
  }
  auto stays = [&](Operation *op) {
    return !getObstacle(listEncoded(op)[0]).empty();
  };
  for (Operation *op : ops)
    if (stays(op) && Raising::applies(op))
      left.insert({op, getObstacle(listEncoded(op)[0])});
  llvm::erase_if(ops, stays);

  values.remove_if([&](Value value) {
    return !isa<BlockArgument>(value) || !getObstacle(value).empty();
  });
  for (Operation *&op : ops) {
    if (auto named = dyn_cast<linalg::LinalgOp>(op))
      op = generalize(named);
    values.insert_range(llvm::make_filter_range(op->getResults(), isEncoded));
  }
  for (Value value : values) {
    SparseFormat format =
        *findFormatOfEncoding(cast<RankedTensorType>(value.getType()));
    if (!isa<BlockArgument>(value))
      format.block.clear();
    value.setType(format.getType());
  }
  for (Operation *op : ops) {
    ImplicitLocOpBuilder b(op->getLoc(), op);
    if (isa<tensor::DimOp>(op)) {
      Extent extent = Extent::of(op->getOperand(0),
                                 *getConstantIntValue(op->getOperand(1)));
      op->getResult(0).replaceAllUsesWith(getValueOrCreateConstantIndexOp(
          b, b.getLoc(), extent.create(b, b.getLoc())));
    } else if (isa<ConvertOp>(op) && !Raising::applies(op)) {
      Value source = op->getOperand(0), result = op->getResult(0);
      result.replaceAllUsesWith(
          isSparse(source) ? source
                           : createNonzeros(b, source, result.getType()));
    } else if (!isa<bufferization::DeallocTensorOp>(op)) {
      continue;
    }
    op->erase();
  }
}

} // namespace mlir::insum::raising
