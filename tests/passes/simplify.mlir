// RUN: onnxkiln opt %s --passes simplify --split-input-file | filecheck %s

// CHECK-LABEL: @folds_constants
// CHECK-NEXT: dense<[2, 6]> : tensor<2xi64>
// CHECK-NEXT: return
func.func @folds_constants() -> tensor<2xi64> {
  %0 = "kiln.constant"() {value = dense<[1, 3]> : tensor<2xi64>} : () -> tensor<2xi64>
  %1 = "kiln.map"(%0, %0) {fn = "add"} : (tensor<2xi64>, tensor<2xi64>) -> tensor<2xi64>
  return %1 : tensor<2xi64>
}

// -----

// CHECK-LABEL: @shares_equal_ops_and_drops_unused_ones
// CHECK-NEXT: %0 = "kiln.map"(%arg0) {fn = "exp"}
// CHECK-NEXT: return %0, %0
func.func @shares_equal_ops_and_drops_unused_ones(%x: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>) {
  %0 = "kiln.map"(%x) {fn = "exp"} : (tensor<4xf32>) -> tensor<4xf32>
  %1 = "kiln.map"(%x) {fn = "exp"} : (tensor<4xf32>) -> tensor<4xf32>
  %2 = "kiln.map"(%x) {fn = "log"} : (tensor<4xf32>) -> tensor<4xf32>
  return %0, %1 : tensor<4xf32>, tensor<4xf32>
}

// -----

// CHECK-LABEL: @cancels_transposes
// CHECK-NEXT: return %arg0
func.func @cancels_transposes(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {
  %0 = "kiln.transpose"(%x) {perm = [1, 0]} : (tensor<2x3xf32>) -> tensor<3x2xf32>
  %1 = "kiln.transpose"(%0) {perm = [1, 0]} : (tensor<3x2xf32>) -> tensor<2x3xf32>
  return %1 : tensor<2x3xf32>
}

// -----

// CHECK-LABEL: @keeps_checks
// CHECK-NEXT: "kiln.check"(%arg0)
func.func @keeps_checks(%holds: tensor<i1>, %x: tensor<f32>) -> tensor<f32> {
  "kiln.check"(%holds) {condition = 1, message = "it must hold", values = []} : (tensor<i1>) -> ()
  return %x : tensor<f32>
}
