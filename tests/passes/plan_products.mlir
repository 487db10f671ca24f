// RUN: onnxkiln opt %s --passes tensor,plan-products --precision i16 --target x86-64 --elide | filecheck %s
// RUN: onnxkiln opt %s --passes tensor,plan-products --precision i16 --target aarch64 --elide | filecheck %s --check-prefix=ARM

// The first product gains from 16 bits. The second is too shallow to pay for the rounding of its rows.
// The third waits for memory, so it gains even on a CPU that multiplies no faster.
// CHECK: "kiln.matmul"(%arg0, {{.*}}) {precision = "i16"} :
// CHECK: "kiln.matmul"(%arg1, %{{[0-9]+}}) :
// CHECK: "kiln.matmul"(%arg2, {{.*}}) {precision = "i16"} :
// ARM: "kiln.matmul"(%arg0, %{{[0-9]+}}) :
// ARM: "kiln.matmul"(%arg2, {{.*}}) {precision = "i16"} :
func.func @main_graph(%a: tensor<128x384xf32>, %b: tensor<128x8xf32>, %c: tensor<1x384xf32>) -> (tensor<*xf32>, tensor<*xf32>, tensor<*xf32>) {
  %deep = onnx.Constant dense<0.5> : tensor<384x512xf32>
  %shallow = onnx.Constant dense<0.5> : tensor<8x32xf32>
  %0 = "onnx.MatMul"(%a, %deep) : (tensor<128x384xf32>, tensor<384x512xf32>) -> tensor<*xf32>
  %1 = "onnx.MatMul"(%b, %shallow) : (tensor<128x8xf32>, tensor<8x32xf32>) -> tensor<*xf32>
  %2 = "onnx.MatMul"(%c, %deep) : (tensor<1x384xf32>, tensor<384x512xf32>) -> tensor<*xf32>
  return %0, %1, %2 : tensor<*xf32>, tensor<*xf32>, tensor<*xf32>
}
