// RUN: insum-opt %s --insum-place-neighbours=arch=sm_80 --split-input-file --verify-diagnostics \
// RUN:   | FileCheck %s

// CHECK-LABEL: @temporary_and_copy
// CHECK-SAME: %[[STREAM:[^:]*]]: !llvm.ptr
// CHECK: %[[FIRST:.*]] = call @insumGetNextTemporary()
// CHECK: call @insumHoldTemporary({{.*}}, %[[STREAM]])
// CHECK: %[[VIEW:.*]] = memref.view
// CHECK: scf.forall
// CHECK: memref.store %{{.*}}, %[[VIEW]]
// CHECK: insum.schedule = #insum.schedule<family = lanes
// CHECK-NEXT: call @insumReleaseFromTemporary(%[[FIRST]])
func.func @temporary_and_copy(%x: memref<4x4xf32>, %stream: !llvm.ptr {insum.stream}) {
  %t = memref.alloc() : memref<4x4xf32>
  memref.copy %x, %t : memref<4x4xf32> to memref<4x4xf32>
  memref.dealloc %t : memref<4x4xf32>
  return
}

// CHECK-LABEL: @other_functions_stay
// CHECK-NEXT: linalg.exp
func.func @other_functions_stay(%x: memref<4xf32>) {
  linalg.exp ins(%x : memref<4xf32>) outs(%x : memref<4xf32>)
  return
}

// -----

func.func @libdevice(%x: memref<4xf32>, %stream: !llvm.ptr {insum.stream}) {
  // expected-error @below {{expected an op that a GPU has instructions for, found math.round; a body may have arith ops}}
  linalg.round ins(%x : memref<4xf32>) outs(%x : memref<4xf32>)
  return
}

// -----

func.func @host_reads_the_device(%x: memref<f32>, %stream: !llvm.ptr {insum.stream}) -> f32 {
  // expected-error @below {{to touch a GPU's buffers, found memref.load}}
  %r = memref.load %x[] : memref<f32>
  return %r : f32
}

// -----

memref.global constant @table : memref<2xf32> = dense<[1.0, 2.0]>
func.func @constant(%stream: !llvm.ptr {insum.stream}) {
  // expected-error @below {{a constant tensor to be passed as an argument}}
  %table = memref.get_global @table : memref<2xf32>
  return
}

// -----

// CHECK-LABEL: @result_is_the_callers
// CHECK: call @insumAllocateTemporary
// CHECK-NOT: insumRelease
// CHECK: return
func.func @result_is_the_callers(%stream: !llvm.ptr {insum.stream}) -> memref<f32> {
  %t = memref.alloc() : memref<f32>
  return %t : memref<f32>
}

// -----

// CHECK-LABEL: @leaves_its_branch
// CHECK: %[[OUTER:.*]] = call @insumGetNextTemporary()
// CHECK: %[[INNER:.*]] = call @insumGetNextTemporary()
// CHECK: call @insumHoldTemporary
// CHECK: call @insumKeepTemporary
// CHECK-NEXT: call @insumReleaseFromTemporary(%[[INNER]])
// CHECK: call @insumReleaseFromTemporary(%[[OUTER]])
func.func @leaves_its_branch(%which: i1, %x: memref<f32>, %stream: !llvm.ptr {insum.stream}) {
  %either = scf.if %which -> memref<f32> {
    %t = memref.alloc() : memref<f32>
    scf.yield %t : memref<f32>
  } else {
    scf.yield %x : memref<f32>
  }
  return
}

// -----

func.func @perhaps_returned(%which: i1, %x: memref<f32>, %stream: !llvm.ptr {insum.stream}) -> memref<f32> {
  %either = scf.if %which -> memref<f32> {
    // expected-error @below {{a returned buffer to be made outside any branch or loop}}
    %t = memref.alloc() : memref<f32>
    scf.yield %t : memref<f32>
  } else {
    scf.yield %x : memref<f32>
  }
  return %either : memref<f32>
}

// -----

func.func @strided(%stream: !llvm.ptr {insum.stream}) {
  // expected-error @below {{a row-major temporary without a memory space}}
  %t = memref.alloc() : memref<4xf32, strided<[2]>>
  return
}

// -----

func.func @tensors(%x: tensor<4xf32>, %stream: !llvm.ptr {insum.stream}) -> tensor<4xf32> {
  // expected-error @below {{expected buffers; run insum-bufferize first}}
  %r = linalg.abs ins(%x : tensor<4xf32>) outs(%x : tensor<4xf32>) -> tensor<4xf32>
  return %r : tensor<4xf32>
}
