//===- CompilationState.h - The MLIR behind a Compilation -----------------===//

#ifndef INSUM_LIB_DRIVER_COMPILATIONSTATE_H
#define INSUM_LIB_DRIVER_COMPILATIONSTATE_H

#include "Compilation.h"
#include "insum/Conversion/Import.h"
#include "insum/Dialect/Insum/Analysis/Oracle.h"
#include "insum/Pipelines/Pipelines.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace insum {

namespace ir = mlir::insum;
using ir::Stage;

struct Compilation::State {
  explicit State(Machine machine) : machine(machine) {
    mlir::DialectRegistry registry;
    ir::registerDialects(registry);
    context.appendDialectRegistry(registry);
    context.printOpOnDiagnostic(false);
    context.getDiagEngine().registerHandler([this](mlir::Diagnostic &report) {
      if (!error.empty() ||
          report.getSeverity() != mlir::DiagnosticSeverity::Error)
        return;
      auto place = report.getLocation()->findInstanceOf<mlir::FileLineColLoc>();
      if (place && place.getFilename() == file)
        error = concat(file, ":", place.getLine(), ": ");
      error += report.str();
    });
  }
  void require(bool succeeded) const {
    if (!succeeded && oracle && oracle->failure)
      std::rethrow_exception(oracle->failure);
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
    run([&](mlir::PassManager &passes) {
      ir::addStages(passes, stage, to, machine.target.name,
                    /*guarded=*/true);
    });
    stage = std::max(stage, to);
  }
  mlir::func::FuncOp getEntry() {
    return module->lookupSymbol<mlir::func::FuncOp>(ir::kImportedName);
  }
  std::vector<std::optional<Format>> listFormats();
  /// Parses and raises the module, and leaves only the function.
  void read(const ModuleText &text);
  void derive(mlir::func::FuncOp entry, const Source &source);
  std::string print(mlir::OpPrintingFlags flags = {}) {
    std::string text;
    llvm::raw_string_ostream stream(text);
    module->print(stream, flags.assumeVerified());
    return text + "\n";
  }

  static constexpr const char *kProgram = "program";
  Machine machine;
  /// The one whose lines an error names.
  std::string file = kProgram, error;
  mlir::MLIRContext context{mlir::MLIRContext::Threading::DISABLED};
  mlir::OwningOpRef<mlir::ModuleOp> module;
  Stage stage = Stage::Imported;
  std::optional<ir::Oracle> oracle;
};

} // namespace insum

#endif // INSUM_LIB_DRIVER_COMPILATIONSTATE_H
