//===- Pipelines.h - The stages of a compilation, and their registration --===//

#ifndef INSUM_PIPELINES_PIPELINES_H
#define INSUM_PIPELINES_PIPELINES_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/PassManager.h"

namespace mlir::insum {

/// The forms that a module goes through, in order.
enum class Stage {
  Imported,
  /// Einsums with their formats and schedules.
  Chosen,
  /// Host functions of scheduled indirect einsums. Nothing is left to choose.
  Scheduled,
  Linalg,
  Vector,
  NVGPU,
  NVVM,
};

/// As buildCompilePipeline, for a module that has nothing of a host's.
void addWholePipeline(OpPassManager &passes, StringRef arch);

/// Adds the passes between two stages. `arch` is "cpu" or a GPU's.
/// `guarded` is the option of insum-widen-sums.
void addStages(OpPassManager &passes, Stage from, Stage to, StringRef arch,
               bool guarded);

/// Adds the passes from loops over workers to the code of one thread. `gpu` is
/// the architecture of any kernel whose schedule is a GPU's.
void buildDistributePipeline(OpPassManager &passes, StringRef gpu);

class Oracle;
/// Lines on each step and each launch of a module at Stage::Scheduled, with the
/// notes that its passes have left.
std::string explain(ModuleOp module, const Oracle &oracle);

/// Registers the dialects that the pipelines read or write, with the models of
/// their interfaces.
void registerDialects(DialectRegistry &registry);

} // namespace mlir::insum

#endif // INSUM_PIPELINES_PIPELINES_H
