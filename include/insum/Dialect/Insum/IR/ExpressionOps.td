//===- ExpressionOps.td - The tree of a right side ----------*- tablegen -*-===//
//
// A part of InsumOps.td.
//
//===----------------------------------------------------------------------===//

#ifndef INSUM_EXPRESSION_OPS
#define INSUM_EXPRESSION_OPS

def Insum_Operand : AnyTypeOf<!listconcat(Insum_Elements, Insum_Complex,
                                          [Insum_TermType])>;

class Insum_ExpressionOp<string mnemonic>
    : Op<Insum_Dialect, mnemonic, [Pure, HasParent<"EinsumOp">]> {
  let results = (outs Insum_TermType:$result);
}

def Insum_ProductOp : Insum_ExpressionOp<"product"> {
  let summary = "Multiplies, where all the operands exist";
  let description = [{
    An operand of an expression is another op of it, or an element of a factor.
    That is absent where a sparse factor has no entry, or an index tensor holds
    padding. Values promote as docs/language.md says. `scale` is an integer or a
    float, and 1 if it is left out.

    `r[i] = b[i] - A[i,k] * x[k]` is

    ```mlir
    %r = insum.einsum assign
        ins(%b, %A, %x : tensor<?xf32>, !insum.group_coo<tensor<?x?xf32>>,
                         tensor<?xf32>)
        outs(%out : tensor<?xf32>)
        maps [affine_map<(i, k) -> (i)>, affine_map<(i, k) -> (i, k)>,
              affine_map<(i, k) -> (k)>, affine_map<(i, k) -> (i)>] term {
    ^bb0(%bi: f32, %a: f32, %xk: f32):
      %product = insum.product(%a, %xk) {scale = -1} : f32, f32
      %sum = insum.sum [1] %product : !insum.term
      %term = insum.add(%bi, %sum) : f32, !insum.term
      insum.yield %term : !insum.term
    }
    ```
  }];
  let arguments = (ins Variadic<Insum_Operand>:$factors,
                       OptionalAttr<AnyAttrOf<[I64Attr, F64Attr]>>:$scale);
  let assemblyFormat = "`(` $factors `)` attr-dict (`:` type($factors)^)?";
}

def Insum_AddOp : Insum_ExpressionOp<"add"> {
  let summary = "Adds those of the operands that exist, from the left";
  let description = [{ It is absent where they all are. }];
  let arguments = (ins Insum_Operand:$first, Variadic<Insum_Operand>:$others);
  let assemblyFormat = "`(` operands `)` attr-dict `:` type(operands)";
}

def Insum_SumOp : Insum_ExpressionOp<"sum"> {
  let summary = "Adds up its operand over some indices, in any order";
  let description = [{
    `indices` are dimensions of the einsum's maps. Neither the output nor anything
    outside a sum over them may depend on them. The einsum itself combines its
    term over the indices that no sum binds.
  }];
  let arguments = (ins DenseI64ArrayAttr:$indices, Insum_Operand:$body);
  let assemblyFormat = "$indices $body attr-dict `:` type($body)";
}

def Insum_ApplyOp : Insum_ExpressionOp<"apply"> {
  let summary = "A function of the language, where all the operands exist";
  let description = [{
    `function` is one of docs/language.md, or `inf`, `power`, `reciprocal`, or
    `plus`, which adds. `weight` and `share` are the quick exp and quotient within
    a softmax. The first operand of `where` is a comparison: `less`,
    `less_equal`, `greater`, `greater_equal`, `equal` or `not_equal`.

    `y[i] = where(i < 3, exp(x[i]), 0)` is

    ```mlir
    %r = insum.einsum assign ins(%x : tensor<?xf32>) outs(%y : tensor<?xf32>)
        maps [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>] term {
    ^bb0(%xi: f32):
      %i = insum.index 0
      %three = insum.product() {scale = 3}
      %zero = insum.product() {scale = 0}
      %early = insum.apply "less"(%i, %three) : !insum.term, !insum.term
      %exp = insum.apply "exp"(%xi) : f32
      %term = insum.apply "where"(%early, %exp, %zero)
          : !insum.term, !insum.term, !insum.term
      insum.yield %term : !insum.term
    }
    ```
  }];
  let arguments = (ins StrAttr:$function, Variadic<Insum_Operand>:$arguments);
  let assemblyFormat =
      "$function `` `(` $arguments `)` attr-dict (`:` type($arguments)^)?";
}

def Insum_IndexValueOp : Insum_ExpressionOp<"index"> {
  let summary = "The value of one of the einsum's indices, as an integer";
  let arguments = (ins I64Attr:$index);
  let assemblyFormat = "$index attr-dict";
}

def Insum_ReductionOp : Insum_ExpressionOp<"reduction"> {
  let summary = "As insum.sum, for max, min, mean or logsumexp";
  let arguments = (ins StrAttr:$function, DenseI64ArrayAttr:$indices,
                       Insum_Operand:$body);
  let assemblyFormat = "$function $indices $body attr-dict `:` type($body)";
}

def Insum_SoftmaxOp : Insum_ExpressionOp<"softmax"> {
  let summary = "Normalises exp of its operand along some indices";
  let description = [{
    The indices stay free. With `by`, the position of an index tensor, only the
    terms at which that has one value are normalised together.
  }];
  let arguments = (ins DenseI64ArrayAttr:$indices, OptionalAttr<I64Attr>:$by,
                       Insum_Operand:$body);
  let assemblyFormat = "$indices (`by` $by^)? $body attr-dict `:` type($body)";
}

def Insum_EqualOp : Insum_ExpressionOp<"equal"> {
  let summary = "Is 1 where a result equals a term, and absent elsewhere";
  let description = [{
    The term is first rounded to the type of the result, which is an element of a
    factor. That selects the terms that gave a maximum, for its gradient.
  }];
  let arguments = (ins AnyTypeOf<Insum_Elements>:$extreme, Insum_Operand:$term);
  let assemblyFormat = "`(` operands `)` attr-dict `:` type(operands)";
}

#endif // INSUM_EXPRESSION_OPS
