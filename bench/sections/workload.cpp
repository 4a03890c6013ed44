#include "workload.hpp"

#include "report.hpp"

namespace bench {
namespace {

/// Contestants that are alive together share one problem.
template <class Problem, class Make, class Enter> auto sharing(Make make, Enter enter) {
    return [=, shared = std::make_shared<std::weak_ptr<Problem>>()](int threads, Out out) {
        std::shared_ptr<Problem> problem = shared->lock();
        if (!problem)
            *shared = problem = make();
        Contestant made = enter(*problem, threads, out);
        made.name = on_threads_text(threads);
        made.result = [problem, result = made.result] { return result(); };
        return made;
    };
}

} // namespace

Workload product_workload(const Shape &size, Terms terms) {
    const char *mode = terms.prepacked ? " frozen" : terms.stored == terms.precision ? " plain" : " cast";
    return {"product " + name(size) + " " + name(terms.precision) + mode, elements(size),
            sharing<Product>(
                [=] { return std::make_shared<Product>(size); },
                [=](const Product &p, int threads, Out out) { return library_product(p, terms, threads, out); })};
}

Workload prelu_workload(const Shape &shape, Dtype dtype) {
    return {"prelu " + name(shape) + " " + name(dtype), elements(shape),
            sharing<Activation>([=] { return std::make_shared<Activation>(shape, Order::row_major); },
                                [=](const Activation &a, int threads, Out out) {
                                    return library_prelu(a, Dtype::f32, dtype, threads, out);
                                })};
}

} // namespace bench
