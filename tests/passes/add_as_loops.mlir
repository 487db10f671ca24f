// RUN: onnxkiln opt %s --passes loops --target x86-64-v3 | filecheck %s

// CHECK: func.func @map_0(%arg0: memref<?xf32>, %arg1: memref<?xf32>, %arg2: memref<?xf32>)
// CHECK-NOT: dense<
// CHECK: scf.for %i0 = %c0 to %c16 step %c1 {
// CHECK-NEXT: %0 = arith.muli %c8, %i0 : index
// CHECK-NEXT: %1 = vector.load %arg0[%0] : memref<?xf32>, vector<8xf32>
// CHECK-NEXT: %2 = vector.load %arg1[%0] : memref<?xf32>, vector<8xf32>
// CHECK-NEXT: %3 = arith.addf %1, %2 : vector<8xf32> loc("sum"("Add"))
// CHECK-NEXT: vector.store %3, %arg2[%0] : memref<?xf32>, vector<8xf32>
// CHECK-NEXT: }
// CHECK-NEXT: return
func.func @main_graph(%a: tensor<8x16xf32>, %b: tensor<8x16xf32>) -> tensor<*xf32> {
  %0 = "onnx.Add"(%a, %b) : (tensor<8x16xf32>, tensor<8x16xf32>) -> tensor<*xf32> loc("sum")
  return %0 : tensor<*xf32>
}
