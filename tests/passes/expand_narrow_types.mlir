// RUN: onnxkiln opt %s --passes expand-narrow-types | filecheck %s

// The function sees only the bits, while the signature keeps the type that callers pass.
// CHECK: func.func @main_graph(%arg0: tensor<4x{{u?}}i16>) -> tensor<4xf32>
// CHECK-SAME: inputs = [{name = "input_0", kind = "tensor", dtype = 16
// CHECK-NOT: bf16
// CHECK: fn = "bitcast", to = f32
// CHECK-NOT: bf16
func.func @main_graph(%x: tensor<4xbf16>) -> tensor<4xf32> {
  %0 = "kiln.map"(%x) {fn = "cast", to = f32} : (tensor<4xbf16>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}
