//===- Compilation.cpp - One trip through the MLIR pipeline ---------------===//

#include "CompilationState.h"
#include "Dialect/Insum/Analysis/Requests.h"
#include "insum/Conversion/Import.h"
#include "insum/Conversion/Passes.h"
#include "insum/Dialect/Insum/Analysis/Oracle.h"
#include "insum/Dialect/Insum/IR/Insum.h"
#include "insum/Dialect/Insum/Transforms/Passes.h"
#include "insum/Pipelines/Pipelines.h"
#include "insum/Support/Error.h"
#include "insum/Target/CodeGen.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Parser/Parser.h"
#include "llvm/Support/ScopedPrinter.h"

namespace insum {

/// Runs the passes that add arguments, and says how those lie in memory.
void Compilation::State::derive(mlir::func::FuncOp entry,
                                const Source &source) {
  if (source.signature.values) {
    run([](mlir::PassManager &passes) {
      passes.addPass(ir::createReturnValuesPass());
    });
    ir::describeArgument(entry.getArgument(0), *source.signature.values);
  }
  const Function &function = source.function;
  const Operands &operands = source.operands;
  auto findArguments = [&](const std::vector<size_t> &tensors) {
    return llvm::map_to_vector<12>(tensors, [&](size_t tensor) {
      if (operands[tensor].kind == InsumOperandAbsent)
        fail("'", function.names[tensor],
             "' is a sparse output, so it has no starting contents");
      return findArgument(operands, tensor);
    });
  };
  if (!function.isGradient() && !function.keptFor.empty())
    run([&](mlir::PassManager &passes) {
      passes.addPass(
          ir::createKeepPass({findArguments(function.keptFor)}, *oracle));
    });
  size_t tensor = function.program.numOperands;
  for (const std::vector<size_t> &tensors : function.gradients) {
    unsigned known = entry.getNumArguments();
    run([&](mlir::PassManager &passes) {
      passes.addPass(ir::createDifferentiatePass(
          {findArguments(tensors), !function.keptFor.empty()}, *oracle));
    });
    for (mlir::BlockArgument added : entry.getArguments().drop_front(known))
      if (tensor < function.names.size())
        ir::describeArgument(added, source.signature.operands[tensor++]);
  }
  if (!oracle->explains &&
      entry.getNumArguments() != findArgument(operands, operands.size()))
    fail("these gradients need what another call has kept");
  for (auto [number, operand] : llvm::enumerate(operands))
    if (operand.isStandIn &&
        !llvm::all_of(
            entry.getArgument(findArgument(operands, number)).getUsers(),
            llvm::IsaPred<mlir::tensor::DimOp>))
      fail("the gradient reads '", function.names[number],
           "', so it cannot be left out");
}

Compilation::Compilation(const Source &source, const Choices &choices,
                         bool explains)
    : state(std::make_unique<State>(source.place.machine)) {
  const Program &program = source.function.program;
  state->module = ir::importProgram(&state->context, program, source.signature);
  state->require(bool(state->module));
  ir::Oracle &oracle = state->oracle.emplace(state->machine.target,
                                             listArguments(source.operands),
                                             source.place.getSite());
  oracle.explains = explains;
  state->derive(state->getEntry(), source);
  for (const auto &[name, format] : source.function.options.formats)
    oracle.formats[findArgument(source.operands, program.findOperand(name))] =
        format;
  for (const auto &[kernel, choice] : choices)
    oracle.choices[kernel] = {choice.format, choice.schedule};
  state->run([&](mlir::PassManager &passes) {
    passes.addPass(ir::createDecomposePass(oracle));
    passes.addPass(ir::createFusePass(oracle));
    passes.addPass(ir::createChoosePass(oracle));
  });
  state->stage = Stage::Chosen;
  formats = state->listFormats();
}

std::vector<std::optional<Format>> Compilation::State::listFormats() {
  std::vector<std::optional<Format>> formats;
  for (mlir::Value argument : getEntry().getArguments()) {
    std::optional<ir::SparseFormat> sparse =
        ir::SparseFormat::of(argument.getType());
    formats.emplace_back();
    if (sparse && !ir::isPassedWhole(argument))
      formats.back() = *sparse;
  }
  return formats;
}

const std::vector<Guard> &Compilation::getGuards() const {
  return state->oracle->guards;
}

int64_t Compilation::getPlanNanoseconds() const {
  return state->oracle->nanoseconds;
}

static int64_t getGang(ir::ScheduleAttr schedule) {
  if (schedule.getFamily() != ir::Family::Lanes)
    return 0;
  int64_t teams = schedule.getThreads() / schedule.getLayout().getTeamSize();
  return llvm::isPowerOf2_64(teams) ? teams : 0;
}

std::vector<Compilation::Kernel> Compilation::getKernels() const {
  std::vector<Kernel> kernels;
  for (const ir::Oracle::Kernel &each : state->oracle->kernels) {
    kernels.push_back({{each.format, llvm::to_string(each.schedule)},
                       each.open,
                       each.modes,
                       each.isNarrow,
                       getGang(each.schedule),
                       each.hasStatistics});
    for (size_t rival = 1; rival < each.candidates.size(); ++rival)
      kernels.back().rivals.push_back(llvm::to_string(each.candidates[rival]));
  }
  return kernels;
}

std::vector<std::string> Compilation::listNeighbours(size_t kernel) {
  state->advance(Stage::Scheduled);
  const ir::Oracle::Kernel &chosen = state->oracle->kernels[kernel];
  std::vector<std::string> texts;
  state->module->walk([&](ir::IndirectEinsumOp op) {
    if (op.getLoc() == chosen.loc && op.getScheduleAttr() == chosen.schedule &&
        texts.empty())
      for (ir::ScheduleAttr neighbour : ir::listNeighbours(op))
        texts.push_back(llvm::to_string(neighbour));
  });
  return texts;
}

Compilation::Compilation(const std::string &text, Machine machine)
    : state(std::make_unique<State>(machine)) {
  state->module = mlir::parseSourceString<mlir::ModuleOp>(text, &state->context,
                                                          State::kProgram);
  state->require(bool(state->module));
  // It has either kernels, or loops over workers.
  state->stage = state->module->getOps<mlir::gpu::GPUModuleOp>().empty()
                     ? Stage::Linalg
                     : Stage::NVGPU;
}

Compilation::~Compilation() = default;

std::string Compilation::emit(std::string_view name) {
  static constexpr std::pair<std::string_view, Stage> kStages[] = {
      {"insum", Stage::Chosen},  {"linalg", Stage::Linalg},
      {"vector", Stage::Vector}, {"nvgpu", Stage::NVGPU},
      {"nvvm", Stage::NVVM},     {"ptx", Stage::NVVM}};
  const auto *found =
      llvm::find_if(kStages, [&](auto stage) { return stage.first == name; });
  if (found == std::end(kStages))
    fail("unknown stage '", name,
         "', expected insum, linalg, vector, nvgpu, nvvm or ptx");
  if (found->second >= Stage::NVGPU && state->machine.isCpu())
    fail("the CPU has no stage '", name, "'; name an arch, such as sm_90a");
  state->advance(found->second);
  if (name != "ptx")
    return state->print();
  auto kernels = state->module->getOps<mlir::gpu::GPUModuleOp>();
  if (kernels.empty())
    return "";
  mlir::FailureOr<std::string> ptx = ir::translateToPTX(*kernels.begin());
  state->require(succeeded(ptx));
  return *ptx;
}

std::string Compilation::explain(const std::vector<std::string> &tuning) {
  state->advance(Stage::Scheduled);
  ir::Oracle &oracle = *state->oracle;
  for (auto [kernel, line] : llvm::zip(oracle.kernels, tuning))
    oracle.notes[kernel.loc].details += "tuning: " + line + "\n";
  return ir::explain(*state->module, oracle);
}

const ir::Oracle &Compilation::getOracle() const { return *state->oracle; }

std::string Compilation::identify() {
  state->advance(Stage::Scheduled);
  // Statistics have had all their effect, and differ with every graph.
  state->module->walk(
      [](ir::IndirectEinsumOp op) { op.removeStatisticsAttr(); });
  return concat(state->machine.target.name, state->machine.simulated, "\n",
                ir::describeHostProcessor(), "\n", state->print());
}

void Compilation::checkEntry(const std::vector<Array> &arrays) {
  auto takes = [](mlir::Type type, const Array &array) {
    auto buffer = mlir::dyn_cast<mlir::MemRefType>(type);
    return buffer && buffer.getLayout().isIdentity() &&
           succeeded(
               mlir::verifyCompatibleShape(buffer.getShape(), array.shape)) &&
           llvm::to_string(buffer.getElementType()) == getName(array.dtype);
  };
  auto entry = state->module->lookupSymbol<mlir::func::FuncOp>("main");
  if (!entry || entry.getNumResults() > 0 ||
      entry.getNumArguments() != arrays.size() + 1 ||
      !llvm::equal(entry.getArgumentTypes().drop_back(), arrays, takes) ||
      llvm::to_string(entry.getArgumentTypes().back()) != "!llvm.ptr")
    fail("expected a function 'main' that takes a memref like each array, and "
         "then a stream of type !llvm.ptr");
}

std::string Compilation::compile() {
  state->advance(Stage::NVVM);
  state->run([&](mlir::PassManager &passes) {
    if (state->machine.simulated)
      passes.addPass(ir::createConvertNVVMToSimulatorPass());
    passes.addPass(ir::createConvertHostToLLVMPass({/*interruptible=*/true}));
  });
  mlir::FailureOr<std::string> object =
      ir::translateToObject(*state->module, state->machine.isCpu());
  state->require(succeeded(object));
  return *object;
}

} // namespace insum
