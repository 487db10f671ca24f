// RUN: onnxkiln opt %s --passes tensor,choose-layouts,form-kernels,form-chains | filecheck %s

// Attention, spelt as three operators, runs block by block and never stores its scores.
// CHECK: "kiln.chain"
// CHECK: "kiln.contract"
// CHECK: fn = "exp"
// CHECK: "kiln.contract"
// CHECK-NOT: "kiln.kernel"
// CHECK: }) {kind = "rows"}
// CHECK: return
func.func @main_graph(%q: tensor<2x96x32xf32>, %k: tensor<2x32x96xf32>, %v: tensor<2x96x32xf32>) -> tensor<*xf32> {
  %0 = "onnx.MatMul"(%q, %k) : (tensor<2x96x32xf32>, tensor<2x32x96xf32>) -> tensor<*xf32>
  %1 = "onnx.Softmax"(%0) : (tensor<*xf32>) -> tensor<*xf32>
  %2 = "onnx.MatMul"(%1, %v) : (tensor<*xf32>, tensor<2x96x32xf32>) -> tensor<*xf32>
  return %2 : tensor<*xf32>
}
