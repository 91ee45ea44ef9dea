!sparse = !insum.group_coo<tensor<?x?xf32>, group = 1, mode = 0, run = 8, split = 16, gang = 4>

func.func private @attributes() attributes {
  c = !insum.block_group_coo<tensor<?x?xf16>, block = [32, 32], run = 1, split = 64, wave = [132, 9]>,
  d = #insum.schedule<family = lanes, run = [128], tile = [128],
      layout = <lanes = [32], vector = 0, width = 4>, threads = 128, peeled = true>,
  a = #insum.statistics<extents = [4, 128], occupied = [3], groups = [6, 4, 3, 3, 3, 3], longest = [4]>,
  b = #insum.schedule<family = tiles, run = [128, 256, 0], tile = [128, 256, 128],
      layout = <lanes = [8, 1, 1]>, threads = 256, stages = 3, producers = 128, band = 4, persistent = true>
}

func.func @gangs(%A: !sparse, %sums: tensor<1x128xf32>, %count: index) -> tensor<1x128xf32> {
  %total = insum.merge add %sums of %count : tensor<1x128xf32>
  return %total : tensor<1x128xf32>
}
