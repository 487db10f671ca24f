// RUN: onnxkiln opt %s --passes form-kernels --split-input-file | filecheck %s

// CHECK-LABEL: @one_kernel_for_a_chain
// CHECK-NEXT: "kiln.kernel"(%arg0)
// CHECK-NEXT: ^bb0
// CHECK-NEXT: "kiln.transpose"
// CHECK-NEXT: fn = "exp"
// CHECK-NEXT: "kiln.reduce"
// CHECK-NEXT: "kiln.yield"
// CHECK-NOT: "kiln.kernel"
// CHECK: loc(fused["a", "b"])
func.func @one_kernel_for_a_chain(%x: tensor<2x3xf32>) -> tensor<3x1xf32> {
  %0 = "kiln.transpose"(%x) {perm = [1, 0]} : (tensor<2x3xf32>) -> tensor<3x2xf32> loc("a")
  %1 = "kiln.map"(%0) {fn = "exp"} : (tensor<3x2xf32>) -> tensor<3x2xf32> loc("a")
  %2 = "kiln.reduce"(%1) {fn = "add", axes = [1]} : (tensor<3x2xf32>) -> tensor<3x1xf32> loc("b")
  return %2 : tensor<3x1xf32>
}

// -----

// CHECK-LABEL: @a_reshape_needs_no_kernel
// CHECK-NEXT: "kiln.reshape"(%arg0)
// CHECK-NEXT: return
func.func @a_reshape_needs_no_kernel(%x: tensor<2x3xf32>) -> tensor<6xf32> {
  %0 = "kiln.reshape"(%x) {shape = [6]} : (tensor<2x3xf32>) -> tensor<6xf32>
  return %0 : tensor<6xf32>
}

// -----

// What the pass cannot handle stays as it is.
// CHECK-LABEL: @a_product_without_a_layout
// CHECK-NEXT: "kiln.matmul"
func.func @a_product_without_a_layout(%x: tensor<2x2xf32>) -> tensor<2x2xf32> {
  %0 = "kiln.matmul"(%x, %x) : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32>
  return %0 : tensor<2x2xf32>
}
