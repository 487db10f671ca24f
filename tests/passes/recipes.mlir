// RUN: onnxkiln opt %s --passes tensor,choose-layouts --target x86-64-v3 --elide | filecheck %s

// Nothing is computed from the weight yet. Its recipe keeps its name, and says how to pack it.
// CHECK-LABEL: @main_graph
// CHECK-NEXT: "kiln.constant"() {value = #kiln.recipe<0>} : () -> tensor<2x24x16xf32>
// CHECK-NEXT: "kiln.contract"(%arg0, %0) {form = "f32"
// CHECK-LABEL: @kiln.weights() -> tensor<2x24x16xf32>
// CHECK-NEXT: "kiln.weight"() {name = "fc.weight", value = dense_resource<__elided__> : tensor<30x24xf32>}
// CHECK-NEXT: "kiln.transpose"
// CHECK: "kiln.pad"
// CHECK-NEXT: "kiln.reshape"
// CHECK-NEXT: "kiln.transpose"
func.func @main_graph(%x: tensor<60x24xf32>) -> tensor<*xf32> {
  %w = onnx.Constant dense<0.5> : tensor<30x24xf32> loc("fc.weight")
  %t = "onnx.Transpose"(%w) : (tensor<30x24xf32>) -> tensor<*xf32>
  %0 = "onnx.MatMul"(%x, %t) : (tensor<60x24xf32>, tensor<*xf32>) -> tensor<*xf32>
  return %0 : tensor<*xf32>
}
