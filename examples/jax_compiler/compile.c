// A compiler from JAX's StableHLO to fused kernels, on MLIR's C API. It links
// no StableHLO, as Insum reads the generic form.
//
//     python layer.py | compile sm_90a > attention.mlir
//     insum-translate attention.mlir --export-object -o attention.o
//     insum-translate attention.mlir --export-header -o attention.h

#include <insum-c/Dialect.h>
#include <mlir-c/Pass.h>
#include <stdio.h>

static void print(MlirStringRef text, void *file) {
  fwrite(text.data, 1, text.length, file);
}

int main(int argc, char **argv) {
  MlirDialectRegistry registry = mlirDialectRegistryCreate();
  insumRegisterEverything(registry);
  insumRegisterPasses();
  MlirContext context = mlirContextCreateWithRegistry(registry, false);
  mlirDialectRegistryDestroy(registry);
  mlirDialectHandleLoadDialect(mlirGetDialectHandle__insum__(), context);
  mlirContextSetAllowUnregisteredDialects(context, true);

  MlirModule module = mlirModuleCreateParseFromFile(
      context, mlirStringRefCreateFromCString("/dev/stdin"));
  if (mlirModuleIsNull(module))
    return 1;

  // Passes of your own can go before, between and after these two.
  char pipeline[256];
  snprintf(pipeline, sizeof(pipeline),
           "builtin.module(insum-raise-linalg{explain},insum-export{arch=%s})",
           argc > 1 ? argv[1] : "cpu");
  MlirPassManager passes = mlirPassManagerCreate(context);
  MlirOperation root = mlirModuleGetOperation(module);
  if (mlirLogicalResultIsFailure(mlirParsePassPipeline(
          mlirPassManagerGetAsOpPassManager(passes),
          mlirStringRefCreateFromCString(pipeline), print, stderr)) ||
      mlirLogicalResultIsFailure(mlirPassManagerRunOnOp(passes, root)))
    return 1;
  mlirOperationPrint(root, print, stdout);

  mlirPassManagerDestroy(passes);
  mlirModuleDestroy(module);
  mlirContextDestroy(context);
  return 0;
}
