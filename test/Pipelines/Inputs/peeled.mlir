// C[p,n] = B[K[p],n], in vectors of 16 bytes over rows that are aligned to 2.
func.func @peeled(%C: tensor<?x127xf16>, %K: tensor<?xi32>,
                  %B: tensor<?x127xf16>) -> tensor<?x127xf16> {
  %r = insum.einsum assign indices(%K : tensor<?xi32>) ins(%B : tensor<?x127xf16>)
      outs(%C : tensor<?x127xf16>)
      maps [affine_map<(p, n)[k] -> (p)>, affine_map<(p, n)[k] -> (k, n)>,
            affine_map<(p, n)[k] -> (p, n)>]
      {schedule = #insum.schedule<family = lanes, run = [2, 128], tile = [2, 128],
          layout = <lanes = [1, 16], vector = 1, width = 8>, threads = 128,
          peeled = true>}
  return %r : tensor<?x127xf16>
}
