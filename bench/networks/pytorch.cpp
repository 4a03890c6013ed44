// Both networks in libtorch, call for call as transformers and facenet-pytorch run them, without Python's overhead.
#include "networks.hpp"

#include <ATen/Parallel.h>
#include <ATen/autocast_mode.h>
#include <c10/core/InferenceMode.h>
#include <torch/version.h>

#include <unordered_map>

namespace bench {
namespace {

at::Tensor own_copy(const View &view) { return at::from_blob(view.data(), view.shape, view.strides).clone(); }

class Module {
  public:
    Module(StateDict state, std::string prefix, at::MemoryFormat format = at::MemoryFormat::Contiguous)
        : state_(std::move(state)), prefix_(std::move(prefix)), format_(format) {}

    /// Loaded at its first use. As a leaf that requires a gradient, autocast may cache its cast, as in nn.Module.
    const at::Tensor &operator[](const std::string &name) {
        at::Tensor &parameter = parameters_[name];
        if (!parameter.defined()) {
            const c10::InferenceMode off(false);
            const at::Tensor stored = own_copy(state_(prefix_ + name));
            parameter = (stored.dim() == 4 ? stored.contiguous(format_) : stored).requires_grad_();
        }
        return parameter;
    }

    at::Tensor linear(const std::string &name, const at::Tensor &x) { return at::linear(x, weight(name), bias(name)); }
    at::Tensor conv(const std::string &name, const at::Tensor &x) { return at::conv2d(x, weight(name), bias(name)); }
    at::Tensor prelu(const std::string &name, const at::Tensor &x) { return at::prelu(x, weight(name)); }
    at::Tensor norm(const std::string &name, const at::Tensor &x) {
        return at::layer_norm(x, x.size(-1), weight(name), bias(name), 1e-12);
    }

  private:
    const at::Tensor &weight(const std::string &name) { return (*this)[name + ".weight"]; }
    const at::Tensor &bias(const std::string &name) { return (*this)[name + ".bias"]; }

    StateDict state_;
    std::string prefix_;
    at::MemoryFormat format_;
    std::unordered_map<std::string, at::Tensor> parameters_;
};

at::Tensor minilm(Module &m, const at::Tensor &ids) {
    const int64_t tokens = ids.size(1);
    at::Tensor x = at::embedding(m["embeddings.word_embeddings.weight"], ids);
    x = x + m["embeddings.token_type_embeddings.weight"][0];
    x = m.norm("embeddings.LayerNorm", x + m["embeddings.position_embeddings.weight"].slice(0, 0, tokens));
    for (int i = 0; i < 6; i++) {
        const std::string layer = "encoder.layer." + std::to_string(i) + ".";
        const auto heads = [&](const char *name) {
            return m.linear(layer + "attention.self." + name, x).view({1, tokens, 12, -1}).transpose(1, 2);
        };
        at::Tensor y = at::scaled_dot_product_attention(heads("query"), heads("key"), heads("value"));
        y = m.linear(layer + "attention.output.dense", y.transpose(1, 2).reshape({1, tokens, -1}));
        x = m.norm(layer + "attention.output.LayerNorm", y + x);
        y = m.linear(layer + "output.dense", at::gelu(m.linear(layer + "intermediate.dense", x)));
        x = m.norm(layer + "output.LayerNorm", y + x);
    }
    return x;
}

at::Tensor onet(Module &m, at::Tensor x) {
    x = at::max_pool2d(m.prelu("prelu1", m.conv("conv1", x)), 3, 2, 0, 1, true);
    x = at::max_pool2d(m.prelu("prelu2", m.conv("conv2", x)), 3, 2, 0, 1, true);
    x = at::max_pool2d(m.prelu("prelu3", m.conv("conv3", x)), 2, 2, 0, 1, true);
    x = m.prelu("prelu4", m.conv("conv4", x));
    x = m.prelu("prelu5", m.linear("dense5", x.permute({0, 3, 2, 1}).contiguous().flatten(1)));
    return at::cat({m.linear("dense6_2", x), m.linear("dense6_1", x).softmax(1), m.linear("dense6_3", x)}, 1);
}

/// In f32, and in a bf16 autocast region that stays open, so that its cache of cast weights stays warm.
template <class Forward> void add_both(Contestants &field, int threads, Forward forward) {
    at::set_num_threads(threads);
    at::autocast::set_autocast_dtype(at::kCPU, at::kBFloat16);
    for (const Dtype precision : {Dtype::f32, Dtype::bf16}) {
        const auto call = [=] {
            const at::NoGradGuard no_grad;
            at::autocast::set_autocast_enabled(at::kCPU, precision == Dtype::bf16);
            return forward();
        };
        const auto read = [](const at::Tensor &result) {
            return copy_of(result.to(at::kFloat).contiguous().data_ptr<float>(), result.sizes().vec());
        };
        field.push_back(network_contestant(precision == Dtype::f32 ? "PyTorch f32" : "PyTorch bf16 autocast", precision,
                                           call, read));
    }
}

class PyTorchNetworks final : public NetworkPeer {
  public:
    std::string description() const override { return "PyTorch " TORCH_VERSION; }

    void add(Contestants &field, const MiniLmWork &work, int threads) override {
        const auto module = std::make_shared<Module>(work.state, "");
        const at::Tensor ids = at::tensor(work.ids).unsqueeze(0);
        add_both(field, threads, [=] { return minilm(*module, ids); });
    }

    void add(Contestants &field, const ONetWork &work, int threads) override {
        const at::Tensor crops = own_copy(work.crops);
        const auto module = std::make_shared<Module>(work.state, "onet.", crops.suggest_memory_format());
        add_both(field, threads, [=] { return onet(*module, crops); });
    }
};

} // namespace
} // namespace bench

bench::NetworkPeer *make_network_peer() { return new bench::PyTorchNetworks; }
