// RUN: insum-opt %s --split-input-file --verify-diagnostics

// expected-error @below {{an alignment that is a power of two}}
#attribute = #insum.facts<alignment = 12>

// -----

// expected-error @below {{6 group counts for each of 1 modes}}
#attribute = #insum.statistics<extents = [], occupied = [1], groups = [1]>

// -----

// expected-error @below {{statistics that are not negative}}
#attribute = #insum.statistics<extents = [-1]>

// -----

// expected-error @below {{lanes and a width that are powers of two}}
#attribute = #insum.layout<lanes = [3]>

// -----

// expected-error @below {{at most 1024 lanes}}
#attribute = #insum.layout<lanes = [64, 32]>

// -----

// expected-error @below {{a vector axis below 1}}
#attribute = #insum.layout<lanes = [1], vector = 1>

// -----

// expected-error @below {{a vector axis for the width 4}}
#attribute = #insum.layout<lanes = [1], width = 4>

// -----

// expected-error @below {{of one length}}
#attribute = #insum.schedule<family = lanes, run = [0, 0], tile = [1], layout = <lanes = [1]>, threads = 32>

// -----

// expected-error @below {{tiles and fetches that are powers of two}}
#attribute = #insum.schedule<family = lanes, run = [0], tile = [3], layout = <lanes = [1]>, threads = 32>

// -----

// expected-error @below {{tile of index 0 to be a multiple of 4}}
#attribute = #insum.schedule<family = lanes, run = [0], tile = [2], layout = <lanes = [4]>, threads = 32>

// -----

// expected-error @below {{run of index 0 to be a multiple of 4}}
#attribute = #insum.schedule<family = lanes, run = [6], tile = [4], layout = <lanes = [1]>, threads = 32>

// -----

// expected-error @below {{a team of at most 1, found 2}}
#attribute = #insum.schedule<family = cores, run = [0], tile = [2], layout = <lanes = [2]>>

// -----

// expected-error @below {{a tile of at most 1024 elements}}
#attribute = #insum.schedule<family = lanes, run = [0], tile = [2048], layout = <lanes = [1]>, threads = 32>

// -----

// expected-error @below {{a segment below 1}}
#attribute = #insum.schedule<family = lanes, run = [0], tile = [1], layout = <lanes = [1]>, segment = 1>

// -----

// expected-error @below {{a segment outside lanes and vectors}}
#attribute = #insum.schedule<family = lanes, run = [0], tile = [2], layout = <lanes = [2]>, segment = 0>

// -----

// expected-error @below {{a fetch no larger than a team}}
#attribute = #insum.schedule<family = lanes, run = [0], tile = [1], layout = <lanes = [1]>, fetch = [2]>

// -----

// expected-error @below {{1 to 32 whole warps, found 48}}
#attribute = #insum.schedule<family = lanes, run = [0], tile = [1], layout = <lanes = [1]>, threads = 48>

// -----

// expected-error @below {{32 threads for 1 warps}}
#attribute = #insum.schedule<family = tiles, run = [0], tile = [1], layout = <lanes = [1]>, threads = 64>

// -----

// expected-error @below {{2 to 16 stages}}
#attribute = #insum.schedule<family = tiles, run = [0], tile = [1], layout = <lanes = [1]>, threads = 32>

// -----

// expected-error @below {{i64 or complex values}}
!type = !insum.group_coo<tensor<?xi16>>

// -----

// expected-error @below {{at least one mode}}
!type = !insum.group_coo<tensor<?xf32>, dense = 1>

// -----

// expected-error @below {{a mode below 2}}
!type = !insum.group_coo<tensor<?x?xf32>, mode = 2>

// -----

// expected-error @below {{not to be negative}}
!type = !insum.group_coo<tensor<?x?xf32>, run = -1>

// -----

// expected-error @below {{no padding in a tensor with one mode}}
!type = !insum.group_coo<tensor<?xf32>, group = 2>

// -----

// expected-error @below {{32 or 64 bits}}
!type = !insum.group_coo<tensor<?xf32>, bits = 8>

// -----

// expected-error @below {{a positive block size for each of 2 modes}}
!type = !insum.block_group_coo<tensor<?x?xf32>, block = [4]>

// -----

// expected-error @below {{a gang that is a power of two}}
!type = !insum.group_coo<tensor<?x?xf32>, run = 8, split = 8, gang = 3>

// -----

// expected-error @below {{a wave of two counts}}
!type = !insum.block_group_coo<tensor<?x?xf16>, block = [32, 32], run = 1, split = 8, wave = [132]>

// -----

// expected-error @below {{a longest for each of 0 modes, found 1}}
#statistics = #insum.statistics<extents = [4], longest = [4]>

// -----

// expected-error @below {{a band of 1 to 2^20, found 0}}
#schedule = #insum.schedule<family = cores, run = [1], tile = [1],
                            layout = <lanes = [1]>, band = 0>

// -----

// expected-error @below {{producers in a persistent schedule}}
#schedule = #insum.schedule<family = cores, run = [1], tile = [1],
                            layout = <lanes = [1]>, persistent = true>
