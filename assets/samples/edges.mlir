// Finds the vertical edge in a tiny image. The convolution is a CUDA tensor, and the rest is X86.
//   workbench run edges.mlir
//   workbench trace edges.mlir

!host = !infrt.tensor<X86, NCHW, F32>
!device = !infrt.tensor<CUDA, NCHW, F32>

// CHECK-LABEL: @edges
func @edges(%image: !host, %filter: !host) -> !host {
  %slope = dt.conv2d(%image, %filter) {stride = 1, padding = 0} -> !device
  %rising = dt.relu(%slope) -> !device
  %strongest = dt.max_pool2d(%rising) {size = [2, 1]} -> !host
  infrt.return %strongest : !host
}

// CHECK-LABEL: @main
func @main() {
  %image = dt.create_uninit_tensor.f32 [1, 1, 3, 4] -> !host
  dt.set_tensor_with_constant_values.f32 %image [0.0, 0.0, 1.0, 0.5, 0.0, 0.0, 1.0, 0.5, 0.0, 0.0, 2.0, 0.5]
  %filter = dt.create_uninit_tensor.f32 [1, 1, 2, 2] -> !host
  dt.set_tensor_with_constant_values.f32 %filter [-1.0, 1.0, -1.0, 1.0]
  %found = infrt.call @edges(%image, %filter) : (!host, !host) -> !host
  // CHECK: tensor: shape=shape[1,1,1,3], values=[0, 3, 0]
  dt.print_tensor (%found : !host)
  infrt.return
}
