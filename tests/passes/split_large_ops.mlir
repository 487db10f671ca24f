// RUN: onnxkiln opt %s --passes split-large-ops --split-input-file | filecheck %s

// Threads share a kernel's results, so there must be several.
// CHECK-LABEL: @one_number_from_many
// CHECK-NEXT: "kiln.reduce"(%arg0) {fn = "add", axes = [1]}{{.*}} -> tensor<500x1xf32>
// CHECK: "kiln.reduce"{{.*}} -> tensor<1xf32>
func.func @one_number_from_many(%x: tensor<500x1000xf32>) -> tensor<1x1xf32> {
  %0 = "kiln.reduce"(%x) {fn = "add", axes = [0, 1]} : (tensor<500x1000xf32>) -> tensor<1x1xf32>
  return %0 : tensor<1x1xf32>
}

// -----

// CHECK-LABEL: @one_number_from_a_few
// CHECK-NEXT: "kiln.reduce"(%arg0) {fn = "add", axes = [0, 1]}
// CHECK-NEXT: return
func.func @one_number_from_a_few(%x: tensor<50x10xf32>) -> tensor<1x1xf32> {
  %0 = "kiln.reduce"(%x) {fn = "add", axes = [0, 1]} : (tensor<50x10xf32>) -> tensor<1x1xf32>
  return %0 : tensor<1x1xf32>
}
