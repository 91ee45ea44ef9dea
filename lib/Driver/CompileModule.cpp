//===- CompileModule.cpp - A compilation that starts from IR --------------===//

#include "CompilationState.h"
#include "Conversion/FunctionToCall/FunctionToCall.h"
#include "Pipelines/Assumptions.h"
#include "insum/Dialect/Insum/Transforms/Passes.h"
#include "insum/Embedding/Passes.h"
#include "mlir/Conversion/AffineToStandard/AffineToStandard.h"
#include "mlir/Dialect/MemRef/Transforms/Passes.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Transforms/Passes.h"

namespace insum {

void Compilation::State::read(const ModuleText &text) {
  mlir::DialectRegistry registry;
  ir::registerCallableDialects(registry);
  context.appendDialectRegistry(registry);
  context.loadAllAvailableDialects();
  context.allowUnregisteredDialects();
  file = text.file;
  auto whole =
      mlir::parseSourceString<mlir::ModuleOp>(text.contents, &context, file);
  require(bool(whole));
  module = ir::isolateFunction(*whole, text.function);
  require(bool(module));
}

FunctionTypes Compilation::describe(const ModuleText &text) {
  State state({Target::lookUp("cpu")});
  state.read(text);
  mlir::func::FuncOp entry = state.getEntry();
  auto describeAll = [&](mlir::TypeRange types) {
    std::vector<OperandType> described;
    for (mlir::Type type : types) {
      mlir::FailureOr<OperandType> own = ir::describeType(type, entry.getLoc());
      state.require(succeeded(own));
      described.push_back(*own);
    }
    return described;
  };
  return {describeAll(entry.getArgumentTypes()),
          describeAll(entry.getResultTypes())};
}

std::vector<OperandType> Compilation::infer(const ModuleText &text,
                                            const Operands &arguments) {
  State state({Target::lookUp("cpu")});
  state.read(text);
  auto results = ir::inferResults(
      state.getEntry(), llvm::map_to_vector(arguments, [](const Operand &each) {
        return each.sparse ? each.sparse->shape : each.array.shape;
      }));
  state.require(succeeded(results));
  return *results;
}

Compilation::Compilation(const ModuleText &text, const Options &options,
                         ModuleOperands &own, const Place &place, bool explains,
                         bool isCalled)
    : state(std::make_unique<State>(place.machine)) {
  state->read(text);
  mlir::func::FuncOp entry = state->getEntry();
  Operands &operands = own.operands;
  for (const Array &constant :
       ir::passOnlyTensors(entry, [&](unsigned at) -> const Array & {
         operands[at].kind = InsumOperandAbsent;
         return operands[at].array;
       }))
    operands.push_back({InsumOperandDense, constant});
  Operands passed = operands;
  llvm::erase_if(passed, [](const Operand &each) {
    return each.kind == InsumOperandAbsent;
  });
  entry.walk([&](ir::EinsumOp op) {
    op.setZeroFill(op.getZeroFill() || options.fast);
    op.setDeterministic(op.getDeterministic() || options.deterministic);
  });
  ir::Oracle &oracle = state->oracle.emplace(
      place.machine.target, listArguments(operands), place.getSite());
  oracle.explains = explains;
  bool asks = ir::canConsultOracle(entry);
  std::string arch(place.machine.target.name);
  ir::assumeAligned(entry, [&](mlir::BlockArgument argument) {
    const Array &array = passed[argument.getArgNumber()].array;
    return array.shape.back() * getBytes(array.dtype) % ir::kCallAlignment == 0;
  });
  state->run([&](mlir::PassManager &passes) {
    passes.addPass(ir::createCheckLowerablePass());
    passes.addPass(asks ? ir::createDecomposePass(oracle)
                        : ir::createDecomposePass({arch}));
    passes.addPass(asks ? ir::createFusePass(oracle)
                        : ir::createFusePass({arch}));
    passes.addPass(asks ? ir::createChoosePass(oracle)
                        : ir::createChoosePass({arch}));
  });
  state->stage = Stage::Chosen;
  if (!isCalled)
    return;
  for (int start : ir::passResultsLast(entry))
    own.starts.push_back(start < 0 ? std::nullopt
                                   : std::optional(passed[start].array));
  formats = state->listFormats();
  state->advance(Stage::Scheduled);
  state->run([](mlir::PassManager &passes) {
    passes.addPass(mlir::memref::createExpandStridedMetadataPass());
    passes.addPass(mlir::createLowerAffinePass());
  });
}

} // namespace insum
