// RUN: onnxkiln opt %s --shape-inference --split-input-file --verify-diagnostics | filecheck %s

// A compatible type refines the result, and so what follows from it.
// CHECK-LABEL: @refined
// CHECK: "onnx.Relu"{{.*}} -> tensor<4x3xf32>
// CHECK: "onnx.Transpose"{{.*}} -> tensor<3x4xf32>
func.func @refined(%x: tensor<?x3xf32>) -> tensor<*xf32> {
  %0 = "onnx.Relu"(%x) : (tensor<?x3xf32>) -> tensor<4x?xf32>
  %1 = "onnx.Transpose"(%0) : (tensor<4x?xf32>) -> tensor<*xf32>
  return %1 : tensor<*xf32>
}

// -----

// CHECK-LABEL: @unranked
// CHECK: "onnx.Less"{{.*}} -> tensor<*xi1>
func.func @unranked(%x: tensor<*xf32>) -> tensor<*xi1> {
  %0 = "onnx.Less"(%x, %x) : (tensor<*xf32>, tensor<*xf32>) -> tensor<*xi1>
  return %0 : tensor<*xi1>
}

// -----

// Each function of a file is inferred.
// CHECK-LABEL: @first
// CHECK: "onnx.MatMul"{{.*}} -> tensor<2x5xf32>
// CHECK-LABEL: @second
// CHECK: "onnx.Concat"{{.*}} -> tensor<6xi64>
func.func @first(%a: tensor<2x3xf32>, %b: tensor<3x5xf32>) -> tensor<*xf32> {
  %0 = "onnx.MatMul"(%a, %b) : (tensor<2x3xf32>, tensor<3x5xf32>) -> tensor<*xf32>
  onnx.Return %0 : tensor<*xf32>
}
func.func private @second(%a: tensor<3xi64>) -> tensor<*xi64> {
  %0 = "onnx.Concat"(%a, %a) {axis = 0 : si64} : (tensor<3xi64>, tensor<3xi64>) -> tensor<*xi64>
  onnx.Return %0 : tensor<*xi64>
}

// -----

func.func @contradicted(%x: tensor<2x3xf32>) -> tensor<*xf32> {
  // expected-error @+1 {{shape-mismatch}}
  %0 = "onnx.Relu"(%x) : (tensor<2x3xf32>) -> tensor<2x4xf32>
  %1 = "onnx.Add"(%0, %x) : (tensor<2x4xf32>, tensor<2x3xf32>) -> tensor<*xf32>
  return %1 : tensor<*xf32>
}

// -----

func.func @edited_on_one_line(%x: tensor<2xf32>) -> tensor<2xf32> {
  // expected-error @below {{declared as tensor<2xi32>, but used as tensor<2xf32>}}
  %0 = "onnx.Relu"(%x) : (tensor<2xf32>) -> tensor<2xi32>
  return %0 : tensor<2xf32> // expected-note {{used here}}
}

// -----

// expected-error @+1 {{the body must end in func.return}}
func.func @unfinished(%x: tensor<2xf32>) {
  %0 = "onnx.Relu"(%x) : (tensor<2xf32>) -> tensor<2xf32>
}

// -----

func.func @two_faults(%x: tensor<2xf32>) -> tensor<2xf32> {
  // expected-error @+1 {{krnl.memset is not an op of the ONNX dialect}}
  "krnl.memset"(%x) : (tensor<2xf32>) -> ()
  // expected-error @+1 {{an ONNX value is a tensor}}
  %0 = "onnx.Relu"(%x) : (tensor<2xf32>) -> memref<2xf32>
  return %x : tensor<2xf32>
}
