// RUN: onnxkiln opt %s --passes choose-layouts --target x86-64-v3 --elide --split-input-file | filecheck %s

// Weights are packed into panels when the library is written, and not in each run.
// CHECK-LABEL: @packs_weights
// CHECK-NEXT: "kiln.constant"{{.*}} -> tensor<2x24x16xf32>
// CHECK-NEXT: "kiln.contract"(%arg0, %0)
// CHECK-NEXT: return
func.func @packs_weights(%x: tensor<60x24xf32>) -> tensor<60x32xf32> {
  %w = "kiln.constant"() {value = dense<0.5> : tensor<24x32xf32>} : () -> tensor<24x32xf32>
  %0 = "kiln.matmul"(%x, %w) : (tensor<60x24xf32>, tensor<24x32xf32>) -> tensor<60x32xf32>
  return %0 : tensor<60x32xf32>
}

// -----

// A convolution is a product over windows, with the channels last.
// CHECK-LABEL: @convolution
// CHECK: "kiln.transpose"
// CHECK: "kiln.window"
// CHECK: "kiln.contract"
// CHECK-NOT: "kiln.conv"
// CHECK: return {{.*}} : tensor<1x16x6x6xf32>
func.func @convolution(%x: tensor<1x4x8x8xf32>) -> tensor<*xf32> {
  %w = "kiln.constant"() {value = dense<0.5> : tensor<16x4x3x3xf32>} : () -> tensor<16x4x3x3xf32>
  %0 = "kiln.conv"(%x, %w) {strides = [1, 1], dilations = [1, 1], groups = 1} : (tensor<1x4x8x8xf32>, tensor<16x4x3x3xf32>) -> tensor<*xf32>
  return %0 : tensor<*xf32>
}
