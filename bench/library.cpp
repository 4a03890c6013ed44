#include "library.hpp"

#include <stdexcept>

namespace bench {
namespace {

ac_dtype constant(Dtype dtype) { return dtype == Dtype::bf16 ? AC_BF16 : dtype == Dtype::f16 ? AC_F16 : AC_F32; }

Tensor destination(Out out, const View &callers) { return out == Out::callers ? Tensor(callers) : Tensor(); }

} // namespace

void throw_last_error() { throw std::runtime_error(ac_last_error()); }

std::string library_description() {
    return std::string("autocast ") + ac_version() + ", " + ac_isa_name() + " kernels";
}

Tensor::Tensor()
    : tensor_(new ac_tensor{}, [](ac_tensor *tensor) {
          ac_tensor_free(tensor);
          delete tensor;
      }) {}

Tensor::Tensor(const View &view, bool freeze) : Tensor() {
    ok(ac_tensor_wrap(view.data(), constant(view.dtype), static_cast<int32_t>(view.shape.size()), view.shape.data(),
                      view.strides.data(), get()));
    if (freeze)
        ok(ac_tensor_freeze(get()));
}

View Tensor::view() const {
    const ac_tensor &t = *tensor_;
    const Dtype dtype = t.dtype == AC_BF16 ? Dtype::bf16 : t.dtype == AC_F16 ? Dtype::f16 : Dtype::f32;
    return {Memory(tensor_, t.data), dtype, Shape(t.shape, t.shape + t.ndim), Shape(t.strides, t.strides + t.ndim)};
}

Scope::Scope(std::optional<Dtype> dtype) : open_(dtype.has_value()) {
    if (dtype)
        ok(ac_autocast_enter(constant(*dtype)));
}

Scope::~Scope() {
    if (open_)
        ac_autocast_exit();
}

Contestant library_contestant(std::string name, std::function<void(int64_t)> run, const Tensor &out, Check check,
                              int threads) {
    Contestant made = contestant(std::move(name), {}, std::move(run), [out] { return out.view(); });
    made.role = Contestant::Role::library;
    made.check = std::make_shared<Check>(std::move(check));
    made.prepare = [threads] {
        if (ac_get_num_threads() != threads)
            ok(ac_set_num_threads(threads));
    };
    return made;
}

Contestant library_product(const Product &product, Terms terms, int threads, Out out) {
    const bool linear = product.size.size() == 3 && terms.order == Order::row_major;
    const View weight = product.w.as(terms.stored, terms.order);
    const Tensor x(product.x.as(terms.stored)), w(linear ? weight : weight.transpose(), terms.prepacked);
    const Tensor y = destination(out, product.output(terms.precision));
    const auto scope = terms.stored == terms.precision ? std::nullopt : std::optional(terms.precision);
    const auto call = [=] {
        return linear ? ac_linear(x.get(), w.get(), nullptr, y.get()) : ac_matmul(x.get(), w.get(), y.get());
    };
    const std::string label =
        "autocast " + name(terms.precision) + (scope ? " from " + name(terms.stored) : "") + " " + weight_form(terms);
    Contestant made = library_contestant(label, looped_in(scope, call), y, product.check(), threads);
    made.terms = terms;
    return made;
}

Contestant library_prelu(const Activation &activation, Dtype from, Dtype scope, int threads, Out out) {
    const Tensor x(activation.input(from)), slope(activation.slope.as(Dtype::f32));
    const Tensor y = destination(out, activation.output(scope));
    return library_contestant("prelu " + name(from) + " in " + name(scope),
                              looped_in(scope, [=] { return ac_prelu(x.get(), slope.get(), y.get()); }), y,
                              activation.check_prelu(from, scope), threads);
}

Contestant library_cast(const Activation &activation, Dtype from, Dtype to, int threads, Out out) {
    const Tensor x(activation.input(from)), y = destination(out, activation.output(to));
    return library_contestant("cast " + name(from) + " to " + name(to),
                              looped_in({}, [=] { return ac_cast(x.get(), constant(to), y.get()); }), y,
                              activation.check_cast(from), threads);
}

} // namespace bench
