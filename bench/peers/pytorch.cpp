// PyTorch, through libtorch in inference mode, so that neither Python nor autograd is timed.
#include "peer.hpp"

#include <ATen/Parallel.h>
#include <ATen/autocast_mode.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/InferenceMode.h>
#include <c10/core/impl/alloc_cpu.h>
#include <torch/version.h>

#include <algorithm>
#include <deque>
#include <mutex>

namespace bench {
namespace {

at::ScalarType type_of(Dtype dtype) {
    return dtype == Dtype::bf16 ? at::kBFloat16 : dtype == Dtype::f16 ? at::kHalf : at::kFloat;
}

at::Tensor wrap(const View &view) {
    const c10::InferenceMode inference;
    return at::from_blob(view.data(), view.shape, view.strides, at::dtype(type_of(view.dtype)));
}

View view_of(const std::shared_ptr<at::Tensor> &tensor) {
    if (!tensor->defined())
        return {};
    const at::ScalarType type = tensor->scalar_type();
    const Dtype dtype = type == at::kBFloat16 ? Dtype::bf16 : type == at::kHalf ? Dtype::f16 : Dtype::f32;
    return {Memory(tensor, tensor->data_ptr()), dtype, tensor->sizes().vec(), tensor->strides().vec()};
}

/// Hands out the latest large blocks again. glibc often cannot reuse a freed aligned block for the same request, and
/// PyTorch, which allocates every result, would then be timed taking page faults.
class RecyclingAllocator final : public c10::Allocator {
  public:
    c10::DataPtr allocate(size_t size) override {
        Header *header = size >= smallest_kept ? take(size) : nullptr;
        if (!header)
            header = new (c10::alloc_cpu(sizeof(Header) + size)) Header{size};
        return {header + 1, header + 1, release, at::kCPU};
    }
    c10::DeleterFnPtr raw_deleter() const override { return release; }
    void copy_data(void *to, const void *from, size_t size) const override { default_copy_data(to, from, size); }

  private:
    struct alignas(64) Header {
        size_t size;
    };
    static constexpr size_t smallest_kept = 16384, most_kept = 16;

    static Header *take(size_t size) {
        const std::lock_guard lock(mutex_);
        const auto found = std::find_if(kept_.begin(), kept_.end(), [=](Header *h) { return h->size == size; });
        if (found == kept_.end())
            return nullptr;
        Header *header = *found;
        kept_.erase(found);
        return header;
    }

    static void release(void *data) {
        if (!data)
            return;
        Header *header = static_cast<Header *>(data) - 1;
        if (header->size < smallest_kept)
            return c10::free_cpu(header);
        const std::lock_guard lock(mutex_);
        kept_.push_front(header);
        if (kept_.size() > most_kept) {
            c10::free_cpu(kept_.back());
            kept_.pop_back();
        }
    }

    static inline std::mutex mutex_;
    /// Never destroyed, as PyTorch frees tensors of its own at exit.
    static inline std::deque<Header *> &kept_ = *new std::deque<Header *>;
};

/// `with torch.inference_mode(), torch.autocast("cpu", dtype)`; f32 leaves autocast off.
class Autocast {
  public:
    explicit Autocast(Dtype dtype) {
        if (dtype != Dtype::f32)
            at::autocast::set_autocast_dtype(at::kCPU, type_of(dtype));
        at::autocast::set_autocast_enabled(at::kCPU, dtype != Dtype::f32);
    }
    Autocast(const Autocast &) = delete;
    ~Autocast() { at::autocast::set_autocast_enabled(at::kCPU, false); }

  private:
    c10::InferenceMode inference_;
};

template <class Call> void add(Contestants &field, const std::string &label, Terms terms, Dtype scope, Call call) {
    const auto result = std::make_shared<at::Tensor>();
    const auto run = [=](int64_t calls) {
        const Autocast autocast(scope);
        for (int64_t i = 0; i < calls; i++) {
            result->reset(); // first, so that the next result can take the same warm memory
            *result = call();
        }
    };
    field.push_back(contestant("PyTorch " + label, terms, run, [result] { return view_of(result); }));
}

class PyTorch final : public Peer {
  public:
    PyTorch() { c10::SetCPUAllocator(new RecyclingAllocator, 1); }
    std::string description() const override { return "PyTorch " TORCH_VERSION; }
    void set_threads(int threads) override { at::set_num_threads(threads); }

    /// Under autocast on f32 buffers, and on operands already cast, which is the best that its weight cache can do.
    void add_product(Contestants &field, const Product &p) override {
        for (Dtype scope : {Dtype::bf16, Dtype::f16})
            for (Dtype stored : {scope, Dtype::f32})
                for (Order order : {Order::row_major, Order::transposed}) {
                    const Terms terms{scope, stored, order, false};
                    const at::Tensor x = wrap(p.x.as(stored)), w = wrap(p.w.as(stored, order).transpose());
                    const std::string label = name(scope) + (stored == scope ? " " : " cast ") + weight_form(terms);
                    add(field, label, terms, scope, [=] { return at::matmul(x, w); });
                }
    }

    void add_prelu(Contestants &field, const Activation &a, Dtype from, Dtype scope) override {
        const at::Tensor x = wrap(a.input(from)), slope = wrap(a.slope.as(Dtype::f32));
        add(field, "prelu", {scope, from, a.order, false}, scope, [=] { return at::prelu(x, slope); });
    }

    void add_layer(Contestants &field, const Layer &layer) override {
        for (Dtype dtype : {Dtype::f32, Dtype::bf16}) {
            const at::Tensor x = wrap(layer.x.as(dtype, layer.order)), other = wrap(layer.other_as(dtype));
            const at::Tensor mean = wrap(layer.mean.as(Dtype::f32)), variance = wrap(layer.variance.as(Dtype::f32));
            const at::Tensor weight = wrap(layer.weight.as(Dtype::f32)), bias = wrap(layer.bias.as(Dtype::f32));
            const auto call = [=, kind = layer.kind, window = layer.window] {
                switch (kind) {
                case Layer::Kind::batch_norm:
                    return at::batch_norm(x, weight, bias, mean, variance, false, 0, Layer::eps, false);
                case Layer::Kind::layer_norm:
                    return at::layer_norm(x, x.size(-1), weight, bias, Layer::eps);
                case Layer::Kind::softmax:
                    return at::softmax(x, -1);
                case Layer::Kind::gelu:
                    return at::gelu(x);
                case Layer::Kind::gelu_tanh:
                    return at::gelu(x, "tanh");
                case Layer::Kind::add:
                case Layer::Kind::add_row:
                    return at::add(x, other);
                case Layer::Kind::max_pool:
                    return at::max_pool2d(x, window.kernel, window.stride, window.padding);
                case Layer::Kind::mean_pool:
                    break;
                }
                return at::mean(x, {2, 3});
            };
            add(field, name(dtype), {dtype, dtype, layer.order, false}, Dtype::f32, call);
        }
    }
};

} // namespace
} // namespace bench

bench::Peer *make_peer() { return new bench::PyTorch; }
