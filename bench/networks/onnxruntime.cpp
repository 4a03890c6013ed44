// MiniLM in ONNX Runtime, from the ONNX file that the model's authors publish, with all graph optimisations.
#include "networks.hpp"

#include <onnxruntime_cxx_api.h>

namespace bench {
namespace {

Ort::Value row_of(const std::vector<int64_t> &values) {
    const int64_t shape[] = {1, static_cast<int64_t>(values.size())};
    Ort::Value row = Ort::Value::CreateTensor<int64_t>(Ort::AllocatorWithDefaultOptions(), shape, 2);
    std::copy(values.begin(), values.end(), row.GetTensorMutableData<int64_t>());
    return row;
}

class OnnxRuntimeNetworks final : public NetworkPeer {
  public:
    using NetworkPeer::add;

    std::string description() const override { return "ONNX Runtime " + Ort::GetVersionString(); }

    void add(Contestants &field, const MiniLmWork &work, int threads) override {
        Ort::SessionOptions options;
        options.SetGraphOptimizationLevel(ORT_ENABLE_ALL).SetIntraOpNumThreads(threads);
        const auto session = std::make_shared<Ort::Session>(environment_, work.onnx_file.c_str(), options);
        const auto inputs = std::make_shared<std::vector<Ort::Value>>();
        inputs->push_back(row_of(work.ids));
        inputs->push_back(row_of(std::vector<int64_t>(work.ids.size(), 1)));
        inputs->push_back(row_of(std::vector<int64_t>(work.ids.size(), 0)));

        const auto forward = [=] {
            const char *const names[] = {"input_ids", "attention_mask", "token_type_ids"},
                              *output = "last_hidden_state";
            return std::move(session->Run(Ort::RunOptions(), names, inputs->data(), inputs->size(), &output, 1)[0]);
        };
        const auto read = [](const Ort::Value &result) {
            return copy_of(result.GetTensorData<float>(), result.GetTensorTypeAndShapeInfo().GetShape());
        };
        field.push_back(network_contestant("ONNX Runtime f32", Dtype::f32, forward, read));
    }

  private:
    Ort::Env environment_{ORT_LOGGING_LEVEL_ERROR};
};

} // namespace
} // namespace bench

bench::NetworkPeer *make_network_peer() { return new bench::OnnxRuntimeNetworks; }
