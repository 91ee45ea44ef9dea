// RUN: insum-opt %s --insum-to-nvvm=arch=sm_80 | insum-translate --nvvm-to-ptx \
// RUN:   | FileCheck %s --implicit-check-not=ld.global.nc.v

// A run may start anywhere, so its values come singly, though their array is aligned.
// CHECK-COUNT-4: ld.global.nc.v4

#entry = affine_map<(p, n)[i, k] -> (p)>
#aligned = #insum.facts<alignment = 16>

func.func @runs(%C: tensor<?x128xf32>, %AM: tensor<?xi32>, %AK: tensor<?xi32>, %AV: tensor<?xf32>,
                %runs: tensor<?x3xi32>, %B: tensor<?x128xf32>) -> tensor<?x128xf32>
    attributes {insum.measured} {
  %result = insum.indirect_einsum add indices(%AM, %AK : tensor<?xi32>, tensor<?xi32>)
      ins(%AV, %B : tensor<?xf32>, tensor<?x128xf32>) outs(%C : tensor<?x128xf32>)
      maps [#entry, #entry, #entry, affine_map<(p, n)[i, k] -> (k, n)>,
            affine_map<(p, n)[i, k] -> (i, n)>]
      runs(%runs : tensor<?x3xi32>)
      attributes {
        facts = [#insum.facts<in_bounds = true, sorted = true>, #insum.facts<in_bounds = true>,
                 #aligned, #aligned, #aligned],
        schedule = #insum.schedule<family = lanes, run = [4, 128], tile = [4, 128],
            layout = <lanes = [1, 32], vector = 1, width = 4>, segment = 0, threads = 128>,
        statistics = #insum.statistics<extents = [4096, 128]>, whole_runs} {
  ^bb0(%a: f32, %b: f32):
    %term = arith.mulf %a, %b : f32
    insum.yield %term : f32
  } -> tensor<?x128xf32>
  return %result : tensor<?x128xf32>
}
