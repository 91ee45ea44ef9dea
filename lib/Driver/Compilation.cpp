//===- Compilation.cpp - One trip through the MLIR pipeline ---------------===//

#include "Compilation.h"
#include "insum/Conversion/Import.h"
#include "insum/Conversion/Passes.h"
#include "insum/Dialect/Insum/IR/Accesses.h"
#include "insum/Dialect/Insum/IR/Join.h"
#include "insum/Dialect/Insum/Transforms/Passes.h"
#include "insum/Pipelines/Pipelines.h"
#include "insum/Support/Error.h"
#include "insum/Target/CodeGen.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Parser/Parser.h"
#include "llvm/Support/ScopedPrinter.h"

namespace ir = mlir::insum;
using ir::Stage;

namespace insum {

struct Compilation::State {
  explicit State(Machine machine) : machine(std::move(machine)) {
    mlir::DialectRegistry registry;
    ir::registerDialects(registry);
    context.appendDialectRegistry(registry);
    context.printOpOnDiagnostic(false);
    context.getDiagEngine().registerHandler([this](mlir::Diagnostic &report) {
      if (!error.empty() ||
          report.getSeverity() != mlir::DiagnosticSeverity::Error)
        return;
      auto place = report.getLocation()->findInstanceOf<mlir::FileLineColLoc>();
      if (place && place.getFilename() == kProgram)
        error = concat(kProgram, ":", place.getLine(), ": ");
      error += report.str();
    });
  }
  void require(bool succeeded) const {
    if (!succeeded)
      fail(error.empty() ? "the compiler failed" : error);
  }
  template <typename Populate>
  void run(Populate populate) {
    mlir::PassManager passes(&context);
    populate(passes);
    require(succeeded(passes.run(*module)));
  }
  void advance(Stage to) {
    // A join has no stage between its import and its kernels.
    if (isJoin && stage < Stage::NVGPU) {
      if (to < Stage::NVGPU)
        return;
      run([](mlir::PassManager &passes) {
        passes.addPass(ir::createDistributeJoinsPass());
      });
      stage = Stage::NVGPU;
    }
    run([&](mlir::PassManager &passes) {
      ir::addStages(passes, stage, to, machine.arch);
    });
    stage = std::max(stage, to);
  }
  std::string print(mlir::OpPrintingFlags flags = {}) {
    std::string text;
    llvm::raw_string_ostream stream(text);
    module->print(stream, flags.assumeVerified());
    return text + "\n";
  }

  static constexpr const char *kProgram = "program";
  Machine machine;
  std::string error;
  mlir::MLIRContext context{mlir::MLIRContext::Threading::DISABLED};
  mlir::OwningOpRef<mlir::ModuleOp> module;
  Stage stage = Stage::Imported;
  bool isJoin = false;
  /// That of the statement's own kernel.
  ir::ScheduleAttr schedule;
};

Compilation::Compilation(const Statement &statement, const Signature &signature,
                         Machine machine)
    : state(std::make_unique<State>(std::move(machine))) {
  state->module = ir::importEinsum(&state->context, statement, signature);
  state->require(bool(state->module));
  state->advance(Stage::Chosen);
  auto function =
      state->module->lookupSymbol<mlir::func::FuncOp>(ir::kImportedName);
  for (auto [type, operand] :
       llvm::zip_equal(function.getArgumentTypes(), signature.operands)) {
    if (std::optional<ir::SparseFormat> sparse = ir::SparseFormat::of(type))
      format = *sparse;
    format.dense |= operand.format.dense;
  }
  function.walk(
      [&](ir::EinsumOp op) { state->schedule = op.getScheduleAttr(); });
}

std::string Compilation::getSchedule() const {
  return llvm::to_string(state->schedule);
}

int64_t Compilation::getGang() const {
  ir::ScheduleAttr schedule = state->schedule;
  if (schedule.getFamily() != ir::Family::Lanes)
    return 0;
  int64_t teams = schedule.getThreads() / schedule.getLayout().getTeamSize();
  return llvm::isPowerOf2_64(teams) ? teams : 0;
}

std::vector<std::string> Compilation::listNeighbours() {
  state->advance(Stage::Scheduled);
  std::vector<std::string> texts;
  state->module->walk([&](ir::IndirectEinsumOp op) {
    if (op.getScheduleAttr() == state->schedule && texts.empty())
      for (ir::ScheduleAttr neighbour : ir::listNeighbours(op))
        texts.push_back(llvm::to_string(neighbour));
  });
  return texts;
}

Compilation::Compilation(JoinSignature signature, Machine machine)
    : state(std::make_unique<State>(std::move(machine))) {
  state->module = ir::importJoin(&state->context, signature);
  state->isJoin = true;
}

Compilation::Compilation(const std::string &text, Machine machine)
    : state(std::make_unique<State>(std::move(machine))) {
  state->module = mlir::parseSourceString<mlir::ModuleOp>(text, &state->context,
                                                          State::kProgram);
  state->require(bool(state->module));
  state->stage = Stage::NVGPU;
}

Compilation::~Compilation() = default;

Statement differentiateEinsum(const Statement &statement, size_t factor) {
  // The gradient is the same whatever the types and the lengths are.
  Signature signature;
  signature.operands.resize(statement.tensors.size());
  auto declare = [&](const Statement::Access &access, DType dtype) {
    signature.operands[access.tensor] = {
        {dtype, Shape(access.subscripts.size(), OperandType::kUnknown)}};
  };
  for (const Statement::Access &lookup : statement.lookups)
    declare(lookup, DType::I64);
  for (const Statement::Access &access : statement.factors)
    declare(access, DType::F64);
  declare(statement.output, DType::F64);

  Compilation::State state({"cpu"});
  state.module = ir::importEinsum(&state.context, statement, signature);
  state.require(bool(state.module));
  state.run([&](mlir::PassManager &passes) {
    passes.addPass(ir::createDifferentiatePass({unsigned(factor)}));
  });
  Statement gradient;
  state.module->walk([&](ir::EinsumOp op) { gradient = ir::exportEinsum(op); });
  return gradient;
}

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
  mlir::FailureOr<std::string> ptx = ir::translateToPTX(
      *state->module->getOps<mlir::gpu::GPUModuleOp>().begin());
  state->require(succeeded(ptx));
  return *ptx;
}

std::string Compilation::explain() {
  state->advance(Stage::Scheduled);
  std::string text;
  state->module->walk([&](ir::IndirectEinsumOp op) {
    ir::Accesses accesses(op);
    if (op.getCombiner() == ir::Combiner::Check) {
      text += "kernel: check the index values\n";
      return;
    }
    text += "kernel: " + accesses.str(op.getCombiner(), !op.isAsWritten());
    if (llvm::APFloat constant(0.0);
        mlir::matchPattern(op.getTerm(), mlir::m_ConstantFloat(&constant)))
      text.replace(text.rfind("= ") + 2, text.size(),
                   concat(constant.convertToDouble()));
    if (std::optional<int64_t> constant =
            mlir::getConstantIntValue(op.getTerm()))
      text.replace(text.rfind("= ") + 2, text.size(), concat(*constant));
    if (op.getAccumulatorType().isF64() && op.isAsWritten())
      text += "\n  sums: f64";
    text += "\n  indices:";
    for (mlir::StringAttr name : accesses.indexNames)
      text += " " + name.str();
    text += "\n  schedule: " + llvm::to_string(op.getScheduleAttr()) + "\n";
    if (std::string used = ir::describeInstruction(op); !used.empty())
      text += "  tensor cores: " + used + "\n";
  });
  return text;
}

std::string Compilation::identify() {
  state->advance(Stage::Scheduled);
  // Statistics have had all their effect, and differ with every graph.
  state->module->walk(
      [](ir::IndirectEinsumOp op) { op.removeStatisticsAttr(); });
  return concat(state->machine.arch, state->machine.simulated, "\n",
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
