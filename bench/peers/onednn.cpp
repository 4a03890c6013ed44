// oneDNN: dnnl_sgemm, and its matmul and convolution primitives.
#include "peer.hpp"

#include <dnnl.hpp>
#include <omp.h>

namespace bench {
namespace {

using dnnl::memory;
using Arguments = std::unordered_map<int, memory>;

memory::data_type type_of(Dtype dtype) {
    using Type = memory::data_type;
    return dtype == Dtype::bf16 ? Type::bf16 : dtype == Dtype::f16 ? Type::f16 : Type::f32;
}

memory::desc describe(const View &view) { return {view.shape, type_of(view.dtype), view.strides}; }
/// Leaves the layout to the primitive.
memory::desc any_layout(const Shape &shape, Dtype dtype) { return {shape, type_of(dtype), memory::format_tag::any}; }

/// False if this CPU has no kernel for it, or only the reference loops.
bool optimised(const dnnl::primitive_desc &plan) {
    return plan && std::string(plan.impl_info_str()).find("ref") == std::string::npos;
}

/// Scratch space is allocated once and not in every call.
dnnl::primitive_attr own_scratch() {
    dnnl::primitive_attr attributes;
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
    return attributes;
}

class OneDnn final : public Peer {
  public:
    std::string description() const override {
        const dnnl_version_t *v = dnnl_version();
        return "oneDNN " + std::to_string(v->major) + "." + std::to_string(v->minor) + "." + std::to_string(v->patch);
    }

    void set_threads(int threads) override { omp_set_num_threads(threads); }

    void add_product(Contestants &field, const Product &p) override {
        for (Dtype dtype : all_dtypes) {
            add_matmul(field, p, dtype, {dtype, dtype, Order::row_major, true});
            if (dtype != Dtype::f32)
                add_matmul(field, p, Dtype::f32, {dtype, dtype, Order::row_major, true});
        }
        for (Order order : {Order::row_major, Order::transposed}) {
            add_sgemm(field, p, order);
            for (Dtype dtype : all_dtypes)
                if (!add_matmul(field, p, dtype, {dtype, dtype, order, false}))
                    add_matmul(field, p, Dtype::f32, {dtype, dtype, order, false});
        }
    }

    void add_convolution(Contestants &field, const Convolution &c) override {
        add_direct(field, c, std::nullopt);
        add_direct(field, c, Order::row_major);
        add_direct(field, c, Order::channels_last);
    }

  private:
    memory wrap(const View &view) const { return {describe(view), engine_, view.data()}; }

    memory reordered(memory from, const memory::desc &layout) {
        if (from.get_desc() == layout)
            return from;
        memory to(layout, engine_);
        dnnl::reorder(from, to).execute(stream_, from, to);
        stream_.wait();
        return to;
    }

    /// Goes through the C interface, which builds no table of arguments in each call.
    std::function<void(int64_t)> executor(const dnnl::primitive_desc &plan, Arguments arguments) {
        arguments[DNNL_ARG_SCRATCHPAD] = memory(plan.scratchpad_desc(), engine_);
        std::vector<dnnl_exec_arg_t> list;
        for (const auto &[role, value] : arguments)
            list.push_back({role, value.get()});
        return looped([primitive = dnnl::primitive(plan), stream = stream_, arguments, list] {
            dnnl::error::wrap_c_api(
                dnnl_primitive_execute(primitive.get(), stream.get(), static_cast<int>(list.size()), list.data()),
                "could not execute a primitive");
        });
    }

    bool add_matmul(Contestants &field, const Product &p, Dtype activations, Terms terms) {
        const View x = p.x.as(activations), w = p.w.as(terms.stored, terms.order).transpose();
        const View y = p.output(activations);
        const dnnl::matmul::primitive_desc plan(engine_, describe(x),
                                                terms.prepacked ? any_layout(w.shape, w.dtype) : describe(w),
                                                describe(y), own_scratch(), true);
        if (!optimised(plan))
            return false;
        const auto run = executor(plan, {{DNNL_ARG_SRC, wrap(x)},
                                         {DNNL_ARG_WEIGHTS, reordered(wrap(w), plan.weights_desc())},
                                         {DNNL_ARG_DST, wrap(y)}});
        const std::string dtypes = (activations == w.dtype ? "" : name(activations) + "*") + name(w.dtype);
        field.push_back(contestant("oneDNN " + dtypes + " " + weight_form(terms), terms, run, [y] { return y; }));
        return true;
    }

    static void add_sgemm(Contestants &field, const Product &p, Order order) {
        const Terms terms{Dtype::f32, Dtype::f32, order, false};
        const auto *x = static_cast<const float *>(p.x.as(Dtype::f32).data());
        const auto *w = static_cast<const float *>(p.w.as(Dtype::f32, order).data());
        const View y = p.output(Dtype::f32);
        const bool nk = order == Order::row_major;
        const auto call = [=, &p] {
            for (int64_t b = 0; b < p.batch; b++)
                dnnl_sgemm('N', nk ? 'T' : 'N', p.m, p.n, p.k, 1, x + b * p.m * p.k, p.k, w + b * p.n * p.k,
                           nk ? p.k : p.n, 0, static_cast<float *>(y.data()) + b * p.m * p.n, p.n);
        };
        field.push_back(contestant("oneDNN sgemm " + weight_form(terms), terms, looped(call), [y] { return y; }));
    }

    /// With no order, in the layout that oneDNN likes best; the changes to and from it are not timed.
    void add_direct(Contestants &field, const Convolution &c, std::optional<Order> order) {
        const Convolution::Geometry &g = c.geometry;
        const Order given = order.value_or(Order::row_major);
        const View x = c.x.as(Dtype::f32, given), bias = c.bias.as(Dtype::f32);
        const View y = View::dense(allocate(elements(c.output_shape) * 4), Dtype::f32, c.output_shape, given);
        View w = c.w.as(Dtype::f32);
        if (g.groups > 1)
            w = View::dense(w.memory, w.dtype, {g.groups, g.filters / g.groups, w.shape[1], g.kernel, g.kernel});
        const auto layout = [&](const View &view) {
            return order ? describe(view) : any_layout(view.shape, view.dtype);
        };
        const dnnl::convolution_forward::primitive_desc plan(
            engine_, dnnl::prop_kind::forward_inference, dnnl::algorithm::convolution_auto, layout(x),
            any_layout(w.shape, w.dtype), describe(bias), layout(y), {g.stride, g.stride}, {g.padding, g.padding},
            {g.padding, g.padding}, own_scratch(), true);
        if (!optimised(plan))
            return;
        memory output = reordered(wrap(y), plan.dst_desc());
        const auto run = executor(plan, {{DNNL_ARG_SRC, reordered(wrap(x), plan.src_desc())},
                                         {DNNL_ARG_WEIGHTS, reordered(wrap(w), plan.weights_desc())},
                                         {DNNL_ARG_BIAS, wrap(bias)},
                                         {DNNL_ARG_DST, output}});
        const auto result = [this, output, y]() mutable {
            memory target = wrap(y);
            if (output.get_data_handle() != y.data())
                dnnl::reorder(output, target).execute(stream_, output, target);
            return y;
        };
        const std::string label = "oneDNN f32 " + (order ? channels_place(given) : "own layout");
        field.push_back(contestant(label, {Dtype::f32, Dtype::f32, given, true}, run, result));
    }

    dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
    dnnl::stream stream_{engine_};
};

} // namespace
} // namespace bench

bench::Peer *make_peer() { return new bench::OneDnn; }
