//===- Guest.cpp - Running passes on only what is ours --------------------===//
//
// Bufferization and the conversions take a whole module, and upstream's have no
// filter. So the host's ops wait outside it.
//
//===----------------------------------------------------------------------===//

#include "Guest.h"
#include "insum/Embedding/Passes.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Interfaces/FunctionInterfaces.h"

namespace mlir::insum {

bool hasOwnOps(Operation *op) {
  return op
      ->walk([](Operation *inner) {
        return inner->getName().getDialectNamespace().starts_with("insum")
                   ? WalkResult::interrupt()
                   : WalkResult::advance();
      })
      .wasInterrupted();
}

bool isReferenced(Operation *symbol, Operation *scope) {
  auto isItsName = [&](SymbolRefAttr name) {
    return name.getLeafReference() == SymbolTable::getSymbolName(symbol)
               ? WalkResult::interrupt()
               : WalkResult::advance();
  };
  return scope
      ->walk([&](Operation *op) {
        return op->getAttrDictionary().walk(isItsName);
      })
      .wasInterrupted();
}

static SmallVector<Operation *> listReferenced(Operation *op,
                                               SymbolTable &symbols) {
  SmallVector<Operation *> found;
  if (!op->hasTrait<OpTrait::SymbolTable>())
    op->walk([&](Operation *inner) {
      inner->getAttrDictionary().walk([&](SymbolRefAttr name) {
        if (Operation *symbol = symbols.lookup(name.getRootReference()))
          found.push_back(symbol);
      });
    });
  return found;
}

static LogicalResult runAlone(ModuleOp module, SetVector<Operation *> ours,
                              function_ref<LogicalResult(ModuleOp)> run) {
  SymbolTable symbols(module);
  // A signature may change, so a caller is compiled with its callee.
  for (size_t known = 0; known < ours.size();) {
    known = ours.size();
    for (FunctionOpInterface function : module.getOps<FunctionOpInterface>())
      if (llvm::any_of(listReferenced(function, symbols),
                       [&](Operation *each) { return ours.contains(each); }))
        ours.insert(function);
  }
  auto close = [&](SetVector<Operation *> ops) {
    for (size_t at = 0; at < ops.size(); ++at)
      ops.insert_range(listReferenced(ops[at], symbols));
    return ops;
  };
  SetVector<Operation *> needed = close(ours), theirs;
  for (Operation &op : *module.getBody())
    if (!needed.contains(&op) ||
        (!ours.contains(&op) && isa<FunctionOpInterface>(op) &&
         cast<SymbolOpInterface>(op).isPublic()))
      theirs.insert(&op);
  theirs = close(theirs);
  // Each side gets a copy of what both need.
  for (Operation *op : theirs)
    if (auto global = dyn_cast<memref::GlobalOp>(op);
        needed.contains(op) && !isa<FunctionOpInterface>(op) &&
        !(global && global.getConstant()))
      return op->emitError("expected only functions with einsums, or only "
                           "others, to use @")
             << SymbolTable::getSymbolName(op).getValue()
             << ", as it may hold state; pass its contents as an argument";

  OwningOpRef<ModuleOp> outside = ModuleOp::create(module.getLoc());
  for (Operation &op : llvm::make_early_inc_range(*module.getBody())) {
    if (!theirs.contains(&op))
      continue;
    if (needed.contains(&op))
      SymbolTable::setSymbolVisibility(OpBuilder(&op).clone(op),
                                       SymbolTable::Visibility::Private);
    op.moveBefore(outside->getBody(), outside->getBody()->end());
  }
  DictionaryAttr attributes = module->getDiscardableAttrDictionary();
  LogicalResult result = run(module);
  for (NamedAttribute attribute : attributes)
    if (!theirs.empty() && !module->hasAttr(attribute.getName()))
      module->setAttr(attribute.getName(), attribute.getValue());

  SymbolTable inner(module), outer(*outside);
  for (auto symbol : llvm::to_vector(module.getOps<SymbolOpInterface>())) {
    if (!symbol->hasAttr(SymbolTable::getSymbolAttrName()) ||
        !outer.lookup(symbol.getNameAttr()))
      continue;
    if (symbol.isDeclaration() && succeeded(result))
      result =
          symbol.emitError("expected no function without einsums to call @")
          << symbol.getName()
          << " too, as its declaration is lowered with ours";
    if (failed(inner.renameToUnique(symbol, &outer)))
      result = failure();
  }
  module.getBody()->getOperations().splice(module.getBody()->begin(),
                                           outside->getBody()->getOperations());
  return result;
}

FailureOr<bool> runAsGuest(ModuleOp root,
                           function_ref<bool(Operation *)> isOurs,
                           function_ref<LogicalResult(ModuleOp)> run) {
  bool found = false;
  WalkResult result = root.walk([&](ModuleOp module) -> WalkResult {
    SetVector<Operation *> ours;
    for (Operation &op : *module.getBody())
      if (!isa<ModuleOp>(op) && isOurs(&op))
        ours.insert(&op);
    found |= !ours.empty();
    return ours.empty() ? success() : runAlone(module, ours, run);
  });
  return result.wasInterrupted() ? FailureOr<bool>() : found;
}

namespace {
class GuestPass : public PassWrapper<GuestPass, OperationPass<ModuleOp>> {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(GuestPass)
  GuestPass(const OpPassManager &own, bool refuses) : passes(own) {
    llvm::raw_string_ostream os(pipeline);
    // A space would end the option.
    llvm::interleave(
        passes, os, [&](Pass &each) { each.printAsTextualPipeline(os); }, ",");
    refusesSparse = refuses;
  }
  GuestPass(const GuestPass &other)
      : PassWrapper(other), passes(other.passes) {}
  LogicalResult
  initializeOptions(StringRef options,
                    function_ref<LogicalResult(const Twine &)> fail) override {
    if (failed(Pass::initializeOptions(options, fail)))
      return failure();
    std::string why;
    llvm::raw_string_ostream os(why);
    return succeeded(parsePassPipeline(pipeline, passes, os)) ? success()
                                                              : fail(why);
  }
  StringRef getName() const override { return "InsumGuest"; }
  StringRef getArgument() const override { return "insum-guest"; }
  StringRef getDescription() const override {
    return "Run a pipeline on only the functions that have einsums";
  }
  void getDependentDialects(DialectRegistry &registry) const override {
    passes.getDependentDialects(registry);
  }
  void runOnOperation() override {
    FailureOr<bool> found =
        runAsGuest(getOperation(), hasOwnOps, [&](ModuleOp module) {
          return runPipeline(passes, module);
        });
    // With no einsum at all, a sparse op was meant to be one.
    OpPassManager check(ModuleOp::getOperationName());
    check.addPass(createCheckLowerablePass());
    if (failed(found) || (refusesSparse && !*found &&
                          failed(runPipeline(check, getOperation()))))
      signalPassFailure();
  }

private:
  OpPassManager passes;
  Option<std::string> pipeline{*this, "pipeline",
                               llvm::cl::desc("The passes, on a module")};
  Option<bool> refusesSparse{
      *this, "refuse-sparse",
      llvm::cl::desc("Refuse a sparse op in a module with no einsum")};
};
} // namespace

std::unique_ptr<Pass> createGuestPass(const OpPassManager &passes,
                                      bool refusesSparse) {
  return std::make_unique<GuestPass>(passes, refusesSparse);
}

} // namespace mlir::insum
