// C[i,n] = A[i,g,k] * a[i,g] * B[n,g,k] * b[n,g], under precision="fast".
!values = tensor<?x32x128xf8E4M3FN>
!scales = tensor<?x32xf32>
#aligned = #insum.facts<alignment = 16>
func.func @scaled(%C: tensor<?x?xbf16>, %A: !values, %a: !scales, %B: !values,
                  %b: !scales) -> tensor<?x?xbf16> {
  %r = insum.einsum assign ins(%A, %a, %B, %b : !values, !scales, !values, !scales)
      outs(%C : tensor<?x?xbf16>)
      maps [affine_map<(i, n, g, k) -> (i, g, k)>, affine_map<(i, n, g, k) -> (i, g)>,
            affine_map<(i, n, g, k) -> (n, g, k)>, affine_map<(i, n, g, k) -> (n, g)>,
            affine_map<(i, n, g, k) -> (i, n)>]
      {facts = [#aligned, #aligned, #aligned, #aligned, #aligned], zero_fill,
       statistics = #insum.statistics<extents = [4096, 4096, 32, 128]>}
  return %r : tensor<?x?xbf16>
}
