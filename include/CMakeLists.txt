set(ir insum/Dialect/Insum/IR)
set(gpu insum/Dialect/InsumGPU)
foreach(pair h:decls cpp:defs)
  string(REPLACE ":" ";" pair ${pair})
  list(GET pair 0 extension)
  list(GET pair 1 part)
  insum_tablegen(${ir}/InsumBase.td ${ir}/InsumDialect.${extension}.inc
    -gen-dialect-${part})
  insum_tablegen(${ir}/InsumAttrs.td ${ir}/InsumEnums.${extension}.inc
    -gen-enum-${part})
  insum_tablegen(${ir}/InsumAttrs.td ${ir}/InsumAttrs.${extension}.inc
    -gen-attrdef-${part})
  insum_tablegen(${ir}/InsumTypes.td ${ir}/InsumTypes.${extension}.inc
    -gen-typedef-${part})
  insum_tablegen(${ir}/InsumOps.td ${ir}/InsumOps.${extension}.inc
    -gen-op-${part})
  insum_tablegen(${ir}/Join.td ${ir}/Join.${extension}.inc -gen-op-${part})
  foreach(pair Dialect:dialect Attrs:attrdef Types:typedef)
    string(REPLACE ":" ";" pair ${pair})
    list(GET pair 0 name)
    list(GET pair 1 kind)
    insum_tablegen(${gpu}/IR/InsumGPUBase.td
      ${gpu}/IR/InsumGPU${name}.${extension}.inc -gen-${kind}-${part})
  endforeach()
  insum_tablegen(${gpu}/IR/InsumGPUOps.td ${gpu}/IR/InsumGPUOps.${extension}.inc
    -gen-op-${part})
  insum_tablegen(insum/Embedding/TransformOps.td
    insum/Embedding/TransformOps.${extension}.inc -gen-op-${part})
endforeach()

insum_tablegen(insum/Dialect/Insum/Transforms/Passes.td
  insum/Dialect/Insum/Transforms/Passes.h.inc
  -gen-pass-decls -name InsumTransform)
insum_tablegen(${ir}/Join.td ${ir}/JoinPasses.h.inc -gen-pass-decls -name Join)
insum_tablegen(${gpu}/Transforms/Passes.td ${gpu}/Transforms/Passes.h.inc
  -gen-pass-decls -name InsumGPU)
insum_tablegen(insum/Conversion/Passes.td insum/Conversion/Passes.h.inc
  -gen-pass-decls -name InsumConversion)
insum_tablegen(insum/Embedding/Passes.td insum/Embedding/Passes.h.inc
  -gen-pass-decls -name InsumEmbedding)

add_custom_target(insum-doc ALL)
insum_reference(${ir}/InsumOps.td dialect.md -gen-dialect-doc -dialect=insum)
insum_reference(${gpu}/IR/InsumGPUOps.td gpu-dialect.md -gen-dialect-doc
  -dialect=insum_gpu)
insum_reference(${gpu}/Transforms/Passes.td gpu-passes.md -gen-pass-doc)
insum_reference(${ir}/Join.td join.md -gen-op-doc)
insum_reference(insum/Embedding/TransformOps.td transform-ops.md -gen-op-doc)
insum_reference(insum/Dialect/Insum/Transforms/Passes.td transform-passes.md
  -gen-pass-doc)
insum_reference(insum/Conversion/Passes.td conversion-passes.md -gen-pass-doc)
insum_reference(insum/Embedding/Passes.td embedding-passes.md -gen-pass-doc)
