// RUN: onnxkiln opt %s --passes append-in-place | filecheck %s

// The first value only grows at its end. The second grows at its start, so it must be copied.
// CHECK: "kiln.while"
// CHECK: "kiln.append"(%[[A:.*]], %arg1)
// CHECK-NEXT: "kiln.concat"(%arg1, %[[B:.*]])
func.func @main_graph(%again: tensor<i1>, %row: tensor<4xf32>) -> (tensor<?xf32, #kiln.dims<"a">>, tensor<?xf32, #kiln.dims<"b">>) {
  %0:2 = "kiln.while"(%again, %row, %row) ({
  ^bb0(%a: tensor<?xf32, #kiln.dims<"a">>, %b: tensor<?xf32, #kiln.dims<"b">>):
    %1 = "kiln.concat"(%a, %row) {axis = 0} : (tensor<?xf32>, tensor<4xf32>) -> tensor<*xf32>
    %2 = "kiln.concat"(%row, %b) {axis = 0} : (tensor<4xf32>, tensor<?xf32>) -> tensor<*xf32>
    "kiln.yield"(%again, %1, %2) : (tensor<i1>, tensor<*xf32>, tensor<*xf32>) -> ()
  }) {binds = [#kiln.size<"a">, #kiln.size<"b">, #kiln.size<"steps">]} : (tensor<i1>, tensor<4xf32>, tensor<4xf32>) -> (tensor<?xf32, #kiln.dims<"a">>, tensor<?xf32, #kiln.dims<"b">>)
  return %0#0, %0#1 : tensor<?xf32>, tensor<?xf32>
}
