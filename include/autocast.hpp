// A header-only C++17 layer over autocast.h, which is the reference for what each function does.
//
// The functions here are those of the C interface without their `ac_`. They return their results, and throw
// autocast::Error where C returns a status. The C constants (AC_BF16, AC_OP_PRELU, ...) are used as they are.
#ifndef AUTOCAST_HPP
#define AUTOCAST_HPP

#if __cplusplus < 201703L && (!defined(_MSVC_LANG) || _MSVC_LANG < 201703L)
#error "autocast.hpp needs C++17 or later (-std=c++17). Earlier C++ can use autocast.h."
#endif

#include "autocast.h"

#include <cstddef>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

namespace autocast {

/// A failed call. what() is the library's message.
class Error : public std::runtime_error {
  public:
    Error(ac_status status, const std::string &message) : std::runtime_error(message), status_(status) {}
    ac_status status() const noexcept { return status_; }

  private:
    ac_status status_;
};

/// Throws if a call of the C interface failed.
inline void check(ac_status status) {
    if (status != AC_OK)
        throw Error(status, ac_last_error());
}

/// An autocast scope on this thread, which lasts as long as the object. Destroy it on the thread that made it.
class Scope {
  public:
    [[nodiscard]] explicit Scope(ac_dtype dtype) { check(ac_autocast_enter(dtype)); }
    /// Enters what save() returned, on this thread or another.
    [[nodiscard]] explicit Scope(const ac_scope &saved) { check(ac_autocast_enter_saved(&saved)); }
    ~Scope() { ac_autocast_exit(); }
    Scope(const Scope &) = delete;
    Scope &operator=(const Scope &) = delete;

    // These concern the calling thread's innermost scope.
    static ac_dtype dtype() noexcept { return ac_autocast_dtype(); }
    static int32_t depth() noexcept { return ac_autocast_depth(); }
    static void set_policy(ac_op op, ac_policy policy) { check(ac_autocast_set_policy(op, policy)); }
    static void use_table(ac_table table) { check(ac_autocast_use_table(table)); }
    static ac_policy policy(ac_op op) {
        ac_policy entry{};
        check(ac_autocast_get_policy(op, &entry));
        return entry;
    }
    static ac_scope save() {
        ac_scope saved{};
        check(ac_autocast_save(&saved));
        return saved;
    }
};

using Shape = std::vector<int64_t>;

/// A descriptor with a share in its tensor. Copies and views use the same memory, and the last of them frees it.
class Tensor {
  public:
    /// No tensor: what an optional argument is when it is left out.
    Tensor() = default;

    /// Owns what a C function leaves in its last argument: `Tensor::from_call(ac_relu, x.get())`.
    template <class Function, class... Arguments> static Tensor from_call(Function function, Arguments... arguments) {
        Tensor result;
        result.owner_ = std::make_shared<Owner>();
        check(function(arguments..., &result.owner_->tensor));
        result.view_ = result.owner_->tensor;
        return result;
    }

    /// Describes the caller's memory, which must outlive the tensor and its views. Without strides it is row-major.
    static Tensor wrap(void *data, ac_dtype dtype, const Shape &shape, const Shape &strides = {}) {
        if (!strides.empty() && strides.size() != shape.size())
            throw Error(AC_ERR_ARGUMENT, "Tensor::wrap: " + std::to_string(strides.size()) + " strides for " +
                                             std::to_string(shape.size()) + " dimensions");
        return from_call(ac_tensor_wrap, data, dtype, rank(shape), shape.data(),
                         strides.empty() ? nullptr : strides.data());
    }

    static Tensor zeros(ac_dtype dtype, const Shape &shape) {
        return from_call(ac_tensor_alloc, dtype, rank(shape), shape.data());
    }

    /// An f32 tensor with its own copy of the values, which are in row-major order.
    static Tensor from_values(const std::vector<float> &values, const Shape &shape) try {
        const Tensor flat = wrap(const_cast<float *>(values.data()), AC_F32, {static_cast<int64_t>(values.size())});
        return from_call(ac_contiguous, flat.reshape(shape).get());
    } catch (const Error &error) {
        throw Error(error.status(), std::string("Tensor::from_values: ") + error.what());
    }

    /// Takes ownership of `source`, unless it throws.
    static Tensor from_dlpack(DLManagedTensorVersioned *source) { return from_call(ac_tensor_from_dlpack, source); }

    /// Shares the memory. The receiver calls the result's deleter.
    [[nodiscard]] DLManagedTensorVersioned *to_dlpack() const {
        DLManagedTensorVersioned *exported = nullptr;
        check(ac_tensor_to_dlpack(get(), &exported));
        return exported;
    }

    /// A copy of the values as f32, in row-major order.
    [[nodiscard]] std::vector<float> values() const {
        std::vector<float> copy(static_cast<size_t>(numel()));
        ac_tensor out{};
        check(ac_tensor_wrap(copy.data(), AC_F32, owner_ ? ndim() : 1, described().shape, nullptr, &out));
        check(ac_cast(get(), AC_F32, &out));
        return copy;
    }

    /// Promises that the values stay as they are, so that the library may keep packed copies of them.
    /// Returns a copy of this descriptor, for chaining.
    Tensor freeze() {
        check(ac_tensor_freeze(owner_ ? &owner_->tensor : nullptr));
        view_.handle = owner_->tensor.handle;
        return *this;
    }

    // Views, which copy nothing.
    [[nodiscard]] Tensor reshape(const Shape &sizes) const {
        return view(ac_tensor_reshape, rank(sizes), sizes.data());
    }
    [[nodiscard]] Tensor permute(const std::vector<int32_t> &dims) const {
        return view(ac_tensor_permute, dims.data(), dims.size());
    }
    [[nodiscard]] Tensor slice(int32_t dim, int64_t start, int64_t stop, int64_t step = 1) const {
        return view(ac_tensor_slice, dim, start, stop, step);
    }
    [[nodiscard]] Tensor select(int32_t dim, int64_t index) const { return view(ac_tensor_select, dim, index); }

    explicit operator bool() const noexcept { return owner_ != nullptr; }
    /// The descriptor, as an input of a C function; null if there is no tensor.
    const ac_tensor *get() const noexcept { return owner_ ? &view_ : nullptr; }
    void *data() const noexcept { return described().data; }
    ac_dtype dtype() const noexcept { return described().dtype; }
    int32_t ndim() const noexcept { return described().ndim; }
    Shape shape() const { return Shape(view_.shape, view_.shape + ndim()); }
    Shape strides() const { return Shape(view_.strides, view_.strides + ndim()); }
    int64_t numel() const noexcept {
        uint64_t count = owner_ ? 1 : 0; // unsigned, as the other sizes of an empty tensor may have any product
        for (int32_t dim = 0; dim < ndim(); dim++)
            count *= static_cast<uint64_t>(view_.shape[dim]);
        return static_cast<int64_t>(count);
    }

  private:
    struct Owner {
        ac_tensor tensor{};
        ~Owner() { ac_tensor_free(&tensor); }
    };

    static int32_t rank(const Shape &shape) { return static_cast<int32_t>(shape.size()); }

    const ac_tensor &described() const noexcept {
        static constexpr ac_tensor none{};
        return owner_ ? view_ : none;
    }

    template <class Edit, class... Arguments> Tensor view(Edit edit, Arguments... arguments) const {
        Tensor result = *this;
        check(edit(owner_ ? &result.view_ : nullptr, arguments...));
        return result;
    }

    ac_tensor view_{};
    std::shared_ptr<Owner> owner_;
};

/// An open .safetensors file. The tensors that it gives out are frozen, and may outlive it.
class Weights {
  public:
    explicit Weights(const std::string &path) { check(ac_weights_open(path.c_str(), &handle_)); }
    ~Weights() { ac_weights_close(handle_); }
    Weights(Weights &&other) noexcept : handle_(std::exchange(other.handle_, 0)) {}
    Weights &operator=(Weights other) noexcept {
        std::swap(handle_, other.handle_);
        return *this;
    }

    [[nodiscard]] Tensor get(const std::string &name) const {
        return Tensor::from_call(ac_weights_get, handle_, name.c_str());
    }

    /// In sorted order.
    [[nodiscard]] std::vector<std::string> names() const {
        size_t count = 0;
        check(ac_weights_count(handle_, &count));
        std::vector<std::string> all;
        for (size_t index = 0; index < count; index++) {
            const char *name = nullptr;
            check(ac_weights_name(handle_, index, &name));
            all.emplace_back(name);
        }
        return all;
    }

  private:
    ac_weights handle_ = 0;
};

[[nodiscard]] inline Tensor cast(const Tensor &input, ac_dtype dtype) {
    return Tensor::from_call(ac_cast, input.get(), dtype);
}

[[nodiscard]] inline Tensor contiguous(const Tensor &input) { return Tensor::from_call(ac_contiguous, input.get()); }

[[nodiscard]] inline Tensor prelu(const Tensor &input, const Tensor &weight) {
    return Tensor::from_call(ac_prelu, input.get(), weight.get());
}

struct PreluGradients {
    Tensor input, weight;
};

[[nodiscard]] inline PreluGradients prelu_backward(const Tensor &grad_output, const Tensor &input,
                                                   const Tensor &weight) {
    PreluGradients gradients;
    // Both owners exist before the call, so that neither result can leak.
    gradients.input = Tensor::from_call([&](ac_tensor *grad_input) {
        gradients.weight =
            Tensor::from_call(ac_prelu_backward, grad_output.get(), input.get(), weight.get(), grad_input);
        return AC_OK;
    });
    return gradients;
}

[[nodiscard]] inline Tensor matmul(const Tensor &a, const Tensor &b) {
    return Tensor::from_call(ac_matmul, a.get(), b.get());
}

[[nodiscard]] inline Tensor linear(const Tensor &input, const Tensor &weight, const Tensor &bias = {}) {
    return Tensor::from_call(ac_linear, input.get(), weight.get(), bias.get());
}

[[nodiscard]] inline Tensor linear_prelu(const Tensor &input, const Tensor &weight, const Tensor &bias,
                                         const Tensor &slope) {
    return Tensor::from_call(ac_linear_prelu, input.get(), weight.get(), bias.get(), slope.get());
}

[[nodiscard]] inline Tensor conv2d(const Tensor &input, const Tensor &weight, const Tensor &bias = {},
                                   const ac_conv2d_params &params = {}) {
    return Tensor::from_call(ac_conv2d, input.get(), weight.get(), bias.get(), &params);
}

[[nodiscard]] inline Tensor conv2d_prelu(const Tensor &input, const Tensor &weight, const Tensor &bias,
                                         const ac_conv2d_params &params, const Tensor &slope) {
    return Tensor::from_call(ac_conv2d_prelu, input.get(), weight.get(), bias.get(), &params, slope.get());
}

[[nodiscard]] inline Tensor max_pool2d(const Tensor &input, const ac_pool2d_params &params) {
    return Tensor::from_call(ac_max_pool2d, input.get(), &params);
}

[[nodiscard]] inline Tensor batch_norm(const Tensor &input, const Tensor &mean, const Tensor &variance,
                                       const Tensor &weight = {}, const Tensor &bias = {}, double eps = 1e-5) {
    return Tensor::from_call(ac_batch_norm, input.get(), mean.get(), variance.get(), weight.get(), bias.get(), eps);
}

[[nodiscard]] inline Tensor layer_norm(const Tensor &input, int32_t trailing_dims, const Tensor &weight = {},
                                       const Tensor &bias = {}, double eps = 1e-5) {
    return Tensor::from_call(ac_layer_norm, input.get(), trailing_dims, weight.get(), bias.get(), eps);
}

[[nodiscard]] inline Tensor softmax(const Tensor &input, int32_t dim) {
    return Tensor::from_call(ac_softmax, input.get(), dim);
}

[[nodiscard]] inline Tensor add(const Tensor &a, const Tensor &b) {
    return Tensor::from_call(ac_add, a.get(), b.get());
}

[[nodiscard]] inline Tensor mul(const Tensor &a, const Tensor &b) {
    return Tensor::from_call(ac_mul, a.get(), b.get());
}

[[nodiscard]] inline Tensor relu(const Tensor &input) { return Tensor::from_call(ac_relu, input.get()); }

[[nodiscard]] inline Tensor gelu(const Tensor &input, int32_t form = AC_GELU_ERF) {
    return Tensor::from_call(ac_gelu, input.get(), form);
}

/// With no `dims`, the mean of all elements.
[[nodiscard]] inline Tensor mean(const Tensor &input, const std::vector<int32_t> &dims = {}, bool keepdim = false) {
    return Tensor::from_call(ac_mean, input.get(), dims.data(), dims.size(), keepdim);
}

[[nodiscard]] inline Tensor cat(const std::vector<Tensor> &inputs, int32_t dim = 0) {
    std::vector<ac_tensor> descriptors;
    for (const Tensor &input : inputs)
        descriptors.push_back(input ? *input.get() : ac_tensor{});
    return Tensor::from_call(ac_cat, descriptors.data(), descriptors.size(), dim);
}

[[nodiscard]] inline Tensor mse_loss(const Tensor &input, const Tensor &target) {
    return Tensor::from_call(ac_mse_loss, input.get(), target.get());
}

[[nodiscard]] inline Tensor embedding(const Tensor &weight, const std::vector<int64_t> &indices) {
    return Tensor::from_call(ac_embedding, weight.get(), indices.data(), indices.size());
}

inline void set_num_threads(int32_t count) { check(ac_set_num_threads(count)); }
inline int32_t get_num_threads() noexcept { return ac_get_num_threads(); }
inline void set_reproducible(bool enabled) { check(ac_set_reproducible(enabled)); }
inline const char *isa_name() noexcept { return ac_isa_name(); }
inline const char *version() noexcept { return ac_version(); }

} // namespace autocast

#endif
