// RUN: onnxkiln opt %s --split-input-file --verify-diagnostics | filecheck %s

// What a type leaves open is filled in, and a size that it adds is checked when the model runs.
// CHECK-LABEL: @completed
// CHECK: "kiln.transpose"{{.*}} -> tensor<3x?xf32, #kiln.dims<3, "N">>
// CHECK-NEXT: "kiln.check"() {condition = #kiln.size<"eq(N, 4)">
// CHECK-NEXT: "kiln.map"
func.func @completed(%x: tensor<?x3xf32, #kiln.dims<"N", 3>>) -> tensor<*xf32> {
  %0 = "kiln.transpose"(%x) {perm = [1, 0]} : (tensor<?x3xf32>) -> tensor<*xf32>
  %1 = "kiln.map"(%0) {fn = "exp"} : (tensor<*xf32>) -> tensor<3x4xf32>
  return %1 : tensor<3x4xf32>
}

// -----

// One error for each cause, and none for the ops that only use a faulty value.
func.func @causes(%x: tensor<2x3xf32>, %i: tensor<2x3xi32>) -> tensor<2x3xf32> {
  // expected-error @+1 {{declared as f32[2, 3], but kiln.transpose gives f32[3, 2]}}
  %0 = "kiln.transpose"(%x) {perm = [1, 0]} : (tensor<2x3xf32>) -> tensor<2x3xf32>
  %1 = "kiln.map"(%0, %x) {fn = "add"} : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x3xf32>
  // expected-error @+1 {{element types differ: f32 and i32}}
  %2 = "kiln.map"(%x, %i) {fn = "add"} : (tensor<2x3xf32>, tensor<2x3xi32>) -> tensor<2x3xf32>
  // expected-error @+1 {{'axis' must be an integer}}
  %3 = "kiln.scan"(%x) {fn = "add", axis = true} : (tensor<2x3xf32>) -> tensor<2x3xf32>
  // expected-error @+1 {{'fn' is missing}}
  %4 = "kiln.scan"(%x) {axis = 0} : (tensor<2x3xf32>) -> tensor<2x3xf32>
  // expected-error @+1 {{no attribute 'axis'}}
  %5 = "kiln.map"(%x) {fn = "exp", axis = 0} : (tensor<2x3xf32>) -> tensor<2x3xf32>
  // expected-error @+1 {{operands of kiln.matmul must be 2, but is 1}}
  %6 = "kiln.matmul"(%x) : (tensor<2x3xf32>) -> tensor<2x3xf32>
  // expected-error @+1 {{reads element 3 of 3}}
  %7 = "kiln.slice"(%x) {starts = [0, 1], steps = [1, 2], shape = [2, 2]} : (tensor<2x3xf32>) -> tensor<2x2xf32>
  // expected-error @+1 {{illegal-op}}
  %8 = "kiln.unheard_of"(%x) : (tensor<2x3xf32>) -> tensor<2x3xf32>
  // expected-error @+1 {{kiln.yield must come last}}
  "kiln.yield"() : () -> ()
  return %1 : tensor<2x3xf32>
}

// -----

func.func @sizes(%n: tensor<i64>, %c: tensor<i1>) -> tensor<i64> {
  // expected-error @+1 {{no op above binds it}}
  %0 = "kiln.iota"() {count = #kiln.size<"n0">} : () -> tensor<?xi64>
  "kiln.to_dim"(%n) {binds = [#kiln.size<"n0">]} : (tensor<i64>) -> ()
  %1 = "kiln.iota"() {count = #kiln.size<"n0">} : () -> tensor<?xi64>
  // expected-error @+1 {{bound a second time}}
  "kiln.to_dim"(%n) {binds = [#kiln.size<"n0">]} : (tensor<i64>) -> ()
  "kiln.if"(%c) ({
    "kiln.to_dim"(%n) {binds = [#kiln.size<"n1">]} : (tensor<i64>) -> ()
    "kiln.yield"() : () -> ()
  }, {
    // expected-error @+1 {{no input has the size 'n1'}}
    %2 = "kiln.iota"() {count = #kiln.size<"n1">} : () -> tensor<?xi64>
    "kiln.yield"() : () -> ()
  }) {binds = []} : (tensor<i1>) -> ()
  return %n : tensor<i64>
}

// -----

func.func @control(%c: tensor<i1>, %a: tensor<2xf32>, %b: tensor<3xf32>) -> tensor<i1> {
  // expected-error @+1 {{what a branch yields must be (f32[2]), not (f32[3])}}
  %0 = "kiln.if"(%c) ({
    "kiln.yield"(%a) : (tensor<2xf32>) -> ()
  }, {
    "kiln.yield"(%b) : (tensor<3xf32>) -> ()
  }) {binds = []} : (tensor<i1>) -> tensor<2xf32>
  // expected-error @+1 {{what the body yields must be (bool[], f32[2])}}
  %1 = "kiln.while"(%c, %a) ({
  ^bb0(%carried: tensor<2xf32>):
    "kiln.yield"(%c, %b) : (tensor<i1>, tensor<3xf32>) -> ()
  }) {binds = [#kiln.size<"steps">]} : (tensor<i1>, tensor<2xf32>) -> tensor<2xf32>
  return %c : tensor<i1>
}

// -----

// expected-error @+1 {{declares f32[3], but returns f32[2]}}
func.func @results(%x: tensor<2xf32>) -> tensor<3xf32> {
  %0 = "kiln.map"(%x) {fn = "exp"} : (tensor<2xf32>) -> tensor<2xf32>
  return %0 : tensor<2xf32>
}

// -----

func.func @fused(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @+1 {{kiln.map is not allowed outside a kernel}}
  %0 = "kiln.map"(%x) {fn = "exp"} : (tensor<4xf32>) -> tensor<4xf32>
  // expected-error @+1 {{reads only its arguments}}
  %1 = "kiln.kernel"() ({
    %2 = "kiln.map"(%x) {fn = "exp"} : (tensor<4xf32>) -> tensor<4xf32>
    "kiln.yield"(%2) : (tensor<4xf32>) -> ()
  }) : () -> tensor<4xf32>
  return %1 : tensor<4xf32>
}

// -----

func.func @two_loop_nests(%x: tensor<4xf32>) -> tensor<1xf32> {
  // expected-error-re @+1 {{kiln.scan and kiln.reduce {{.*}} cannot share a kernel}}
  %0 = "kiln.kernel"(%x) ({
  ^bb0(%a: tensor<4xf32>):
    %1 = "kiln.scan"(%a) {fn = "add", axis = 0} : (tensor<4xf32>) -> tensor<4xf32>
    %2 = "kiln.reduce"(%1) {fn = "max", axes = [0]} : (tensor<4xf32>) -> tensor<1xf32>
    "kiln.yield"(%2) : (tensor<1xf32>) -> ()
  }) : (tensor<4xf32>) -> tensor<1xf32>
  return %0 : tensor<1xf32>
}
