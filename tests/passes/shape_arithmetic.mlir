// RUN: onnxkiln opt %s --passes tensor | filecheck %s
// RUN: onnxkiln opt %s --passes loops | filecheck %s --check-prefix=LOOPS

// A shape computation becomes an expression, and then index arithmetic: no tensor holds it.
// CHECK-LABEL: func.func
// CHECK-NEXT: "kiln.check"
// CHECK-NEXT: "kiln.reshape"(%arg0) {shape = [#kiln.size<"M*N">, 4]}
// CHECK-NEXT: return
// LOOPS: %[[N:[0-9]+]] = "kiln.input_size"() {index = 0, axis = 0}
// LOOPS: %[[M:[0-9]+]] = "kiln.input_size"() {index = 0, axis = 1}
// LOOPS-NOT: kiln.reserve
// LOOPS: %[[ROWS:[0-9]+]] = arith.muli %[[M]], %[[N]] : index
// LOOPS: "kiln.output"(%[[ROWS]], %c4)
func.func @main_graph(%x: tensor<?x?x4xf32> {onnx.dim_params = "0:N,1:M"}) -> tensor<*xf32> {
  %n = "onnx.Dim"(%x) {axis = 0 : si64} : (tensor<?x?x4xf32>) -> tensor<1xi64>
  %m = "onnx.Dim"(%x) {axis = 1 : si64} : (tensor<?x?x4xf32>) -> tensor<1xi64>
  %rows = "onnx.Mul"(%n, %m) : (tensor<1xi64>, tensor<1xi64>) -> tensor<1xi64>
  %four = onnx.Constant dense<4> : tensor<1xi64>
  %shape = "onnx.Concat"(%rows, %four) {axis = 0 : si64} : (tensor<1xi64>, tensor<1xi64>) -> tensor<2xi64>
  %y = "onnx.Reshape"(%x, %shape) : (tensor<?x?x4xf32>, tensor<2xi64>) -> tensor<*xf32>
  return %y : tensor<*xf32>
}
