// RUN: onnxkiln opt %s --verify-diagnostics

module attributes {kiln.stage = "loops"} {
  func.func @main_graph() attributes {kiln.signature = {
    inputs = [{name = "x", kind = "tensor", dtype = 1, dims = [8]}],
    outputs = [{name = "y", kind = "tensor", dtype = 1, dims = [8]}]}} {
    %c0 = arith.constant 0 : index
    %one = arith.constant 1.0 : f32
    %x = "kiln.input"() {index = 0} : () -> memref<?xf32>
    %v = vector.load %x[%c0] : memref<?xf32>, vector<8xf32>
    // expected-error @+1 {{the index must be at least 0 and less than 1, but is 1}}
    %0 = "kiln.input"() {index = 1} : () -> memref<?xf32>
    // expected-error @+1 {{operands of kiln.output must be 1, but is 0}}
    %1 = "kiln.output"() {index = 0} : () -> memref<?xf32>
    // expected-error @+1 {{arith.addi takes `INT INT -> INT`, not (f32, f32) -> f32}}
    %2 = arith.addi %one, %one : f32
    // expected-error @+1 {{arith.truncf cannot make f64 of f32}}
    %3 = arith.truncf %one : f32 to f64
    // expected-error @+1 {{vector.load takes}}
    %4 = vector.load %x[%c0] : memref<?xf32>, vector<8xi32>
    // expected-error @+1 {{less than 16, but is 16}}
    %5 = vector.shuffle %v, %v [0, 16] : vector<8xf32>, vector<8xf32>
    // expected-error @+1 {{math.cbrt is not an op of the `loops` stage}}
    %6 = math.cbrt %one : f32
    // expected-error @+1 {{not a value of i8}}
    %7 = "arith.constant"() {value = 1000} : () -> i8
    // expected-error @+1 {{the operands of scf.yield must be (f32), not (index)}}
    %8 = scf.for %i = %c0 to %c0 step %c0 iter_args(%sum = %one) -> (f32) {
      scf.yield %i : index
    }
    // expected-error @+1 {{the condition must be (i1), not (f32)}}
    scf.if %one {
    }
    // expected-error @+1 {{no kernel named 'absent'}}
    func.call @absent() : () -> ()
    // expected-error @+1 {{the arguments of kernel}}
    func.call @kernel(%one) : (f32) -> ()
    // expected-error @+1 {{kernel is both launched and called}}
    "kiln.launch"(%c0, %c0) {callee = "kernel"} : (index, index) -> ()
    return
  }
  func.func @kernel(%n: index) {
    // expected-error @+1 {{only in the first function}}
    %0 = "kiln.reserve"(%n) {slot = 0} : (index) -> memref<?xi8>
    return
  }
  // expected-error @+1 {{a kernel's name}}
  func.func @"a\22() {} define void @b"() {
    return
  }
}
