// RUN: onnxkiln opt %s --passes share-caches --split-input-file | filecheck %s

// CHECK-LABEL: @an_output_that_extends_an_input
// CHECK-NEXT: %[[CACHE:[0-9]+]] = "kiln.cache"(%arg0) {output = 0, axis = 1, kept = #kiln.size<"past">
// CHECK: "kiln.scatter"(%[[CACHE]], %arg1, {{.*}}in_place = true
// CHECK-NEXT: "kiln.present"
// CHECK-NEXT: return
func.func @an_output_that_extends_an_input(%past: tensor<2x?x8xf32, #kiln.dims<2, "past", 8>>, %new: tensor<2x1x8xf32>) -> tensor<*xf32> {
  %0 = "kiln.concat"(%past, %new) {axis = 1} : (tensor<2x?x8xf32>, tensor<2x1x8xf32>) -> tensor<*xf32>
  return %0 : tensor<*xf32>
}

// -----

// CHECK-LABEL: @an_input_that_is_read_again
// CHECK-NEXT: "kiln.concat"
// CHECK-NOT: "kiln.cache"
func.func @an_input_that_is_read_again(%past: tensor<?x8xf32>, %new: tensor<1x8xf32>) -> (tensor<*xf32>, tensor<*xf32>) {
  %0 = "kiln.concat"(%past, %new) {axis = 0} : (tensor<?x8xf32>, tensor<1x8xf32>) -> tensor<*xf32>
  %1 = "kiln.map"(%past) {fn = "neg"} : (tensor<?x8xf32>) -> tensor<*xf32>
  return %0, %1 : tensor<*xf32>, tensor<*xf32>
}
