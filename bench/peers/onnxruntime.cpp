// ONNX Runtime, on a graph of one convolution with constant weights and all optimisations.
#include "peer.hpp"

#include <onnxruntime_cxx_api.h>

#include <cstring>

namespace bench {
namespace {

std::vector<Ort::ValueInfo> one_tensor(const char *name, const Shape &shape) {
    const Ort::TensorTypeAndShapeInfo tensor(ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, shape);
    std::vector<Ort::ValueInfo> list;
    list.emplace_back(name, Ort::TypeInfo::CreateTensorInfo(tensor.GetConst()).GetConst());
    return list;
}

Ort::Value wrap(const View &view) {
    return Ort::Value::CreateTensor(Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault),
                                    static_cast<float *>(view.data()), elements(view.shape), view.shape.data(),
                                    view.shape.size());
}

void add_constant(Ort::Graph &graph, const char *name, const Operand &operand) {
    const Shape &shape = operand.shape();
    Ort::Value value = Ort::Value::CreateTensor<float>(Ort::AllocatorWithDefaultOptions(), shape.data(), shape.size());
    std::memcpy(value.GetTensorMutableRawData(), operand.as(Dtype::f32).data(), elements(shape) * sizeof(float));
    graph.AddInitializer(name, value, false);
}

Ort::Model model_of(const Convolution &c) {
    const Convolution::Geometry &g = c.geometry;
    const Shape strides(2, g.stride), pads(4, g.padding);
    std::vector<Ort::OpAttr> attributes;
    attributes.emplace_back("strides", strides.data(), 2, ORT_OP_ATTR_INTS);
    attributes.emplace_back("pads", pads.data(), 4, ORT_OP_ATTR_INTS);
    attributes.emplace_back("group", &g.groups, 1, ORT_OP_ATTR_INT);
    Ort::Node node("Conv", "", "conv", {"x", "w", "bias"}, {"y"}, attributes);

    Ort::Graph graph;
    auto inputs = one_tensor("x", g.input), outputs = one_tensor("y", c.output_shape);
    graph.SetInputs(inputs);
    graph.SetOutputs(outputs);
    add_constant(graph, "w", c.w);
    add_constant(graph, "bias", c.bias);
    graph.AddNode(node);
    Ort::Model model({{"", 17}});
    model.AddGraph(graph);
    return model;
}

/// A session with its input and output bound.
struct Runner {
    Runner(const Ort::Env &environment, const Convolution &c, const Ort::SessionOptions &options)
        : model(model_of(c)), session(environment, model, options), binding(session),
          y(View::dense(allocate(elements(c.output_shape) * sizeof(float)), Dtype::f32, c.output_shape)) {
        binding.BindInput("x", wrap(c.x.as(Dtype::f32)));
        binding.BindOutput("y", wrap(y));
    }

    Ort::Model model;
    Ort::Session session;
    Ort::IoBinding binding;
    Ort::RunOptions run_options;
    View y;
};

class OnnxRuntime final : public Peer {
  public:
    std::string description() const override { return "ONNX Runtime " + Ort::GetVersionString(); }
    void set_threads(int threads) override { threads_ = threads; }

    void add_convolution(Contestants &field, const Convolution &c) override {
        Ort::SessionOptions options;
        options.SetIntraOpNumThreads(threads_).SetGraphOptimizationLevel(ORT_ENABLE_ALL);
        const auto runner = std::make_shared<Runner>(environment_, c, options);
        field.push_back(contestant("ONNX Runtime f32", {Dtype::f32, Dtype::f32, Order::row_major, true},
                                   looped([runner] { runner->session.Run(runner->run_options, runner->binding); }),
                                   [runner] { return runner->y; }));
    }

  private:
    Ort::Env environment_{ORT_LOGGING_LEVEL_ERROR};
    int threads_ = 1;
};

} // namespace
} // namespace bench

bench::Peer *make_peer() { return new bench::OnnxRuntime; }
