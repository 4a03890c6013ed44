#include <autocast.hpp>
#include <iostream>

int main() try {
    using autocast::Tensor;
    Tensor x = Tensor::from_values({1, 2, -3, -4}, {2, 2});
    Tensor w = Tensor::from_values({1, 0, 1, 2}, {2, 2}).freeze();
    Tensor slope = Tensor::from_values({0.25f, 0.5f}, {2});

    autocast::Scope scope(AC_BF16);
    Tensor y = prelu(matmul(x, w), slope);

    std::cout << (y.dtype() == AC_BF16 ? "bf16:" : "f32:");
    for (float value : y.values())
        std::cout << ' ' << value;
    std::cout << '\n'; // bf16: 3 4 -1.75 -4
} catch (const autocast::Error &error) {
    std::cerr << error.what() << '\n';
    return 1;
}
