//===- InsumBase.td - The Insum dialect --------------------*- tablegen -*-===//

#ifndef INSUM_BASE
#define INSUM_BASE

include "mlir/IR/OpBase.td"

def Insum_Dialect : Dialect {
  let name = "insum";
  let cppNamespace = "::mlir::insum";
  let summary = "Sparse tensor algebra as gather, dense contraction and scatter";
  let description = [{
    A sparse tensor stored as fixed-length dense arrays turns a sparse product
    into an *indirect einsum*, whose subscripts may be the values of other
    tensors:

        plain      C[i,n]      += A[i,k]  * B[k,n]
        GroupCOO   C[AM[p],n]  += AV[p,q] * B[AK[p,q],n]

    These words have one meaning throughout the project.

    - An *index* is a loop variable of a statement (`p`, `q`, `n`).
    - An *index tensor* is an operand whose values are subscripts (`AM`, `AK`).
    - A *factor* is an operand whose values are multiplied (`AV`, `B`).
    - A *term* is the product of the factors at one value of every index.
    - A *mode* is a sparse axis, and a *coordinate* a position along one.
    - A *group* is a fixed number of *slots* that share their coordinate in one
      mode. A slot holds an entry or padding.
    - A *worker* is the unit of parallel work: a call on a CPU thread, a *team*
      of up to 32 lanes of a warp, or a thread block.
    - A *run* is the range of an index that one worker takes.
    - A *tile* is the part of an operand that a worker holds at one time. It has
      one axis for each index of the statement, of size 1 where the operand does
      not depend on the index, so no operand is ever expanded.

    An `insum.einsum` holds a whole statement. Passes rewrite it as kernels, with
    ops on *patterns* between them, which are values like any other.

    Accesses are affine maps, as in `linalg.generic`, with one symbol for each
    index tensor. An expression tree as an attribute was rejected: upstream can
    already print, compose and rewrite maps, and a block subscript is affine.
    `linalg` itself cannot write an indirect output, and `tensor.scatter` has no
    combiner, hence the gather and scatter ops here.
  }];
  let useDefaultTypePrinterParser = 1;
  let extraClassDeclaration = [{
    Attribute parseAttribute(DialectAsmParser &parser, Type type) const override;
    void printAttribute(Attribute attribute,
                        DialectAsmPrinter &printer) const override;
  }];
}

#endif // INSUM_BASE
