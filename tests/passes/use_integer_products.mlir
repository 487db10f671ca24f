// RUN: onnxkiln opt %s --passes tensor,use-integer-products --split-input-file --elide | filecheck %s

// The bytes are multiplied as they are, and the quantiser's division joins the scales.
// CHECK-LABEL: @main_graph
// CHECK: "kiln.matmul"(%arg0, {{.*}} -> tensor<4x8xi32>
// CHECK-NOT: fn = "div"
// CHECK: fn = "round"
func.func @main_graph(%x: tensor<4x32xui8>) -> tensor<*xui8> {
  %s = onnx.Constant dense<0.3> : tensor<f32>
  %w = onnx.Constant dense<3> : tensor<32x8xi8>
  %a = "onnx.DequantizeLinear"(%x, %s) : (tensor<4x32xui8>, tensor<f32>) -> tensor<*xf32>
  %b = "onnx.DequantizeLinear"(%w, %s) : (tensor<32x8xi8>, tensor<f32>) -> tensor<*xf32>
  %p = "onnx.MatMul"(%a, %b) : (tensor<*xf32>, tensor<*xf32>) -> tensor<*xf32>
  %y = "onnx.QuantizeLinear"(%p, %s) : (tensor<*xf32>, tensor<f32>) -> tensor<*xui8>
  return %y : tensor<*xui8>
}

// -----

// CHECK-LABEL: @main_graph
// CHECK-NEXT: return %arg0
func.func @main_graph(%x: tensor<4xui8>) -> tensor<*xui8> {
  %s = onnx.Constant dense<0.3> : tensor<f32>
  %a = "onnx.DequantizeLinear"(%x, %s) : (tensor<4xui8>, tensor<f32>) -> tensor<*xf32>
  %y = "onnx.QuantizeLinear"(%a, %s) : (tensor<*xf32>, tensor<f32>) -> tensor<*xui8>
  return %y : tensor<*xui8>
}

// -----

// No quantiser asked for this rounding, so the division stays.
// CHECK-LABEL: @main_graph
// CHECK: fn = "div"
// CHECK-NEXT: fn = "round"
func.func @main_graph(%r: tensor<4xui8>, %g: tensor<4xui8>) -> tensor<*xf32> {
  %s = onnx.Constant dense<299.0> : tensor<f32>
  %rf = "onnx.Cast"(%r) {to = f32} : (tensor<4xui8>) -> tensor<*xf32>
  %gf = "onnx.Cast"(%g) {to = f32} : (tensor<4xui8>) -> tensor<*xf32>
  %a = "onnx.Mul"(%rf, %s) : (tensor<*xf32>, tensor<f32>) -> tensor<*xf32>
  %b = "onnx.Mul"(%gf, %s) : (tensor<*xf32>, tensor<f32>) -> tensor<*xf32>
  %t = "onnx.Add"(%a, %b) : (tensor<*xf32>, tensor<*xf32>) -> tensor<*xf32>
  %q = "onnx.Div"(%t, %s) : (tensor<*xf32>, tensor<f32>) -> tensor<*xf32>
  %y = "onnx.Round"(%q) : (tensor<*xf32>) -> tensor<*xf32>
  return %y : tensor<*xf32>
}
