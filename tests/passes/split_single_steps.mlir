// RUN: onnxkiln opt %s --passes tensor,share-caches,split-single-steps | filecheck %s
// RUN: onnxkiln opt %s --passes tensor,split-single-steps | filecheck %s --check-prefix=NO-CACHE

// CHECK: "kiln.from_dims"() {values = [#kiln.size<"{{.*}}eq(n, 1){{.*}}">]
// CHECK-NEXT: "kiln.if"
// CHECK: "kiln.matmul"{{.*}} -> tensor<2x1x8xf32>
// CHECK: }, {
// CHECK: "kiln.matmul"{{.*}} -> tensor<2x?x8xf32, #kiln.dims<2, "n", 8>>
// NO-CACHE-NOT: "kiln.if"
// NO-CACHE: return
func.func @main_graph(%q: tensor<2x?x8xf32> {onnx.dim_params = "1:n"}, %pk: tensor<2x?x8xf32> {onnx.dim_params = "1:past"}, %pv: tensor<2x?x8xf32> {onnx.dim_params = "1:past"}) -> (tensor<*xf32>, tensor<*xf32>, tensor<*xf32>) {
  %k = "onnx.Concat"(%pk, %q) {axis = 1 : si64} : (tensor<2x?x8xf32>, tensor<2x?x8xf32>) -> tensor<*xf32>
  %v = "onnx.Concat"(%pv, %q) {axis = 1 : si64} : (tensor<2x?x8xf32>, tensor<2x?x8xf32>) -> tensor<*xf32>
  %t = "onnx.Transpose"(%k) {perm = [0, 2, 1]} : (tensor<*xf32>) -> tensor<*xf32>
  %s = "onnx.MatMul"(%q, %t) : (tensor<2x?x8xf32>, tensor<*xf32>) -> tensor<*xf32>
  %p = "onnx.Softmax"(%s) : (tensor<*xf32>) -> tensor<*xf32>
  %y = "onnx.MatMul"(%p, %v) : (tensor<*xf32>, tensor<*xf32>) -> tensor<*xf32>
  return %y, %k, %v : tensor<*xf32>, tensor<*xf32>, tensor<*xf32>
}
