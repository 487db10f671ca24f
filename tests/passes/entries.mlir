// RUN: onnxkiln opt %s --passes loops --target x86-64-v3 | filecheck %s

// Each entry goes through the passes, and equal kernels become one function.
// CHECK-LABEL: func.func @first()
// CHECK: call @map_0
// CHECK-LABEL: func.func @second()
// CHECK: call @map_0
// CHECK: func.func @map_0
// CHECK-NOT: func.func
func.func @first(%x: tensor<8xf32>) -> tensor<8xf32> attributes {kiln.signature = {inputs = [{name = "x", kind = "tensor", dtype = 1, dims = [8]}], outputs = [{name = "y", kind = "tensor", dtype = 1, dims = [8]}]}} {
  %0 = "kiln.map"(%x) {fn = "neg"} : (tensor<8xf32>) -> tensor<8xf32>
  return %0 : tensor<8xf32>
}
func.func @second(%x: tensor<8xf32>) -> tensor<8xf32> attributes {kiln.signature = {inputs = [{name = "a", kind = "tensor", dtype = 1, dims = [8]}], outputs = [{name = "b", kind = "tensor", dtype = 1, dims = [8]}]}} {
  %0 = "kiln.map"(%x) {fn = "neg"} : (tensor<8xf32>) -> tensor<8xf32>
  return %0 : tensor<8xf32>
}
