// RUN: onnxkiln opt %s --passes tensor,plan-products --precision i16 --target x86-64 --elide | filecheck %s

// The second product would be faster in 16 bits, but by too little of the whole to be worth its error.
// CHECK: "kiln.matmul"(%arg0, {{.*}}) {precision = "i16"} :
// CHECK: "kiln.matmul"(%arg1, %{{[0-9]+}}) :
func.func @main_graph(%a: tensor<128x1024xf32>, %b: tensor<128x128xf32>) -> (tensor<*xf32>, tensor<*xf32>) {
  %large = onnx.Constant dense<0.5> : tensor<1024x1024xf32>
  %small = onnx.Constant dense<0.5> : tensor<128x128xf32>
  %0 = "onnx.MatMul"(%a, %large) : (tensor<128x1024xf32>, tensor<1024x1024xf32>) -> tensor<*xf32>
  %1 = "onnx.MatMul"(%b, %small) : (tensor<128x128xf32>, tensor<128x128xf32>) -> tensor<*xf32>
  return %0, %1 : tensor<*xf32>, tensor<*xf32>
}
